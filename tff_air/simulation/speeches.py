"""Plays as text, by speaker: each speaker is a client."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tff_air.files import FilePath
from tff_air.files.text import read_text

_APOSTROPHES = str.maketrans("’‘ʼ", "'''")
# The vowel signs of Indic and other scripts are not among `re`'s letters.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_LETTERS = rf"[^\W_]+(?:[{_MARKS}][^\W_]*)*"
_WORD = re.compile(rf"{_LETTERS}(?:'{_LETTERS})*")
_NAME = r"[^\W\d_][\w.,'’&-]*(?: +[\w.,'’&-]+){0,4}"
_ABOVE_SPEECH = re.compile(rf"({_NAME}) ?:()")
_BEFORE_SPEECH = re.compile(rf"({_NAME}) ?:(?:\s+|$)(.*)")


def words(text: str) -> list[str]:
    """The words of `text`, in lower case. An apostrophe inside a word stays, as in `know't`."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).translate(_APOSTROPHES).lower())


def read_speeches(path: FilePath, *, encoding: str | None = None) -> dict[str, list[str]]:
    """Reads a file of plays, or the `.txt` files of a folder.

    A speech follows an empty line and `SPEAKER:`, on that line or below it. Whatever is above a
    file's first speech is a title, and is left out. `encoding` is as for `files.read_table`.

    Returns:
      Each speaker's speeches, in order. Names are kept as written, so `Page` is not `PAGE`. A
      speaker who is named but says nothing has an empty list.
    """
    speeches: dict[str, list[str]] = {}
    for file in _files(Path(path).expanduser()):
        for speaker, lines in _turns(file, encoding):
            said = "\n".join(filter(None, lines))
            speeches.setdefault(speaker, []).extend([said] if said else [])
    return speeches


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.iterdir())
        if file.name.lower().endswith((".txt", ".txt.gz")) and not file.name.startswith(".")
    ]
    if not files:
        raise ValueError(f"{path} holds no `.txt` file.")
    return files


def _turns(file: Path, encoding: str | None) -> list[tuple[str, list[str]]]:
    lines = list(_lines(read_text(file, encoding=encoding)))
    openings = [line for opens, line in lines if opens]
    above, before = (
        sum(bool(heading.fullmatch(line)) for line in openings)
        for heading in (_ABOVE_SPEECH, _BEFORE_SPEECH)
    )
    heading = _ABOVE_SPEECH if 2 * above > before else _BEFORE_SPEECH

    turns: list[tuple[str, list[str]]] = []
    for opens, line in lines:
        found = heading.fullmatch(line)
        # A line of verse may end in a colon too, but it is not in capitals.
        if found and (opens or (found[1].isupper() and len(found[1]) > 1)):
            turns.append((found[1], [found[2]]))
        elif turns:
            turns[-1][1].append(line)
    if not turns:
        raise ValueError(f"{file} holds no speech. Each starts with a line such as `ROMEO:`.")
    unsure = (heading.fullmatch(line) for _, said in turns for line in said[1:])
    if before < 2 and (name := next((m[1] for m in unsure if m and m[1].istitle()), None)):
        raise ValueError(
            f"{file}: `{name}:` may be a speaker or a part of a speech. Put an empty line between "
            "speeches."
        )
    return turns


def _lines(text: str) -> Iterator[tuple[bool, str]]:
    """Each line that is not empty, after whether it opens a paragraph."""
    lines = [line.strip() for line in text.strip().split("\n")]
    if not any(lines[1::2]) and not all(lines[::2]):  # Double spaced.
        lines = lines[::2]
    return ((not above, line) for above, line in zip(["", *lines], lines, strict=False) if line)
