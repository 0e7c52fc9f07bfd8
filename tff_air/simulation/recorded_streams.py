"""Recorded examples, replayed in their order as a stream: elec2, gas_drift, or a user's table."""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tff_air import files
from tff_air.analytics.drift import Batch, monitor
from tff_air.simulation import drifting_streams, streams, time_order, user_data

MAX_CLASSES = 200
_DATE_COLUMNS, _TIME_COLUMN = ("timestamp", "datetime", "date_time", "date"), "time"
_ELEC2_CLOCKS = ("date", "day")
_GAS_FEATURES = 128
_USUAL_CLIENTS, _USUAL_ROUNDS, _USUAL_EXAMPLES = 10, 60, 50


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RecordedStream:
    """Rows in time order, cut into rounds of equal size. Nobody knows its true drifts.

    Attributes:
      name: What plots call it.
      x, y: float32[rows, features], and each row's index into `classes`.
      features, classes: Their names.
      num_clients: How many share a round's rows.
      examples_per_round: For each client. Where the data has its own clients, this is their mean.
      owners: Each row's client, from 0. `None` deals each round's rows out at random.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    features: tuple[str, ...]
    classes: tuple[Any, ...]
    num_clients: int
    examples_per_round: int
    owners: np.ndarray | None = None

    drifts: ClassVar[None] = None

    def __post_init__(self) -> None:
        drifting_streams.check_size(self.num_clients, self.examples_per_round, len(self.features))

    @property
    def rounds(self) -> int:
        """The last may be short."""
        return -(-len(self.y) // self._round_size)

    @property
    def _round_size(self) -> int:
        return self.num_clients * self.examples_per_round

    def __repr__(self) -> str:
        return (
            f"RecordedStream({self.name}: {len(self.y):,} rows of {len(self.features)} features "
            f"and {len(self.classes)} classes, as {self.rounds:,} rounds of {self.num_clients:,} "
            f"clients with {self.examples_per_round:,} examples)"
        )

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for array in self.x, self.y, self.owners:
            digest.update(b"" if array is None else array.tobytes())
        shown = ("features", "classes", "num_clients", "examples_per_round")
        return {name: getattr(self, name) for name in shown} | {"sha256": digest.hexdigest()}

    def batches(self, seed: int) -> Iterator[Batch]:
        for number, start in enumerate(range(0, len(self.y), self._round_size), 1):
            rows = slice(start, start + self._round_size)
            dealt = streams.generator(seed, "dealing", number).permutation(len(self.y[rows]))
            owners = dealt % self.num_clients if self.owners is None else self.owners[rows]
            order = np.argsort(owners, kind="stable")
            yield Batch.of(
                self.x[rows][order], self.y[rows][order], owners[order], self.num_clients
            )

    def no_change_accuracy(self) -> np.ndarray:
        """For each round, the accuracy of guessing the label of the row before.

        Where the data has its own clients, that is the same client's row before.
        """
        owners = np.zeros_like(self.y) if self.owners is None else self.owners
        right = pd.Series(self.y).groupby(owners).shift() == self.y
        return right.groupby(np.arange(len(self.y)) // self._round_size).mean().to_numpy()


def load_stream(
    source: files.FilePath,
    *,
    data_dir: files.FilePath | None = None,
    num_clients: int | None = None,
    examples_per_round: int | None = None,
    **options: Any,
) -> RecordedStream:
    """Loads `elec2`, `gas_drift`, or a table with one example a row.

    Args:
      source: One of those names, a folder of that name, or the table's path.
      data_dir: The folder of the data's files.
      num_clients: By default 10, or the clients that the table names.
      examples_per_round: For each client. By default 50, or fewer if that makes under 60 rounds.
      **options: For a table: `label_column`, `client_column`, `ignore_columns`, `decimal_mark`,
        `encoding` and `drop_incomplete_rows`, as for `load_csv`, and `time_column`, to sort the
        rows by. That is by default `timestamp`, `datetime` or `date`, and `time`. One that is
        `None` or `False` counts as not given.
    """
    options = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    path = Path(data_dir or ".", Path(source).expanduser()).expanduser()
    read = None if path.is_file() else _PUBLIC.get(path.name.casefold().replace("-", "_"))
    if read and not path.is_dir():
        path = path.parent
    elif not (read or path.is_file()):
        raise FileNotFoundError(
            f"`dataset` must be {', '.join(_PUBLIC)} or a file, but there is no file {path}."
        )
    read = read or _read_table
    if unused := sorted(options.keys() - inspect.signature(read).parameters.keys()):
        raise ValueError(f"`{unused[0]}` does not apply to the stream {source}.")
    rows = read(path, **options)
    if rows.get("owners") is not None:
        named = int(rows["owners"].max()) + 1
        if num_clients not in (None, named):
            raise ValueError(f"{path} names {named:,} clients, but `num_clients` is {num_clients}.")
        num_clients = named
    num_clients = _USUAL_CLIENTS if num_clients is None else num_clients
    if examples_per_round is None:
        each = len(rows["y"]) // (max(num_clients, 1) * _USUAL_ROUNDS)
        examples_per_round = min(max(each, 1), _USUAL_EXAMPLES)
    return RecordedStream(**rows, num_clients=num_clients, examples_per_round=examples_per_round)


def is_table(source: files.FilePath) -> bool:
    """Returns whether `source` is the path of a user's table, and not a public stream's name."""
    return Path(source).name.casefold().replace("-", "_") not in _PUBLIC


def _read_table(
    path: Path,
    label_column: str | None = None,
    client_column: str | None = None,
    time_column: str | None = None,
    ignore_columns: Collection[str] = (),
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
) -> dict[str, Any]:
    known_names = [*([label_column] if label_column else user_data.LABEL_COLUMNS)]
    known_names += [time_column] if time_column else []
    table = files.read_table(
        path, decimal_mark=decimal_mark, encoding=encoding, known_names=known_names
    )
    taken = {table.column(name) for name in (label_column, client_column, *ignore_columns) if name}
    found = [table.find(name) for name in (*_DATE_COLUMNS, _TIME_COLUMN)]
    clocks = [column for column in found if column and column not in taken]
    keys = [table.column(time_column)] if time_column else clocks
    if drop_incomplete_rows:
        table = table.drop_incomplete_rows(filter(table.is_numeric, keys), keys)
    # With a test set of its own, it keeps every row, in the file's order.
    data, table = user_data.convert_tables(
        [table, table],
        label_column=label_column,
        client_column=client_column,
        ignore_columns=[*ignore_columns, *clocks, *keys],
        drop_incomplete_rows=drop_incomplete_rows,
        task="classification",
        scale=False,
    )
    # A column named `time` may hold the hour of the day, and sorting by that would mix the days.
    if not time_column and keys == found[-1:] and not time_order.runs_one_way(table, keys[0]):
        raise ValueError(
            f"{path}: the column `{keys[0]}` goes both up and down. Name it in `time_column` to "
            "sort the rows by it, or in `ignore_columns` to take them as they come."
        )
    classes = data.classes or ()
    if len(classes) > MAX_CLASSES or any(isinstance(label, float) for label in classes):
        raise ValueError(
            f"{path}: the label must be one of up to {MAX_CLASSES} words or whole numbers, and "
            f"`{data.target}` has {len(classes):,} values, such as {classes[-1]!r}. Name the right "
            "column in `label_column`."
        )
    owners = None if data.clients is None else pd.factorize(data.clients, sort=True)[0]
    order = time_order.row_order(table, keys) if keys else _as_they_come(len(data), owners)
    return {
        "name": data.name,
        "x": data.train["x"][order],
        "y": data.train["y"][order],
        "features": data.features,
        "classes": classes,
        "owners": None if owners is None else owners[order],
    }


def _as_they_come(count: int, owners: np.ndarray | None) -> np.ndarray:
    """The file's order. If it lists one client after another, they run side by side."""
    if owners is None or np.count_nonzero(np.diff(owners)) > owners.max():
        return np.arange(count)
    place = pd.Series(owners).groupby(owners).cumcount().to_numpy()
    return np.lexsort([owners, (place + 0.5) / np.bincount(owners)[owners]])


def _read_elec2(folder: Path) -> dict[str, Any]:
    """Harries's electricity market of New South Wales. Its `date` is not quite in order."""
    (path, *_) = _find_files(folder, "elec*.csv", "elec2")
    clocks = filter(files.read_table(path).find, _ELEC2_CLOCKS)
    return _read_table(path, ignore_columns=list(clocks)) | {"name": "elec2"}


def _read_gas_drift(folder: Path) -> dict[str, Any]:
    """Vergara et al.'s gas sensors, from the batches that are there, in their order."""
    from sklearn import datasets  # It is slow to import.

    paths = _find_files(folder, "batch[0-9]*.dat", "gas_drift")
    parts = []
    for path in sorted(paths, key=lambda path: int(re.findall(r"\d+", path.name)[0])):
        try:
            x, y = datasets.load_svmlight_file(
                str(path), n_features=_GAS_FEATURES, zero_based=False
            )
        except ValueError as error:
            raise ValueError(f"{path} is not gas_drift in libsvm's format: {error}") from error
        parts.append((x.toarray().astype(np.float32), y.astype(int)))
    x, y = map(np.concatenate, zip(*parts, strict=True))
    classes, y = np.unique(y, return_inverse=True)
    # The files count their features from 1.
    features = monitor.feature_names(_GAS_FEATURES + 1)[1:]
    return {
        "name": "gas_drift",
        "x": x,
        "y": y,
        "features": features,
        "classes": (*classes.tolist(),),
    }


def _find_files(folder: Path, pattern: str, name: str) -> list[Path]:
    if not (paths := sorted(folder.glob(pattern))):
        raise FileNotFoundError(
            f"{folder} has no file {pattern}. Set `data_dir` to {name}'s folder."
        )
    return paths


_PUBLIC: dict[str, Callable[..., dict[str, Any]]] = {
    "elec2": _read_elec2,
    "gas_drift": _read_gas_drift,
}
