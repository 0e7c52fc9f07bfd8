"""The trained model as users get it: for raw inputs, and in files that need no `tff_air`."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air import files
from tff_air.simulation.datasets import Dataset, MultiInputDataset
from tff_air.stack import keras_introspection as introspection
from tff_air.stack import keras_versions
from tff_air.stack.keras_introspection import KerasLayer, KerasModel

_WRAPPER_NAME = "raw_input_model"
_KERAS_FILE, _SAVED_MODEL_DIRECTORY = "model.keras", "saved_model"
# Keras 3 reads these classes from a file that Keras 2 wrote. They make up the built-in models.
_SHARED_CLASS_NAMES = frozenset(
    {"Sequential", "InputLayer", "Rescaling", "Flatten", "Reshape", "Permute", "Dense", "Conv2D"}
    | {"MaxPooling2D", "Dropout", "Activation", "Softmax", "GlorotUniform", "Zeros"}
)


def wrap_for_raw_inputs(
    model: KerasModel, dataset: Dataset, output_activation: str | None
) -> KerasModel:
    """Returns a model that takes the data as the user has it, and predicts in the data's units."""
    keras, output_layers = keras_versions.get_keras(model), []
    if scaling := dataset.target_scaling:
        output_layers.append(_rescale(keras, scaling.spread, scaling.centre))
    if output_activation:
        output_layers.append(keras.layers.Activation(output_activation))
    if isinstance(dataset, MultiInputDataset):
        inputs, scaled_inputs = _create_inputs(keras, dataset)
        outputs = model(scaled_inputs)
        for layer in output_layers:
            outputs = layer(outputs)
        return keras.Model(inputs, outputs, name=_WRAPPER_NAME)
    input_layers = [keras.Input(dataset.input_shape, dtype=dataset.train["x"].dtype.name)]
    if scaling := dataset.input_scaling:
        input_layers.append(_rescale(keras, 1 / scaling.spread, -scaling.centre / scaling.spread))
    return keras.Sequential([*input_layers, model, *output_layers], name=_WRAPPER_NAME)


def _create_inputs(keras: ModuleType, dataset: MultiInputDataset) -> tuple[Any, Any]:
    """Returns the symbolic inputs before and after scaling, in the user's container."""
    layout, scaling, inputs, scaled_inputs = dataset.layout, dataset.input_scaling, [], []
    for key, columns, shape, dtype in zip(
        layout.keys, layout.column_slices, layout.shapes, layout.dtypes, strict=True
    ):
        inputs.append(tensor := keras.Input(shape, dtype=dtype, name=str(key)))
        if scaling and np.dtype(dtype).kind == "f":
            centre, spread = (
                np.asarray(value)[columns].reshape(shape)
                for value in (scaling.centre, scaling.spread)
            )
            tensor = _rescale(keras, 1 / spread, -centre / spread)(tensor)
        scaled_inputs.append(tensor)
    return layout.pack(inputs), layout.pack(scaled_inputs)


def unwrap_model(model: KerasModel) -> KerasModel:
    """Returns the model inside a result's `model`, which would scale its inputs a second time."""
    if model.name != _WRAPPER_NAME:
        return model
    return next(layer for layer in model.layers if introspection.is_model(layer))


def _rescale(keras: ModuleType, factor: Any, offset: Any) -> KerasLayer:
    return keras.layers.Rescaling(np.asarray(factor).tolist(), np.asarray(offset).tolist())


def save_model(model: KerasModel, directory: Path) -> None:
    """Writes `model.keras`, and also `saved_model` unless Keras 3 alone can load that file."""
    # An error would also lose the model that the caller's result holds, so these only warn.
    try:
        with files.atomic_path(directory / _KERAS_FILE) as partial_path:
            model.save(partial_path)
        if _loads_in_plain_keras_3(model, directory / _KERAS_FILE):
            return
    except (NotImplementedError, TypeError) as error:
        warnings.warn(f"Keras cannot save this model: {error}", stacklevel=2)
    try:
        _write_saved_model(model, directory / _SAVED_MODEL_DIRECTORY)
    except (AssertionError, TypeError, ValueError) as error:
        warnings.warn(f"TensorFlow cannot save this model: {error}", stacklevel=2)


def _loads_in_plain_keras_3(model: KerasModel, path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        objects = list(_find_serialized_objects(json.loads(archive.read("config.json"))))
    if keras_versions.is_keras_3(model):
        return all(
            str(item.get("module", "keras")).partition(".")[0] == "keras"
            and item["class_name"] != "Lambda"
            for item in objects
        )
    return all(
        item["class_name"] in _SHARED_CLASS_NAMES and not item.get("registered_name")
        for item in objects
    )


def _find_serialized_objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if "class_name" in config and config["class_name"] != "__tuple__":
            yield config
        config = list(config.values())
    for member in config if isinstance(config, list) else ():
        yield from _find_serialized_objects(member)


def _write_saved_model(model: KerasModel, path: Path) -> None:
    is_sequential = isinstance(model, keras_versions.get_keras(model).Sequential)
    inputs = model.inputs[0] if is_sequential else model.input
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
    module = tf.Module()
    module.serve = tf.function(lambda x: model(x, training=False), input_signature=[specs])
    function = module.serve.get_concrete_function()
    module.resources = [*function.variables, *introspection.list_lookup_tables(model)]
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as temporary_directory:
        partial_path = Path(temporary_directory, path.name)
        tf.saved_model.save(module, str(partial_path), signatures=function)
        shutil.rmtree(path, ignore_errors=True)
        partial_path.rename(path)
