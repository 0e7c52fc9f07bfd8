"""Clients' gradients on a simulator's model, as the flat vectors that go on the air."""

import math
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tff_air.radio import signals
from tff_air.simulation import descriptions, models, streams
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.evaluation import Evaluator
from tff_air.stack.keras_introspection import KerasModel

Model: TypeAlias = models.ModelSource


class Gradients:
    """The model that `Experiment` would start from with this seed, and its loss."""

    def __init__(self, model: Model, dataset: Dataset, seed: int) -> None:
        self.model = models.initial_model(model, dataset, streams.derive_seed(seed, "model"))
        self.entries = sum(math.prod(weight.shape) for weight in self.model.trainable_weights)
        self._loss = Evaluator(self.model, dataset).loss
        self._compiled = tf.function(self._of_batch, autograph=False, reduce_retracing=True)

    def __call__(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """float32[clients, entries], from inputs and labels of shape [clients, batch, ...]."""
        return np.stack([self._compiled(*batch).numpy() for batch in zip(x, y, strict=True)])

    def describe(self) -> dict[str, Any]:
        """The model's layers and weights, for the settings."""
        weights = np.concatenate([weight.ravel() for weight in self.model.get_weights()])
        return descriptions.describe_keras(self.model) | {"weights": weights}

    def _of_batch(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self._loss(y, self.model(x, training=False))
        return flat_gradient(tape, loss, self.model)


def flat_gradient(tape: tf.GradientTape, loss: tf.Tensor, model: KerasModel) -> tf.Tensor:
    variables = models.get_model_variables(model).trainable
    gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
    return signals.concatenate(gradients, tf.float32)
