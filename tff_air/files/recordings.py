"""One signal, real or complex, from a sound file, a table or an array."""

import dataclasses
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile

from tff_air.files import arrays, contents, numerals, numeric_arrays, tables
from tff_air.files.contents import FilePath

Column = str | int
Columns = Mapping[str, np.ndarray]

_ALL = "all"
_MAX_CHANNELS = 1024
_MAX_LISTED = 12
# The RIFF size that a recorder writes to a pipe, where it cannot know the length.
_UNKNOWN_RIFF_SIZE = b"RIFF\xff\xff\xff\xff"
_CLOCKS = {"t", "time", "timestamp", "index"}
_IQ_NAMES = (
    ("i", "q"),
    ("re", "im"),
    ("real", "imag"),
    ("real", "imaginary"),
    ("inphase", "quadrature"),
)
_COMPLEX = re.compile(r"\(?[-+ .\de]*\d[ij]\)?")
# Stands for a table's column that is text, or not asked for. It still counts in the numbering.
_UNREAD = np.empty(0)


def read_recording(
    path: FilePath,
    column: Column | Sequence[Column] | None = None,
    *,
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
) -> np.ndarray:
    """Reads a signal from `.wav`, `.npy`, `.npz`, `.mat` or delimited text, as a vector.

    It is float64, or complex128 for I/Q. A WAV file's integers become fractions of full scale.

    Args:
      path: The file.
      column: A channel, column or array: its name, or its number from 1. Two of them, as a pair or
        as "1,2", are I and Q. By default times and indices are left out, and what remains must be
        one signal, or two with names such as I and Q. "all" joins what remains, end to end.
      decimal_mark, encoding: As for `read_table`.
      drop_incomplete_rows: Skip a table's rows that lack a sample, instead of raising an error.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".wav", ".wave"):
        columns = _channels(path, "channel", _read_wav(path))
    elif suffix in numeric_arrays.SUFFIXES:
        columns = _array_columns(path, column)
    elif (row := _long_row(path)) is not None:
        columns = {"row": row}
    else:
        table = tables.read_table(path, decimal_mark=decimal_mark, encoding=encoding)
        columns = _table_columns(table, column, drop_incomplete_rows)
    if column == _ALL and _ALL not in columns:
        return _widen(np.concatenate([columns[name] for name in _signals(columns)]))
    names = _guess(path, columns) if column is None else _look_up(path, list(columns), column)
    first, *others = (_widen(columns[name]) for name in names)
    if not others:
        return first
    if np.iscomplexobj(first) or np.iscomplexobj(others[0]) or len(first) != len(others[0]):
        raise ValueError(
            f"{path}: as I and Q, {' and '.join(names)} must be real and of one length."
        )
    return first + 1j * others[0]


def _widen(values: np.ndarray) -> np.ndarray:
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)


def _read_wav(path: Path) -> np.ndarray:
    data = contents.read_bytes(path)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Chunk \(non-data\) not understood")
            is_stream = data.startswith(_UNKNOWN_RIFF_SIZE)
            warnings.filterwarnings("ignore" if is_stream else "error", "Reached EOF prematurely")
            _, samples = wavfile.read(io.BytesIO(data))
    except Exception as error:  # SciPy's parser fails with arbitrary types on corrupt input.
        raise ValueError(
            f"{path} is not a whole WAV file of PCM or floats: {arrays.format_error(error)}"
        ) from error
    if samples.dtype.kind == "f":
        return samples
    # SciPy fills a sample's type from the top. Samples of up to 8 bits have no sign.
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    return samples / full_scale - (samples.dtype.kind == "u")


def _array_columns(path: Path, column: Column | Sequence[Column] | None) -> Columns:
    flatten = column == _ALL
    parts = column.split(",") if isinstance(column, str) else np.atleast_1d(column or []).tolist()
    requested_names = [] if flatten else [str(part).strip() for part in parts]
    found = numeric_arrays.read_numeric_arrays(path, requested_names)
    # An exact name takes precedence over another array whose name differs only in case.
    if requested_names and all(name in found for name in requested_names):
        found = {name: found[name] for name in requested_names}
    else:
        found = numeric_arrays.without_scalars(found)
    columns: dict[str, np.ndarray] = {}
    for name, array in found.items():
        array = np.atleast_1d(array.squeeze())
        if array.ndim > 2 or array.size // max(array.shape) > _MAX_CHANNELS:
            if not flatten:
                raise ValueError(
                    f"{path}: `{name}` has the shape {list(array.shape)}, which is neither one "
                    f"signal nor a few channels. The `column` `{_ALL}` takes all its numbers."
                )
            array = array.ravel()
        # Time runs along the longer axis.
        channels = _channels(path, name, array if len(array) == max(array.shape) else array.T)
        if duplicates := sorted(channels.keys() & columns.keys()):
            raise ValueError(
                f"{path}: `{duplicates[0]}` names both an array and a channel of a matrix. Rename "
                "one of them."
            )
        columns |= channels
    return columns


def _channels(path: Path, name: str, samples: np.ndarray) -> Columns:
    if not samples.size:
        raise ValueError(f"{path} holds no samples.")
    if samples.ndim == 1:
        return {name: samples}
    return {f"{name}_{number}": channel for number, channel in enumerate(samples.T, 1)}


def _long_row(path: Path) -> np.ndarray | None:
    """A row vector as MATLAB writes it. A table takes 0.2 ms for each of its columns."""
    line = contents.read_bytes(path).strip()
    if b"\n" in line or b"\r" in line or line.count(b",") < _MAX_CHANNELS:
        return None
    try:
        row = np.array(line.split(b","), np.float64)
    except ValueError:
        return None
    return row if np.isfinite(row).all() else None


def _table_columns(
    table: tables.Table, wanted: Column | Sequence[Column] | None, drop_incomplete_rows: bool
) -> Columns:
    """The columns that may be needed. Only these must be numbers throughout."""
    if len(table) == 1 and len(table.columns) > 2:
        return {"row": np.concatenate([table.numbers(name) for name in table.columns])}
    if len(table) > 1 and _is_heading(table.cells.iloc[0].dropna(), len(table.columns)):
        table = dataclasses.replace(table, cells=table.cells.iloc[1:])
    if wanted is not None and (wanted != _ALL or _ALL in table.columns):
        names = _look_up(table.path, table.columns, wanted)
    else:
        names = [name for name in table.columns if _fold(name) not in _CLOCKS]
        # A sample is enough to tell text from numbers, and a long column of dates is slow to parse.
        sample = dataclasses.replace(table, cells=table.cells.iloc[:: 1 + len(table) // 1000])
        names = [name for name in names if sample.is_numeric(name) or _is_complex(table, name)]
    if not names:
        raise ValueError(
            f"{table.path} has no column of numbers but for times: {_listing(table.columns)}."
        )
    if drop_incomplete_rows:
        complex_names = [name for name in names if _is_complex(table, name)]
        real_names = [name for name in names if name not in complex_names]
        table = table.drop_incomplete_rows(real_names, complex_names)
        if not len(table):
            raise ValueError(f"{table.path} has no complete row.")
    return {name: _numbers(table, name) if name in names else _UNREAD for name in table.columns}


def _is_heading(cells: pd.Series, width: int) -> bool:
    """Whether a first row holds units, or the numbers that pandas gives to unnamed columns."""
    text = cells.astype(str).str.casefold()
    is_sample = text.isin(numerals.MISSING_VALUES) | text.str.fullmatch(r"[-+]?inf(inity)?")
    units = not text.str.contains(r"\d").any() and not is_sample.all()
    return width > 1 and (units or list(cells) == list(range(width - 1)))


def _is_complex(table: tables.Table, name: str) -> bool:
    return any(_COMPLEX.fullmatch(str(cell)) for cell in table.cells[name].dropna().iloc[-1:])


def _numbers(table: tables.Table, name: str) -> np.ndarray:
    if not _is_complex(table, name):
        return table.numbers(name)
    # The table's reader takes a first row of complex numbers for the header.
    cells = [name] * bool(_COMPLEX.fullmatch(name)) + table.text(name).tolist()
    try:
        return np.array([complex(cell.replace(" ", "").replace("i", "j")) for cell in cells])
    except ValueError:
        raise ValueError(f"{table.path}: not all of `{name}` is complex numbers.") from None


def _signals(columns: Columns) -> list[str]:
    names = [name for name, values in columns.items() if values is not _UNREAD]
    return [n for n in names if _fold(n) not in _CLOCKS and not _counts(columns[n])] or names


def _guess(path: Path, columns: Columns) -> list[str]:
    signals = _signals(columns)
    if all(np.array_equal(columns[signals[0]], columns[other]) for other in signals[1:]):
        return signals[:1]
    by_folded_name = {_fold(name): name for name in signals}
    for pair in _IQ_NAMES:
        if len(signals) == 2 and set(pair) == set(by_folded_name):
            return [by_folded_name[part] for part in pair]
    raise ValueError(
        f"{path} holds several signals: {_listing(signals)}. Choose a `column` by its name or its "
        f"number, two as I and Q, such as `{signals[0]},{signals[1]}`, or `{_ALL}`."
    )


def _counts(values: np.ndarray) -> bool:
    """Whether the values only rise or only fall, as times and indices do and noise does not."""
    if np.iscomplexobj(values) or values[0] == values[-1]:
        return False
    return bool(np.all(values[1:] >= values[:-1]) or np.all(values[1:] <= values[:-1]))


def _look_up(path: FilePath, names: list[str], wanted: Column | Sequence[Column]) -> list[str]:
    def find(column: Column) -> str:
        if column in names:
            return str(column)
        text = str(column).strip()
        if isinstance(column, str) and not text.isdecimal():
            if len(alike := [name for name in names if _fold(name) == _fold(text)]) == 1:
                return alike[0]
        elif text.isdecimal() and 1 <= int(text) <= len(names):
            return names[int(text) - 1]
        raise ValueError(
            f"{path} has no column `{column}`. Numbered from 1, it has: {_listing(names)}."
        )

    if isinstance(wanted, str):
        wanted = [wanted] if wanted in names else wanted.split(",")
    found = [find(each) for each in (wanted if isinstance(wanted, Sequence) else [wanted])]
    if not 1 <= len(set(found)) == len(found) <= 2:
        raise ValueError(f"`column` must be one column, or two as I and Q, found {found}.")
    return found


def _fold(name: str) -> str:
    """A name without its unit, case, spaces and punctuation."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name).casefold()


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED]) + ", ..." * (len(names) > _MAX_LISTED)
