"""Whether heavier tails generalise better: test accuracy and its gap to training, against α."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from tff_air import files, radio
from tff_air.radio import checks
from tff_air.simulation import plots, results
from tff_air.simulation.datasets import Dataset
from tff_air.studies import bands, intervals
from tff_air.studies.figures import contract
from tff_air.studies.overfitting import Overfitting

Receivers = Mapping[str, radio.Receiver | None]

ALPHAS, SCALES = (1.2, 1.5, 1.8, 2.0), (3e-4, 3e-3)
_PLAIN: Receivers = {"plain": None}
_SERIES = ["receiver", "scale"]


def measure_generalisation(
    dataset: Dataset,
    alphas: Sequence[float] = ALPHAS,
    scales: Sequence[float] = SCALES,
    *,
    receivers: Receivers | None = None,
    setup: Overfitting | None = None,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> contract.Drawing:
    """Trains for every α, scale, receiver and seed, and for each seed without interference.

    A seed fixes the examples, the start and the fading, so differences are taken seed by seed.

    Args:
      dataset: Its test examples are all used, and `setup.examples` of the others.
      alphas: Tail indices.
      scales: Scales of the interference.
      receivers: By label. By default only the paper's plain one, `None`.
      setup: By default `Overfitting()`.
      seeds: Every run is made once for each.
      output_dir: A folder for `generalisation.csv` and the plot. Finished runs there are kept.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    study = Study(tuple(alphas), tuple(scales), receivers or _PLAIN, setup or Overfitting())
    study.setup.check(dataset)
    request = contract.Request(dataset, tuple(seeds), progress=progress)
    settings = {"study": study, "dataset": dataset.describe(), "seeds": request.seeds}
    with results.working_in(output_dir, settings, notes) as folder:
        drawing = study.draw(request.kept_in(folder))
        if folder:
            drawing.save(folder, "generalisation")
            folder.finish(drawing.summary)
    return drawing


@dataclasses.dataclass(frozen=True)
class Study:
    """The arguments of `measure_generalisation`."""

    alphas: tuple[float, ...] = ALPHAS
    scales: tuple[float, ...] = SCALES
    receivers: Receivers = dataclasses.field(default_factory=lambda: _PLAIN)
    setup: Overfitting = dataclasses.field(default_factory=Overfitting)

    def __post_init__(self) -> None:
        checks.check_range("alphas", self.alphas, 0, 2, include_low=False)
        checks.check_range("scales", self.scales, 0, include_low=False)
        contract.check_distinct("alphas", self.alphas)
        contract.check_distinct("scales", self.scales)
        for receiver in self.receivers.values():
            checks.check_part("receivers", receiver, radio.Receiver, "AutoReceiver()")

    def draw(self, request: contract.Request) -> contract.Drawing:
        self.setup.check(request.dataset)
        noisy = list(itertools.product(self.scales, self.alphas))
        batches: list[Any] = [("plain", None, [(0.0, 2.0)])]
        batches += [(label, receiver, noisy) for label, receiver in self.receivers.items()]
        tables = []
        for label, receiver, laws in batches:
            cases = [
                {"scale": scale, "alpha": alpha, "seed": seed}
                for (scale, alpha), seed in itertools.product(laws, request.seeds)
            ]
            identity = {"setup": self.setup, "data": request.dataset.describe()}
            run = functools.partial(self._run, request.dataset, receiver)
            table = request.run_all("overfit", run, cases, identity | {"receiver": receiver})
            table.insert(0, "receiver", label)
            tables.append(table)
        table = pd.concat(tables, ignore_index=True)
        last = table[table["round"] == self.setup.rounds]
        last = last.assign(gap=last["train_accuracy"] - last["test_accuracy"])
        settings = self.setup.describe(request.dataset) | {
            "alphas": list(self.alphas),
            "scales": list(self.scales),
            "receivers": dict(self.receivers),
        }
        return contract.Drawing(self._plot(table, last), table, settings, self._quantities(last))

    def _run(
        self, dataset: Dataset, receiver: Any, scale: float, alpha: float, seed: int
    ) -> pd.DataFrame:
        rounds = self.setup.rounds
        experiment = self.setup.experiment(
            dataset, seed, alpha, scale, receiver=receiver, rounds_per_eval=rounds
        )
        result = experiment.run(rounds, progress=False)
        x, y = experiment.dataset.train.values()
        outputs = np.asarray(result.model(x))
        hits = (outputs.argmax(axis=1) == y) & ~np.isnan(outputs).any(axis=1)
        table = result.metrics.filter(
            ["round", "train_loss", "test_loss", "test_accuracy", "interference_let_in"]
        )
        return table.assign(train_accuracy=np.where(table["round"] == rounds, hits.mean(), np.nan))

    def _label(self, receiver: Any, scale: Any) -> str:
        return f"{receiver}, " * (len(self.receivers) > 1) + f"scale {scale:g}"

    def _quantities(self, last: pd.DataFrame) -> dict[str, intervals.Interval]:
        last = last.set_index("seed")
        clean, lightest, values = last[last["scale"] == 0], max(self.alphas), {}
        for name in "train_accuracy", "test_accuracy", "gap":
            values[f"no interference: {name.replace('_', ' ')}"] = clean[name]
        for key, series in last[last["scale"] > 0].groupby(_SERIES, sort=False):
            light = series.loc[series["alpha"] == lightest, "test_accuracy"]
            for alpha, runs in series.groupby("alpha"):
                case, accuracy = f"{self._label(*key)}, α = {alpha:g}", runs["test_accuracy"]
                values[f"{case}: test accuracy"] = accuracy
                values[f"{case}: gap"] = runs["gap"]
                values[f"{case}: gain over no interference"] = accuracy - clean["test_accuracy"]
                if alpha != lightest:
                    values[f"{case}: gain over α = {lightest:g}"] = accuracy - light
        return {name: intervals.over_seeds(each) for name, each in values.items()}

    def _plot(self, table: pd.DataFrame, last: pd.DataFrame) -> plots.Figure:
        figure = plots.Figure(figsize=(11, 3.6), layout="constrained")
        loss_axes, *score_axes = figure.subplots(1, 3)
        shown = next(iter(self.receivers)), max(self.scales)
        curves = table.groupby(_SERIES).get_group(shown).groupby("alpha")
        for index, (alpha, runs) in enumerate(curves):
            style = plots.line_style(index)
            bands.draw_band(loss_axes, runs, "round", "train_loss", label=f"α = {alpha:g}", **style)
        clean = {"label": "no interference", **bands.CLEAN_STYLE}
        bands.draw_band(loss_axes, table[table["scale"] == 0], "round", "train_loss", **clean)
        loss_axes.set(xlabel="Round", ylabel="Training loss")
        bands.use_log_scale(loss_axes)
        legend = loss_axes.legend(
            title=self._label(*shown), loc="lower left", fontsize="x-small", title_fontsize="small"
        )
        legend.get_title().set_parse_math(False)
        labels = {"test_accuracy": "Test accuracy", "gap": "Training minus test accuracy"}
        series = last[last["scale"] > 0].groupby(_SERIES, sort=False)
        for axes, (name, label) in zip(score_axes, labels.items(), strict=True):
            level = intervals.over_seeds(last.loc[last["scale"] == 0, name])
            axes.axhline(level.median, lw=1, **clean)
            axes.axhspan(level.low, level.high, color="black", alpha=0.1, lw=0)
            for index, (key, runs) in enumerate(series):
                shift = 0.015 * (index - (series.ngroups - 1) / 2)
                style = plots.line_style(index + len(self.alphas))
                bands.draw_points(
                    axes, runs, "alpha", name, shift, label=self._label(*key), **style
                )
            axes.set(xlabel="Tail index α", ylabel=label, xticks=self.alphas)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        for text in score_axes[0].legend(fontsize="small").get_texts():
            text.set_parse_math(False)
        for axes in figure.axes:
            plots.tidy(axes)
        return figure
