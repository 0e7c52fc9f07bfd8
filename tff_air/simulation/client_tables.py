"""A table of examples for each client, and one to test on. Columns are matched by their names."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from tff_air import files
from tff_air.simulation import client_files, descriptions

Examples = tuple[np.ndarray, np.ndarray]

_ROW_NUMBER = re.compile(r"(?i:#|index|unnamed: 0|(.*[ _.-])?id)|.*[a-z]I[dD]")
_CLIENT = re.compile(r"client|(.*[ _.-])?id", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}.*")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ClientTables:
    """Examples for regression.

    Attributes:
      clients: Each client's inputs and targets, by its name.
      test: Those to test on.
      left_out: The columns and files that were not used, each with the reason.
      dropped_rows: How many were left out for an empty cell.
    """

    clients: dict[str, Examples]
    test: Examples
    feature_names: tuple[str, ...]
    target_name: str
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    dropped_rows: int = 0

    def checksum(self) -> str:
        arrays = [np.asarray(x) for part in (*self.clients.values(), self.test) for x in part]
        return descriptions.digest(descriptions.describe(arrays))

    def __repr__(self) -> str:
        rows = sum(len(y) for _, y in self.clients.values())
        lines = [
            f"{self.target_name} from {len(self.feature_names)} features: {rows:,} rows at "
            f"{len(self.clients):,} clients, and {len(self.test[1]):,} to test on",
            *(f"Left out {name}: {reason}" for name, reason in self.left_out.items()),
        ]
        if self.dropped_rows:
            lines.append(f"Left out {self.dropped_rows:,} rows with empty cells")
        return "\n".join(lines)


def read_client_tables(
    train: client_files.Source,
    test: files.FilePath,
    target: str,
    *,
    ignore_columns: Collection[str] = (),
    drop_incomplete_rows: bool = False,
    decimal_mark: str | None = None,
    encoding: str | None = None,
) -> ClientTables:
    """Reads one file for each client. Every column but the target is an input, and holds numbers.

    Columns that only identify a row or its client, and dates, are left out.

    Args:
      train: As for `read_client_numbers`. If it takes in `test`, that file is left out.
      test: A table with the same inputs and target.
      target: The column to predict.
      ignore_columns: Others to leave out.
      drop_incomplete_rows: Leave out a row with an empty cell, instead of refusing it.
      decimal_mark, encoding: As for `files.read_table`.
    """

    def read(path: Path) -> files.Table:
        table = files.read_table(
            path,
            decimal_mark=decimal_mark,
            encoding=encoding,
            known_names=[target],
            allow_empty=True,
        )
        table.column(target)
        return table

    test_table = read(Path(test).expanduser())
    found = client_files.find_files(train)
    left_out = {
        str(path): "it is the test file" for path in found if path.samefile(test_table.path)
    }
    paths = [path for path in found if str(path) not in left_out]
    with tqdm(paths, "Reading", unit="file", delay=3, leave=False) as shown:
        tables = [read(path) for path in shown]
    if not any(map(len, tables)):
        raise ValueError("There are no rows to train on, apart from those of the test file.")
    for name in ignore_columns:
        if not any(table.find(name) for table in [*tables, test_table]):
            tables[0].column(name)

    features: list[str] = []
    for table in filter(len, tables):
        known = {table.find(name) for name in [target, *ignore_columns, *features, *left_out]}
        for name in (column for column in table.columns if column not in known):
            if reason := _why_no_input(name, [t for t in tables if len(t) and t.find(name)]):
                left_out[name] = reason
            else:
                features.append(name)
    if not features:
        raise ValueError(f"{tables[0].path} has no column of numbers besides `{target}`.")

    def examples(table: files.Table) -> Examples:
        names = [*features, target]
        columns = [
            table.numbers(n, allow_missing=drop_incomplete_rows) for n in names if len(table)
        ]
        values = np.reshape(columns, (len(names), len(table))).T
        values = values[~np.isnan(values).any(axis=1)]
        return values[:, :-1], values[:, -1]

    clients, held_out = {str(table.path): examples(table) for table in tables}, examples(test_table)
    if not len(held_out[1]):
        raise ValueError(f"{test} has no complete row to test on.")
    kept = sum(len(y) for _, y in [*clients.values(), held_out])
    dropped = sum(map(len, [*tables, test_table])) - kept
    return ClientTables(
        clients, held_out, tuple(features), tables[0].column(target), left_out, dropped
    )


def _why_no_input(name: str, tables: list[files.Table]) -> str | None:
    """Why this column of these tables is left out. Text that may matter is an error."""
    columns = [table.cells[table.column(name)].dropna() for table in tables]
    if not any(map(len, columns)):
        return "it is empty"
    is_unique = all(column.is_unique for column in columns)
    is_constant = all(column.nunique() <= 1 for column in columns)
    is_unnamed = name == "column_1" and not tables[0].find("column_2")
    if is_unique and (is_unnamed or _ROW_NUMBER.fullmatch(name)):
        return "it identifies rows"
    if is_constant and _CLIENT.fullmatch(name):
        return "it identifies clients"
    if any(table.is_numeric(name) for table, own in zip(tables, columns, strict=True) if len(own)):
        return None
    try:
        for table in tables:
            table.numbers(name, allow_missing=True)
    except ValueError as error:
        if all(column.astype(str).str.fullmatch(_DATE).all() for column in columns):
            return "it holds dates"
        # Values with units, such as `12 kg`, can all differ too.
        if (is_unique or is_constant) and not any(map(_has_quantities, columns)):
            return f"it is text that identifies {'clients' if is_constant else 'rows'}"
        raise ValueError(
            f"{error} Inputs must be numbers: encode it, or name it in `ignore_columns`."
        ) from error
    return None


def _has_quantities(column: pd.Series) -> bool:
    return bool(column.astype(str).str.fullmatch(r"[-+]?[\d.,]+ ?[^\d.,]{1,5}").mean() > 0.5)
