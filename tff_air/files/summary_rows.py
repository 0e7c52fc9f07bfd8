"""Tells totals and other summary rows from data, by recomputing their values."""

import collections
import dataclasses
import logging
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tff_air.files import numerals

if TYPE_CHECKING:
    from tff_air.files.tables import Table

_LOGGER = logging.getLogger(__name__)
# A spreadsheet exports a summary with the digits that it displays.
_RELATIVE_TOLERANCE = 5e-3
# Each group is named after the `pandas.Series` method that computes it.
_SUMMARY_LABEL = re.compile(
    r"(?:(?P<sum>.*\b(?:sub-?)?totals?|sum|summe|gesamt)|(?P<mean>average|avg|mean|mittelwert"
    r"|moyenne)|(?P<median>median)|(?P<min>min|minimum)|(?P<max>max|maximum)|(?P<count>count)"
    r"|(?P<std>sd|std|stdev|stddev|standard deviation)|(?P<var>variance))\b",
    re.IGNORECASE,
)
_TOTAL_LABEL = re.compile(r"(grand |sub-?)?totals?:?", re.IGNORECASE)


def drop_summary_rows(table: "Table") -> "Table":
    """Returns `table` without the rows that provably summarize others, and logs each of them.

    A label such as `Total` only makes a row a candidate. It is a summary if each of its numbers is
    that statistic of the rows above it, and its label is data if the row fits the table and no
    number is.

    Raises:
      ValueError: If a candidate is neither.
    """
    labels, is_among_numbers = _find_candidates(table.cells)
    if not labels:
        return table
    is_data = np.ones(len(table), bool)
    is_data[list(labels)] = False
    data = dataclasses.replace(table, cells=table.cells[is_data])
    columns = {name: _parse_column(data, name) for name in table.columns}
    label_counts = collections.Counter(labels.values())
    data_labels, is_proven = set(), {}
    start = previous_stop = 0
    for candidate_count, (index, label) in enumerate(labels.items()):
        stop = index - candidate_count
        start, previous_stop = (previous_stop if stop > previous_stop else start), stop
        if label in data_labels:
            continue
        # A subtotal covers the rows since the last summary. A last row may cover all of them.
        ranges = [slice(start, stop), slice(0, stop)][: 1 + (stop == len(data))]
        row = table.cells.iloc[index].dropna().astype(str)
        matches = max((_match_cells(label, row, columns, rows) for rows in ranges), key=sum)
        is_plausible_value = not is_among_numbers or label_counts[label] > 1
        fits_table = is_plausible_value and len(row) == len(table.columns)
        if fits_table and not any(matches):
            data_labels.add(label)
        # In a row that fits the table, a single number may equal a statistic by chance.
        is_proven[index] = all(matches) and len(matches) * label_counts[label] > fits_table
    is_kept = np.ones(len(table), bool)
    for index, label in labels.items():
        if label in data_labels:
            continue
        location = f"{table.path}, row {table.cells.index[index]}"
        if not is_proven[index]:
            raise ValueError(
                f"{location}: the row {label[:60]!r} may be data or a summary of other rows. "
                "Delete it if it is a summary, and rename it if it is data."
            )
        _LOGGER.warning("%s: skipped the summary row %r.", location, label[:60])
        is_kept[index] = False
    return dataclasses.replace(table, cells=table.cells[is_kept])


def _find_candidates(cells: pd.DataFrame) -> tuple[dict[int, str], bool]:
    """Returns the candidates' labels by row index, and whether they are among dates or numbers."""
    if len(cells) < 2 or cells.shape[1] < 2:
        return {}, False
    first_column = cells.iloc[:, 0].to_numpy()
    if first_column.dtype == object:
        starts_with_digit = np.char.isdigit(first_column.astype("U1"))
        indices = np.flatnonzero(~starts_with_digit) if starts_with_digit[0] else np.zeros(0, int)
        words = {index: str(first_column[index]) for index in indices.tolist()}
        labels = {index: word for index, word in words.items() if _SUMMARY_LABEL.match(word)}
        # A label in adjacent rows is a class or a client.
        repeated = {label for index, label in labels.items() if labels.get(index + 1) == label}
        labels = {index: label for index, label in labels.items() if label not in repeated}
        if labels and len(words) - len(labels) <= starts_with_digit.sum():
            return labels, True
    labels = {}
    for index in range(len(cells) - 1, 0, -1):
        column = cells.iloc[:, cells.iloc[index].notna().argmax()]
        label = str(column.iloc[index])
        if not _SUMMARY_LABEL.match(label) or (column == label).sum() > 1:
            break
        labels[index] = label
    # Among names, `average` or `Max` alone is a name.
    if not any(map(_TOTAL_LABEL.fullmatch, labels.values())):
        return {}, False
    return dict(sorted(labels.items())), False


def _parse_column(data: "Table", name: str) -> pd.Series | None:
    try:
        return pd.Series(data.numbers(name, allow_missing=True))
    except ValueError:
        return None


def _match_cells(
    label: str, row: pd.Series, columns: dict[str, pd.Series | None], rows: slice
) -> list[bool]:
    """Returns, for each number in `row`, whether it is the statistic that `label` names."""
    statistic = next(_SUMMARY_LABEL.finditer(label)).lastgroup
    matches = []
    for name, cell in row.items():
        if (column := columns[name]) is not None and (values := numerals.readings(cell).values()):
            expected = column.iloc[rows].agg(statistic)
            matches.append(bool(np.isclose([*values], expected, _RELATIVE_TOLERANCE, 0).any()))
    return matches
