"""The built-in Keras models, and the seeded construction of any model."""

import contextlib
import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.simulation import export, model_copies
from tff_air.simulation.datasets import Dataset, MultiInputDataset
from tff_air.stack import keras
from tff_air.stack import keras_introspection as introspection
from tff_air.stack.keras_introspection import KerasModel

ModelFn: TypeAlias = Callable[[], KerasModel]
# A built-in model's name, the path of a `.keras` file, a function that builds a model, or a model.
ModelSource: TypeAlias = str | os.PathLike[str] | ModelFn | KerasModel

_SAMPLE_ROW_COUNT = 8
# Two unpadded 5 x 5 convolutions, each pooled by 2, leave nothing of a smaller side.
_MIN_UNPADDED_SIDE = 16
_MIN_FLAT_IMAGE_SIDE = 8
_MAX_CHANNELS = 4


def mlp(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Two hidden layers of 64 rectified units: 784-64-64-10 on MNIST. It returns logits."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(tuple(input_shape)),
            layers.Flatten(),
            layers.Dense(64, "relu"),
            layers.Dense(64, "relu"),
            layers.Dense(num_outputs),
        ],
        name="mlp",
    )


def cnn(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Pooled 5 x 5 convolutions of 10 and 20 filters, then 50 units. It returns logits.

    An input is an image, with its channels first, last or absent. A flat one is a square image if
    it has 64, 81, 100... values, and else a signal. Sides under 16 are padded.
    """
    layers, shape = keras.layers, tuple(input_shape)
    model = keras.Sequential([keras.Input(shape)], name="cnn")
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        is_square = side >= _MIN_FLAT_IMAGE_SIDE and side**2 == shape[0]
        shape = (side, side) if is_square else (1, *shape)
    if len(shape) == 2:
        model.add(layers.Reshape((*shape, 1)))
    elif len(shape) != 3:
        raise ValueError(f"The cnn takes inputs of 1 to 3 dimensions, found shape {shape}.")
    elif shape[0] <= _MAX_CHANNELS < shape[2]:
        model.add(layers.Permute((2, 3, 1)))
    sides = model.output_shape[1:3]
    padding = "same" if any(1 < side < _MIN_UNPADDED_SIDE for side in sides) else "valid"
    kernel = [5 if side > 1 else 1 for side in sides]
    for filters in 10, 20:
        model.add(layers.Conv2D(filters, kernel, padding=padding, activation="relu"))
        model.add(layers.MaxPool2D([min(2, side) for side in model.output_shape[1:3]]))
    for layer in layers.Flatten(), layers.Dense(50, "relu"), layers.Dense(num_outputs):
        model.add(layer)
    return model


BUILT_IN = {"mlp": mlp, "cnn": cnn}


def resolve_model(model: ModelSource) -> ModelSource:
    """Loads a `.keras` file, and takes the model out of a result's wrapper."""
    if isinstance(model, os.PathLike) or (isinstance(model, str) and model.endswith(".keras")):
        model = introspection.load_model(model)
    if isinstance(model, str):
        if model not in BUILT_IN:
            raise ValueError(
                f"`model` must be one of {list(BUILT_IN)} or a `.keras` file, found {model!r}."
            )
    elif introspection.is_model(model):
        return export.unwrap_model(model)
    elif not callable(model):
        raise TypeError(f"`model` must be a Keras model or a function, found {model!r}.")
    return model


def initial_model(
    model: ModelSource, dataset: Dataset, seed: int, inputs: Any = None
) -> KerasModel:
    """A copy of a Keras model with its weights, or a new model whose weights the seed fixes.

    It is built on the batch `inputs`, which is by default a few test examples.
    """
    model, inputs = resolve_model(model), get_sample_inputs(dataset) if inputs is None else inputs
    if isinstance(model, str) and isinstance(dataset, MultiInputDataset):
        raise ValueError(f"The built-in `{model}` takes one input, but the data has several.")
    with _seeded_initializers(seed):
        if isinstance(model, str):
            return BUILT_IN[model](dataset.input_shape, dataset.num_outputs)
        instance = model if introspection.is_model(model) else cast(ModelFn, model)()
        if not introspection.is_model(instance):
            raise TypeError(f"`model` must return a Keras model, found {instance!r}.")
        introspection.validate_model(instance)
        if instance is not model:
            model_copies.call_model(instance, inputs)
            return instance
        copy = model_copies.copy_model(model, inputs)
    # The evaluator defaults to the loss that the model was compiled with.
    copy.loss = getattr(model, "loss", None)
    return copy


def get_sample_inputs(dataset: Dataset) -> Any:
    """Returns a few test examples, which are public in a private run too."""
    return dataset.split_inputs(tf.constant(dataset.test["x"][:_SAMPLE_ROW_COUNT]))


def get_model_variables(model: KerasModel) -> tff.learning.models.ModelWeights:
    """Returns the TensorFlow variables of a model's weights, in the order of TFF's state."""
    groups = model.trainable_weights, model.non_trainable_weights
    return tff.learning.models.ModelWeights(*map(introspection.list_tf_variables, groups))


def read_model_weights(model: KerasModel) -> tff.learning.models.ModelWeights:
    return tf.nest.map_structure(lambda variable: variable.numpy(), get_model_variables(model))


@contextlib.contextmanager
def _seeded_initializers(seed: int) -> Iterator[None]:
    """Keras's initializers follow global seeds only, so set those, then give the user's back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    tensorflow_seed, _ = tf.compat.v1.get_seed(None)
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        tf.random.set_seed(tensorflow_seed)
