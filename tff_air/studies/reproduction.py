"""Redraws the main paper's figures."""

import importlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tff_air import files
from tff_air.simulation import results
from tff_air.simulation.datasets import Dataset
from tff_air.studies.figures import contract
from tff_air.studies.overfitting import Overfitting

FIGURES = ("2", "3", "4", "5a", "5b")
_TRAINING_A_NETWORK = {"3", "5a", "5b"}


def reproduce(
    dataset: Dataset,
    figures: Sequence[str] = FIGURES,
    *,
    seeds: Sequence[int] = range(5),
    quick: bool = False,
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> dict[str, contract.Drawing]:
    """Draws figures of "Edge Intelligence Over the Air", and returns them as `figure_2` and so on.

    Args:
      dataset: For Figures 3, 5a and 5b. The paper's is MNIST.
      figures: Some of 2, 3, 4, 5a and 5b.
      seeds: Every measurement is made once for each.
      quick: Whether to run fewer rounds and settings.
      output_dir: A folder for each figure's picture, table and summary. Finished runs there are
        kept, and so are the figures that this call does not draw.
      progress: Whether to show progress bars.
      notes: Anything else to keep in `settings.json`.
    """
    chosen = [figures] if isinstance(figures, str) else [str(figure) for figure in figures]
    if not chosen or not set(chosen) <= set(FIGURES):
        raise ValueError(f"`figures` must be some of {', '.join(FIGURES)}, found {figures!r}.")
    if _TRAINING_A_NETWORK.intersection(chosen):
        Overfitting().check(dataset)
    request = contract.Request(dataset, tuple(seeds), quick, progress=progress)
    settings: dict[str, Any] = {"study": "reproduce", "dataset": dataset.describe()}
    settings |= {"seeds": request.seeds, "quick": quick}
    drawings = {}
    with results.working_in(output_dir, settings, notes) as folder:
        request = request.kept_in(folder)
        for name in dict.fromkeys(f"figure_{figure}" for figure in chosen):
            drawings[name] = importlib.import_module(f"tff_air.studies.figures.{name}").draw(
                request
            )
            if folder:
                drawings[name].save(folder, name)
        if folder:
            paths = sorted(folder.path.glob("figure_*.json"))
            folder.finish({path.stem: json.loads(path.read_bytes()) for path in paths})
    return drawings
