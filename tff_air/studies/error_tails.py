"""What antennas and surfaces do to the tail index and the scale of the aggregate's error."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from tff_air import aggregators, files, radio
from tff_air.radio import checks
from tff_air.simulation import plots, streams
from tff_air.studies import comparison, sending

MAX_SAMPLES = 2**26
MIN_TRIALS = 20


class ErrorTails(comparison.Comparison):
    """What `measure_tails` found. The table has the stable law that fits each run's errors."""

    NAME, TABLE, KEYS = "tails", "fits", ["scheme", "interference", "antennas"]

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        return run[["alpha", "scale"]].iloc[0].to_dict()

    def plot(self) -> plots.Figure:
        """Each scheme has a colour, and each law a kind of line. Bars are the intervals."""
        figure = plots.Figure(figsize=(9.6, 3.6), layout="constrained")
        panels = dict(zip(["alpha", "scale"], figure.subplots(1, 2, sharex=True), strict=True))
        schemes, laws = (self.table[key].unique().tolist() for key in self.KEYS[:2])
        curves = self.quantities.reset_index().sort_values("antennas", kind="stable")
        for index, ((scheme, law), rows) in enumerate(curves.groupby(self.KEYS[:2], sort=False)):
            style = plots.line_style(schemes.index(scheme))
            if laws.index(law):
                style |= {"ls": ["-.", "--", ":"][laws.index(law) % 3], "mfc": "white"}
            places = rows["antennas"] * 1.025**index  # so that bars do not cover each other
            for name, axes in panels.items():
                low, median, high = np.transpose([(x.low, x.median, x.high) for x in rows[name]])
                axes.plot(places, median, label=f"{scheme}, {law}", ms=4, lw=1.1, **style)
                axes.vlines(places, low, high, color=style["color"], lw=0.8)
        panels["alpha"].set_ylabel("Fitted α of the error")
        panels["scale"].set(ylabel="Fitted scale of the error", yscale="log")
        panels["scale"].yaxis.set_major_locator(ticker.LogLocator(subs=[1, 2, 5]))
        panels["scale"].yaxis.set_minor_formatter(ticker.NullFormatter())
        panels["scale"].yaxis.set_major_formatter(
            ticker.LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
        )
        for axes in panels.values():
            axes.set(xscale="log", xlabel="Antennas", xticks=curves["antennas"].unique())
            axes.xaxis.set_major_formatter(ticker.ScalarFormatter())
            axes.xaxis.set_minor_locator(ticker.NullLocator())
            plots.tidy(axes)
        plots.legend_beside(panels["scale"])
        return figure


def measure_tails(
    channel: radio.Channel,
    laws: Mapping[str, radio.Interference | None],
    antennas: Sequence[int] = (1, 4, 16),
    *,
    devices: int = 10,
    entries: int = 128,
    trials: int = 300,
    update_norm: float = 0.0,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> ErrorTails:
    """Fits a stable law to the errors of the real aggregator, pooled over entries and rounds.

    The schemes are `blind` and `beamforming` with no surface, and `surface`, which is beamforming
    with the channel's surface, if it has one. With one seed, all laws meet the same fading.

    Args:
      channel: All that stays the same. It needs a budget.
      laws: The interference, by label.
      antennas: The numbers of them.
      devices: How many transmit.
      entries: The length of an update.
      trials: Rounds for each fit. Isotropic noise has just one impulse to fit in each.
      update_norm: Of the random updates, where 1 is full power. With 0 the error is the noise
        alone, and otherwise it includes the cross-talk of blind combining.
      seeds, output_dir, progress, notes: As for `compare_lasso`.
    """
    antennas = list(antennas)
    if not laws or not 0 < len(antennas) == len(set(antennas)):
        raise ValueError(f"Give some `laws`, and `antennas` that differ, found {antennas}.")
    checks.check_count("trials", trials, MIN_TRIALS, comparison.MAX_ROUNDS)
    checks.check_count("devices", devices)
    checks.check_sizes(MAX_SAMPLES, entries=entries, trials=trials)
    checks.check_sizes(MAX_SAMPLES, entries=entries, devices=devices)
    checks.check_number("update_norm", update_norm, 0, 1)
    blind, beam = radio.Transceiver.blind(1.0), radio.Transceiver.beamforming(update_bound=1.0)
    schemes: dict[str, Any] = {"blind": (blind, None), "beamforming": (beam, None)}
    if channel.surface:
        schemes["surface"] = beam, channel.surface
    links = {
        (scheme, name, count): comparison.Uplink(
            dataclasses.replace(channel, interference=law, antennas=count, surface=surface),
            aggregator=functools.partial(aggregators.OverTheAirMeanFactory, transceiver=part),
        )
        for scheme, (part, surface) in schemes.items()
        for name, law in laws.items()
        for count in antennas
    }

    def run(seed: int, **case: Any) -> pd.DataFrame:
        factory = links[case["scheme"], case["interference"], case["antennas"]].factory(seed)
        rng = streams.generator(seed, "updates")

        def draw() -> np.ndarray:
            sent = rng.standard_normal([devices, entries], np.float32)
            return sent * (update_norm / np.linalg.norm(sent, axis=1, keepdims=True))

        errors = [each.result - sent.mean(0) for sent, each in sending.send(factory, draw, trials)]
        fit = radio.estimate_stable(errors)
        return pd.DataFrame([fit])[["alpha", "scale", "ks_distance"]]

    settings = {"channel": channel, "laws": laws, "antennas": antennas, "devices": devices}
    settings |= {"entries": entries, "trials": trials, "update_norm": update_norm}
    cases = [dict(zip(ErrorTails.KEYS, key, strict=True)) for key in links]
    return comparison.compare(ErrorTails, run, cases, seeds, settings, output_dir, progress, notes)
