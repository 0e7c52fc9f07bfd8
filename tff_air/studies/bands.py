"""Medians over seeds with their intervals, as curves and as points."""

from typing import Any

import matplotlib.axes
import numpy as np
import pandas as pd

from tff_air.studies import intervals

CLEAN_STYLE = {"color": "black", "linestyle": "--"}
_MARKERS, _HEADROOM = 6, 5


def over_seeds_by(table: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """The `median`, `low` and `high` of `y`, indexed by `x`."""
    rows = {at: vars(intervals.over_seeds(values)) for at, values in table.groupby(x)[y]}
    return pd.DataFrame.from_dict(rows, orient="index")[["median", "low", "high"]]


def draw_band(
    axes: matplotlib.axes.Axes, table: pd.DataFrame, x: str, y: str, **style: Any
) -> None:
    band = over_seeds_by(table, x, y).replace(np.inf, np.nan)
    gap = max(len(band) // _MARKERS, 1)
    # Each curve starts its markers elsewhere, so that equal curves stay visible.
    spacing = (len(axes.lines) * gap // 5 % gap, gap)
    style.setdefault("lw", 1.3)
    (line,) = axes.plot(band["median"], markevery=spacing, ms=4, **style)
    axes.fill_between(
        band.index, band["low"], band["high"], color=line.get_color(), alpha=0.15, lw=0
    )


def use_log_scale(axes: matplotlib.axes.Axes) -> None:
    """One seed's spike can be many decades high, so the bands are cut off above the medians."""
    axes.set_yscale("log")
    highest = max(np.nanmax(np.asarray(line.get_ydata())) for line in axes.lines)
    top = min(axes.dataLim.y1 * 1.2, highest * _HEADROOM)
    axes.set_ylim(axes.dataLim.minposy / 1.2, top)


def draw_points(
    axes: matplotlib.axes.Axes, table: pd.DataFrame, x: str, y: str, shift: float, **style: Any
) -> None:
    """Error bars, moved to the right by `shift` so that those of several series stay apart."""
    band = over_seeds_by(table, x, y)
    median, low, high = band.to_numpy().T
    errors = [median - low, high - median]
    axes.errorbar(band.index + shift, median, errors, capsize=2, lw=1.2, ms=4, **style)
