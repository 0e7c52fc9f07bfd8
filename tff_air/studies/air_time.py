"""Accuracy against air time, for one experiment over several uplinks."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from tff_air import files
from tff_air.simulation import Experiment, plots, results, stages

_TOTALS = {"air_time_seconds": "total_air_time_seconds", "energy_joules": "total_energy_joules"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AirTimeCurves:
    """What `compare_air_time` found.

    Attributes:
      title: The experiment, in words.
      metrics: Every run's rounds, with its `scheme`, and the air time and energy so far.
      diverged: The schemes whose run diverged.
      target_accuracy: What `outcomes` times.
    """

    title: str
    metrics: pd.DataFrame
    diverged: frozenset[str]
    target_accuracy: float

    @property
    def table(self) -> pd.DataFrame:
        """The `metrics`."""
        return self.metrics

    @property
    def outcomes(self) -> pd.DataFrame:
        """For each scheme, where it ended, and the air time until a test first met the target."""
        runs = self.metrics.groupby("scheme", sort=False)
        table = runs[["test_accuracy", *_TOTALS.values()]].last()
        reached = self.metrics[self.metrics["test_accuracy"] >= self.target_accuracy]
        table["air_time_to_target_seconds"] = reached.groupby("scheme")[
            "total_air_time_seconds"
        ].first()
        if "bit_error_rate" in self.metrics:
            table["bit_error_rate"] = runs["bit_error_rate"].mean()
        return table.assign(diverged=table.index.isin(self.diverged))

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return {"target_accuracy": self.target_accuracy, "schemes": self.outcomes.to_dict("index")}

    def __repr__(self) -> str:
        names = {
            "test_accuracy": "accuracy",
            "total_air_time_seconds": "air time (s)",
            "total_energy_joules": "energy (J)",
            "air_time_to_target_seconds": f"to {self.target_accuracy:g} (s)",
        }
        return self.outcomes.rename(columns=names).to_string(
            float_format="{:.4g}".format, na_rep=""
        )

    def plot(self) -> plots.Figure:
        """Test accuracy against air time, and against rounds."""
        figure = plots.Figure(figsize=(10, 3.9), layout="constrained")
        figure.suptitle(self.title, parse_math=False, fontsize="medium")
        by_time, by_round = figure.subplots(1, 2, sharey=True)
        tested = self.metrics[self.metrics["test_accuracy"].notna()]
        for index, (name, run) in enumerate(tested.groupby("scheme", sort=False)):
            # Runs that coincide show their markers in turns.
            style = plots.line_style(index) | {"ms": 4, "markevery": (index * 0.03, 0.2)}
            label = f"{name} (diverged)" if name in self.diverged else name
            by_time.plot(run["total_air_time_seconds"], run["test_accuracy"], **style)
            by_round.plot(run["round"], run["test_accuracy"], label=label, **style)
        by_time.set(xscale="log", xlabel="Air time (s)", ylabel="Test accuracy", ylim=(0, 1))
        by_round.set(xlabel="Round", xlim=(0, None))
        for axes in by_time, by_round:
            plots.tidy(axes)
        plots.legend_beside(by_round)
        return figure


def compare_air_time(
    experiment: Experiment,
    aggregators: Mapping[str, stages.AggregatorSource],
    total_rounds: int,
    output_dir: files.FilePath | None = None,
    *,
    target_accuracy: float = 0.85,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
    **run_options: Any,
) -> AirTimeCurves:
    """Trains the same classifier, from the same start and on the same data, over each uplink.

    Args:
      experiment: All but the aggregator.
      aggregators: By label, what to put in its place.
      total_rounds: For each run.
      output_dir: A folder for `settings.json`, `summary.json`, `metrics.csv` and the plot. Each
        run has a folder in it, so the work resumes, and may go on with more rounds or schemes.
      target_accuracy: The test accuracy whose air time is reported.
      progress: Whether to show progress.
      notes: Anything else to keep in `settings.json`.
      **run_options: For `Experiment.run`.
    """
    if experiment.dataset.classes is None:
        raise ValueError(f"Accuracy needs classes, and {experiment.dataset.name} is a regression.")
    if not aggregators:
        raise ValueError("`aggregators` must hold at least one.")
    for aggregator in aggregators.values():
        # A mismatch shows before any long work.
        stages.create_factory(aggregator, experiment.channel, 0)
    notes = {"total_rounds": total_rounds, **(notes or {})}
    with results.working_in(output_dir, settings(experiment), notes) as folder:
        tables, diverged = [], set()
        for name, aggregator in aggregators.items():
            if progress:
                tqdm.write(name)
            variant = dataclasses.replace(experiment, aggregator=aggregator)
            own = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}-{variant.default_name[-8:]}"
            run = variant.run(
                total_rounds,
                folder.path / own if folder else None,
                progress=progress,
                **run_options,
            )
            totals = run.metrics[list(_TOTALS)].cumsum().rename(columns=_TOTALS)
            tables.append(pd.concat([run.metrics, totals], axis=1))
            tables[-1].insert(0, "scheme", name)
            diverged |= {name} if run.diverged else set()
        metrics = pd.concat(tables, ignore_index=True)
        result = AirTimeCurves(run.title, metrics, frozenset(diverged), target_accuracy)
        if folder:
            folder.save_table("metrics", metrics)
            folder.save_figure("air_time", result.plot())
            folder.finish(result.summary)
    return result


def settings(experiment: Experiment) -> dict[str, Any]:
    """What all the runs of a comparison share."""
    shared = {name: value for name, value in experiment.settings.items() if name != "aggregator"}
    return {"study": "air_time", **shared}
