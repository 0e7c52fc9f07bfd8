"""Puts a table's rows in the order of their times."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tff_air import files

_YEAR_FIRST = re.compile(r"\d{4}\D")


def row_order(table: files.Table, columns: Sequence[str]) -> np.ndarray:
    """Sorts by the first column, then the second. Rows of one time keep their order."""
    return np.lexsort([_times(table, column) for column in reversed(columns)])


def runs_one_way(table: files.Table, column: str) -> bool:
    return _is_monotonic(_times(table, column))


def _is_monotonic(times: np.ndarray) -> bool:
    return bool((times[1:] >= times[:-1]).all() or (times[1:] <= times[:-1]).all())


def _times(table: files.Table, column: str) -> np.ndarray:
    if table.is_numeric(column):
        return table.numbers(column)
    cells = pd.Series(table.text(column))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas says how it reads them.
        readings = [
            pd.to_datetime(cells, dayfirst=day_first, utc=True, errors="coerce")
            .dt.tz_localize(None)
            .to_numpy()
            for day_first in ([False] if _YEAR_FIRST.match(cells[0]) else [False, True])
        ]
    unread = min(map(np.isnat, readings), key=np.sum)
    if unread.any():
        row = np.argmax(unread)
        raise ValueError(
            f"{table.path}, row {table.cells.index[row]}, column `{column}`: {cells[row]!r} is not "
            "a time that is written like the column's first. Mend it, or name the column in "
            "`ignore_columns` to take the rows as they come."
        )
    whole = [times for times in readings if not np.isnat(times).any()]
    first, *others = list(filter(_is_monotonic, whole)) or whole
    for other in others:
        if np.any(np.argsort(first, kind="stable") != np.argsort(other, kind="stable")):
            row = np.argmax(first != other)
            raise ValueError(
                f"{table.path}, row {table.cells.index[row]}, column `{column}`: {cells[row]!r} "
                "may have its day or its month first, and the order of the rows depends on that. "
                "Write dates as 2024-01-31."
            )
    return first
