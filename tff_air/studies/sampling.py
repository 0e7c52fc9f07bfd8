"""Wireless Langevin sampling, against an ideal link and a point estimate."""

import collections
import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import matplotlib.axes
import numpy as np
import pandas as pd
import tensorflow as tf

from tff_air import files, learning, radio
from tff_air.learning import private_sampling, sampling_noise
from tff_air.privacy import Privacy, accounting
from tff_air.radio import checks
from tff_air.simulation import partitions, plots, private_runs, streams
from tff_air.simulation.datasets import Dataset
from tff_air.stack import federated
from tff_air.studies import bands, comparison, full_batches, linear_posteriors

AIR, IDEAL, POINT = "over the air", "ideal link", "point estimate"
MAX_FEATURES = 4096
_STEP_TIMES_CURVATURE = 0.2
_EVALUATIONS = 30
_LABELS = {
    "log_loss": "Test log loss",
    "ece": "Expected calibration error",
    "mean_error": "Error of the mean (standard deviations)",
    "variance_ratio": "Sampled / exact variance",
}
_WITHOUT_PRIVACY = {"epsilon": math.inf, "is_free": 0, "is_simulation": 1, "power_fraction": 0}
_SCORES = linear_posteriors.SoftmaxPosterior.SCORES + linear_posteriors.GaussianPosterior.SCORES


class SamplingCurves(comparison.Comparison):
    """What `compare_sampling` found: a row for each method, seed and round.

    Some rows after the burn-in also have the scores of all samples so far.
    """

    NAME, TABLE = "langevin", "metrics"
    KEYS: ClassVar[list[str]] = ["method"]

    def __repr__(self) -> str:
        quantities = self.quantities
        formatted = quantities.astype(str)
        if "epsilon" in quantities:
            formatted["epsilon"] = [accounting.rounded_up(x.high) for x in quantities["epsilon"]]
        table = f"Medians over seeds, with intervals:\n{formatted.T.to_string()}"
        return f"{table}\n{self.guarantee}" if self.guarantee else table

    @property
    def guarantee(self) -> str | None:
        """What holds for the samples of the first private chain, in words."""
        if "guarantee" not in self.table:
            return None
        return f"For the samples of one chain, {self.table['guarantee'].dropna().iloc[0]}"

    @property
    def summary(self) -> dict[str, Any]:
        summary = super().summary
        if self.guarantee:
            summary[AIR]["guarantee"] = self.guarantee
        return summary

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        def mean(name: str) -> float:
            return float(run[name].fillna(0).mean())

        last = run.iloc[-1]
        found = {name: last[name] for name in _SCORES if name in run}
        for name, otherwise in _WITHOUT_PRIVACY.items() if "epsilon" in run else ():
            found[name] = otherwise if pd.isna(last[name]) else float(last[name])
        found |= {"step_size": mean("step_size")}
        found |= {"too_noisy_share": (run["noise_ratio"] > 1.001).mean()}
        if "energy_joules" in run:  # A private chain's clients withhold these.
            found |= {name: mean(name) for name in ("silent_share", "clipped_share")}
            found |= {"energy_joules": run["energy_joules"].sum()}
        return found

    @property
    def runs(self) -> pd.DataFrame:
        """Also each score minus that of the ideal link with the same seed."""
        runs = super().runs
        ideal = runs[["seed"]].merge(runs[runs["method"] == IDEAL], how="left")
        return runs.assign(**{f"{x}_minus_ideal": runs[x] - ideal[x] for x in _SCORES if x in runs})

    @property
    def reliability(self) -> pd.DataFrame:
        """For a classifier: each method's bins of confidence, pooled over the seeds."""
        last = self.table.groupby(["method", "seed"], sort=False).tail(1)
        names = "examples", "confidence", "hits"
        bins = pd.DataFrame(
            {"method": method, "bin": k} | {x: rows[f"bin_{k}_{x}"].mean() for x in names}
            for method, rows in last.groupby("method", sort=False)
            for k in range(linear_posteriors.BINS)
        ).query("examples > 0")
        bins[["confidence", "accuracy"]] = bins[["confidence", "hits"]].div(
            bins["examples"], axis=0
        )
        return bins.drop(columns="hits")

    def plot(self) -> plots.Figure:
        """The scores against rounds, and a classifier's reliability."""
        scores, classifies = [x for x in _LABELS if x in self.table], "ece" in self.table
        panels = len(scores) + classifies
        figure = plots.Figure(figsize=(3.5 * panels, 3.5), layout="constrained")
        row = figure.subplots(1, panels)
        for axes, score in zip(row[-len(scores) :], scores, strict=True):
            scored = self.table.dropna(subset=score).groupby("method", sort=False)
            for index, (name, rows) in enumerate(scored):
                style = plots.line_style(index)
                if name == POINT:
                    axes.axhline(rows[score].median(), color=style["color"], ls="--", lw=1.3)
                else:
                    bands.draw_band(axes, rows, "round", score, label=name, **style)
            if score == "variance_ratio":
                axes.axhline(1, label="exact posterior", lw=1, **bands.CLEAN_STYLE)
            axes.set(xlabel="Round", ylabel=_LABELS[score])
        if classifies:
            self._draw_reliability(row[0])
        row[0 if classifies else -1].legend(frameon=False)
        for axes in row:
            plots.tidy(axes)
        return figure

    def _draw_reliability(self, axes: matplotlib.axes.Axes) -> None:
        axes.plot([0, 1], [0, 1], color="grey", lw=0.8, ls=":")
        for index, (name, bins) in enumerate(self.reliability.groupby("method", sort=False)):
            style = plots.line_style(index)
            style["ls"] = "--" if name == POINT else "-"
            axes.plot(bins["confidence"], bins["accuracy"], label=name, ms=4, lw=1.3, **style)
        axes.set(xlabel="Confidence", ylabel="Test accuracy")


def compare_sampling(
    dataset: Dataset,
    channel: radio.Channel,
    *,
    step_size: float | None = None,
    prior_std: float = 1.0,
    noise_std: float = 1.0,
    transceiver: radio.Transceiver | None = None,
    fit_bound: bool = True,
    clip_impulses: float | None = None,
    keep_step: bool = False,
    privacy: Privacy | None = None,
    seed_private_noise: bool = False,
    partition: partitions.Partition | None = None,
    rounds: int | None = None,
    burn_in: float = 0.25,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> SamplingCurves:
    """Samples a linear model's posterior from its mode, over the channel and over an ideal link.

    Args:
      dataset: Classes get softmax regression, which is also compared with its mode. Targets get
        linear regression, which is compared with its exact posterior.
      step_size: By default 0.2 over the largest curvature at the mode.
      noise_std: For regression: of the likelihood.
      transceiver: By default truncated inversion.
      fit_bound: Replace the transceiver's bound with one that covers all clients' gradients.
      privacy: For the samples of each chain over the air, but not for the scores or the other
        methods. Such a chain starts at 0, and takes its centring and its default step from the
        test examples, which count as public.
      seed_private_noise: Let the seeds fix a private chain's noise, which makes it a simulation.
      partition: Deals the examples out to clients. By default as in training.
      rounds: In each chain. By default 3,000, or those of `privacy`.
      burn_in: The share of them whose samples are dropped.
      seeds: Each fixes the clients and the noise.
      output_dir: A folder for the settings, `summary.json`, `metrics.csv`, `runs.csv` and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
      All others: As for `learning.build_wireless_langevin`.
    """
    checks.check_count("the number of features", math.prod(dataset.input_shape), 1, MAX_FEATURES)
    scheme = (transceiver or radio.Transceiver.truncated_inversion()).fix_update_bound()
    learning.full_gradients.update_bound(channel, scheme)
    if privacy is not None:
        private_sampling.fixed_level(privacy, channel, scheme)
        private_runs.check_data(dataset)
    if rounds is None:
        rounds = privacy.rounds if privacy else 3000
    most = privacy.rounds if privacy else comparison.MAX_ROUNDS
    checks.check_count("rounds", rounds, maximum=most)
    checks.check_number("burn_in", burn_in, 0, 0.99)
    for name, deviation in {"prior_std": prior_std, "noise_std": noise_std}.items():
        checks.check_number(name, deviation, 0, include_low=False)
    sampling_noise.unit_noise(channel, clip_impulses)
    dealer = partition or partitions.default_partition(dataset)
    if privacy is not None:
        private_runs.check_value_independence(dealer, dataset)
    options: dict[str, Any] = {"clip_impulses": clip_impulses, "keep_step": keep_step}
    options["prior_std"] = prior_std

    def posterior_of(data: Dataset, rows: np.ndarray) -> linear_posteriors.LinearPosterior:
        if data.classes:
            return linear_posteriors.SoftmaxPosterior(data, rows, prior_std)
        return linear_posteriors.GaussianPosterior(data, rows, prior_std, noise_std)

    def public_curvature(examples: int) -> float:
        public = len(dataset.test["y"])
        found = posterior_of(dataclasses.replace(dataset, train=dataset.test), np.arange(public))
        return found.curvature * max(examples / public, 1)

    def run(method: str, seed: int) -> pd.DataFrame:
        clients = dealer.split(dataset, seed)
        data = _centred_on_test_examples(dataset) if privacy else dataset
        posterior = posterior_of(data, np.sort(clients.rows))
        if method == POINT:
            return pd.DataFrame([posterior.scores(posterior.statistics(posterior.mode))])
        curvature = public_curvature(len(clients.rows)) if privacy else posterior.curvature
        private = privacy if method == AIR else None
        bound = _covering_bound(posterior, clients, private)
        fitted = dataclasses.replace(scheme, encoding=radio.Bounded(bound))
        is_seeded = seed_private_noise or not private
        chains = []

        def build() -> Any:
            chain = learning.build_wireless_langevin(
                posterior.negative_log_likelihoods,
                np.zeros(posterior.mode.shape) if private else posterior.mode,
                tf.nest.map_structure(_batch_type, posterior.examples),
                channel if method == AIR else None,
                step_size=_STEP_TIMES_CURVATURE / curvature if step_size is None else step_size,
                transceiver=fitted if fit_bound else scheme,
                privacy=private,
                seed=streams.derive_seed(seed, "channel") if is_seeded else None,
                **options,
            )
            chains.append(chain)
            return chain

        process = learning.build_with_devices(build, len(clients))
        table = _sample(process, posterior, clients, rounds, int(burn_in * rounds))
        if private:
            table["guarantee"] = pd.Series({len(table) - 1: repr(chains[0].plan)})
        return table

    settings = {"dataset": dataset.describe(), "channel": channel, "step_size": step_size}
    settings |= {"noise_std": noise_std, "transceiver": scheme, "fit_bound": fit_bound}
    settings |= {"partition": dealer, "rounds": rounds, "burn_in": burn_in, **options}
    if privacy:
        settings |= {"privacy": privacy, "seed_private_noise": seed_private_noise}
    cases = [{"method": method} for method in [AIR, IDEAL, *([POINT] if dataset.classes else [])]]
    return comparison.compare(
        SamplingCurves, run, cases, seeds, settings, output_dir, progress, notes
    )


def _batch_type(column: np.ndarray) -> federated.Type:
    return federated.TensorType(column.dtype, [None, *column.shape[1:]])


def _centred_on_test_examples(dataset: Dataset) -> Dataset:
    """Adds a row that no client holds, and that moves the inputs' mean to the test examples'."""
    x, y = dataset.train["x"].astype(np.float64), dataset.train["y"]
    balance = (len(x) + 1) * dataset.test["x"].mean(0, np.float64) - x.sum(0)
    train = collections.OrderedDict(x=np.concatenate([x, [balance]]), y=np.concatenate([y, y[:1]]))
    return dataclasses.replace(dataset, train=train)


def _covering_bound(
    posterior: linear_posteriors.LinearPosterior,
    clients: partitions.Clients,
    privacy: Privacy | None,
) -> float:
    if privacy:
        return privacy.clip_norm * float(clients.sizes.max())
    x, y = posterior.examples.values()
    held = map(clients.rows_of, range(len(clients)))
    return max(posterior.gradient_bound(x[rows], y[rows]) for rows in held)


def _sample(
    process: learning.DeviceProcess,
    posterior: linear_posteriors.LinearPosterior,
    clients: partitions.Clients,
    rounds: int,
    dropped: int,
) -> pd.DataFrame:
    chain = full_batches.rounds(process, process.initialize(), posterior.examples, clients, rounds)
    spacing, total, rows = max((rounds - dropped) // _EVALUATIONS, 1), np.zeros([]), []
    for state, metrics in chain:
        if not np.isfinite(state["parameters"]).all():
            raise ValueError(f"The chain diverged in round {metrics['round']}: lower `step_size`.")
        if (kept := metrics["round"] - dropped) > 0:
            total = total + posterior.statistics(state["parameters"])
            if (rounds - metrics["round"]) % spacing == 0:
                metrics |= posterior.scores(total / kept)
        rows.append(metrics)
    table = pd.DataFrame(rows)
    if "active_devices" not in table:
        return table
    if clipped := table["clipped_devices"].sum():
        warnings.warn(
            f"{clipped:,} gradients were clipped, which moves the posterior: raise `update_bound`.",
            stacklevel=2,
        )
    return table.assign(
        silent_share=1 - table["active_devices"] / len(clients),
        clipped_share=table["clipped_devices"] / len(clients),
    )
