"""Data that comes as one file for each client, or as plays whose speakers are the clients."""

import functools
import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from tqdm import tqdm

from tff_air import files
from tff_air.files.text import read_text
from tff_air.simulation import speeches

Source: TypeAlias = files.FilePath | Iterable[files.FilePath]
ClientsBy: TypeAlias = Literal["file", "speaker"] | None

MAX_FILES = 2**20
_TABLES, _TEXTS = (".csv", ".tsv"), (".txt", ".dat")
# What systems and spreadsheets leave beside people's files.
_HIDDEN = (".", "~$")


class ClientRows(dict[str, Any]):
    """Each client's rows, by its name.

    Attributes:
      source: Where they were read from.
      label: What a row is.
    """

    def __init__(self, rows: dict[str, Any], source: str, label: str) -> None:
        super().__init__(rows)
        self.source, self.label = source, label

    def __repr__(self) -> str:
        return f"{self.label} at {len(self):,} clients, from {self.source}"


def read_client_numbers(
    source: Source,
    column: str | None = None,
    *,
    clients_by: ClientsBy = None,
    decimal_mark: str | None = None,
    encoding: str | None = None,
    drop_incomplete_rows: bool = False,
) -> ClientRows:
    """A column of each client's table, with NaN for a missing cell.

    Args:
      source: A folder, a pattern such as `DIR/*.csv`, a file, or a list of these.
      column: Needed if a table has several.
      clients_by: With `speaker` the files are plays, and a row is the number of words in a speech.
        That is the default for a single `.txt` file with no `column`.
      decimal_mark, encoding: As for `files.read_table`.
      drop_incomplete_rows: Skip a row with a missing cell, instead of returning NaN for it.
    """
    paths = find_files(source)
    if _is_by_speaker(paths, column, clients_by):
        lengths = {
            speaker: np.array([len(speeches.words(speech)) for speech in said], np.float64)
            for speaker, said in _speeches(paths, encoding).items()
        }
        return ClientRows(lengths, _name(source), "words in a speech")
    names = [column] if column else []

    def read(path: Path) -> np.ndarray:
        table = _table(path, column, decimal_mark, encoding)
        if not column and len(table.columns) > 1:
            raise ValueError(f"Say which `column` of {path} to use: {', '.join(table.columns)}.")
        # All files must have the first one's column, or different quantities would be mixed up.
        names.append(table.columns[0])
        if drop_incomplete_rows:
            table = table.drop_incomplete_rows(names[:1])
        return table.numbers(names[0], allow_missing=True)

    return ClientRows(_by_file(read, paths), _name(source), names[0])


def read_client_words(
    source: Source,
    column: str | None = None,
    *,
    clients_by: ClientsBy = None,
    encoding: str | None = None,
) -> ClientRows:
    """Each client's words, as `speeches.words` finds them.

    They are those of a `column` of its table, or else of its whole text file. The arguments are as
    for `read_client_numbers`.
    """
    paths = find_files(source)
    if _is_by_speaker(paths, column, clients_by):
        speeches_by_speaker = _speeches(paths, encoding)
        spoken = {
            name: speeches.words(" ".join(said)) for name, said in speeches_by_speaker.items()
        }
        return ClientRows(spoken, _name(source), "words")

    def read(path: Path) -> list[str]:
        if column:
            table = _table(path, column, None, encoding)
            return speeches.words(" ".join(table.text(column, allow_missing=True)))
        if _has_suffix(path, _TABLES):
            raise ValueError(f"Say which `column` of {path} holds the text.")
        return speeches.words(read_text(path, encoding=encoding))

    return ClientRows(_by_file(read, paths), _name(source), f"words of {column or 'text'}")


def find_files(source: Source) -> list[Path]:
    """The files, each once. Of a folder, its tables or else its text files."""
    found = {path.resolve(): path for part in _parts(source) for path in _matches(part)}
    if not 0 < len(found) <= MAX_FILES:
        raise ValueError(f"There must be from 1 to {MAX_FILES:,} files, found {len(found):,}.")
    return list(found.values())


def find_files_under(folder: files.FilePath) -> list[Path]:
    """The tables in a folder and in all those below it."""
    found = [path for path in _visible(Path(folder).rglob("*")) if is_table(path)]
    if not found:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(_TABLES)}.")
    return find_files(found)


def is_table(path: Path) -> bool:
    """Returns whether the file has a table's suffix, gzipped or not."""
    return _has_suffix(path, _TABLES)


def _parts(source: Source) -> list[str]:
    parts = [source] if isinstance(source, str | os.PathLike) else source
    return [os.path.expanduser(part) for part in parts]


def _name(source: Source) -> str:
    first, *others = _parts(source)
    return first + f" and {len(others):,} more" * bool(others)


def _matches(part: str) -> list[Path]:
    if os.path.isfile(part):
        return [Path(part)]
    if os.path.isdir(part):
        inside = _visible(Path(part).iterdir())
        for suffixes in _TABLES, _TEXTS:
            if found := [path for path in inside if _has_suffix(path, suffixes)]:
                return found
        raise ValueError(f"{part} holds no file that ends in {', '.join(_TABLES + _TEXTS)}.")
    # `*.csv` must not pass over a client whose file is `A.CSV`.
    stem, suffix = os.path.splitext(part)
    if suffix[1:].isalpha():
        suffix = "." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[1:])
    if found := _visible(map(Path, glob.iglob(stem + suffix, recursive=True))):
        return found
    raise FileNotFoundError(f"No file matches {part}.")


def _visible(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if not (path.name.startswith(_HIDDEN) or path.is_dir()))


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def _is_by_speaker(paths: list[Path], column: str | None, clients_by: ClientsBy) -> bool:
    if clients_by not in (None, "file", "speaker"):
        raise ValueError(f"`clients_by` must be file or speaker, found {clients_by!r}.")
    if clients_by == "speaker" and column:
        raise ValueError("Plays have no `column`.")
    if clients_by is None:
        return not column and len(paths) == 1 and _has_suffix(paths[0], (".txt",))
    return clients_by == "speaker"


def _speeches(paths: list[Path], encoding: str | None) -> dict[str, list[str]]:
    joined: dict[str, list[str]] = {}
    read = functools.partial(speeches.read_speeches, encoding=encoding)
    for play in _by_file(read, paths).values():
        for speaker, said in play.items():
            joined.setdefault(speaker, []).extend(said)
    return joined


def _table(
    path: Path, column: str | None, decimal_mark: str | None, encoding: str | None
) -> files.Table:
    names = [column] if column else []
    return files.read_table(
        path, decimal_mark=decimal_mark, encoding=encoding, known_names=names, allow_empty=True
    )


def _by_file(read: Callable[[Path], Any], paths: list[Path]) -> dict[str, Any]:
    with tqdm(paths, "Reading", unit="file", delay=3, leave=False) as shown:
        return {str(path): read(path) for path in shown}
