"""What privacy costs in noise, transmit power and accuracy, against ε."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import ticker
from tqdm import tqdm

from tff_air import files, privacy
from tff_air.simulation import descriptions, plots, results
from tff_air.simulation.experiment import Experiment
from tff_air.studies import bands

EPSILONS = (0.5, 1, 2, 4, 8, 16, 32)
_LABELS = {
    "noise_multiplier": "Added noise multiplier, at full power",
    "power_watts": "Transmit power with no added noise (W)",
    "test_accuracy": "Test accuracy",
    "test_rmse": "Test RMSE",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PrivacyCosts:
    """One plan, and what other budgets would take.

    Attributes:
      plan: The plan that was asked about.
      table: For each `epsilon`, the `noise_multiplier` that the server adds at full power. With a
        link budget also the `power_watts` at which it need add none, or NaN if no power will do.
      runs: If models were trained, the last test score for each `epsilon` and `seed`.
    """

    plan: privacy.Plan
    table: pd.DataFrame
    runs: pd.DataFrame | None

    def plot(self) -> plots.Figure:
        costs = list(self.table.dropna(axis=1, how="all").columns[1:])
        panels = 1 + len(costs) + (self.runs is not None)
        figure = plots.Figure(figsize=(4 * panels, 3.6), layout="constrained")
        spending, *others = figure.subplots(1, panels)
        spending.plot(range(self.plan.privacy.rounds + 1), [0, *self.plan.epsilons])
        spending.set(xlabel="Round", ylabel="ε spent", xlim=(0, None), ylim=(0, None))
        for axes, cost in zip(others, costs, strict=False):
            axes.plot(self.table["epsilon"], self.table[cost], **plots.line_style(0))
            axes.set(ylabel=_LABELS[cost], yscale="log" if self.table[cost].min() else "linear")
        if self.runs is not None:
            score = self.runs.columns[-1]
            bands.draw_points(others[-1], self.runs, "epsilon", score, 0, **plots.line_style(0))
            others[-1].set_ylabel(_LABELS[score])
        for axes in others:
            axes.set(xlabel=f"ε at δ = {self.plan.privacy.delta:g}", xscale="log")
            axes.xaxis.set_major_locator(ticker.LogLocator(2))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        for axes in figure.axes:
            plots.tidy(axes)
        return figure

    def __repr__(self) -> str:
        table = self.table
        if self.runs is not None:
            table = table.join(
                self.runs.drop(columns="seed").groupby("epsilon").median(), "epsilon"
            )
        table = table.assign(epsilon=table["epsilon"].map(privacy.accounting.rounded_up))
        return f"{self.plan}\n{table.to_string(index=False, float_format='{:.4g}'.format)}"


def measure_privacy_costs(
    plan: privacy.Plan,
    epsilons: Sequence[float] = EPSILONS,
    *,
    experiment: Experiment | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    output_dir: files.FilePath | None = None,
    notes: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> PrivacyCosts:
    """Calibrates `plan` for other budgets. Nothing is trained unless there is an `experiment`.

    Args:
      plan: From `Plan.meeting`, or a private factory or result.
      epsilons: The budgets to compare.
      experiment: Is trained at each budget and seed, as a simulation. Together these runs are
        not private, so give it public data.
      seeds: For those runs.
      output_dir: A results folder. With `None` nothing is written.
      notes: Kept in `settings.json`.
      progress: Whether to show progress bars.
    """
    promises = [
        dataclasses.replace(plan.privacy, epsilon=epsilon, noise_multiplier=None)
        for epsilon in sorted(set(epsilons))
    ]
    if not promises:
        raise ValueError("`epsilons` must hold at least one budget.")
    settings = {"plan": plan, "epsilons": list(epsilons)}
    if experiment:
        settings |= {"experiment": experiment.settings, "seeds": list(seeds)}
    with results.working_in(output_dir, settings, notes) as folder:
        shown = tqdm(promises, "Calibrating", unit="budget", disable=not progress, leave=False)
        table = pd.DataFrame([_costs(plan, promise) for promise in shown])
        runs = _train(experiment, promises, seeds, progress) if experiment else None
        costs = PrivacyCosts(plan, table, runs)
        if folder:
            spent = {"round": range(1, plan.privacy.rounds + 1), "epsilon": plan.epsilons}
            folder.save_table("metrics", pd.DataFrame(spent))
            folder.save_table("costs", table)
            if runs is not None:
                folder.save_table("runs", runs)
            folder.save_figure("costs", costs.plot())
            folder.finish(
                descriptions.describe(plan.summary()) | {"is_simulation": bool(experiment)}
            )
    return costs


def _costs(plan: privacy.Plan, promise: privacy.Privacy) -> dict[str, Any]:
    def meeting(lower_power: bool) -> privacy.Plan:
        changed = dataclasses.replace(promise, lower_power=lower_power)
        return privacy.Plan.meeting(changed, plan.channel, plan.sampling, plan.entries)

    costs = {"epsilon": promise.epsilon, "noise_multiplier": meeting(False).noise_multiplier}
    if plan.channel.budget and promise.trust_channel:
        counts_channel = math.isfinite(plan.against_receiver.epsilon)
        costs["power_watts"] = meeting(True).power_watts if counts_channel else math.nan
    return costs


def _train(
    experiment: Experiment, promises: list[privacy.Privacy], seeds: Sequence[int], progress: bool
) -> pd.DataFrame:
    rows, runs = [], list(itertools.product(promises, seeds))
    score = "test_accuracy" if experiment.dataset.classes else "test_rmse"
    for promise, seed in tqdm(runs, "Training", unit="run", disable=not progress):
        changes = {"privacy": promise, "seed": seed, "privacy_seed": seed}
        varied = dataclasses.replace(experiment, rounds_per_eval=promise.rounds, **changes)
        summary = varied.run(promise.rounds, progress=False).summary
        rows.append({"epsilon": promise.epsilon, "seed": seed, score: summary[score]})
    return pd.DataFrame(rows)
