"""CSV files in which text stays text when a spreadsheet opens them."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from tff_air.files import atomic, numerals

# A spreadsheet takes such a cell for a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
# pandas infers types after it removes quotes, so quoted cells get a prefix that no number has.
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)"')
_TEXT_PREFIX = "\ue000"


def write(path: Path, table: pd.DataFrame) -> None:
    with atomic.atomic_path(path) as partial:
        _map_text(table, _protect, object).to_csv(
            partial, index=False, quoting=csv.QUOTE_NONNUMERIC
        )


def read(path: Path) -> pd.DataFrame:
    """Reads a table that `write` or a run wrote. A quoted cell is text, even `"007"` or `"nan"`."""
    text = _QUOTED_CELL.sub(
        lambda match: f'"{_TEXT_PREFIX}{match[1]}"' if match[1] else match[0],
        path.read_bytes().decode("utf-8-sig"),
    )
    table = pd.read_csv(
        io.StringIO(text),
        keep_default_na=False,
        na_values=["", "nan"],
        low_memory=False,
        **numerals.EXACT_FLOAT_OPTIONS,
    )
    # Without a dtype, text gets that of any new table: `str` from pandas 3, and `object` before.
    return _map_text(table, _unprotect, None)


def _protect(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unprotect(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.removeprefix(_TEXT_PREFIX)
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _map_text(table: pd.DataFrame, change: Any, text_dtype: type | None) -> pd.DataFrame:
    return pd.DataFrame(
        {
            change(name): column
            if pd.api.types.is_numeric_dtype(column)
            else pd.Series([*map(change, column)], column.index, text_dtype)
            for name, column in table.items()
        }
    )
