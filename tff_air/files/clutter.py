"""Finds the rows of a table that are not data: empty rows, comments, repeated headers, notes.

No row that has values is removed for its text. A row that could be data raises a `ValueError`.
"""

import logging
import re

import numpy as np
import pandas as pd

from tff_air.files import numerals
from tff_air.files.contents import FilePath

_LOGGER = logging.getLogger(__name__)
_PHRASE = re.compile(r"\w [^\W\d]")
_CAPTION = re.compile(r"[^\W\d]{2}:")
_CODE_FENCE = "```"


def drop_clutter(path: FilePath, cells: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    """Returns the rows of `cells` that are data. `path` is for the log."""
    is_filled = cells.notna().to_numpy()
    filled_counts = is_filled.sum(axis=1)
    is_data = filled_counts > 0
    first_column = cells[is_filled.any(axis=0).argmax()].to_numpy()
    if first_column.dtype == object:
        is_data[_find_repeated_headers(cells, header)] = False
        is_data[_find_comments(cells, first_column, filled_counts)] = False
        is_data[_find_notes(path, cells.index, first_column, filled_counts, is_data)] = False
    return cells if is_data.all() else cells[is_data]


def _find_repeated_headers(cells: pd.DataFrame, header: list[str] | None) -> np.ndarray:
    """Returns the indices of the rows that equal the header, as in concatenated files."""
    names = {index: name for index, name in enumerate(header or []) if name}
    if not names:
        return np.zeros(0, int)
    first_column = cells[min(names)]
    # In a single column of text, the column's name is a possible value.
    if len(names) == 1 and not numerals.is_mostly_numbers(first_column.dropna()[:20].astype(str)):
        return np.zeros(0, int)
    indices = np.flatnonzero(first_column.isin(names.values()))
    candidates = cells.iloc[indices, list(names)]
    is_header = candidates.isin(names.values()).all(axis="columns").to_numpy()
    repeated = []
    for index, row in zip(indices[is_header], candidates[is_header].to_numpy(), strict=True):
        if list(row) == list(names.values()):
            repeated.append(index)
        elif set(row) == set(names.values()):
            raise ValueError(
                f"row {cells.index[index]} repeats the header with its columns in another order"
            )
    return np.array(repeated, int)


def _find_comments(
    cells: pd.DataFrame, first_column: np.ndarray, filled_counts: np.ndarray
) -> np.ndarray:
    is_comment = first_column.astype("U2") == "# "
    if not is_comment.any():
        return np.zeros(0, int)
    is_other = ~is_comment & (filled_counts >= min(2, filled_counts.max()))
    # Among numbers, `# text` cannot be a value. Among text, it is one if its row looks like data.
    if not numerals.is_mostly_numbers([str(cell) for cell in first_column[is_other][:20]]):
        width = filled_counts[is_other].max(initial=0)
        for index in np.flatnonzero(is_comment):
            values = cells.iloc[index].dropna().astype(str).tolist()
            if len(values) >= width or any(map(numerals.readings, values[1:])):
                raise ValueError(
                    f"row {cells.index[index]} starts with {values[0][:60]!r}, and may be a "
                    "comment or data. Delete the row, or the space after its `#`"
                )
    return np.flatnonzero(is_comment)


def _find_notes(
    path: FilePath,
    row_numbers: pd.Index,
    first_column: np.ndarray,
    filled_counts: np.ndarray,
    is_data: np.ndarray,
) -> list[int]:
    """Returns the last rows that are one cell of prose, in a table of several columns."""
    width = filled_counts.max(initial=0)
    notes: list[int] = []
    pending: list[int] = []
    for index in np.flatnonzero(is_data)[::-1]:
        text = str(first_column[index])
        if text == _CODE_FENCE:
            notes.append(index)
            continue
        is_caption = _CAPTION.search(text)
        if not (filled_counts[index] == 1 < width and (is_caption or _PHRASE.search(text))):
            break
        pending.append(index)
        # Directly below the data, a phrase may be the first cell of a truncated row.
        if is_caption or (index > 0 and not filled_counts[index - 1]):
            _LOGGER.warning("%s, row %d: skipped the note %r.", path, row_numbers[index], text[:60])
            notes += pending
            pending = []
    return notes
