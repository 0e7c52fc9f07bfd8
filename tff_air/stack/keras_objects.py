"""Losses and metrics in every form that Keras's `compile` accepts, as Keras objects."""

import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import Any, TypeAlias

from tff_air.stack import keras_introspection, keras_versions

KerasLoss: TypeAlias = Any
KerasMetric: TypeAlias = Any

_RESERVED_METRIC_NAMES = ("loss", "num_examples", "num_batches")


def get_loss(loss: Any, keras: ModuleType) -> KerasLoss:
    """Returns a `Loss` instance for an instance, a class, a name or a function.

    Args:
      loss: An instance or class may come from either Keras.
      keras: The Keras module that resolves a name and wraps a function.
    """
    if isinstance(loss, str):
        try:
            loss = keras.losses.get(loss)
        except ValueError:
            raise ValueError(f"`loss` must name a Keras loss, found {loss!r}.") from None
    if isinstance(loss, type):
        loss = loss()
    if isinstance(loss, keras_versions.get_keras(loss).losses.Loss):
        return loss
    if not callable(loss):
        raise TypeError(f"`loss` must be a Keras loss, a function or a name, found {loss!r}.")
    if keras_introspection.is_built_in(loss):
        # The class has a `from_logits` setting, and the same name in camel case.
        class_name = loss.__name__.title().replace("_", "")
        if cls := getattr(keras.losses, class_name, None):
            return cls()

    class FunctionLoss(keras.losses.Loss):  # type: ignore[name-defined]
        def call(self, y_true: Any, y_pred: Any) -> Any:
            return loss(y_true, y_pred)

    return FunctionLoss()


def create_metrics(metrics: Iterable[Any], keras: ModuleType) -> dict[str, KerasMetric]:
    """Returns new `Metric` instances by name, so that the caller's instances keep their state.

    Args:
      metrics: Instances, classes, names, functions of `(y_true, y_pred)`, or functions without
        parameters that return an instance.
      keras: The Keras module that resolves a name and wraps a function.
    """
    by_name: dict[str, KerasMetric] = {}
    for metric in (_create_metric(metric, keras) for metric in metrics):
        if metric.name in (*by_name, *_RESERVED_METRIC_NAMES):
            raise ValueError(f"The metric name {metric.name!r} is in use. Give it another `name`.")
        by_name[metric.name] = metric
    return by_name


def _create_metric(metric: Any, keras: ModuleType) -> KerasMetric:
    if metric in ("accuracy", "acc"):
        raise ValueError(
            f"The metric {metric!r} does not say how labels are encoded. Pass "
            "`sparse_categorical_accuracy`, `categorical_accuracy` or `binary_accuracy`."
        )
    if isinstance(metric, str):
        metric = keras.metrics.get(metric)
    if isinstance(metric, keras_versions.get_keras(metric).metrics.Metric):
        return copy_from_config(metric)
    if not callable(metric):
        raise TypeError(
            f"`metrics` must contain Keras metrics, functions or names, found {metric!r}."
        )
    if isinstance(metric, type) or not inspect.signature(metric).parameters:
        return metric()
    name = getattr(metric, "__name__", type(metric).__name__).strip("<>")
    return keras.metrics.MeanMetricWrapper(metric, name=name)


def get_constructor_config(keras_object: Any) -> dict[str, Any]:
    """Returns `get_config()`, without the base class's keys that a subclass does not accept."""
    parameters = inspect.signature(type(keras_object).__init__).parameters
    config = keras_object.get_config()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return config
    unused_keys = {"name", "trainable", "dtype"} - parameters.keys()
    return {key: value for key, value in config.items() if key not in unused_keys}


def copy_from_config(keras_object: Any) -> Any:
    """Returns a layer or metric with the same configuration, and new variables."""
    return type(keras_object).from_config(get_constructor_config(keras_object))
