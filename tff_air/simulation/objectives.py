"""Fits a loss and metrics to a model's outputs and to a data set's labels."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.simulation.datasets import Dataset
from tff_air.stack import keras, keras_objects, keras_versions
from tff_air.stack import keras_introspection as introspection
from tff_air.stack.keras_introspection import KerasModel
from tff_air.stack.keras_objects import KerasLoss

LabelEncoder = Callable[[tf.Tensor], tf.Tensor]

# Federated training averages over examples, as these reductions of a Keras loss do.
_MEAN_REDUCTIONS = ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight")
_PROBABILITY_TOLERANCE = 1e-3
# It moves a logit out of [0, 1], and is small enough for a deep model not to overflow.
_PERTURBATION = 2.0


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a model is trained on.

    Attributes:
      loss: Takes the data set's labels and the model's outputs.
      output_activation: `softmax` or `sigmoid` if the outputs are logits, and else `None`.
    """

    loss: KerasLoss
    output_activation: str | None


class _EncodedLoss(keras.losses.Loss):
    """Applies `loss` to class indices in another encoding, such as one-hot."""

    def __init__(self, loss: KerasLoss, encode: LabelEncoder) -> None:
        super().__init__()
        self._loss, self._encode = loss, encode

    def __call__(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: Any = None) -> Any:
        return self._loss(self._encode(y_true), y_pred, sample_weight)


def build_objective(
    model: KerasModel, dataset: Dataset, loss: Any, inputs: Any, outputs: np.ndarray
) -> Objective:
    """Returns the objective for `loss`, or for the task's default loss if that is `None`.

    Args:
      model: Its weights are changed and restored.
      dataset: Its labels are class indices or rows of targets.
      loss: In any form that Keras's `compile` accepts.
      inputs: A small batch.
      outputs: The model's outputs for that batch.
    """
    module, output_count = keras_versions.get_keras(model), outputs.shape[1]
    is_explicit = isinstance(loss, keras_versions.get_keras(loss).losses.Loss)
    if loss is None and not dataset.classes:
        loss = module.losses.MeanSquaredError
    elif loss is None:
        is_binary = output_count == 1
        losses = module.losses
        loss = losses.BinaryCrossentropy if is_binary else losses.SparseCategoricalCrossentropy
    loss = keras_objects.get_loss(loss, module)
    if loss.reduction not in _MEAN_REDUCTIONS:
        raise ValueError(
            f"`loss` must average over examples, as the server does, found the reduction "
            f"{loss.reduction!r}. Use its default reduction, and scale the learning rate."
        )
    config = loss.get_config() if introspection.is_built_in(loss) else {}
    if not dataset.classes and "from_logits" not in config:
        return Objective(loss, None)
    if dataset.target_scaling:
        raise ValueError(
            f"`loss` is {type(loss).__name__}, but the targets were standardized for a regression. "
            'Load labels with `task="classification"`, or probabilities with `scale=False`.'
        )
    returns_logits = not _returns_probabilities(model, inputs, outputs)
    if config.get("from_logits", returns_logits) != returns_logits:
        if is_explicit:
            warnings.warn(
                f"The model returns {'logits' if returns_logits else 'probabilities'}, so `loss` "
                f"is used with `from_logits={returns_logits}`.",
                stacklevel=2,
            )
        loss = type(loss).from_config(config | {"from_logits": returns_logits})
    has_independent_outputs = output_count == 1 or type(loss).__name__.startswith("Binary")
    activation = "sigmoid" if has_independent_outputs else "softmax"
    if dataset.classes and (encode := select_label_encoder(loss, loss, output_count)):
        loss = _EncodedLoss(loss, encode)
    return Objective(loss, activation if returns_logits else None)


def select_label_encoder(
    source: object, function: Callable[[tf.Tensor, tf.Tensor], Any], output_count: int
) -> LabelEncoder | None:
    """Returns the encoding of class indices that a loss or metric takes. `None` keeps them.

    Args:
      source: The loss or metric. Keras's own take indices if they are named `sparse`.
      function: Applies it to labels and outputs. A custom one takes indices unless it raises.
      output_count: The model's outputs. A single one is the probability of class 1.
    """
    wrapped = getattr(source, "_fn", None) or source
    name = getattr(wrapped, "__name__", type(wrapped).__name__)
    if introspection.is_built_in(wrapped):
        takes_indices = "sparse" in name.lower()
        if takes_indices and output_count == 1:
            raise ValueError(
                f"{name} needs an output for each class, but the model has a single output. Use "
                "its binary counterpart as `loss` or in `metrics`."
            )
    else:
        takes_indices = output_count > 1 and _accepts_indices(function, output_count)
    if takes_indices:
        return None
    if output_count == 1:
        return lambda labels: tf.cast(labels, tf.float32)[:, None]
    return lambda labels: tf.one_hot(labels, output_count)


def _accepts_indices(function: Callable[[tf.Tensor, tf.Tensor], Any], output_count: int) -> bool:
    # With this many rows, indices cannot be broadcast against the outputs.
    row_count = output_count + 1
    try:
        function(tf.zeros([row_count], tf.int32), tf.fill([row_count, output_count], 0.5))
    except (TypeError, ValueError, tf.errors.InvalidArgumentError):
        return False
    return True


def _returns_probabilities(model: KerasModel, inputs: Any, outputs: np.ndarray) -> bool:
    """Returns whether the outputs stay in [0, 1], also when the weights change.

    The initial weights alone cannot tell: with zeros, every logit is in that range.
    """

    def are_in_range(values: np.ndarray) -> bool:
        return not np.any(np.abs(values - 0.5) > 0.5 + _PROBABILITY_TOLERANCE)

    if not are_in_range(outputs):
        return False
    weights = model.trainable_weights
    values = [weight.numpy() for weight in weights]
    rng = np.random.default_rng(0)
    offsets = [
        rng.choice([-_PERTURBATION, _PERTURBATION], value.shape)
        / math.prod(value.shape[:-1]) ** 0.5
        for value in values
    ]
    try:
        for sign in 1, -1:
            for weight, value, offset in zip(weights, values, offsets, strict=True):
                weight.assign(np.asarray(value + sign * offset, value.dtype))
            if not are_in_range(np.asarray(model(inputs, training=False), np.float32)):
                return False
    finally:
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)
    return True
