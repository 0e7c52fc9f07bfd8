"""What differs between Keras 2 and Keras 3 models, behind one set of functions."""

import inspect
import json
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf

from tff_air.stack import keras_versions
from tff_air.stack.portable_functions import is_eager

# The two Keras versions have no common base classes.
KerasModel: TypeAlias = Any
KerasLayer: TypeAlias = Any
Constraint: TypeAlias = Callable[[tf.Tensor], tf.Tensor]

# `fit` calls these methods of a model. Federated training does not.
_TRAINING_METHODS = ("train_step", "compute_loss")
# The variable names of Keras 3's `SeedGenerator`, and of `tf.random.Generator`.
_SEED_STATE_NAMES = ("seed_generator_state", "StateVar")


def is_model(value: object) -> bool:
    """Returns whether `value` is a model of either Keras."""
    return isinstance(value, keras_versions.get_keras(value).Model)


def is_built_in(value: object) -> bool:
    """Returns whether Keras itself defines this function, or the class of this object."""
    return getattr(value, "__module__", "").partition(".")[0] in ("keras", "tf_keras")


def belongs_to_graph(model: KerasModel) -> bool:
    """Returns whether the model was created inside a graph, such as one that TFF builds."""
    if keras_versions.is_keras_3(model):
        return not all(is_eager(variable.handle) for variable in model.variables)
    return hasattr(model, "_originally_built_as_v1")


def list_layers(model: KerasModel) -> list[KerasLayer]:
    """Returns the model and all layers inside it, each once, with a parent before its children."""
    # Neither Keras has a public method that also finds the layers inside a custom layer.
    return list(model._flatten_layers())


def list_children(layer: KerasLayer) -> list[KerasLayer]:
    """Returns the layers directly inside a layer or model, except for its inputs."""
    input_layer_class = keras_versions.get_keras(layer).layers.InputLayer
    children = layer._flatten_layers(include_self=False, recursive=False)
    return [child for child in children if not isinstance(child, input_layer_class)]


def get_tf_variable(weight: Any) -> tf.Variable:
    """Returns the TensorFlow variable that stores a weight."""
    return weight.value if keras_versions.is_keras_3(weight) else weight


def list_tf_variables(weights: list[Any]) -> list[tf.Variable]:
    return [get_tf_variable(weight) for weight in weights]


def list_constraints(model: KerasModel) -> list[Constraint | None]:
    """Returns the constraint of each trainable weight, or `None` where there is none."""
    return [weight.constraint for weight in model.trainable_weights]


def get_regularizer(layer: KerasLayer, weight: Any) -> Callable[[tf.Tensor], tf.Tensor] | None:
    """Returns the regularizer that the layer's `add_weight` got for this weight."""
    if keras_versions.is_keras_3(layer):
        return weight.regularizer
    # Keras 2 keeps it only in the closure of a function of the weight.
    for function in layer._callable_losses:
        penalty = function.args[0]
        if getattr(penalty, "args", ()) and penalty.args[0] is weight:
            return inspect.getclosurevars(penalty.func).nonlocals.get("regularizer")
    return None


def is_seed_state(variable: Any) -> bool:
    """Returns whether the variable is the state of a random number generator."""
    return any(name in variable.name for name in _SEED_STATE_NAMES)


def list_lookup_tables(model: KerasModel) -> list[Any]:
    tables = (getattr(layer, "lookup_table", None) for layer in list_layers(model))
    return [table for table in tables if hasattr(table, "resource_handle")]


def load_model(path: str | os.PathLike[str]) -> KerasModel:
    """Loads a `.keras` file with the Keras version that saved it."""
    path = Path(path).expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a `.keras` file that `model.save` wrote.") from error
    if version.startswith("2."):
        keras = keras_versions.import_keras_2()
    else:
        import keras  # type: ignore[no-redef]

        if not keras_versions.is_keras_3(keras.Model):
            raise ValueError(f"{path} was saved by Keras {version}, which the classic stack lacks.")
    try:
        return keras.models.load_model(path)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Keras cannot load {path}: {str(error).partition('Full object config')[0].strip()} "
            "For a model with custom objects, pass the result of `keras.models.load_model`."
        ) from error


def validate_model(model: object) -> None:
    """Raises unless `model` is a Keras model whose training is a gradient step on its loss."""
    if not is_model(model):
        raise TypeError(f"Expected a Keras model, found {model!r}.")
    if keras_versions.is_keras_3(model) and sys.modules["keras"].backend.backend() != "tensorflow":
        raise ValueError(
            f"The model runs on the {sys.modules['keras'].backend.backend()} backend of Keras. Set "
            "KERAS_BACKEND=tensorflow before importing Keras."
        )
    for name in _TRAINING_METHODS:
        if not is_built_in(getattr(type(model), name)):
            raise ValueError(
                f"{type(model).__name__} overrides `{name}`, which federated training does not "
                "call. Move its terms into the loss, or into `add_loss`."
            )
    for layer in list_layers(model)[1:]:
        if getattr(layer, "stateful", False) and not is_model(layer):
            raise ValueError(
                f"The layer `{layer.name}` has `stateful=True`, but a client's batches are not "
                "consecutive parts of the same sequences. Set `stateful=False`."
            )
