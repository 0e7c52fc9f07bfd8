import base64
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a notebook in a real kernel. Gives its text, and how many pictures it showed."""
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    def run(name):
        notebook = nbformat.read(ROOT / "colab" / f"{name}.ipynb", as_version=4)
        nbclient.execute(notebook, cwd=tmp_path, timeout=600)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = [output.get("data", {}) for output in outputs]
        text = "".join(o.get("text", "") for o in outputs)
        text += "".join(data.get("text/plain", "") for data in shown)
        images = [base64.b64decode(data["image/png"]) for data in shown if "image/png" in data]
        return text, sum(image.startswith(b"\x89PNG") for image in images)

    return run
