"""Numbers as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

# Arguments of `read_csv`. Before pandas 3.1, its default drops all digits after the 17th.
EXACT_FLOAT_OPTIONS: dict[str, Any] = (
    {"float_precision": "round_trip"}
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    else {}
)
MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
_SYMBOLS = str.maketrans({"−": "-", "–": "-", **dict.fromkeys("$€£¥₹")})
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]{1,2}|\.[0-9]{4,})?")
_THREE_DIGITS = re.compile(r"[.,]\d{3}(?!\d)")
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that can spell it; empty if it is no number."""
    if plain := _PLAIN.fullmatch(cell):
        return dict.fromkeys("." if plain[1] else ".,", float(cell))
    cell = unicodedata.normalize("NFKC", cell).translate(_SYMBOLS)
    cell = _GROUPING_SPACE.sub("", cell).strip()
    if negative := _ACCOUNTANTS_MINUS.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    divisor = 100 if cell.endswith("%") else 1
    cell = cell.removesuffix("%").rstrip()
    return {
        mark: float(cell.replace(group, "").replace(mark, ".")) / divisor
        for mark, group in (".,", ",.")
        if _SPELLINGS[mark].fullmatch(cell)
    }


def is_mostly_numbers(cells: Iterable[str]) -> bool:
    """Returns whether more than half of the cells that are not empty are numbers."""
    cells = [cell for cell in cells if cell]
    return 2 * sum(bool(readings(cell)) for cell in cells) > len(cells)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves: `1,5` proves the comma, but `1,500` and `15` prove none."""
    marked = (cell for cell in cells if not cell.isascii() or "." in cell or "," in cell)
    return {mark for found in map(readings, marked) if len(found) == 1 for mark in found}


def may_be_ambiguous(text: str) -> bool:
    """Whether it has something like `1,500`, whose value depends on the decimal mark."""
    return bool(_THREE_DIGITS.search(text))
