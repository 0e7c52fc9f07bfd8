"""The figures of "Edge Intelligence Over the Air: Two Faces of Interference in Federated Learning".

Each is a module `figure_N` with one function, `draw(request: Request) -> Drawing`.
"""

from tff_air.studies.figures.contract import Drawing, Request

__all__ = ["Drawing", "Request"]
