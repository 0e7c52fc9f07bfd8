"""Figure 5b: the network's loss on a plane, and the optimiser's path through an impulse.

The impulse is the one that raises the training loss most, once the network has settled. The plane
holds the weights before it, after it, and some rounds later. The rest of the path is projected.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow_federated as tff
from matplotlib import colors, ticker

from tff_air.simulation import models, plots
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.evaluation import Evaluator
from tff_air.studies import intervals
from tff_air.studies.figures.contract import Drawing, Request
from tff_air.studies.overfitting import Overfitting

_ALPHA, _SCALE = 1.5, 3e-3
_SETTLING_ROUNDS, _ROUNDS_BEFORE, _ROUNDS_AFTER = 75, 20, 40
_LINE_POINTS, _GRID_POINTS, _MARGIN = 21, 31, 0.3

Score = Callable[[np.ndarray], dict[str, Any]]


def draw(request: Request) -> Drawing:
    setup = Overfitting(rounds=150 if request.quick else 300)
    setup.check(request.dataset)
    settings = setup.describe(request.dataset) | {
        "alpha": _ALPHA,
        "scale": _SCALE,
        "settling_rounds": _SETTLING_ROUNDS,
        "rounds_after": _ROUNDS_AFTER,
        "seed_drawn": request.seeds[0],
    }
    table = request.run_all(
        "figure_5b",
        functools.partial(_run, request.dataset, setup, request.seeds[0]),
        [{"seed": seed} for seed in request.seeds],
        settings | {"data": request.dataset.describe()},
    )
    outcomes = pd.DataFrame([_outcome(run) for _, run in table.groupby("seed")])
    quantities = {str(name): intervals.over_seeds(values) for name, values in outcomes.items()}
    return Drawing(_plot(table[table["seed"] == request.seeds[0]]), table, settings, quantities)


def plane_through(origin: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two orthonormal rows: from `origin` to `first`, and at a right angle towards `second`."""
    basis, triangle = np.linalg.qr(np.stack([first - origin, second - origin], axis=1))
    return (basis * np.where(np.diag(triangle) < 0, -1, 1)).T


def _run(dataset: Dataset, setup: Overfitting, seed_drawn: int, seed: int) -> pd.DataFrame:
    """Rows of the `path`, of the straight `line` from before to later, and of the `surface`."""
    experiment = setup.experiment(dataset, seed, _ALPHA, _SCALE, rounds_per_eval=setup.rounds)
    weights = {}

    def keep(number: int, new: Any) -> None:
        weights[number] = np.concatenate([np.ravel(w) for w in new.trainable])

    metrics = experiment.run(setup.rounds, progress=False, on_weights=keep).metrics
    # A round's training loss is that of the weights which the round before it left.
    rises = metrics.set_index("round")["train_loss"].diff().shift(-1)
    struck = int(rises.loc[_SETTLING_ROUNDS : setup.rounds - _ROUNDS_AFTER].idxmax())
    before, after, later = (
        weights[struck + step].astype(np.float64) for step in (-1, 0, _ROUNDS_AFTER)
    )
    plane = plane_through(before, after, later)
    data = experiment.dataset
    on_train, on_test = _scorer(dataclasses.replace(data, test=data.train)), _scorer(data)

    def point(part: str, vector: np.ndarray, **more: Any) -> dict[str, Any]:
        along, across = plane @ (vector - before)
        loss = on_train(vector)["test_loss"]
        return {"part": part, "along": along, "across": across, "train_loss": loss, **more}

    rows = []
    for step in range(-_ROUNDS_BEFORE, _ROUNDS_AFTER + 1):
        vector = weights[struck + step]
        tested = on_test(vector) if step in (-1, 0, _ROUNDS_AFTER) else {}
        rows.append(point("path", vector, round=struck + step, since_impulse=step, **tested))
    path = pd.DataFrame(rows)
    rows += [point("line", vector) for vector in np.linspace(before, later, _LINE_POINTS)]
    if seed == seed_drawn:
        sides = (_around(path[name]) for name in ("along", "across"))
        for along, across in itertools.product(*sides):
            vector = before + along * plane[0] + across * plane[1]
            rows.append(point("surface", vector, along=along, across=across))
    return pd.DataFrame(rows)


def _around(values: pd.Series) -> np.ndarray:
    margin = _MARGIN * (values.max() - values.min())
    return np.linspace(values.min() - margin, values.max() + margin, _GRID_POINTS)


def _scorer(dataset: Dataset) -> Score:
    """Scores all weights, as one vector, on the data's test examples."""
    evaluate = Evaluator(models.initial_model("mlp", dataset, seed=0), dataset)
    likes = evaluate.model.get_weights()
    ends = np.cumsum([like.size for like in likes])[:-1]

    def score(vector: np.ndarray) -> dict[str, Any]:
        parts = np.split(vector.astype(np.float32), ends)
        tensors = [part.reshape(like.shape) for part, like in zip(parts, likes, strict=True)]
        return evaluate(tff.learning.models.ModelWeights(tensors, []))

    return score


def _outcome(run: pd.DataFrame) -> dict[str, float]:
    path = run[run["part"] == "path"].set_index("since_impulse")
    loss, accuracy = path["train_loss"], path["test_accuracy"]
    line = run.loc[run["part"] == "line", "train_loss"]
    later = f"{_ROUNDS_AFTER} rounds later"
    return {
        "length of the jump": path.loc[0, "along"],
        "training loss before the impulse": loss[-1],
        "training loss after it": loss[0],
        f"training loss {later}": loss[_ROUNDS_AFTER],
        "barrier on the line from before to later": line.max() - line.iloc[[0, -1]].max(),
        f"gain in test accuracy {later}": accuracy[_ROUNDS_AFTER] - accuracy[-1],
    }


def _plot(run: pd.DataFrame) -> plots.Figure:
    figure = plots.Figure(figsize=(10, 4))
    figure.set_layout_engine("constrained", wspace=0.1)
    plane_axes, loss_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    surface = run[run["part"] == "surface"]
    grid = surface.pivot(index="across", columns="along", values="train_loss")
    levels = np.geomspace(grid.min(axis=None), grid.max(axis=None), 20)
    filled = plane_axes.contourf(
        grid.columns, grid.index, grid, levels, norm=colors.LogNorm(), cmap="YlGnBu"
    )
    figure.colorbar(
        filled, label="Training loss", ticks=levels[::3], format="%.2g"
    ).minorticks_off()
    path = run[run["part"] == "path"].set_index("since_impulse")
    marks = {
        -1: "before the impulse",
        0: "after it",
        _ROUNDS_AFTER: f"{_ROUNDS_AFTER} rounds later",
    }
    for axes, x, y in (plane_axes, "along", "across"), (loss_axes, "round", "train_loss"):
        for stretch in path.loc[:-1], path.loc[0:]:
            axes.plot(stretch[x], stretch[y], ".-", color="black", lw=0.8, ms=3)
        axes.plot(path.loc[[-1, 0], x], path.loc[[-1, 0], y], "--", color="C3", label="the impulse")
        for (step, label), marker in zip(marks.items(), "oXs", strict=True):
            axes.plot(*path.loc[step, [x, y]], marker, mfc="white", mec="black", ms=7, label=label)
    plane_axes.set(xlabel="Distance along the impulse", ylabel="Distance across it")
    loss_axes.set(xlabel="Round", ylabel="Training loss", yscale="log")
    loss_axes.yaxis.set_major_formatter("{x:g}")
    low, high = loss_axes.get_ylim()
    if high < 10 * low:
        loss_axes.yaxis.set_minor_formatter(ticker.StrMethodFormatter("{x:g}"))
    loss_axes.legend(fontsize="small")
    plots.tidy(loss_axes)
    return figure
