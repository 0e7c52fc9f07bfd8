"""An empirical lower bound on ε, from running a real process with and without a canary client."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from tff_air import files, learning, runtime
from tff_air.privacy import accounting
from tff_air.radio import checks
from tff_air.simulation import plots, results, rounds, streams
from tff_air.stack import federated
from tff_air.studies.audits import lower_bounds
from tff_air.studies.audits.canaries import Canary, crafted_canaries
from tff_air.studies.audits.claims import Claim
from tff_air.studies.audits.keys import rekeyed
from tff_air.studies.audits.likelihoods import Releases, Statistics

MAX_ROUNDS = 10**6
_PILOT_TRIALS, _LEAST_TRIALS = 30, 100
_CHOOSING_SHARE = 1 / 4
_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CanaryBounds:
    """What `audit_canaries` found.

    Attributes:
      table: A row for each claim. The true ε is at least `lower_bound`, with the `confidence`, so
        a claim below that is `refuted`. The chosen `canary` and `statistic` gave `hits` and
        `false_hits` in `trials` each. No bound from that many trials can exceed `ceiling`.
    """

    table: pd.DataFrame
    confidence: float

    def __repr__(self) -> str:
        shown = self.table.set_index("claim").drop(columns=["trials", "hits", "false_hits"])
        formatters: Any = {"epsilon": accounting.rounded_up}
        text = shown.to_string(float_format="{:.3g}".format, formatters=formatters)
        return f"Lower bounds on ε, each at {self.confidence * 100:g}% confidence:\n{text}"

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        claims = self.table.set_index("claim").to_dict("index")
        return {"confidence": self.confidence, "claims": claims}

    def plot(self) -> plots.Figure:
        """Each lower bound as a bar, against the claimed ε."""
        table, places = self.table, np.arange(len(self.table))
        figure = plots.Figure(figsize=(7.5, 1.3 + 0.3 * len(table)), layout="constrained")
        axes = figure.subplots()
        for is_refuted, label, colour in (False, "not refuted", "C0"), (True, "refuted", "C3"):
            if (chosen := table["refuted"] == is_refuted).any():
                style: Any = {"color": colour, "label": label, "hatch": "//" * is_refuted}
                axes.barh(places[chosen], table["lower_bound"][chosen], 0.6, **style)
        axes.plot(table["epsilon"], places, "k|", ms=15, mew=2, label="claimed ε")
        axes.plot(table["ceiling"], places, "<", color="grey", ms=4, label="most that can be shown")
        axes.set_yticks(places, table["claim"], parse_math=False)
        axes.invert_yaxis()
        axes.set_xlabel(f"Lower bound on ε, at {self.confidence * 100:g}% confidence")
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        plots.tidy(axes)
        return figure


def audit_canaries(
    claims: Mapping[str, Claim],
    canaries: Mapping[str, Canary] | None = None,
    *,
    trials: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> CanaryBounds:
    """Bounds each claim's true ε from below. Each bound holds with the stated confidence.

    A short pilot chooses the canary, and a quarter of the trials choose the test. The bound comes
    from that one test on the other trials.

    Args:
      claims: By label.
      canaries: By label, all of one size. By default `crafted_canaries()`. The first is used
        unless the pilot shows another to be better.
      trials: Runs of the process with the canary, and as many without.
      confidence: Of each claim's bound on its own.
      seed: Fixes every key and draw.
      output_dir: A folder for the settings, `summary.json`, `bounds.csv` and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    canaries = crafted_canaries() if canaries is None else canaries
    for name, given, kind in ("claims", claims, Claim), ("canaries", canaries, Canary):
        if not given or not all(isinstance(each, kind) for each in given.values()):
            raise ValueError(f"`{name}` must map labels to `{kind.__name__}`s, found {given!r}.")
    if len(sizes := {canary.update.size for canary in canaries.values()}) > 1:
        raise ValueError(f"`canaries` must all have one size, found {sorted(sizes)}.")
    longest = max(claim.rounds for claim in claims.values())
    checks.check_count("trials", trials, _LEAST_TRIALS, MAX_ROUNDS // longest)
    checks.check_number("confidence", confidence, 0.5, 1 - 1e-9)
    checks.check_count("seed", seed, minimum=0, maximum=2**63 - 1)
    settings = {"study": "canary", "claims": claims, "canaries": canaries, "trials": trials}
    settings |= {"confidence": confidence, "seed": seed}
    with (
        results.working_in(output_dir, settings, notes) as folder,
        runtime.execution_context(seed, seed_private_noise=True) as context,
        tqdm(total=2 * trials * len(claims), unit="trial", disable=not progress) as bar,
    ):
        rows = []
        for name, claim in claims.items():
            context.reseed(seed)
            auditor = _Auditor(claim, canaries, streams.generator(seed, "canary trials"), bar)
            rows.append({"claim": name, **auditor.bound(trials, confidence)})
        result = CanaryBounds(pd.DataFrame(rows), confidence)
        if folder:
            folder.save_table("bounds", result.table)
            folder.save_figure("canary", result.plot())
            folder.finish(result.summary)
    return result


class _Auditor:
    def __init__(
        self, claim: Claim, canaries: Mapping[str, Canary], rng: np.random.Generator, bar: tqdm
    ) -> None:
        self._claim, self._rng, self._bar = claim, rng, bar
        self._canaries = {
            name: canary
            for name, canary in canaries.items()
            if claim.covers_non_finite or np.isfinite(canary.update).all()
        }
        if not self._canaries:
            raise ValueError("The claim covers finite updates only, and no canary is finite.")
        largest = max(canaries.values(), key=lambda canary: len(canary.crowd))
        value_type = federated.TensorType(np.float32, largest.update.shape)
        self._process = learning.build_with_devices(
            lambda: claim.factory.create(value_type), len(largest.crowd) + 1
        )

    def bound(self, trials: int, confidence: float) -> dict[str, Any]:
        claim, name = self._claim, self._choose_canary()
        canary, choosing = self._canaries[name], int(trials * _CHOOSING_SHARE)
        statistics, event, _ = self._choose_test(canary, choosing)
        trials -= choosing
        hits, false_hits = event.count(*map(statistics, self._run_both(canary, trials)))
        bound, ceiling = lower_bounds.epsilon_lower_bound(
            [hits, trials], [false_hits, 0], trials, claim.delta, confidence
        ).clip(min=0)
        return {
            "epsilon": claim.epsilon,
            "delta": claim.delta,
            "lower_bound": bound,
            "refuted": bool(bound > claim.epsilon),
            "ceiling": ceiling,
            "canary": name,
            "statistic": event.statistic,
            "trials": trials,
            "hits": hits,
            "false_hits": false_hits,
        }

    def _choose_canary(self) -> str:
        """So short a pilot sees only gross faults, and its small bounds count as a tie."""
        if len(self._canaries) == 1:
            return next(iter(self._canaries))
        self._bar.total += 2 * _PILOT_TRIALS * len(self._canaries)
        bounds = {
            name: max(self._choose_test(canary, _PILOT_TRIALS)[2], 0.5)
            for name, canary in self._canaries.items()
        }
        return max(bounds, key=bounds.__getitem__)

    def _choose_test(
        self, canary: Canary, trials: int
    ) -> tuple[Statistics, lower_bounds.Event, float]:
        present, absent = self._run_both(canary, trials)
        direction = np.nan_to_num(canary.update[canary.watched]).astype(np.float64)
        statistics = Statistics(present, absent, direction, self._claim.sampling_rate)
        scores = statistics(present), statistics(absent)
        return statistics, *lower_bounds.choose_event(*scores, self._claim.delta)

    def _run_both(self, canary: Canary, trials: int) -> tuple[Releases, Releases]:
        return self._run(canary, trials, self._claim.sampling_rate), self._run(canary, trials, 0)

    def _run(self, canary: Canary, trials: int, rate: float) -> Releases:
        claim, watched = self._claim, canary.watched
        updates = np.vstack([canary.crowd, canary.update]) * np.float32(claim.clip_norm)
        took_part = self._rng.random([trials, claim.rounds]) < rate
        entries, others = [], []
        for trial in took_part:
            state = rekeyed(self._process.initialize(), self._rng)
            for is_in in trial:
                count = len(canary.crowd) + is_in
                output = self._process.next(state, updates[:count], np.arange(count))
                state, is_finite = output.state, np.isfinite(output.result)
                result = np.where(is_finite, output.result, 0).astype(np.float64)
                entries.append(result[watched])
                seen = {
                    "result's norm": math.sqrt(result @ result),
                    "result's NaNs": np.sum(~is_finite),
                }
                if claim.covers_measurements:
                    seen |= rounds.as_columns(output.measurements, taken=seen)
                others.append(seen)
            self._bar.update()
        table = pd.DataFrame(others, dtype=np.float64).fillna(_LARGEST).clip(-_LARGEST, _LARGEST)
        columns = {name: table[name].to_numpy().reshape(took_part.shape) for name in table}
        return Releases(np.reshape(entries, [*took_part.shape, -1]), columns, took_part)
