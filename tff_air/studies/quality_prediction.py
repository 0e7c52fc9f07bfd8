"""Predicts a link's quality for video on whole held-out traces, beside three baselines."""

import collections
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from tff_air import files, rules, runtime
from tff_air.analytics import uplinks
from tff_air.rules.records import check_count
from tff_air.simulation import plots, quality, results
from tff_air.simulation.traces import Trace
from tff_air.studies.rule_learning import predict_linearly, save_model

PREDICTORS = ("persistence", "linear", "mlp", "rules")
_EPOCHS = 10
_RESAMPLES = 2000
_PLOTTED_WINDOWS = 300


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QualityScores:
    """What `predict_quality` found.

    Attributes:
      predictions: For each window: its `trace`, `fold` and `second`, the `actual` quality ahead,
        and what each predictor said that had not seen the trace.
      model: The rules of all traces.
      left_out: How many traces were not used, by reason.
    """

    forecast: quality.Forecast
    predictions: pd.DataFrame
    model: rules.RuleModel
    left_out: dict[str, int]

    @property
    def by_trace(self) -> pd.DataFrame:
        """Each trace's number of `windows`, and each predictor's MSE on it."""
        errors = self.predictions[list(PREDICTORS)].sub(self.predictions["actual"], axis=0) ** 2
        groups = errors.groupby(self.predictions["trace"], sort=False)
        return groups.mean().assign(windows=groups.size()).reset_index()

    @property
    def table(self) -> pd.DataFrame:
        """Each predictor's scores over all windows.

        `excess_low` and `excess_high` bound its MSE less that of the rules, at 95%, by resampling
        whole traces. `onset_recall` is the recall of drops while the quality is not yet low.
        """
        traces, is_low = (
            self.by_trace,
            self.predictions[["actual", *PREDICTORS]] < quality.DROP_LEVEL,
        )
        chances = np.full(len(traces), 1 / len(traces))
        draws = np.random.default_rng(0).multinomial(len(traces), chances, _RESAMPLES)
        weights = draws * traces["windows"].to_numpy()

        def scores(name: str) -> dict[str, Any]:
            excess = weights @ (traces[name] - traces["rules"]).to_numpy() / weights.sum(axis=1)
            return {
                "predictor": name,
                "mse": np.average(traces[name], weights=traces["windows"]),
                "excess_low": np.quantile(excess, 0.025),
                "excess_high": np.quantile(excess, 0.975),
                "drop_precision": is_low["actual"][is_low[name]].mean(),
                "drop_recall": is_low[name][is_low["actual"]].mean(),
                "onset_recall": is_low[name][is_low["actual"] & ~is_low["persistence"]].mean(),
            }

        return pd.DataFrame(map(scores, PREDICTORS))

    @property
    def summary(self) -> dict[str, Any]:
        scores = self.table.set_index("predictor").to_dict("index")
        return {
            "test_mse": scores["rules"]["mse"],
            "num_rules": self.model.num_rules,
            "stand_in": quality.STAND_INS[self.forecast.measure],
            **scores,
            "traces": self.predictions["trace"].nunique(),
            "windows": len(self.predictions),
            "drop_share": (self.predictions["actual"] < quality.DROP_LEVEL).mean(),
            "left_out": self.left_out,
        }

    def __repr__(self) -> str:
        summary = self.summary
        lines = [summary["stand_in"]]
        lines += [f"Left out {count} traces: {reason}" for reason, count in self.left_out.items()]
        lines += [
            f"{self.forecast.horizon_seconds} s ahead, on {summary['windows']:,} windows of "
            f"{summary['traces']} traces, each held out whole. "
            f"{summary['drop_share']:.0%} are drops, below {quality.DROP_LEVEL:g}.",
            self.table.to_string(index=False, float_format="{:.3f}".format),
            f"The model of all traces has {self.model.num_rules} rules.",
        ]
        return "\n".join(lines)

    def plot(self) -> plots.Figure:
        """The errors, and the liveliest minutes of the trace with the rules' median error."""
        figure = plots.Figure(figsize=(11, 3.6), layout="constrained")
        errors, replay = figure.subplots(1, 2, width_ratios=[1, 2.2])
        bars = errors.bar(PREDICTORS, self.table["mse"], color=["0.7", "0.7", "0.7", "C0"])
        errors.bar_label(bars, fmt="%.3f")
        errors.margins(y=0.1)
        errors.set_ylabel("MSE on held-out traces")
        ranked = self.by_trace.sort_values("rules")["trace"]
        shown = self.predictions[self.predictions["trace"] == ranked.iloc[len(ranked) // 2]]
        spread = shown["actual"].rolling(min(_PLOTTED_WINDOWS, len(shown))).std(ddof=0)
        shown = shown.loc[: spread.idxmax()].tail(_PLOTTED_WINDOWS)
        seconds = shown["second"] + self.forecast.horizon_seconds
        replay.plot(seconds, shown["actual"], "k", linewidth=1, label="actual")
        ahead = f"rules, {self.forecast.horizon_seconds} s earlier"
        replay.plot(seconds, shown["rules"], label=ahead)
        replay.axhline(quality.DROP_LEVEL, color="C3", linestyle=":", label="a drop is below")
        replay.set(xlabel="Second", ylabel="Quality")
        replay.set_ylim(bottom=0.3)
        replay.legend(loc="lower center", ncols=3, frameon=False)
        for axes in errors, replay:
            plots.tidy(axes)
            axes.set_axisbelow(True)
        return figure


def predict_quality(
    traces: Sequence[Trace],
    forecast: quality.Forecast | None = None,
    learner: rules.RuleLearner | None = None,
    aggregator: uplinks.Aggregator | None = None,
    *,
    folds: int = 5,
    seed: int = 0,
    output_dir: files.FilePath | None = None,
    notes: Mapping[str, Any] | None = None,
) -> QualityScores:
    """Cross-validates by trace. Each trace is a client of the rules, and the baselines pool them.

    Args:
      traces: Those that a video player paced are left out if the measure is the throughput.
      forecast, learner: By default `Forecast()` and `RuleLearner()`.
      aggregator: Carries the rules' sums, as for `rules.learn_rules`.
      folds: Groups of traces, each of which is held out in turn.
      seed: Fixes the groups, the MLP and the server's factors.
      output_dir: A folder for `summary.json`, the model, its rules as text, tables and a plot.
      notes: Recorded with the settings.
    """
    check_count("folds", folds, 2, 1000)
    forecast, learner = forecast or quality.Forecast(), learner or rules.RuleLearner()
    traces = list(traces)
    names, windows, left_out = _usable(traces, forecast)
    fold_of = np.random.default_rng(seed).permutation(len(windows)) % folds
    settings = {"forecast": forecast, "learner": learner, "folds": folds, "seed": seed}
    settings |= {"aggregator": uplinks.described(aggregator), "traces": len(names)}
    settings["sha256"] = [trace.checksum() for trace in traces]

    def learn(clients: list[quality.Windows]) -> rules.RuleModel:
        return rules.learn_rules(
            [(each.x, each.y) for each in clients],
            aggregator,
            learner=learner,
            feature_names=quality.FEATURE_NAMES,
            target_name=quality.TARGET_NAME,
            seed=seed,
        )

    with runtime.execution_context(0), results.working_in(output_dir, settings, notes) as folder:
        parts = {}
        for fold in tqdm(np.unique(fold_of), "Folds", delay=3, leave=False):
            train = [windows[at] for at in np.flatnonzero(fold_of != fold)]
            x, y = np.concatenate([w.x for w in train]), np.concatenate([w.y for w in train])
            fitted, mlp = learn(train), _fit_mlp(x, y, seed)
            for at in np.flatnonzero(fold_of == fold):
                test = windows[at]
                said = test.now, predict_linearly(x, y, test.x), mlp.predict(test.x)
                columns = {"trace": names[at], "fold": fold, "second": test.times, "actual": test.y}
                columns |= zip(PREDICTORS, [*said, fitted.predict(test.x)], strict=True)
                parts[at] = pd.DataFrame(columns)
        predictions = pd.concat([parts[at] for at in sorted(parts)], ignore_index=True)
        scores = QualityScores(forecast, predictions, learn(windows), left_out)
        if folder:
            save_model(folder, scores.model)
            folder.save_table("scores", scores.table)
            folder.save_table("traces", scores.by_trace)
            folder.save_figure("quality", scores.plot())
            folder.finish(scores.summary)
    return scores


def _usable(
    traces: Sequence[Trace], forecast: quality.Forecast
) -> tuple[list[str], list[quality.Windows], dict[str, int]]:
    kept: dict[bytes, tuple[str, quality.Windows]] = {}
    reasons = []
    for trace in traces:
        if trace.is_paced and forecast.measure == "throughput":
            reasons.append("a video player set their throughput")
        elif not len((windows := forecast.windows(trace)).y):
            reasons.append("they have no window with a measured target")
        elif kept.setdefault(windows.x.tobytes(), (trace.name, windows))[1] is not windows:
            reasons.append("they are copies of others")
    left_out = dict(collections.Counter(reasons))
    if len(kept) < 2:
        causes = "".join(f" Left out {count}: {reason}." for reason, count in left_out.items())
        raise ValueError(f"A split by trace needs two usable traces, found {len(kept)}.{causes}")
    names = [name for name, _ in kept.values()]
    if len(set(names)) < len(names):
        raise ValueError("Two traces have the same name.")
    return names, [windows for _, windows in kept.values()], left_out


def _fit_mlp(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    # They take a second to import, which no other study should wait for.
    from sklearn import compose, exceptions, neural_network, pipeline, preprocessing

    # Stopping early on random rows would overfit, since neighbouring windows are near copies.
    network = neural_network.MLPRegressor(
        hidden_layer_sizes=(64, 32), max_iter=_EPOCHS, random_state=seed % 2**32
    )
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), network)
    model = compose.TransformedTargetRegressor(scaled, transformer=preprocessing.StandardScaler())
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        return model.fit(x, y)
