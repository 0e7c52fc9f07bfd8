"""Copies of a user's Keras model, in this process and in another.

Keras copies a model through its configuration. That omits the constructor arguments of most
subclasses, and can lose a part of a model without an error. So a custom layer is copied through its
attributes, and each copy is compared with the original.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tff_air.simulation import custom_layers
from tff_air.stack import keras_introspection as introspection
from tff_air.stack import keras_objects, keras_versions
from tff_air.stack.keras_introspection import KerasLayer, KerasModel

# Which layers are trainable, which weights are trainable, and the values of the weights.
_State: TypeAlias = tuple[list[bool], list[bool], list[np.ndarray]]


def call_model(model: KerasModel, inputs: Any) -> Any:
    """Returns the model's outputs in inference mode, or raises an error that names the shape."""
    try:
        return model(inputs, training=False)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        shapes = tf.nest.map_structure(lambda tensor: str(tuple(tensor.shape[1:])), inputs)
        raise ValueError(f"The model does not take inputs of shape {shapes}: {error}") from error


def copy_model(model: KerasModel, inputs: Any) -> KerasModel:
    """Returns a built model with the same layers, and with the weights that `model` has.

    Args:
      model: It is left unchanged.
      inputs: A batch that builds the copy, and on which it must give the outputs of `model`.
    """
    if model.built:
        call_model(model, inputs)
    with _explain_failure(model, "copied"):
        result = _copy_layer(model, {})
    call_model(result, inputs)
    with _explain_failure(model, "copied"):
        _transfer_state(model, result)
        if model.built:
            _validate_copy(model, result, inputs)
    return result


def reduce_model(model: KerasModel) -> tuple[Callable[..., KerasModel], tuple[Any, ...]]:
    """Returns what `__reduce__` would. Unlike Keras's own, it includes the custom classes."""
    with _explain_failure(model, "sent to another process"):
        layers = introspection.list_layers(model)
        if not model.built and any(layer.built and layer.weights for layer in layers):
            raise ValueError("it has no input shape, although some of its layers have weights")
        inputs, state = (_create_inputs(model), _get_state(model)) if model.built else (None, None)
        arguments = _get_recipe(model, {}), inputs, state, getattr(model, "loss", None)
        rebuilt = _finish_model(copy.deepcopy(arguments[0]), *arguments[1:])
        if model.built:
            _validate_copy(model, rebuilt, inputs)
            if len(rebuilt.losses) != len(model.losses):
                raise ValueError("its `add_loss` functions are not part of its configuration")
    return _finish_model, arguments


@contextlib.contextmanager
def _explain_failure(model: KerasModel, action: str) -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, TypeError, ValueError, NameError, AttributeError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise ValueError(
            f"The model `{model.name}` cannot be {action}: {reason}. Pass a function that builds "
            "the model, in place of the instance."
        ) from error


def _validate_copy(model: KerasModel, model_copy: KerasModel, inputs: Any) -> None:
    with tf.GradientTape() as tape:
        actual = model_copy(inputs, training=False)
    if set(map(id, tape.watched_variables())) & set(
        map(id, introspection.list_tf_variables(model.weights))
    ):
        raise ValueError("a function in it refers to the weights of the original")
    expected = model(inputs, training=False)
    # A layer that is random during inference makes the outputs incomparable.
    if _are_close(expected, model(inputs, training=False)) and not _are_close(expected, actual):
        raise ValueError("the copy gives other outputs")


def _copy_layer(layer: KerasLayer, copies: dict[int, KerasLayer]) -> KerasLayer:
    """Returns the copy of a layer or model. `copies` keeps a shared layer shared."""
    if id(layer) in copies:
        return copies[id(layer)]
    keras = keras_versions.get_keras(layer)
    copy_child = functools.partial(_copy_layer, copies=copies)
    if _is_graph_model(layer):
        result = _clone_graph_model(layer, copy_child)
    elif (layer.built and not layer.weights) or isinstance(layer, keras.layers.Lambda):
        # A layer without weights needs no copy, and a `Lambda` would lose its globals in one.
        result = layer
    elif custom_layers.is_copied_by_attributes(layer):
        result = custom_layers.assemble_layer(*custom_layers.split_layer(layer, copy_child))
    else:
        result = _create_from_config(*_get_config_arguments(layer))
    copies[id(layer)] = result
    return result


def _is_graph_model(layer: KerasLayer) -> bool:
    """Returns whether `layer` is a sequential or functional model."""
    return introspection.is_model(layer) and introspection.is_built_in(type(layer).call)


def _clone_graph_model(
    model: KerasModel, copy_child: Callable[[KerasLayer], KerasLayer]
) -> KerasModel:
    keras = keras_versions.get_keras(model)
    if not keras_versions.is_keras_3(model):
        return keras.models.clone_model(_get_complete_view(model), clone_function=copy_child)
    # Keras 3's `clone_model` also compiles the copy, which fails for a custom loss.
    if isinstance(model, keras.Sequential):
        return keras.Sequential(list(map(copy_child, model.layers)), name=model.name)
    view = keras.Model(model.input, model.output, name=model.name)
    return keras.models.clone_model(view, clone_function=copy_child)


def _get_complete_view(model: KerasModel) -> KerasModel:
    """Returns `model`, or a functional one where a Keras 2 `Sequential` applies a layer twice."""
    keras = keras_versions.get_keras(model)
    if keras_versions.is_keras_3(model) or not isinstance(model, keras.Sequential):
        return model
    if model.inputs:
        calls = [node.layer for nodes in model._nodes_by_depth.values() for node in nodes]
    else:
        calls = model._self_tracked_trackables
    if len(set(map(id, calls))) == len(calls):
        return model
    if not model.inputs:
        raise ValueError("it has a shared layer, but no `Input`")
    return keras.Model(model.inputs, model.outputs, name=model.name)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """Unpickling or deep-copying it returns `function(*arguments)`."""

    function: Callable[..., KerasLayer]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Callable[..., KerasLayer], tuple[Any, ...]]:
        return self.function, self.arguments


def _get_recipe(layer: KerasLayer, recipes: dict[int, _Recipe]) -> _Recipe:
    if id(layer) not in recipes:
        get_child_recipe = functools.partial(_get_recipe, recipes=recipes)
        view = _get_complete_view(layer)
        if not _is_graph_model(layer) and custom_layers.is_copied_by_attributes(layer):
            parts = custom_layers.split_layer(layer, get_child_recipe)
            recipes[id(layer)] = _Recipe(custom_layers.assemble_layer, parts)
        elif isinstance(view, sequential := keras_versions.get_keras(layer).Sequential):
            children = list(map(get_child_recipe, introspection.list_children(layer)))
            recipes[id(layer)] = _Recipe(_create_sequential, (sequential, children, layer.name))
        else:
            recipes[id(layer)] = _Recipe(_create_from_config, _get_config_arguments(view))
    return recipes[id(layer)]


def _create_sequential(cls: Any, layers: list[KerasLayer], name: str) -> KerasModel:
    return cls(layers, name=name)


def _get_config_arguments(layer: KerasLayer) -> tuple[Any, ...]:
    """Returns the arguments of `_create_from_config`."""
    layers = introspection.list_layers(layer)
    custom_objects = {}
    for value in (value for item in layers for value in (item, *vars(item).values())):
        if callable(value) and not introspection.is_built_in(value):
            definition = value if hasattr(value, "__name__") else type(value)
            # A bound method is not part of a configuration, and would pickle its layer.
            if not hasattr(value, "__self__"):
                custom_objects[definition.__name__] = definition
    build_config = layer.get_build_config() if layer.built else None
    return type(layer), keras_objects.get_constructor_config(layer), custom_objects, build_config


def _create_from_config(
    cls: Any, config: dict[str, Any], custom_objects: dict[str, Any], build_config: Any
) -> KerasLayer:
    with keras_versions.get_keras(cls).utils.custom_object_scope(custom_objects):
        layer = cls.from_config(config)
    if build_config and not layer.built:
        layer.build_from_config(build_config)
    return layer


def _create_inputs(model: KerasModel) -> Any:
    """Returns a batch of zeros that a built model accepts."""
    if _is_graph_model(model):
        specs = model.input if hasattr(model, "input") else model.inputs[0]
    elif keras_versions.is_keras_3(model):
        specs = tf.TensorSpec(model.get_build_config()["input_shape"])
    else:
        (specs,), _ = model.save_spec()
    return tf.nest.map_structure(
        lambda spec: tf.zeros([size or 1 for size in spec.shape], spec.dtype).numpy(), specs
    )


def _finish_model(model: KerasModel, inputs: Any, state: _State | None, loss: Any) -> KerasModel:
    if state is not None:
        model(tf.nest.map_structure(tf.constant, inputs), training=False)
        _set_state(model, state)
    model.loss = loss
    return model


def _transfer_state(source: KerasLayer, target: KerasLayer) -> None:
    """Copies the weights. A model that is not built can contain pretrained or adapted layers."""
    if source is target:
        return
    if source.built:
        _set_state(target, _get_state(source))
        return
    target.trainable = source.trainable
    # Building has added further children to `target`, after those of `source`.
    for pair in zip(*map(introspection.list_children, (source, target)), strict=False):
        _transfer_state(*pair)


def _list_weighted_layers(model: KerasModel) -> list[KerasLayer]:
    return [layer for layer in introspection.list_layers(model) if layer.weights]


def _get_state(model: KerasModel) -> _State:
    return (
        [layer.trainable for layer in _list_weighted_layers(model)],
        [weight.trainable for weight in model.weights],
        model.get_weights(),
    )


def _set_state(model: KerasModel, state: _State) -> None:
    layer_flags, weight_flags, values = state
    layers = _list_weighted_layers(model)
    if (len(layers), len(model.weights)) != (len(layer_flags), len(values)):
        raise ValueError("the copy has other layers")
    for layer, is_trainable in zip(layers, layer_flags, strict=True):
        layer.trainable = is_trainable
    if keras_versions.is_keras_3(model):
        for weight, is_trainable in zip(model.weights, weight_flags, strict=True):
            weight.trainable = is_trainable
    model.set_weights(values)
    # `Normalization` computes with tensors that this method derives from its weights.
    for layer in layers:
        if isinstance(layer, keras_versions.get_keras(model).layers.Normalization):
            layer.finalize_state()


def _are_close(first: Any, second: Any) -> bool:
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return all(np.allclose(*pair, rtol=1e-4, atol=1e-6, equal_nan=True) for pair in pairs)
