"""Unchanged TFF processes, and clients' data for them."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tff_air as air

# isort: split
import tensorflow as tf
import tensorflow_federated as tff

from benchmarks.peers import workloads
from benchmarks.peers.workloads import Workload
from tff_air.stack import keras

layers = keras.layers
MODELS = {
    "mlp": lambda: air.simulation.models.mlp([784], 10),
    "cnn": lambda: air.simulation.models.cnn([784], 10),
    # The runtime was not tuned on the rest.
    "linear": lambda: _stack(),
    "wide": lambda: _stack(layers.Dense(200, "relu"), layers.Dense(200, "relu")),
    "deep": lambda: _stack(
        *(
            layer
            for _ in range(4)
            for layer in (
                layers.Dense(48, "tanh"),
                layers.LayerNormalization(),
                layers.Dropout(0.1),
            )
        )
    ),
    "wide_cnn": lambda: _stack(
        layers.Reshape((28, 28, 1)),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.MaxPool2D(),
        layers.Conv2D(64, 3, strides=2, padding="same", activation="relu"),
        layers.Flatten(),
    ),
    "lstm": lambda: _stack(layers.Reshape((28, 28)), layers.LSTM(64)),
}
WORKLOADS = workloads.WORKLOADS | {
    f"avg_{model}": Workload(model, "fedavg", 50, 4, 16, 1.0)
    for model in ("linear", "wide", "deep", "wide_cnn", "lstm")
}


def _stack(*hidden: keras.layers.Layer) -> keras.Model:
    return keras.Sequential([keras.Input([784]), *hidden, layers.Dense(10)])


def channel(alpha: float = workloads.ALPHA, scale: float = workloads.NOISE_SCALE) -> Any:
    return air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(alpha, scale))


def build(workload: Workload, aggregator: Any = None, rate: float = workloads.CLIENT_LR) -> Any:
    """TFF's own FedSGD or FedAvg."""
    spec = collections.OrderedDict(
        x=tf.TensorSpec([None, 784], tf.float32), y=tf.TensorSpec([None], tf.int32)
    )

    def model_fn() -> Any:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(MODELS[workload.model](), loss, spec)

    sgd, algorithms = tff.learning.optimizers.build_sgdm, tff.learning.algorithms
    if workload.algorithm == "fedsgd":
        return algorithms.build_fed_sgd(model_fn, sgd(rate), model_aggregator=aggregator)
    return algorithms.build_weighted_fed_avg(model_fn, sgd(rate), model_aggregator=aggregator)


class Data:
    """MNIST's training examples, dealt out to clients at random."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as archive:
            self._columns = collections.OrderedDict(x=archive["x"].reshape(-1, 784), y=archive["y"])
        self.rng = np.random.default_rng(0)

    def sizes(self, workload: Workload, equal: bool = True) -> np.ndarray:
        """Unequal clients hold 0.2 to 1.8 times as much as equal ones."""
        size = workload.steps * workload.batch
        spread = 0 if equal else size * 4 // 5
        return self.rng.integers(size - spread, size + spread + 1, workload.clients)

    def datasets(self, sizes: Sequence[int], batch: int) -> list[tf.data.Dataset]:
        def examples(rows: np.ndarray) -> Any:
            return tf.nest.map_structure(lambda column: column[rows], self._columns)

        slices = tf.data.Dataset.from_tensor_slices
        return [slices(examples(self._rows(size))).batch(batch) for size in sizes]

    def cohort(self, sizes: Sequence[int], batch: int) -> Any:
        return self._table.cohort(self._rows(np.sum(sizes)), sizes, batch)

    @functools.cached_property
    def _table(self) -> Any:
        return air.runtime.ExampleTable(self._columns)

    def _rows(self, count: int) -> np.ndarray:
        return self.rng.integers(len(self._columns["y"]), size=count)
