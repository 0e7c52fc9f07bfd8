"""The one reader for delimited text: CSV and its kin, as people really save them."""

import dataclasses
import functools
import io
import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tff_air.files import clutter, layout, numerals, summary_rows
from tff_air.files.contents import FilePath
from tff_air.files.text import read_text

_LOGGER = logging.getLogger(__name__)
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A file's columns. Errors name the file, the row (from 1, as an editor does) and the cause.

    Attributes:
      path: The file.
      cells: One column for each of the file's, indexed by row.
      decimal_marks: The marks that the file is known to use.
      spelled: Reads a column again, as text.
    """

    path: FilePath
    cells: pd.DataFrame
    decimal_marks: frozenset[str]
    spelled: Callable[[str], pd.Series]

    @property
    def columns(self) -> list[str]:
        """The header's names. A column without one is `column_1`, `column_2` and so on."""
        return list(self.cells.columns)

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"Table({str(self.path)!r}, {len(self)} rows, columns {self.columns})"

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that is there, whatever its case or spacing."""
        found = (n if n in self.cells else self._by_folded_name.get(_fold(n)) for n in names)
        return next(filter(None, found), None)

    @functools.cached_property
    def _by_folded_name(self) -> dict[str, str]:
        return {_fold(column): column for column in reversed(self.columns)}

    def column(self, name: str) -> str:
        """As `find`, for a column that must be there."""
        found = self.find(name)
        if found is None:
            shown = ", ".join(self.columns[:30]) + (", ..." if len(self.columns) > 30 else "")
            raise ValueError(f"{self.path} has no column `{name}`. Its columns are: {shown}.")
        return found

    def is_numeric(self, name: str) -> bool:
        """Whether most of the column's values are numbers."""
        cells = self.cells[self.column(name)]
        if cells.dtype.kind in "iuf":
            return True
        counts = cells.dropna().astype(str).value_counts()
        counts = counts[~counts.index.str.casefold().isin(numerals.MISSING_VALUES)]
        numbers = sum(count for cell, count in counts.items() if numerals.readings(cell))
        return bool(2 * numbers > counts.sum())

    def text(self, name: str, *, allow_missing: bool = False) -> np.ndarray:
        """The column as strings. An empty cell is an error, or "" if it is allowed."""
        cells = self.cells[self.column(name)]
        is_filled = cells.notna().to_numpy()
        if not allow_missing:
            self._refuse_missing(cells, ~is_filled)
        cells = cells[is_filled]
        if cells.dtype.kind in "iuf":
            # 007 and 7, or 1.1 and 1.10, are different names. 7.0 is how a spreadsheet spells 7.
            spelled = self.spelled(str(cells.name)).loc[cells.index]
            spelled = spelled.str.replace(r"[.,]0*$", "", regex=True)
            if spelled.nunique() > cells.nunique():
                cells = spelled
            elif cells.dtype.kind == "f" and (cells % 1 == 0).all():
                cells = cells.astype(np.int64)
        else:
            # An accent is the same text whether it is composed or, as on macOS, decomposed.
            composed = {cell: unicodedata.normalize("NFC", cell) for cell in cells.unique()}
            if len(set(composed.values())) < len(composed):
                cells = cells.map(composed)
        values = cells.to_numpy(str)
        strings = np.zeros(len(self), values.dtype)
        strings[is_filled] = values
        return strings

    def drop_incomplete_rows(
        self, numeric_columns: Iterable[str], text_columns: Iterable[str] = ()
    ) -> "Table":
        """Returns the rows that have a value in each of these columns, and logs how many do not.

        In a text column only an empty cell is missing, because `NA` or `none` may be a name.
        """
        is_complete = np.ones(len(self), bool)
        for name in numeric_columns:
            is_complete &= ~np.isnan(self.numbers(name, allow_missing=True))
        for name in text_columns:
            is_complete &= self.cells[self.column(name)].notna().to_numpy()
        if is_complete.all():
            return self
        first_row, count = self.cells.index[is_complete.argmin()], (~is_complete).sum()
        _LOGGER.warning(
            "%s: skipped %d incomplete row(s), the first at row %d.", self.path, count, first_row
        )
        return dataclasses.replace(self, cells=self.cells[is_complete])

    def numbers(self, name: str, *, allow_missing: bool = False) -> np.ndarray:
        """The column as finite float64 values, with NaN for missing ones if they are allowed."""
        cells = self.cells[self.column(name)]
        if cells.dtype.kind in "iuf":
            values = cells.to_numpy(np.float64)
        else:
            cells = cells.fillna("").astype(str)
            distinct = cells.unique()
            marks: Collection[str] = self.decimal_marks
            if len(marks) != 1:
                marks = numerals.decimal_marks(distinct) or marks
            parsed = {cell: self._parse(cells, cell, marks) for cell in distinct}
            values = cells.map(parsed).to_numpy(np.float64)
            # Among amounts, `yes` does not say how much.
            answers = [cell for cell in distinct if cell.casefold() in _TRUTH]
            if answers and not np.isin(values[~np.isnan(values)], (0, 1)).all():
                self._refuse(cells, cells == answers[0], f"{answers[0]!r} is not a number")
        if np.isinf(values).any():
            self._refuse(cells, np.isinf(values), "the value is infinite")
        if not allow_missing:
            self._refuse_missing(cells, np.isnan(values))
        return values

    def _parse(self, cells: pd.Series, cell: str, marks: Collection[str]) -> float:
        if cell.casefold() in numerals.MISSING_VALUES:
            return np.nan
        if cell.casefold() in _TRUTH:
            return _TRUTH[cell.casefold()]
        found = numerals.readings(cell)
        values = {value for mark, value in found.items() if not marks or mark in marks}
        if len(values) == 1:
            return values.pop()
        if values:
            cause = (
                f"may be {found['.']:.12g} or {found[',']:.12g}; set `decimal_mark` to say which"
            )
        else:
            cause = "has another decimal mark than other cells or `decimal_mark`"
            cause = cause if found else "is not a number"
        self._refuse(cells, cells == cell, f"{cell[:60]!r} {cause}")

    def _refuse_missing(self, cells: pd.Series, missing: np.ndarray) -> None:
        if missing.any():
            self._refuse(cells, missing, f"the value is missing ({missing.sum()} in this column)")

    def _refuse(self, cells: pd.Series, wrong: np.ndarray, cause: str) -> NoReturn:
        row = cells.index[np.argmax(wrong)]
        raise ValueError(f"{self.path}, row {row}, column `{cells.name}`: {cause}.")


def read_table(
    path: FilePath,
    *,
    decimal_mark: str | None = None,
    encoding: str | None = None,
    known_names: Collection[str] = (),
    allow_empty: bool = False,
) -> Table:
    """Reads delimited text, gzipped or not.

    The separator and the header are found. Titles, comments, empty rows and columns, repeated
    headers, and rows whose numbers are the totals or averages of other rows are left out.

    Args:
      path: The file.
      decimal_mark: `.` or `,`. Needed only if no cell tells what `1,500` means.
      encoding: A code page, such as `cp1252`. Needed only if the file is not UTF-8 or UTF-16.
      known_names: Names that mark a row as the header, even if its other cells are numbers.
      allow_empty: Whether a header with no rows below it is a table.
    """
    if decimal_mark not in (None, ".", ","):
        raise ValueError(f"`decimal_mark` must be . or , (a comma), found {decimal_mark!r}.")
    text = read_text(path, encoding=encoding, expected="a text table", save_as="CSV")
    try:
        found = layout.find_layout(text, {name.casefold() for name in known_names})
        marks = {decimal_mark} if decimal_mark else _decimal_marks(found)
        cells = clutter.drop_clutter(path, _parse(text, found, marks), found.header)
        if cells.empty and not allow_empty:
            raise ValueError("it has no rows of data")
        places = _name_columns(cells, found.header)
    except ValueError as error:
        raise ValueError(f"Cannot read the table in {path}: {error}.") from error
    named = cells[list(places.values())].set_axis(list(places), axis="columns")

    def spelled(name: str) -> pd.Series:
        return _parse(text, found, marks, only=places[name]).loc[named.index, places[name]]

    return summary_rows.drop_summary_rows(Table(path, named, frozenset(marks), spelled))


def _decimal_marks(found: layout.Layout) -> set[str]:
    # Whoever separates by commas writes decimal points, unless a cell proves otherwise.
    usual = {"."} if found.separator in ", " else set()
    return numerals.decimal_marks(found.cells) or usual


def _parse(
    text: str, found: layout.Layout, marks: set[str], only: int | None = None
) -> pd.DataFrame:
    """The rows below the header. Columns of plain numbers are parsed, and the rest stay text.

    With `only`, that one column is read, as text.
    """
    body = text[found.start :]
    # Empty rows in place of the title keep the parser's row numbers those of the file. The first
    # is one cell wider than any known, so that an overlong row shows.
    spare = found.separator.join(['""'] * (found.width + 1))

    def read(dtype: Any) -> pd.DataFrame:
        try:
            return pd.read_csv(
                io.BytesIO((spare + "\n" * (found.rows_above + 1) + body).encode()),
                sep=r"\s+" if found.separator == " " else found.separator,
                header=0,
                names=range(found.width + 1),
                usecols=None if only is None else [only],
                dtype=dtype,
                decimal="," if marks == {","} and found.separator != "," else ".",
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **numerals.EXACT_FLOAT_OPTIONS,
            )
        except pd.errors.ParserError as error:
            raise ValueError(str(error).rpartition("C error: ")[2].strip()) from error

    is_text = only is not None or (len(marks) != 1 and numerals.may_be_ambiguous(body))
    cells = read(str if is_text else None)
    # As floats, serial numbers that differ in their last digits would become one.
    if serials := [column for column, values in cells.items() if _is_too_long(values.to_numpy())]:
        cells = read(dict.fromkeys(serials, str))
    cells.index += 1
    for column, dtype in cells.dtypes.items():
        if dtype.kind not in "iuf":
            is_filled = cells[column].notna().to_numpy()
            stripped = np.full(len(cells), np.nan, object)
            stripped[is_filled] = [
                str(cell).strip() or np.nan for cell in cells[column].to_numpy()[is_filled]
            ]
            cells[column] = pd.Series(stripped, cells.index, object)
    return cells


def _is_too_long(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((abs(values[np.isfinite(values)]) >= 2**53).any())


def _name_columns(cells: pd.DataFrame, header: list[str] | None) -> dict[str, int]:
    """The place of each column that is kept, by its name."""
    given = {at: " ".join(name.split()) for at, name in enumerate(header or []) if name}
    filled = cells.notna().to_numpy()
    for at in cells.columns[max(given, default=cells.shape[1] - 2) + 1 :]:
        if filled[:, at].any():
            row = cells.index[filled[:, at].argmax()]
            raise ValueError(f"row {row} has more cells than the header has names")
    kept = [at for at in cells.columns if at in given or filled[:, at].any()]
    names = pd.Index([given.get(at, f"column_{at + 1}") for at in kept])
    if names.has_duplicates:
        raise ValueError(f"two columns are named `{names[names.duplicated()][0]}`")
    return dict(zip(names, kept, strict=True))


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
