"""The spread of accuracy over clients, for the global model and for personal ones."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.axes
import numpy as np
import pandas as pd
from matplotlib import ticker

from tff_air import files
from tff_air.learning.accuracy_spread import LEVELS
from tff_air.radio import checks
from tff_air.simulation import plots
from tff_air.simulation.experiment import Experiment
from tff_air.simulation.loop import MAX_ROUNDS
from tff_air.simulation.personal_methods import METHODS, PersonalMethod
from tff_air.simulation.personal_runs import GLOBAL, Personalisation
from tff_air.studies import bands, comparison, templates

_SHOWN_FROM = 0.01  # The accuracy axis starts where some method has this share of its clients.


class PersonalSpreads(comparison.Comparison):
    """For each setting, seed and method, the share of clients `at_or_below` each `accuracy`."""

    NAME, TABLE = "personalisation", "spreads"
    KEYS = ["setting", "method"]  # noqa: RUF012

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        return run.iloc[0].drop([*self.KEYS, "seed", "accuracy", "at_or_below"]).to_dict()

    def __repr__(self) -> str:
        shown = self.quantities[["mean", "worst_tenth", "p10", "p50", "better", "worse"]]
        lines = [f"Medians over seeds, with intervals:\n{shown.astype(str).to_string()}"]
        lines += [
            f"{setting}, {method}: up to {share:.1%} of the clients' models diverged."
            for (setting, method), share in self.runs.groupby(self.KEYS)["diverged"].max().items()
            if share
        ]
        return "\n".join(lines)

    def plot(self) -> plots.Figure:
        settings = self.table.groupby("setting", sort=False)
        figure = plots.Figure(figsize=(12, 0.4 + 3.1 * settings.ngroups), layout="constrained")
        rows = figure.subplots(settings.ngroups, 3, squeeze=False, width_ratios=[1.3, 1, 1])
        for (setting, table), (spread_axes, accuracy_axes, gain_axes) in zip(
            settings, rows, strict=True
        ):
            _draw_spreads(spread_axes, table)
            spread_axes.set_title(str(setting), loc="left", fontsize="medium", parse_math=False)
            _draw_summaries(accuracy_axes, gain_axes, table[table["accuracy"] == 1])
        for axes in figure.axes:
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
            plots.tidy(axes)
        return figure


def compare_personalisation(
    experiments: Mapping[str, Experiment],
    total_rounds: int = 300,
    *,
    methods: Mapping[str, PersonalMethod] = METHODS,
    held_out_share: float = 0.2,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> PersonalSpreads:
    """Makes a `simulation.Personalisation` run of each experiment and seed.

    Args:
      experiments: The global training, by label.
      total_rounds: How long it is.
      methods: By label. They share a run's global model, examples and start.
      held_out_share: Of each client's examples.
      seeds: Every run is made once for each.
      output_dir: A folder for the tables and the plot.
      progress: Whether to show progress bars.
      notes: Anything else to keep in `settings.json`.
    """
    templates.check_experiments(experiments)
    checks.check_count("total_rounds", total_rounds, maximum=MAX_ROUNDS)
    checked = {k: Personalisation(each, methods, held_out_share) for k, each in experiments.items()}

    def run(setting: str, seed: int) -> pd.DataFrame:
        experiment = templates.reseeded(experiments[setting], seed)
        experiment = dataclasses.replace(experiment, rounds_per_eval=total_rounds)
        setup = Personalisation(experiment, methods, held_out_share)
        return pd.concat(
            pd.DataFrame(
                {"method": label, "accuracy": LEVELS, "at_or_below": spread.at_or_below}
                | spread.summary
            )
            for label, spread in setup.run(total_rounds, progress=progress).spreads.items()
        )

    settings = {
        "experiments": {label: each.training.settings for label, each in checked.items()},
        "total_rounds": total_rounds,
        "methods": methods,
    }
    cases = [{"setting": label} for label in experiments]
    return comparison.compare(
        PersonalSpreads, run, cases, seeds, settings, output_dir, progress, notes
    )


def _draw_spreads(axes: matplotlib.axes.Axes, table: pd.DataFrame) -> None:
    for index, (method, runs) in enumerate(table.groupby("method", sort=False)):
        band, colour = bands.over_seeds_by(runs, "accuracy", "at_or_below"), f"C{index}"
        style: dict[str, Any] = {"markevery": (2 * index % 10, 10), "ms": 4, "lw": 1.3}
        style = plots.line_style(index) | style
        axes.step(band.index, band["median"], where="post", label=method, **style)
        axes.fill_between(
            band.index, band["low"], band["high"], step="post", color=colour, alpha=0.15, lw=0
        )
    lowest = table.loc[table["at_or_below"] >= _SHOWN_FROM, "accuracy"].min()
    axes.set(xlabel="Accuracy on a client's held-out examples", ylabel="Clients at or below")
    axes.set(xlim=(max(lowest - 0.05, 0), 1.005), ylim=(0, 1))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    for text in axes.legend(loc="upper left", fontsize="small").get_texts():
        text.set_parse_math(False)


def _draw_summaries(
    accuracy_axes: matplotlib.axes.Axes, gain_axes: matplotlib.axes.Axes, runs: pd.DataFrame
) -> None:
    methods = list(runs["method"].unique())
    runs = runs.assign(place=runs["method"].map(methods.index))
    personal = runs[runs["method"] != GLOBAL]
    panels = [
        (accuracy_axes, runs, "Accuracy", {"mean": "mean", "worst_tenth": "worst tenth"}),
        (
            gain_axes,
            personal,
            "Clients, against the global model",
            {x: x for x in ("better", "worse")},
        ),
    ]
    for axes, shown, title, columns in panels:
        for (column, label), shift, marker in zip(
            columns.items(), (-0.08, 0.08), "^v", strict=True
        ):
            if len(shown):
                colour = "black" if marker == "^" else "grey"
                style = {"label": label, "marker": marker, "color": colour, "linestyle": ""}
                bands.draw_points(axes, shown, "place", column, shift, **style)
                axes.legend(fontsize="small")
        places = np.unique(shown["place"])
        axes.set_xticks(places, [methods[place] for place in places], parse_math=False)
        axes.tick_params(axis="x", labelsize="small")
        axes.set_ylabel(title)
        axes.margins(x=0.15)
    gain_axes.set_ylim(-0.03, 1.03)
