"""The moving statistics of batch normalization, which TFF does not update."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.stack import keras_introspection as introspection
from tff_air.stack import keras_versions
from tff_air.stack.keras_introspection import KerasLayer, KerasModel


def find_updated_batch_norms(model: KerasModel, inputs: Any) -> list[KerasLayer]:
    """Returns the batch normalization layers whose statistics Keras's `fit` would update.

    That excludes a frozen layer, and one that is called with `training=False`.

    Raises:
      ValueError: A training step on `inputs` updates the non-trainable weights of another layer.
    """
    metric_ids = {id(variable) for metric in model.metrics for variable in metric.variables}
    weights = [
        weight
        for weight in model.non_trainable_weights
        if id(weight) not in metric_ids and not introspection.is_seed_state(weight)
    ]
    if not weights:
        return []
    values = {id(weight): weight.numpy() for weight in model.weights}
    model(inputs, training=True)
    updated_ids = {
        id(weight) for weight in weights if not np.array_equal(weight.numpy(), values[id(weight)])
    }
    for weight in model.weights:
        weight.assign(values[id(weight)])
    batch_norms = []
    # Children come before their parents, so that each weight is attributed to its own layer.
    for layer in reversed(introspection.list_layers(model)):
        if updated_ids.isdisjoint(layer_ids := set(map(id, layer.weights))):
            continue
        if not isinstance(layer, keras_versions.get_keras(model).layers.BatchNormalization):
            raise ValueError(
                f"The layer `{layer.name}` updates a non-trainable weight during training, and "
                "federated training would discard that update. Freeze or remove the layer."
            )
        updated_ids -= layer_ids
        batch_norms.append(layer)
    return batch_norms


@contextlib.contextmanager
def adopt_batch_statistics(batch_norms: list[KerasLayer]) -> Iterator[None]:
    """Makes these layers store the statistics of their next batch, while dropout stays off."""

    def call_in_training_mode(call: Any, *arguments: Any, **options: Any) -> tf.Tensor:
        return call(*arguments, **{**options, "training": True})

    momenta = [layer.momentum for layer in batch_norms]
    for layer in batch_norms:
        layer.momentum, layer.call = 0.0, functools.partial(call_in_training_mode, layer.call)
    try:
        yield
    finally:
        for layer, momentum in zip(batch_norms, momenta, strict=True):
            layer.momentum = momentum
            del layer.call
