"""Finds the table in a text file: its separator, its header and its first row of data."""

import collections
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator

from tff_air.files import numerals

# In order of preference: a comma or a space may also be part of a value.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 500
_SPLITS = (1,)
# A shorter sequence 0, 1, 2, ... is a plausible row of integer data.
_MIN_UNAMBIGUOUS_NUMBERING = 8
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[')
_LINE = re.compile(r".*\n|.+")

Row = list[str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the table is.

    Attributes:
      separator: What stands between cells. A space is any run of white space.
      header: The header's cells, or `None` if there is none.
      rows_above: How many rows come before the data.
      start: The place in the text at which the data starts.
      width: The most cells in a row.
      cells: The distinct cells of the first rows of data.
    """

    separator: str
    header: Row | None
    rows_above: int
    start: int
    width: int
    cells: frozenset[str]


def find_layout(text: str, known_names: Collection[str] = ()) -> Layout:
    """Reads the top of `text`. A row that holds one of the lower-case `known_names` is a header."""
    if _JSON_START.match(text):
        raise ValueError("it is JSON. Convert it to CSV, or to arrays in an .npz archive")
    separator, sample = _find_separator(text)
    rows = [row for _, row in sample]
    filled = [index for index, row in enumerate(rows) if any(row) and not _is_comment(row)]
    if not filled:
        raise ValueError("it is empty")

    body = [rows[index] for index in filled[len(filled) // 2 :]]
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    used = {at for at, cells in enumerate(columns) if 2 * sum(map(bool, cells)) > len(cells)}
    numeric = {at for at in used if numerals.is_mostly_numbers(columns[at][:20])}
    _validate_quotes(text, separator, numeric, max(used, default=0) + 1)

    def is_data(row: Row) -> bool:
        cells = [row[at] for at in numeric if at < len(row) and row[at]]
        return 2 * len(cells) > len(numeric) and numerals.is_mostly_numbers(cells)

    def is_wide(row: Row) -> bool:
        # A header may leave the column of row names blank.
        needed = used - {min(used)} if len(used) > 1 else used
        return all(at < len(row) and row[at] for at in needed)

    def is_incomplete_data(row: Row) -> bool:
        cells = [row[at] for at in numeric if at < len(row)]
        values = [cell for cell in cells if cell.casefold() not in numerals.MISSING_VALUES]
        # pandas writes the header `,0` for an index and one unnamed column.
        return values not in ([], ["0"]) and all(map(numerals.readings, values))

    def is_known(row: Row) -> bool:
        # In a row of numbers, a name that recurs in its column is a value: the class `target`.
        return any(
            cell.casefold() in known_names
            and not (is_data(row) and sum(other[at : at + 1] == [cell] for other in rows) > 1)
            for at, cell in enumerate(row)
        )

    def is_header(index: int) -> bool:
        row = rows[index]
        is_numbers = all(map(numerals.readings, filter(None, row)))
        return (
            is_known(row)
            or _is_column_numbering(row, columns, index + 1)
            or not (is_data(row) or is_incomplete_data(row) or is_numbers)
        )

    first = next((i for i in filled if is_wide(rows[i]) or is_data(rows[i])), filled[0])
    # What is above a known header, or a blank row above any, is a title, however wide it is.
    for index in itertools.takewhile(lambda i: numeric and not is_data(rows[i]), filled):
        is_apart = not any(rows[index - 1]) or is_known(rows[index]) > is_known(rows[first])
        if index > first and is_wide(rows[index]) and is_apart:
            first = index
    # A header with gaps, or data with many, sits right above the first full row.
    if is_data(rows[first]):
        while first - 1 in filled and not _is_title(rows[first - 1]):
            first -= 1
            if not (numerals.is_mostly_numbers(rows[first]) or is_incomplete_data(rows[first])):
                break

    header = rows[first] if is_header(first) else None
    if header is None and first and _is_comment(rows[first - 1]):
        names = [rows[first - 1][0].lstrip("# "), *rows[first - 1][1:]]
        if len(names) == len(rows[first]):  # As `numpy.savetxt` writes a header.
            return _layout(text, separator, sample, names, first)
    return _layout(text, separator, sample, header, first + (header is not None))


def _find_separator(text: str) -> tuple[str, list[tuple[int, Row]]]:
    """The separator, and the first rows as it splits them."""

    @functools.cache
    def sample(separator: str) -> list[tuple[int, Row]]:
        return list(itertools.islice(_rows(text, separator), _SAMPLE_ROWS))

    def filled(separator: str) -> list[Row]:
        return [row for _, row in sample(separator) if any(row)]

    fits = {}
    for separator in _SEPARATORS:
        occurs = separator in text or (separator == " " and "\t" in text)
        fits[separator] = _regularity(separator, filled(separator) if occurs else [])
        if fits[separator] == _SPLITS:
            # In `film,genres` above `1,drama|war`, the bar is inside a cell.
            if len(filled(separator)[0]) == 1 and _is_grid(filled(",")):
                separator = ","
            return separator, sample(separator)
    separator = max(fits, key=fits.__getitem__)
    return separator, sample(separator)


def _layout(
    text: str, separator: str, sample: list[tuple[int, Row]], header: Row | None, first: int
) -> Layout:
    data = [row for _, row in sample[first:]]
    return Layout(
        separator,
        header,
        rows_above=first,
        start=sample[first][0] if data else len(text),
        width=max(map(len, [*data, header or []])),
        cells=frozenset(itertools.chain.from_iterable(data)),
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, and the place where it starts."""
    start = end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text):
            end = line.end()
            yield line[0].replace("\t", " ").strip() if separator == " " else line[0]

    try:
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            if separator == " " and row[:1] == ["#"]:
                row[:2] = [" ".join(row[:2])]
            yield start, [cell.strip() for cell in row]
            start = end
    except csv.Error:  # A cell too long to be one: a stray quote, or not the separator.
        if '"' in text[start:end]:
            yield start, []


def _regularity(separator: str, rows: list[Row]) -> tuple[float, ...]:
    """How well a separator fits: whether it splits most rows, and then how evenly."""
    widths = collections.Counter(map(len, rows))
    if not rows or 2 * widths.pop(1, 0) >= len(rows):
        # If nothing splits the rows, there is one column, and its commas are decimal.
        return (0, separator == "\t")
    if separator == " ":
        return (0, 2 * numerals.is_mostly_numbers(rows[-1]))
    if separator == "," and len(rows[0]) == 1 and _is_one_column(rows):
        return (0, 0)
    return _SPLITS


def _is_grid(rows: list[Row]) -> bool:
    widths = set(map(len, rows))
    return len(widths) == 1 and widths != {1}


def _is_one_column(rows: list[Row]) -> bool:
    """Whether this is one name above numbers such as `1,5`."""
    return all(numerals.readings(",".join(row)) for row in rows[1:])


def _is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith("# ")


def _is_title(row: Row) -> bool:
    return sum(map(bool, row)) == 1 and not numerals.is_mostly_numbers(row)


def _is_column_numbering(row: Row, columns: list[tuple[str, ...]], row_number: int) -> bool:
    """Returns whether `row` is the header 0, 1, 2, ... that pandas writes for an array."""
    has_index_column = not row[0]
    names = list(itertools.takewhile(str.isdigit, row[has_index_column:]))
    other_cells = row[has_index_column + len(names) :]
    is_sequence = len(names) >= 3 and names == list(map(str, range(len(names))))
    if not is_sequence or len(other_cells) > 2 or any(map(numerals.readings, other_cells)):
        return False
    has_fractional_column = any(
        all(re.search("[.,]", cell) for cell in cells) for cells in columns[: len(names)]
    )
    if has_index_column or has_fractional_column or len(names) >= _MIN_UNAMBIGUOUS_NUMBERING:
        return True
    raise ValueError(
        f"row {row_number} ({', '.join(row)}) may be a header or data. Give the table a header "
        "of names"
    )


def _validate_quotes(text: str, separator: str, numeric_columns: set[int], width: int) -> None:
    """Raises a `ValueError` if a stray quote joins several rows into one cell."""
    if '"' not in text:
        return

    def is_complete_row(line: str) -> bool:
        cells = line.replace('"', "").split(None if separator == " " else separator)
        return 1 < width <= len(cells) and all(
            numerals.readings(cell := cells[index].strip())
            or cell.casefold() in numerals.MISSING_VALUES
            for index in numeric_columns
        )

    # `_rows` stops at a cell beyond the `csv` module's size limit, which the last record includes.
    starts = itertools.chain((start for start, _ in _rows(text, separator)), [len(text)])
    for start, end in itertools.pairwise(starts):
        record = text[start:end].rstrip()
        if "\n" not in record:
            continue
        lines = record.split("\n")
        try:
            list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            pass
        else:
            if sum(map(is_complete_row, lines)) < 2:
                continue
        line_number = text.count("\n", 0, start) + 1
        raise ValueError(
            f"a quote in line {line_number} is not closed in that line, so its cell would include "
            'other rows. Close it, or write a literal quote as "" inside a quoted cell'
        )
