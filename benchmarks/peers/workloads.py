"""What every peer shares: workloads, data, initial weights, channel, clock and CLI."""

import argparse
import json
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

ALPHA, NOISE_SCALE = 1.5, 1e-4
RAYLEIGH_SCALE = math.sqrt(2 / math.pi)  # gives mean 1
CLIENT_LR = 0.1
EVAL_SIZE = 2000


class Workload(NamedTuple):
    """An update is a gradient (FedSGD) or `start - end` of local SGD (FedAvg).

    Either way the server subtracts `server_lr * (mean(h * update) + noise)`.
    """

    model: str
    algorithm: str
    clients: int
    steps: int
    batch: int
    server_lr: float


WORKLOADS = {
    "sgd_full": Workload("mlp", "fedsgd", 100, 1, 600, 0.1),
    "sgd_mini": Workload("mlp", "fedsgd", 100, 1, 32, 0.1),
    "sgd_1000": Workload("mlp", "fedsgd", 1000, 1, 32, 0.1),
    "avg_mlp": Workload("mlp", "fedavg", 100, 5, 20, 1.0),
    "avg_cnn": Workload("cnn", "fedavg", 100, 5, 20, 1.0),
}

WEIGHT_SHAPES = {  # outputs first, as in PyTorch
    "mlp": [(64, 784), (64, 64), (10, 64)],
    "cnn": [(10, 1, 5, 5), (20, 10, 5, 5), (50, 320), (10, 50)],
}


def initial_layers(model):
    """The (weight, bias) pairs that every peer starts from: LeCun normal, zero bias."""
    rng = np.random.default_rng(0)
    return [
        (
            rng.standard_normal(s, np.float32) / math.sqrt(math.prod(s[1:])),
            np.zeros(s[0], np.float32),
        )
        for s in WEIGHT_SHAPES[model]
    ]


def load(path, w):
    """Return (x, y) indexed [client, step, example], and (x, y) to measure the loss on."""
    shape = (w.clients, w.steps, w.batch)
    n = math.prod(shape)
    with np.load(path) as data:
        x, y = data["x"][:n].reshape(n, 784), data["y"][:n].astype(np.int64)
    return (x.reshape(*shape, 784), y.reshape(shape)), (x[:EVAL_SIZE], y[:EVAL_SIZE])


def fading(rng, size=None):
    return rng.rayleigh(RAYLEIGH_SCALE, size)


def chambers_mallows_stuck(xp, uniform, exponential):
    """Symmetric stable noise from U[0, 1) and Exp(1) draws; `xp` is numpy or jax.numpy."""
    v = (uniform - 0.5) * 3.1415925  # the float32 just below pi, so that cos(v) > 0
    tail = (exponential / xp.cos((1 - ALPHA) * v)) ** (1 - 1 / ALPHA)
    return NOISE_SCALE * xp.sin(ALPHA * v) / xp.cos(v) ** (1 / ALPHA) * tail


def noise(rng, shape):
    return chambers_mallows_stuck(
        np, rng.random(shape, np.float32), rng.standard_exponential(shape, np.float32)
    )


def make_parser(description):
    def rounds(text):
        if int(text) < 2:
            raise argparse.ArgumentTypeError("at least 2: the first round is reported apart")
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--data", type=Path, required=True, help="MNIST as an .npz of x and y")
    parser.add_argument(
        "--rounds", type=rounds, default=11, help="including the first (default: 11)"
    )
    return parser


def time_rounds(run_round, rounds):
    """Clock readings around each round. `run_round` must finish its work before returning."""
    ticks = [time.perf_counter()]
    for _ in range(rounds):
        run_round()
        ticks.append(time.perf_counter())
    return ticks


def report(peer, workload, ticks, loss_before, loss_after):
    first, *steady = np.diff(ticks).tolist()
    result = {
        "peer": peer,
        "workload": workload,
        "first_round_s": round(first, 6),
        "round_s": round(statistics.median(steady), 6),
        "loss_before": round(float(loss_before), 5),
        "loss_after": round(float(loss_after), 5),
    }
    print(json.dumps(result), flush=True)
