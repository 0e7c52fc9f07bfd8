"""Settings, metrics and counts as a plot's words, none of which Matplotlib takes for a formula."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tff_air.simulation.sweeps import quantiles

_WORDS = {"alpha": "α", "db": "(dB)", "dbm": "(dBm)", "num": "number of"} | {
    word: word.upper() for word in ("ber", "mse", "nmse", "rmse", "snr")
}
_MAX_CHARACTERS = 40


def name(identifier: str) -> str:
    """`channel.budget.snr_db` gives `budget SNR (dB)`."""
    words = re.split(r"[_.]+", ".".join(identifier.split(".")[-2:]))
    return _literal(" ".join(_WORDS.get(word, word) for word in words).strip())


def heading(identifier: str) -> str:
    text = name(identifier)
    return text[:1].upper() + text[1:] if text[:1].isascii() else text


def value(cell: Any) -> str:
    if cell is None:
        return "unset"
    return _literal(f"{cell:.6g}" if isinstance(cell, float) else str(cell))


def setting(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name(key)} = {value(cell)}" for key, cell in values.items())


def troubles(counts: Mapping[str, Any], separator: str) -> str:
    """Such as `2/5 diverged, 1/5 failed`."""
    words = {kind: kind for kind in quantiles.TROUBLES} | {"no_value": "without a value"}
    found = (kind for kind in words if counts[kind])
    return separator.join(
        f"{counts[kind]:.0f}/{counts['runs']:.0f} {words[kind]}" for kind in found
    )


def caption(table: pd.DataFrame, band: quantiles.Band, limits: tuple[float, float]) -> str:
    fewest, most = table["runs"].min(), table["runs"].max()
    seeds = f"{fewest} to {most}" if fewest < most else most
    text = f"Median and {100 * band[0]:g}–{100 * band[1]:g}% band of {seeds} seeds."
    if most == 1:
        text = "One run for each setting."
    if table[list(quantiles.TROUBLES)].to_numpy().any():
        text += " All runs count: one without a finite value ranks as the worst."
    if not table["median"].between(*limits).all():
        text += " ×: the median is off the scale."
    return text


def _literal(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}…{text[-_MAX_CHARACTERS // 2 :]}"
    return text.replace("$", r"\$")
