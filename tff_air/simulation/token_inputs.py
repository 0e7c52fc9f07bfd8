"""Passes token ids to a model's `Embedding` unscaled.

An integer array may hold pixels, counts or ids, so only the model determines whether to scale it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tff_air.simulation.datasets import Dataset, MultiInputDataset


def unscale_token_ids(dataset: Dataset, build_model: Callable[[], Any]) -> Dataset:
    """Returns `dataset`, without its input scaling if the model uses its inputs as indices.

    Args:
      dataset: The data. Its values do not affect the decision.
      build_model: Returns a new Keras model, which is called on two constant inputs.
    """
    if dataset.input_scaling is None or isinstance(dataset, MultiInputDataset):
        return dataset
    model = build_model()
    # Unlike `layers`, this includes the layers nested in custom layers, in Keras 2 and 3.
    for layer in model._flatten_layers():
        is_embedding = any(cls.__name__ == "Embedding" for cls in type(layer).__mro__)
        if is_embedding and _receives_model_inputs(layer, model, dataset.input_shape):
            return dataset.unscale_inputs()
    return dataset


def _receives_model_inputs(layer: Any, model: Any, input_shape: tuple[int, ...]) -> bool:
    """Returns whether the layer's indices follow the inputs, unlike a position embedding's."""
    indices: list[list[np.ndarray]] = []
    original_call = layer.call

    def record_call(inputs: Any) -> Any:
        indices[-1].append(np.asarray(inputs, np.float64))
        return original_call(inputs)

    object.__setattr__(layer, "call", record_call)
    try:
        for value in 0, 1:
            indices.append([])
            model(np.full((1, *input_shape), value, np.float32))
    finally:
        object.__delattr__(layer, "call")
    return any(np.all(ones - zeros == 1) for zeros, ones in zip(*indices, strict=True))
