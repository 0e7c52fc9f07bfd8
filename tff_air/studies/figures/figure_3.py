"""Figure 3: the training loss of an MLP on 100 devices, for several tail indices."""

import functools
import itertools
from typing import Any

import numpy as np
import pandas as pd

from tff_air import radio
from tff_air.simulation import algorithms, cohorts, partitions, plots
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.experiment import Experiment
from tff_air.studies import bands, intervals
from tff_air.studies.figures.contract import Drawing, Request

_ALPHAS, _SCALE = (1.1, 1.3, 1.5, 1.9), 1e-3
_TARGET_LOSS = 0.5
# A round's loss is that of its own batches, so a level is a median over this many rounds.
_WINDOW = 10


def draw(request: Request) -> Drawing:
    training = {
        "model": "mlp",
        "algorithm": "FedSGD",
        "fading": "Rayleigh",
        "clients": 100,
        "client_batch_size": 8,
        "learning_rate": 0.1,
        "rounds": 150 if request.quick else 300,
    }
    laws = [*((_SCALE, alpha) for alpha in _ALPHAS), (0.0, 2.0)]
    cases = [
        {"scale": scale, "alpha": alpha, "seed": seed}
        for (scale, alpha), seed in itertools.product(laws, request.seeds)
    ]
    run = functools.partial(_run, request.dataset, training)
    table = request.run_all("figure_3", run, cases, training | {"data": request.dataset.describe()})

    figure = plots.Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    quantities: dict[str, intervals.Interval] = {}
    for index, (law, runs) in enumerate(table.groupby(["scale", "alpha"], sort=False)):
        label = f"α = {law[1]:g}" if law[0] else "no interference"
        style = plots.line_style(index) if law[0] else bands.CLEAN_STYLE
        bands.draw_band(axes, runs, "round", "train_loss", label=label, **style)
        outcomes = pd.DataFrame([_outcome(one) for _, one in runs.groupby("seed")])
        quantities |= {f"{label}: {name}": intervals.over_seeds(x) for name, x in outcomes.items()}
    axes.set(xlabel="Round", ylabel="Training loss", xlim=(0, training["rounds"]))
    bands.use_log_scale(axes)
    axes.legend(title=f"Scale {_SCALE:g}", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    plots.tidy(axes)
    settings = {"dataset": request.dataset.name, **training, "alphas": _ALPHAS, "scale": _SCALE}
    return Drawing(figure, table, settings, quantities)


def _run(
    dataset: Dataset, training: dict[str, Any], scale: float, alpha: float, seed: int
) -> pd.DataFrame:
    experiment = Experiment(
        dataset,
        training["model"],
        channel=radio.Channel(radio.Rayleigh(), radio.StableNoise(alpha, scale)),
        algorithm=algorithms.FedSgd(training["learning_rate"]),
        partition=partitions.Iid(num_clients=training["clients"]),
        sampling=cohorts.Sampling(client_batch_size=training["client_batch_size"]),
        seed=seed,
        rounds_per_eval=training["rounds"],
    )
    metrics = experiment.run(training["rounds"], progress=False).metrics
    return metrics[["round", "train_loss", "test_loss", "test_accuracy"]]


def _outcome(run: pd.DataFrame) -> dict[str, float]:
    loss = run.set_index("round")["train_loss"].fillna(np.inf)
    level = loss.rolling(_WINDOW).median()
    reached = level.index[level <= _TARGET_LOSS]
    return {
        "last training loss": loss.tail(_WINDOW).median(),
        f"rounds to a loss of {_TARGET_LOSS:g}": reached[0] if len(reached) else np.inf,
        "largest rise of the loss in a round": loss.diff().max(),
        "test accuracy": run["test_accuracy"].iloc[-1],
    }
