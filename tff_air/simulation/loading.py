"""Any data set, by its name or its path."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tff_air import files
from tff_air.simulation import public_data, user_data
from tff_air.simulation.datasets import Dataset

_PUBLIC: dict[str, Callable[..., Dataset]] = {
    # It has no files, but one set of flags should serve every public data set.
    "digits": lambda data_dir=None: public_data.load_digits(),
    "mnist": public_data.load_mnist,
    "fashion_mnist": public_data.load_fashion_mnist,
    "mnist_writers": public_data.load_mnist_writers,
}


def load_dataset(source: files.FilePath = "digits", **options: Any) -> Dataset:
    """Loads `digits`, `mnist`, `fashion_mnist`, `mnist_writers`, an `.npz` archive or a table.

    Args:
      source: One of those names, or a file's path.
      **options: Arguments of the loader: `load_mnist`, `load_npz`, `load_csv` and so on. One that
        is `None` counts as not given.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if not options.get("drop_incomplete_rows", True):
        del options["drop_incomplete_rows"]
    load = _find_public_loader(source)
    paths = []
    if load and options.get("scale") == "test":
        del options["scale"]  # Their scalings are fixed, and so public already.
    if load is None:
        path = Path(options.pop("data_dir", "."), Path(source).expanduser())
        if not path.is_file():
            raise FileNotFoundError(
                f"`dataset` must be {', '.join(_PUBLIC)} or a file, but there is no file {path}."
            )
        load = user_data.load_csv if is_table(source) else user_data.load_npz
        paths.append(path)
    if unused := sorted(options.keys() - inspect.signature(load).parameters.keys()):
        raise ValueError(f"`{unused[0]}` does not apply to the data set {source}.")
    return load(*paths, **options)


def is_table(source: files.FilePath) -> bool:
    """Returns whether `load_dataset` reads `source` as a table."""
    return not _find_public_loader(source) and Path(source).suffix.casefold() != ".npz"


def _find_public_loader(source: files.FilePath) -> Callable[..., Dataset] | None:
    return _PUBLIC.get(os.fspath(source).casefold().replace("-", "_"))
