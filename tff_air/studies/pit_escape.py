"""The stall controller against always and never clipping, on a loss with a known trap.

The loss of each coordinate is min(w² / 2, 5 + 4 (w − 4)²): a bowl, with a narrow pit in its side.
All coordinates start in the pit. The model's loss is their mean.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from tff_air import aggregators, files, learning, radio, runtime
from tff_air.radio import checks
from tff_air.simulation import plots, results, streams
from tff_air.simulation import rounds as round_metrics
from tff_air.studies import bands, intervals, landscapes
from tff_air.studies.figures import contract

_PIT_CENTRE, _PIT_FLOOR, _PIT_CURVATURE = 4.0, 5.0, 8.0
_LEARNING_RATE, _COORDINATES = 0.1, 1000


def clipping_policies(controller: learning.StallController) -> dict[str, radio.Receiver | None]:
    """The controller, and the two receivers that it switches between."""
    return {"never clip": None, "always clip": controller.receiver, "controller": controller}


def measure_pit_escape(
    controller: learning.StallController | None = None,
    *,
    alpha: float = 1.2,
    scale: float = 0.2,
    rounds: int = 1500,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> contract.Drawing:
    """Descends with each of `clipping_policies`, over Rayleigh fading and stable interference.

    Args:
      controller: By default `StallController(EntryClipping(1))`.
      alpha: The interference's tail index.
      scale: Its scale.
      rounds: How long a run is. Losses are summed up over the last fifth.
      seeds: Every run is made once for each.
      output_dir: A folder for `settings.json`, `summary.json`, `pit_escape.csv` and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    controller = controller or learning.StallController(radio.EntryClipping(1.0))
    channel = radio.Channel(radio.Rayleigh(), radio.StableNoise(alpha, scale))
    checks.check_count("rounds", rounds)
    contract.check_seeds(seeds)
    settings = {"alpha": alpha, "scale": scale, "controller": controller, "rounds": rounds}
    settings |= {"learning_rate": _LEARNING_RATE, "coordinates": _COORDINATES, "seeds": [*seeds]}
    cases = list(itertools.product(clipping_policies(controller).items(), seeds))
    with results.working_in(output_dir, settings, notes) as folder, runtime.execution_context(0):
        table = pd.concat(
            _descend(channel, receiver, rounds, seed).assign(receiver=label, seed=seed)
            for (label, receiver), seed in tqdm(cases, unit="run", disable=not progress)
        ).reset_index(drop=True)
        drawing = contract.Drawing(_plot(table), table, settings, _quantities(table, rounds))
        if folder:
            drawing.save(folder, "pit_escape")
            folder.finish(drawing.summary)
    return drawing


def _bowl_and_pit(w: Any) -> tuple[Any, Any]:
    return w * w / 2, _PIT_FLOOR + _PIT_CURVATURE / 2 * (w - _PIT_CENTRE) * (w - _PIT_CENTRE)


def _gradient(w: tf.Tensor) -> tf.Tensor:
    bowl, pit = _bowl_and_pit(w)
    return tf.where(pit < bowl, _PIT_CURVATURE * (w - _PIT_CENTRE), w)


def _descend(
    channel: radio.Channel, receiver: radio.Receiver | None, rounds: int, seed: int
) -> pd.DataFrame:
    uplink = aggregators.OverTheAirMeanFactory(channel, streams.derive_seed(seed, "channel"))
    if receiver:
        uplink = aggregators.receiver_factory(receiver, uplink)
    start = np.full(_COORDINATES, _PIT_CENTRE)
    process = landscapes.build_descent(_gradient, start, _LEARNING_RATE, uplink)
    state, weights, rows = process.initialize(), np.ones(landscapes.DEVICES, np.float32), []
    for number in range(1, rounds + 1):
        state, measurements = process.next(state, weights)
        measured = round_metrics.as_columns(measurements)
        bowl, pit = _bowl_and_pit(np.float64(state["position"]))
        let_in = measured.get("interference_let_in", int(receiver is None))
        rows.append((number, np.minimum(bowl, pit).mean(), np.mean(pit < bowl), let_in))
    return pd.DataFrame(rows, columns=["round", "loss", "share_in_pit", "interference_let_in"])


def _quantities(table: pd.DataFrame, rounds: int) -> dict[str, intervals.Interval]:
    values = {}
    for label, runs in table.groupby("receiver", sort=False):
        whole, late = runs.groupby("seed"), runs[runs["round"] > 0.8 * rounds].groupby("seed")
        values[f"{label}: median late loss"] = late["loss"].median()
        values[f"{label}: least loss"] = whole["loss"].min()
        values[f"{label}: last share in the pit"] = whole["share_in_pit"].last()
        values[f"{label}: share of rounds let in"] = whole["interference_let_in"].mean()
    return {name: intervals.over_seeds(each) for name, each in values.items()}


def _plot(table: pd.DataFrame) -> plots.Figure:
    figure = plots.Figure(figsize=(11, 3.4), layout="constrained")
    shape_axes, share_axes, loss_axes = figure.subplots(1, 3, width_ratios=[2, 3, 3])
    w = np.linspace(-3, 6, 400)
    shape_axes.plot(w, np.minimum(*_bowl_and_pit(w)), color="black")
    shape_axes.plot(_PIT_CENTRE, _PIT_FLOOR, "o", color="C3", label="start")
    shape_axes.set(xlabel="A coordinate", ylabel="Its loss")
    for index, (label, runs) in enumerate(table.groupby("receiver", sort=False)):
        style = plots.line_style(index)
        bands.draw_band(share_axes, runs, "round", "share_in_pit", label=label, **style)
        bands.draw_band(loss_axes, runs, "round", "loss", lw=0.8, **style)
    share_axes.set(xlabel="Round", ylabel="Share of coordinates in the pit")
    loss_axes.set(xlabel="Round", ylabel="Mean loss")
    bands.use_log_scale(loss_axes)
    for axes in shape_axes, share_axes:
        axes.legend(fontsize="small")
    for axes in figure.axes:
        plots.tidy(axes)
    return figure
