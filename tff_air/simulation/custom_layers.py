"""Copies a subclassed Keras layer or model through its attributes, without its constructor."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tff_air.stack import keras_introspection as introspection
from tff_air.stack import keras_versions
from tff_air.stack.keras_introspection import KerasLayer


@dataclasses.dataclass(frozen=True)
class _WeightIndex:
    """Replaces an attribute that is one of the layer's own weights."""

    index: int


def is_copied_by_attributes(layer: KerasLayer) -> bool:
    """Returns whether `layer` derives from `Layer` or `Model`, and from no other Keras class."""
    return _get_base_class(type(layer)).__name__ in ("Layer", "Model")


def split_layer(layer: KerasLayer, convert_child: Callable[[KerasLayer], Any]) -> tuple[Any, ...]:
    """Returns the arguments of `assemble_layer`, with `convert_child` applied to each sublayer."""
    keras, cls = keras_versions.get_keras(layer), type(layer)
    child_weights = {
        id(weight)
        for child in introspection.list_children(layer)
        if child.built
        for weight in child.weights
    }
    weights = [w for w in layer.weights if id(w) not in child_weights] if layer.built else []
    indices = {id(weight): _WeightIndex(index) for index, weight in enumerate(weights)}

    def convert(value: Any) -> Any:
        if isinstance(value, keras.layers.Layer):
            return convert_child(value)
        return indices.get(id(value), value)

    keras_names = _list_keras_attributes(layer)
    attributes = {
        name: _map_containers(convert, value)
        for name, value in vars(layer).items()
        if name not in keras_names
    }
    weight_options = [
        {
            "name": weight.name.rpartition("/")[2].partition(":")[0],
            "shape": tuple(weight.shape),
            "dtype": weight.dtype,
            "trainable": weight.trainable,
            "initializer": "zeros",
            "constraint": weight.constraint,
            "regularizer": introspection.get_regularizer(layer, weight),
        }
        for weight in weights
    ]
    options = {"name": layer.name, "dtype": layer.dtype_policy.name}
    return cls, options, weight_options, attributes, layer.built


def assemble_layer(
    cls: Any,
    options: dict[str, Any],
    weight_options: list[dict[str, Any]],
    attributes: dict[str, Any],
    is_built: bool,
) -> KerasLayer:
    """Returns an instance of `cls` with these attributes, and with weights that are zeros."""
    layer = cls.__new__(cls)
    _get_base_class(cls).__init__(layer, **options)
    weights = [layer.add_weight(**each_options) for each_options in weight_options]

    def convert(value: Any) -> Any:
        return weights[value.index] if isinstance(value, _WeightIndex) else value

    for name, value in attributes.items():
        setattr(layer, name, _map_containers(convert, value))
    layer.built = is_built
    return layer


def _get_base_class(cls: Any) -> Any:
    return next(base for base in cls.__mro__ if introspection.is_built_in(base))


def _list_keras_attributes(layer: KerasLayer) -> set[str]:
    """Returns the names of the attributes that Keras sets, in its constructor and in `compile`."""
    reference = _get_base_class(type(layer))()
    if introspection.is_model(layer):
        reference.compile(optimizer="sgd", loss="mse", metrics=["mse"])
    return {*vars(reference), "history", "_build_shapes_dict", "_build_input_shape"}


def _map_containers(convert: Callable[[Any], Any], value: Any) -> Any:
    """Applies `convert` inside lists, tuples and dicts, including Keras's tracked ones."""
    if isinstance(value, Mapping):
        return {key: _map_containers(convert, member) for key, member in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        members = [_map_containers(convert, member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return convert(value)
