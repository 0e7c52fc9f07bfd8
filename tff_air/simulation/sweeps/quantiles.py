"""Medians and quantiles over seeds, in which every run counts.

Leaving out the runs that blew up would flatter just the settings that make them do so. A run
without a finite value is therefore ranked as the worst.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Band: TypeAlias = Sequence[float]

SEED = "seed"
QUARTILES = (0.25, 0.75)
STATISTICS = ("lower", "median", "upper")
# What is counted for each setting. `no_value` is of the runs whose status is `finished`.
TROUBLES = ("diverged", "failed", "pending", "no_value")
_HIGHER_IS_BETTER = re.compile(
    r"accuracy|(?<![a-z])(acc|auc|f1|r2|recall|precision|score|[ps]?si?nr|goodput|throughput)(?![a-z])"
)


def check_band(band: Band) -> None:
    if len(band) != 2 or not 0 <= band[0] <= 0.5 <= band[1] <= 1:
        raise ValueError(
            f"`band` must be two quantiles around 0.5, such as 0.1, 0.9: found {band}."
        )


def worst_value(metric: str, higher_is_better: bool | None) -> float:
    if higher_is_better is None:
        higher_is_better = bool(_HIGHER_IS_BETTER.search(metric.lower()))
    return -np.inf if higher_is_better else np.inf


def ranked_quantiles(values: np.ndarray, levels: Sequence[float], worst: float) -> np.ndarray:
    """`np.quantile` along axis 0, with `worst` for what is not finite. NumPy's would give NaN."""
    ordered = np.sort(np.where(np.isfinite(values), values, worst), axis=0)
    places = np.round(np.asarray(levels) * (len(values) - 1), 9)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    known = np.isfinite(below) & np.isfinite(above)
    below, above = np.where(known, below, 0), np.where(known, above, 0)
    return np.where(known, below + (places % 1)[:, None] * (above - below), worst)


def groups(table: pd.DataFrame, names: Sequence[str]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each combination of these columns' values with its rows, in order of appearance."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    columns = [[None if pd.isna(cell) else cell for cell in table[name]] for name in names]
    for row in range(len(table)):
        rows.setdefault(tuple(column[row] for column in columns), []).append(row)
    for values, places in rows.items():
        yield dict(zip(names, values, strict=True)), table.iloc[places]


def summarize(values: np.ndarray, statuses: np.ndarray, band: Band, worst: float) -> dict[str, Any]:
    """The counts and statistics of one setting's runs, each with an entry for each column.

    Args:
      values: A row for each run.
      statuses: Of the runs.
      band: The quantiles besides the median.
      worst: Stands in for values that are not finite.
    """
    counts = {"runs": len(statuses)} | {name: (statuses == name).sum() for name in TROUBLES[:-1]}
    lacking = (statuses == "finished")[:, None] & ~np.isfinite(values)
    statistics = ranked_quantiles(values, (band[0], 0.5, band[1]), worst)
    return {
        **{name: np.full(values.shape[1], count) for name, count in counts.items()},
        TROUBLES[-1]: lacking.sum(axis=0),
        **dict(zip(STATISTICS, statistics, strict=True)),
    }
