"""A user's own data, from a table or a NumPy archive."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tff_air import files
from tff_air.simulation.datasets import FEATURES_FROM_CLIENTS, Dataset

LABEL_COLUMNS = ("label", "labels", "target", "class")
_CLIENT_COLUMNS = ("client", "client_id")
_ROW_NUMBER_COLUMNS = ("id", "index", "#", "Unnamed: 0")
_PARTS = ("train", "test", "val", "valid", "validation")
_ARRAY_NAMES = {
    "x": ("x", "features", "data", "images", "inputs"),
    "y": ("y", "labels", "label", "target", "targets"),
    "client": ("client", "clients", "client_id", "client_ids"),
}
_TEST_NAME = re.compile(r"(^|[\W_])[xy]?test(ing|set|data|labels?|[xy])?($|[\W_\d])", re.IGNORECASE)
# Spellings that distinguish identifiers of equal value: 007 and 7, 1.10 and 1.1, 12E3 and 12000.
_IDENTIFIER = re.compile(r"[0-9]+([eE][0-9]+|\.0*[1-9][0-9]*)?")
_MAX_EXACT_INTEGER = 2**53


def load_npz(
    path: files.FilePath,
    test_data: files.FilePath | None = None,
    *,
    task: str | None = None,
    scale: bool | Literal["test"] = True,
) -> Dataset:
    """Reads arrays `x` and `y` (or `x_train` and `y_train`), and any `x_test`, `y_test`, `client`.

    Without `x`, arrays such as `x_tokens` and `x_age` are the inputs `tokens` and `age`.

    Args:
      path: The archive.
      test_data: Another archive, to test on.
      task, scale: As for `Dataset.from_arrays`.
    """
    arrays = files.read_arrays(path)
    train = _find_pair(path, arrays, "train", "")
    test = None
    if test_data is not None:
        test = _find_pair(test_data, files.read_arrays(test_data), "test", "")
    elif any(_TEST_NAME.search(name) and array.ndim for name, array in arrays.items()):
        test = _find_pair(path, arrays, "test")
    clients = _find_array(path, arrays, "client", "train", "")
    return _assemble(path, *train, test, clients=clients, task=task, scale=scale)


def load_csv(
    path: files.FilePath,
    test_data: files.FilePath | None = None,
    *,
    label_column: str | None = None,
    client_column: str | None = None,
    ignore_columns: Collection[str] = (),
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
    task: str | None = None,
    scale: bool | Literal["test"] = True,
) -> Dataset:
    """Reads a table with one example a row. Columns with no other role are the inputs.

    Args:
      path: The table, as `files.read_table` reads it.
      test_data: Another table with the same inputs and label, to test on.
      label_column: What to predict. By default `label`, `target` or `class`, else the last column.
      client_column: Who holds the row. By default `client` or `client_id`, if there is one.
      ignore_columns: Columns to leave out, besides row numbers (`id`, `index`, or no name).
      decimal_mark, encoding: As for `files.read_table`.
      drop_incomplete_rows: Skip rows that lack an input, label or client, instead of raising.
      task, scale: As for `Dataset.from_arrays`.
    """
    known_names = [label_column] if label_column else LABEL_COLUMNS
    read = functools.partial(files.read_table, encoding=encoding, known_names=known_names)
    test_tables = [] if test_data is None else [read(test_data, decimal_mark=decimal_mark)]
    # In private data, one client's `0,5` must not decide what another's `1.500` means.
    if scale == "test" and test_tables and len(test_tables[0].decimal_marks) == 1:
        (decimal_mark,) = test_tables[0].decimal_marks
    tables = [read(path, decimal_mark=decimal_mark), *test_tables]
    dataset, _ = convert_tables(
        tables,
        label_column=label_column,
        client_column=client_column,
        ignore_columns=ignore_columns,
        drop_incomplete_rows=drop_incomplete_rows,
        task=task,
        scale=scale,
    )
    return dataset


def convert_tables(
    tables: Sequence[files.Table],
    *,
    label_column: str | None,
    client_column: str | None,
    ignore_columns: Collection[str],
    drop_incomplete_rows: bool,
    task: str | None,
    scale: bool | Literal["test"],
) -> tuple[Dataset, files.Table]:
    """Converts a training table and an optional test table, with the arguments of `load_csv`.

    Returns:
      The data set, and the rows of the training table that it includes.
    """
    table, *test_tables = tables
    client = table.column(client_column) if client_column else table.find(*_CLIENT_COLUMNS)
    left_out = {client, *map(table.column, ignore_columns)}
    public_row_numbers = _find_row_numbers(table, tables[-1]) - left_out
    row_numbers = _find_row_numbers(table, table) - left_out
    if scale == "test":
        row_numbers = public_row_numbers
    left_out |= row_numbers
    candidates = [column for column in table.columns if column not in left_out]
    if label_column:
        label = table.column(label_column)
    else:
        named = (table.find(name) for name in LABEL_COLUMNS)
        label = next((c for c in (*named, *candidates[-1:]) if c and c in candidates), "")
    features = tuple(column for column in candidates if column != label)
    if not features:
        raise ValueError(
            f"{table.path} needs a label and an input, found the columns {table.columns}."
        )
    for column in features:
        try:
            table.is_numeric(column) or table.numbers(column)
        except ValueError as error:
            raise ValueError(
                f"{error} Inputs must be numbers: encode it, or name it in `ignore_columns`, "
                "`label_column` or `client_column`."
            ) from error

    numeric_label = task == "regression" or table.is_numeric(label)
    if drop_incomplete_rows:
        numeric_columns = [*features, label] if numeric_label else features
        table = table.drop_incomplete_rows(numeric_columns, filter(None, [label, client]))
        test_tables = [
            table if test is tables[0] else test.drop_incomplete_rows(numeric_columns, [label])
            for test in test_tables
        ]
    tables = [table, *test_tables]
    for source in tables:
        if not len(source):
            raise ValueError(f"{source.path} has no complete row.")
    inputs = [np.stack([source.numbers(name) for name in features], axis=1) for source in tables]
    if numeric_label:
        labels = _read_numeric_labels(tables, label, task)
    else:
        labels = [source.text(label) for source in tables]
    dataset = _assemble(
        table.path,
        inputs[0],
        labels[0],
        (inputs[1], labels[1]) if test_tables else None,
        clients=_client_names(table, client) if client else None,
        task=task,
        scale=scale,
    )
    if not numeric_label:
        _refuse_twins(table, label, dataset.classes or ())
    exposures = dataset.exposures + (FEATURES_FROM_CLIENTS,) * (row_numbers != public_row_numbers)
    return dataclasses.replace(dataset, features=features, target=label, exposures=exposures), table


def _read_numeric_labels(
    tables: Sequence[files.Table], label: str, task: str | None
) -> list[np.ndarray]:
    """Returns each table's labels as numbers, or as text if numbers would merge identifiers."""
    numbers = [table.numbers(label) for table in tables]
    values = np.concatenate(numbers)
    if task == "regression" or (task is None and np.any(values % 1)):
        return numbers
    names = [_format_labels(table, label, own) for table, own in zip(tables, numbers, strict=True)]
    is_merged = any(
        len(np.unique(own_names)) > len(np.unique(own_numbers))
        for own_names, own_numbers in zip(names, numbers, strict=True)
    )
    if is_merged or np.abs(values).max() >= _MAX_EXACT_INTEGER:
        return names
    name_by_value = dict(zip(numbers[0].tolist(), names[0].tolist(), strict=True))
    for value, name in dict(zip(numbers[-1].tolist(), names[-1].tolist(), strict=True)).items():
        if value % 1 == 0 and name_by_value.get(value, name) != name:
            raise ValueError(
                f"The label {name_by_value[value]!r} in {tables[0].path} and {name!r} in "
                f"{tables[-1].path} may be one class or two. Spell them alike if they are one."
            )
    return numbers


def _format_labels(table: files.Table, label: str, values: np.ndarray) -> np.ndarray:
    """Returns identifiers as they are spelled, and other numbers, such as `7.0`, canonically."""
    cells = table.spelled(table.column(label)).loc[table.cells.index]
    value_by_cell = dict(zip(cells, values, strict=True))
    names = {
        cell: cell if _IDENTIFIER.fullmatch(cell) else np.format_float_positional(value, trim="-")
        for cell, value in value_by_cell.items()
    }
    return cells.map(names).to_numpy(str)


def _assemble(path: files.FilePath, *arrays: Any, **options: Any) -> Dataset:
    try:
        return Dataset.from_arrays(*arrays, name=Path(path).name.partition(".")[0], **options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _find_row_numbers(table: files.Table, reference: files.Table) -> set[str | None]:
    """Returns the columns that only count rows. In a sorted file they would reveal the label.

    Their names mark them, and `reference` has no repeated value in them.
    """
    columns = {table.find(name) for name in _ROW_NUMBER_COLUMNS}
    if table.columns[0] == "column_1" and "column_2" not in table.columns:
        columns.add("column_1")
    return {
        column
        for column in filter(None, columns)
        if not (match := reference.find(column)) or reference.cells[match].is_unique
    }


def _client_names(table: files.Table, column: str) -> np.ndarray:
    names = table.text(column)
    _refuse_twins(table, column, np.unique(names).tolist())
    return names


def _refuse_twins(table: files.Table, column: str, values: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for value in values:
        word = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        # Single letters are exempt: `a` and `A` are two classes of handwriting.
        if len(word) > 1 and (twin := seen.setdefault(word, value)) != value:
            raise ValueError(
                f"{table.path}, column `{column}`: {twin!r} and {value!r} are nearly the same. "
                "Spell them alike if they mean the same, and more differently if not."
            )


def _find_array(
    path: files.FilePath, arrays: dict[str, np.ndarray], role: str, *parts: str
) -> np.ndarray | None:
    for part in parts:
        for role_name in _ARRAY_NAMES[role]:
            words = set(f"{role_name} {part}".replace("_", " ").split())
            names = [name for name in arrays if set(name.casefold().split("_")) == words]
            if len(names) > 1:
                raise ValueError(f"{path} must hold only one of the arrays {names}.")
            if names:
                return arrays[names[0]]
    return None


def _find_named_inputs(arrays: dict[str, np.ndarray], *parts: str) -> dict[str, np.ndarray] | None:
    """Returns the arrays `x_NAME`, `x_PART_NAME` or `x_NAME_PART` by name, if there are several."""
    for part in parts:
        inputs = {}
        for array_name, array in arrays.items():
            role, *words = array_name.split("_")
            name_words = [word for word in words if word.casefold() not in _PARTS]
            array_part = "".join(word.casefold() for word in words if word not in name_words)
            if role in ("x", "X") and name_words and array_part == part:
                inputs["_".join(name_words)] = array
        if len(inputs) > 1:
            return inputs
    return None


def _find_pair(
    path: files.FilePath, arrays: dict[str, np.ndarray], *parts: str
) -> tuple[Any, np.ndarray]:
    x: Any = _find_array(path, arrays, "x", *parts)
    if x is None:
        x = _find_named_inputs(arrays, *parts)
    y = _find_array(path, arrays, "y", *parts)
    if x is None or y is None:
        names = " or ".join(f"x_{part} and y_{part}" if part else "x and y" for part in parts)
        raise ValueError(f"{path} must hold the arrays {names}, found {list(arrays)}.")
    return x, y
