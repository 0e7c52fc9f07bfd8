"""One federated statistic, from the clients' rows to its table, plot and summary."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.axes
import numpy as np
import pandas as pd

from tff_air import analytics, files, runtime
from tff_air.analytics import queries, uplinks
from tff_air.privacy import PrivateMeanFactory, accounting
from tff_air.simulation import plots, results

_TABLE = "estimates"
_MAX_PLOTTED_WORDS = 30


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """An estimate, with what it is of.

    Attributes:
      estimate: What the server learnt.
      label: What a row is.
      missing_cells: How many were left out. `None` if that must not be told.
    """

    estimate: analytics.Estimate
    label: str
    missing_cells: int | None

    @property
    def table(self) -> pd.DataFrame:
        """The estimate's values, with any intervals."""
        return self.estimate.table

    @property
    def summary(self) -> dict[str, Any]:
        return self.estimate.summary() | {"of": self.label, "missing_cells": self.missing_cells}

    def __repr__(self) -> str:
        missing = f"\nMissing cells that were left out: {self.missing_cells or 0:,}"
        return repr(self.estimate) + missing * bool(self.missing_cells)

    def plot(self) -> plots.Figure:
        estimate, table = self.estimate, self.estimate.table
        height = 3.8 if len(table) > 1 else 1.8
        if "word" in table:
            height = 1.3 + 0.22 * min(len(table), _MAX_PLOTTED_WORDS)
        figure = plots.Figure(figsize=(7, height), layout="constrained")
        axes = figure.subplots()
        notes = [f"{estimate.clients:,} clients", estimate.accuracy]
        if estimate.privacy:
            notes.append(f"ε = {accounting.rounded_up(estimate.privacy['epsilon'])}")
        title = f"{estimate.name.replace('_', ' ').capitalize()} ({', '.join(notes)})"
        axes.set_title(title, fontsize="medium")
        axes.set_xlabel(self.label, parse_math=False)
        draw = next((_DRAWINGS[label] for label in _DRAWINGS if label in table), _draw_numbers)
        draw(axes, table)
        plots.tidy(axes)
        axes.set_axisbelow(True)
        return figure


def run_analytics(
    statistic: analytics.Statistic | analytics.FrequentWords,
    clients: queries.Clients,
    aggregator: uplinks.Aggregator | None = None,
    *,
    output_dir: files.FilePath | None = None,
    notes: Mapping[str, Any] | None = None,
    **options: Any,
) -> Finding:
    """Computes a statistic on our runtime.

    Args:
      statistic, aggregator, **options: As for `analytics.Query` or `analytics.discover_words`.
      clients: The rows of each, such as `simulation.read_client_numbers` gives.
      output_dir: A folder for `summary.json`, `estimates.csv` and the plot.
      notes: Recorded with the settings.
    """
    aggregator = uplinks.checked(aggregator)
    label = getattr(clients, "label", "value")
    # Nothing here may depend on the rows: a private run's settings are released too.
    settings = {"statistic": statistic, "aggregator": uplinks.described(aggregator), **options}
    settings |= {"source": getattr(clients, "source", None), "of": label}
    clients = queries.by_name(clients)
    _refuse_a_second_release(output_dir, aggregator)
    with runtime.execution_context(0), results.working_in(output_dir, settings, notes) as folder:
        if isinstance(statistic, analytics.FrequentWords):
            estimate = analytics.discover_words(statistic, clients, aggregator, **options)
        else:
            estimate = analytics.estimate(statistic, clients, aggregator, **options)
        if isinstance(statistic, analytics.FractionOver):
            label = f"share of {label} over {statistic.threshold:g}"
        # Only a simulator can count them, and a count without noise would break a guarantee.
        is_told = estimate.is_exact and "word" not in estimate.table
        missing = sum(map(_count_missing, clients.values())) if is_told else None
        finding = Finding(estimate, label, missing)
        if folder:
            folder.save_table(_TABLE, estimate.table)
            folder.save_figure(estimate.name, finding.plot())
            folder.finish(finding.summary)
    return finding


def _count_missing(rows: Any) -> int:
    return int(np.ma.count_masked(rows) + pd.isna(np.ma.compressed(rows)).sum())


def _refuse_a_second_release(
    output_dir: files.FilePath | None, aggregator: uplinks.Aggregator
) -> None:
    private_factories = uplinks.parts(aggregator, PrivateMeanFactory)
    if output_dir is None or all(factory.is_simulation for factory in private_factories):
        return
    # The table is written first, so it also exists after a run that failed before its summary.
    for name in f"{_TABLE}.csv", results.SUMMARY:
        if (path := Path(output_dir, name).expanduser()).exists():
            raise ValueError(
                f"{path} holds a result, and a private query would spend the budget a second "
                "time. If that is meant, choose another experiment name."
            )


def _errors(table: pd.DataFrame) -> np.ndarray | None:
    """Error bars, if there is an interval."""
    errors = np.abs(table[["low", "high"]].to_numpy().T - table["value"].to_numpy())
    return errors if np.any(errors > 0) else None


def _draw_numbers(axes: matplotlib.axes.Axes, table: pd.DataFrame) -> None:
    axes.errorbar(table["value"], table.index, xerr=_errors(table), fmt="o", capsize=4)
    for place, value in table["value"].items():
        axes.annotate(
            f"{value:.6g}", (value, place), (0, 8), textcoords="offset points", ha="center"
        )
    axes.set_yticks([])


def _draw_histogram(axes: matplotlib.axes.Axes, table: pd.DataFrame) -> None:
    bins = table[1:-1]
    axes.stairs(bins["value"].to_numpy(), table["start"].to_numpy()[1:], fill=True, alpha=0.7)
    if (errors := _errors(bins)) is not None:
        centres = (bins["start"] + bins["end"]) / 2
        axes.errorbar(centres, bins["value"], errors, fmt="none", color="k", linewidth=1)
    below, above = table["value"].iloc[[0, -1]]
    if below + above >= 0.5:
        outside = f"Outside the range: {below:,.0f} below, {above:,.0f} above"
        axes.set_title(f"{axes.get_title()}\n{outside}", fontsize="medium")
    axes.set_ylabel("Rows")


def _draw_quantiles(axes: matplotlib.axes.Axes, table: pd.DataFrame) -> None:
    table = table.sort_values("level")
    axes.errorbar(table["value"], table["level"], xerr=_errors(table), fmt="o:", capsize=4)
    axes.set(ylabel="Share of rows below", ylim=(-0.02, 1.02))


def _draw_words(axes: matplotlib.axes.Axes, table: pd.DataFrame) -> None:
    shown = table.sort_values("value", ascending=False, kind="stable")[:_MAX_PLOTTED_WORDS]
    places = np.arange(len(shown))
    axes.barh(places, shown["value"], xerr=_errors(shown), alpha=0.7)
    axes.set_yticks(places, shown["word"], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(
        "Count" + f" (the top {len(shown)} of {len(table):,})" * (len(shown) < len(table))
    )


_DRAWINGS = {"start": _draw_histogram, "level": _draw_quantiles, "word": _draw_words}
