"""Radio measurements of a phone over time, in the columns of the UCC 5G traces."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from tqdm import tqdm

from tff_air import files
from tff_air.files import archives, contents
from tff_air.simulation import client_files, descriptions

# Our name, the file's column, and the range outside which a value stands for "not measured".
_RADIO = {
    "rsrp_dbm": ("RSRP", -156, -20),
    "rsrq_db": ("RSRQ", -43, 20),
    "snr_db": ("SNR", -40, 60),
    "cqi": ("CQI", 0, 15),
    "speed_kmh": ("Speed", 0, 1500),
}
COLUMNS = ("throughput_mbps", *_RADIO, "on_5g", "handovers")
_TIME, _THROUGHPUT = "Timestamp", "DL_bitrate"
_TIME_FORMAT = "%Y.%m.%d_%H.%M.%S"
_PACED_FOLDERS = {"netflix", "amazon_prime"}
# The logger's own clock slips by a second now and then.
_MAX_SLIP_SECONDS = 2


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One session.

    Attributes:
      name: Such as its file's.
      table: `COLUMNS`, with NaN for what was not measured. The index is the second, counted from
        the start, and has gaps.
      is_paced: Whether a video player set the throughput, which then says little about the link.
    """

    name: str
    table: pd.DataFrame
    is_paced: bool = False

    def __post_init__(self) -> None:
        if missing := [column for column in COLUMNS if column not in self.table]:
            raise ValueError(f"The trace {self.name} has no column `{'`, `'.join(missing)}`.")
        index = self.table.index
        if not (index.dtype.kind == "i" and index.is_monotonic_increasing and index.is_unique):
            raise ValueError(f"The index of the trace {self.name} must be whole seconds that rise.")

    def checksum(self) -> str:
        values = self.table[list(COLUMNS)].reset_index().to_numpy(float)
        return descriptions.digest(descriptions.describe(values))

    def __repr__(self) -> str:
        return f"Trace({self.name!r}, {len(self.table):,} seconds)"


def read_trace(
    path: files.FilePath,
    *,
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
) -> Trace:
    """Reads one file. Rows of the same second are averaged.

    It needs the columns `Timestamp` (as 2020.02.14_09.43.57 or in ISO 8601), `DL_bitrate` in
    kbit/s, `RSRP`, `RSRQ`, `SNR`, `CQI`, `Speed` in km/h, `NetworkMode` and `CellID`.

    Args:
      path: The file.
      decimal_mark, encoding: As for `files.read_table`.
      drop_incomplete_rows: Skip a row that lacks its time or a measurement. By default a missing
        time is an error, and a missing measurement is NaN.
    """
    table = files.read_table(
        path, decimal_mark=decimal_mark, encoding=encoding, known_names=[_TIME, _THROUGHPUT]
    )
    if drop_incomplete_rows:
        measurements = [_THROUGHPUT, *(column for column, _, _ in _RADIO.values())]
        table = table.drop_incomplete_rows(measurements, [_TIME])
        if not len(table):
            raise ValueError(f"{path} has no complete row.")
    seconds = _seconds(table)
    throughput = table.numbers(_THROUGHPUT, allow_missing=True)
    if (throughput < 0).any():
        raise _fault(table, throughput < 0, _THROUGHPUT, "a bit rate cannot be negative")
    columns = {"throughput_mbps": throughput / 1000}
    for name, (column, low, high) in _RADIO.items():
        values = table.numbers(column, allow_missing=True)
        columns[name] = np.where((low <= values) & (values <= high), values, np.nan)
    mode, cell = (_filled(table, column) for column in ("NetworkMode", "CellID"))
    columns["on_5g"] = mode.astype(str).str.upper().str.match("5G|NR").to_numpy(np.float64)
    columns["handovers"] = ((cell != cell.shift()) & cell.shift().notna()).to_numpy(np.float64)
    by_second = pd.DataFrame(columns).groupby(pd.Index(seconds, name="second"))
    merged = by_second.mean().assign(handovers=by_second["handovers"].sum())
    folders = {part.casefold() for part in Path(path).absolute().parts[-4:-1]}
    return Trace(str(path), merged, is_paced=bool(folders & _PACED_FOLDERS))


def read_traces(
    source: files.FilePath,
    *,
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
) -> list[Trace]:
    """Applies `read_trace` to a file, a pattern, or all tables in a zip archive or a directory."""
    path = Path(source).expanduser()
    read = functools.partial(
        read_trace,
        decimal_mark=decimal_mark,
        encoding=encoding,
        drop_incomplete_rows=drop_incomplete_rows,
    )
    is_archive = path.suffix.lower() == ".zip" and path.is_file()
    return _read_archive(path, read) if is_archive else _read_files(path, read)


def _read_files(path: Path, read: Callable[[Path], Trace]) -> list[Trace]:
    found = client_files.find_files_under(path) if path.is_dir() else client_files.find_files(path)
    with tqdm(found, "Reading", unit="file", delay=3, leave=False) as shown:
        return list(map(read, shown))


def _read_archive(path: Path, read: Callable[[Path], Trace]) -> list[Trace]:
    with tempfile.TemporaryDirectory() as folder:
        with archives.open_archive(path, "zip archive") as archive:
            tables = [m for m in archive.infolist() if client_files.is_table(Path(m.filename))]
            contents.check_size(path, sum(member.file_size for member in tables))
            archive.extractall(folder, tables)
        try:
            traces = _read_files(Path(folder), read)
        except ValueError as error:
            raise ValueError(str(error).replace(folder, str(path))) from error
    return [
        dataclasses.replace(trace, name=str(path / PurePath(trace.name).relative_to(folder)))
        for trace in traces
    ]


def _seconds(table: files.Table) -> np.ndarray:
    text = pd.Series(table.text(_TIME))
    times = pd.to_datetime(text, format=_TIME_FORMAT, errors="coerce", utc=True)
    if pd.isna(times[0]):
        is_iso = text.str.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
        times = pd.to_datetime(text.where(is_iso), errors="coerce", utc=True)
    if times.isna().any():
        cause = "a time must be written as 2020.02.14_09.43.57 or 2020-02-14 09:43:57, in all rows"
        raise _fault(table, times.isna().to_numpy(), _TIME, cause)
    seconds = ((times - times[0]) // pd.Timedelta(seconds=1)).to_numpy(np.int64)
    latest = np.maximum.accumulate(seconds)
    if (slipped := latest - seconds > _MAX_SLIP_SECONDS).any():
        raise _fault(table, slipped, _TIME, "the time goes backward")
    # A row is never dated earlier than one that was written before it.
    return latest


def _filled(table: files.Table, column: str) -> pd.Series:
    # As text, so that the hexadecimal ids 1E3 and 1000 stay distinct.
    cells = pd.Series(table.text(column, allow_missing=True))
    return pd.Series(pd.Categorical(cells.mask(cells.isin(["", "-"])))).ffill().astype(object)


def _fault(table: files.Table, is_wrong: np.ndarray, column: str, cause: str) -> ValueError:
    row = table.cells.index[is_wrong.argmax()]
    return ValueError(f"{table.path}, row {row}, column `{column}`: {cause}.")
