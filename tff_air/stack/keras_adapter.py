"""A Keras 2 or Keras 3 model as a TFF model."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.stack import federated, keras_objects, keras_versions
from tff_air.stack import keras_introspection as introspection
from tff_air.stack.keras_introspection import KerasModel
from tff_air.stack.portable_functions import PortableFunction, eager_mode, is_eager

# A structure of tensors or of `tf.TensorSpec`s: `(x, y)`, or a mapping with these two keys.
Batch: TypeAlias = Any
Finalizer: TypeAlias = Callable[[list[tf.Tensor]], Any]

_MAX_SEED = 2**31 - 2


def from_keras_model(
    keras_model: KerasModel | str | os.PathLike[str],
    loss: Any,
    input_spec: Batch,
    loss_weights: Sequence[float] | None = None,
    metrics: Sequence[Any] | None = None,
) -> tff.learning.models.VariableModel:
    """Returns a TFF model for a Keras 2 or Keras 3 model. Call it inside a builder's `model_fn`.

        def model_fn():
            return air.learning.from_keras_model(model, "mse", dataset.element_spec)

    Dropout masks differ across clients, steps and rounds, and repeat under the seed of
    `air.runtime`. As with TFF's function of this name, the server never updates non-trainable
    weights, such as the moving statistics of batch normalization.

    Args:
      keras_model: A sequential, functional or subclassed model, or the path of a `.keras` file. If
        it was built outside `model_fn`, training starts from its weights and leaves it unchanged.
      loss: A Keras loss, its class or name, or a function of `(y_true, y_pred)`. A model with
        several outputs takes a list. The model's regularization losses are added.
      input_spec: The `element_spec` of a client's batched data set: `(x, y)`, or a mapping with
        the keys `x` and `y`.
      loss_weights: The factor of each loss in a list. By default 1.
      metrics: Keras metrics, their classes or names, or functions of `(y_true, y_pred)`. A
        metric's variables are summed over clients.

    Returns:
      A model that reports `metrics`, and `loss` (without regularization), `num_examples` and
      `num_batches`.

    Raises:
      ValueError: The model depends on something that TFF's builders do not apply: a weight
        constraint, a custom `train_step` or `compute_loss`, or a stateful recurrent layer.
    """
    if isinstance(keras_model, str | os.PathLike):
        with eager_mode():
            keras_model = introspection.load_model(keras_model)
    model_fn = KerasModelFn(keras_model, loss, input_spec, loss_weights, metrics or ())
    if any(model_fn.constraints):
        raise ValueError(
            "`keras_model` has a weight constraint, which TFF's optimizers do not apply. Remove "
            "it, or train the model with `air.simulation.Experiment`."
        )
    return model_fn()


class KerasModelFn:
    """A TFF `model_fn` that traces a Keras model once. It takes `from_keras_model`'s arguments.

    Args:
      copies_weights: Whether the TFF model starts from the Keras model's weights, or from zeros. A
        copy is a constant in every graph, so omit it if the server's weights are set later.
      prepare_inputs: Converts a batch's `x` to the model's inputs.

    Attributes:
      constraints: The constraint of each trainable weight, or `None` where there is none.
    """

    def __init__(
        self,
        keras_model: KerasModel,
        loss: Any,
        input_spec: Batch,
        loss_weights: Sequence[float] | None = None,
        metrics: Iterable[Any] = (),
        *,
        copies_weights: bool = True,
        prepare_inputs: Callable[[Any], Any] = lambda x: x,
    ) -> None:
        introspection.validate_model(keras_model)
        self.input_spec = _convert_input_spec(input_spec)
        self._model, self._copies_weights = keras_model, copies_weights
        self._prepare_inputs = prepare_inputs
        keras = keras_versions.get_keras(keras_model)
        self._losses = [keras_objects.get_loss(item, keras) for item in tf.nest.flatten(loss)]
        self._loss_weights = loss_weights or [1.0] * len(self._losses)
        if len(self._loss_weights) != len(self._losses):
            raise ValueError(
                f"`loss_weights` must have {len(self._losses)} elements, one for each loss, found "
                f"{loss_weights}."
            )
        self._is_eager = not introspection.belongs_to_graph(keras_model)
        with self._enter_model_context():
            self.metrics = keras_objects.create_metrics(metrics, keras)
        self._functions: dict[tuple[str, bool], PortableFunction] = {}
        # Tracing builds a subclassed model, and the variables of some metrics.
        self.get_function("forward", training=True)
        self.trainable = introspection.list_tf_variables(keras_model.trainable_weights)
        self.non_trainable = introspection.list_tf_variables(keras_model.non_trainable_weights)
        self.constraints = introspection.list_constraints(keras_model)

    def __call__(self) -> tff.learning.models.VariableModel:
        return _TffModel(self)

    def get_function(self, name: str, training: bool) -> PortableFunction:
        """Returns `forward(x, y)` or `predict(x)`, which is traced on first use."""
        if (name, training) not in self._functions:
            x_spec, y_spec = _split_batch(self.input_spec)
            with self._enter_model_context():
                self._functions[name, training] = (
                    PortableFunction(lambda x, y: self._forward(x, y, training), x_spec, y_spec)
                    if name == "forward"
                    else PortableFunction(lambda x: self._predict(x, training), x_spec)
                )
        return self._functions[name, training]

    def trace_metric_result(self, name: str) -> PortableFunction:
        with self._enter_model_context():
            return PortableFunction(self.metrics[name].result)

    def create_variable(self, source: tf.Variable, *, is_weight: bool) -> tf.Variable:
        """Returns a variable of the current graph that replaces `source`."""
        if not is_eager(source.handle):
            return source
        if is_weight and not self._copies_weights:
            return _create_zero_variable(source.shape, source.dtype, trainable=source.trainable)
        with eager_mode():
            value = source.numpy()
        return tf.Variable(value, dtype=source.dtype, trainable=source.trainable)

    def create_table(self, handle: tf.Tensor) -> tf.lookup.StaticHashTable | None:
        """Returns a lookup table of the current graph that replaces the one with this handle."""
        if not is_eager(handle):
            return None
        for table in introspection.list_lookup_tables(self._model):
            if table.resource_handle is handle:
                with eager_mode():
                    keys, values = (tensor.numpy() for tensor in table.export())
                # Each lookup passes its own default value.
                initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
                return tf.lookup.StaticHashTable(initializer, values[0])
        raise ValueError(
            "The model uses a lookup table or another resource that is not part of a Keras lookup "
            "layer. Apply it to the data before training."
        )

    def _enter_model_context(self) -> contextlib.AbstractContextManager[Any]:
        return eager_mode() if self._is_eager else tf.init_scope()

    def _predict(self, x: Any, training: bool) -> Any:
        return self._model(self._prepare_inputs(x), training=training)

    def _forward(self, x: Any, y: Any, training: bool) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """Returns the loss with and without regularization, and the predictions."""
        predictions = self._predict(x, training)
        if len(self._losses) == 1:
            pairs = [(y, predictions)]
        else:
            pairs = list(zip(tf.nest.flatten(y), tf.nest.flatten(predictions), strict=True))
        terms = zip(self._losses, self._loss_weights, pairs, strict=True)
        data_loss = _add_terms(
            [loss(*pair) if weight == 1 else weight * loss(*pair) for loss, weight, pair in terms]
        )
        for metric in self.metrics.values():
            metric.update_state(y, predictions)
        penalties = [tf.reduce_sum(penalty) for penalty in self._model.losses]
        return _add_terms([data_loss, *penalties]), data_loss, predictions


class _TffModel(tff.learning.models.VariableModel):
    """The variables of a `KerasModelFn` in one graph."""

    def __init__(self, source: KerasModelFn) -> None:
        self._source = source
        self._resources: dict[int, Any] = {}
        self._trainable = self._replace_weights(source.trainable)
        self._non_trainable = self._replace_weights(source.non_trainable)
        self._metric_variables = collections.OrderedDict()
        for name, metric in source.metrics.items():
            resources = _create_metric_variables(metric)
            self._resources |= resources
            self._metric_variables[name] = list(resources.values())
        self._totals = collections.OrderedDict(
            loss=[_create_zero_variable([], tf.float32) for _ in ("sum", "count")],
            num_examples=[_create_zero_variable([], tf.int64)],
            num_batches=[_create_zero_variable([], tf.int64)],
        )
        self._add_resources(source.get_function("forward", training=True))

    def _replace_weights(self, weights: list[tf.Variable]) -> list[tf.Variable]:
        for weight in weights:
            self._resources[id(weight.handle)] = self._source.create_variable(
                weight, is_weight=True
            )
        return [self._resources[id(weight.handle)] for weight in weights]

    def _add_resources(self, function: PortableFunction) -> None:
        """Replaces the variables that are neither weights nor metrics, and the lookup tables."""
        with tf.init_scope():
            for variable in function.variables:
                if id(variable.handle) not in self._resources:
                    replacement = self._source.create_variable(variable, is_weight=False)
                    self._resources[id(variable.handle)] = replacement
            for handle in function.table_handles:
                if id(handle) not in self._resources:
                    self._resources[id(handle)] = self._source.create_table(handle)

    def _call(self, name: str, training: bool, *arguments: Any) -> Any:
        function = self._source.get_function(name, bool(training))
        self._add_resources(function)
        for variable in function.variables:
            if introspection.is_seed_state(variable):
                # A stored seed would give every client and step the same dropout mask.
                seed = tf.random.uniform(variable.shape, maxval=_MAX_SEED, dtype=tf.int32)
                self._resources[id(variable.handle)].assign(tf.cast(seed, variable.dtype))
        return function(self._resources, *arguments)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return self._trainable

    @property
    def non_trainable_variables(self) -> list[tf.Variable]:
        return self._non_trainable

    @property
    def local_variables(self) -> list[tf.Variable]:
        return tf.nest.flatten([self._metric_variables, self._totals])

    @property
    def input_spec(self) -> Batch:
        return self._source.input_spec

    @tf.function(autograph=False)
    def predict_on_batch(self, batch_input: Any, training: bool = True) -> Any:
        return self._call("predict", training, batch_input)

    @tf.function(autograph=False)
    def forward_pass(
        self, batch_input: Batch, training: bool = True
    ) -> tff.learning.models.BatchOutput:
        x, y = _split_batch(batch_input)
        loss, data_loss, predictions = self._call("forward", training, x, y)
        first = tf.nest.flatten(x)[0]
        example_count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        count = tf.cast(example_count, tf.float32)
        increments = tf.cast(data_loss, tf.float32) * count, count, example_count, 1
        variables = (variable for group in self._totals.values() for variable in group)
        for variable, increment in zip(variables, increments, strict=True):
            variable.assign_add(tf.cast(increment, variable.dtype))
        return tff.learning.models.BatchOutput(loss, predictions, example_count)

    @tf.function(autograph=False)
    def reset_metrics(self) -> None:
        for variable in self.local_variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    @tf.function(autograph=False)
    def report_local_unfinalized_metrics(self) -> collections.OrderedDict[str, list[tf.Tensor]]:
        groups = self._metric_variables | self._totals
        return tf.nest.map_structure(lambda variable: variable.read_value(), groups)

    def metric_finalizers(self) -> collections.OrderedDict[str, Finalizer]:
        finalizers = collections.OrderedDict(
            (name, _build_finalizer(metric, self._source.trace_metric_result(name)))
            for name, metric in self._source.metrics.items()
        )
        return finalizers | {
            "loss": lambda values: tf.math.divide_no_nan(*values),
            "num_examples": lambda values: values[0],
            "num_batches": lambda values: values[0],
        }


def _build_finalizer(metric: Any, compute_result: PortableFunction) -> Finalizer:
    def finalize(values: list[tf.Tensor]) -> Any:
        with tf.init_scope():
            resources = _create_metric_variables(metric)

        @tf.function(autograph=False)
        def assign_and_compute(values: list[tf.Tensor]) -> Any:
            for variable, value in zip(resources.values(), values, strict=True):
                variable.assign(value)
            return compute_result(resources)

        return assign_and_compute(list(values))

    return finalize


def _create_metric_variables(metric: Any) -> dict[int, tf.Variable]:
    return {
        id(variable.handle): _create_zero_variable(variable.shape, variable.dtype)
        for variable in introspection.list_tf_variables(metric.variables)
    }


def _create_zero_variable(shape: Any, dtype: tf.DType, trainable: bool = False) -> tf.Variable:
    return tf.Variable(functools.partial(tf.zeros, shape, dtype), dtype=dtype, trainable=trainable)


def _add_terms(terms: list[tf.Tensor]) -> tf.Tensor:
    return sum((tf.cast(term, terms[0].dtype) for term in terms[1:]), terms[0])


def _split_batch(batch: Batch) -> tuple[Any, Any]:
    return (batch["x"], batch["y"]) if isinstance(batch, Mapping) else (batch[0], batch[1])


def _convert_input_spec(input_spec: Batch) -> Batch:
    """Returns `input_spec` as a structure of `tf.TensorSpec`s. It may be a TFF type."""
    if isinstance(input_spec, federated.Type):
        input_spec = tff.types.structure_from_tensor_type_tree(
            lambda tensor: tf.TensorSpec(tensor.shape, np.dtype(tensor.dtype)), input_spec
        )
    is_mapping = isinstance(input_spec, Mapping)
    if (
        not (set(input_spec) == {"x", "y"} if is_mapping else tf.nest.is_nested(input_spec))
        or len(input_spec) != 2
    ):
        raise ValueError(
            "`input_spec` must be `(x, y)` or a mapping with the keys `x` and `y`, found "
            f"{input_spec!r}."
        )
    return input_spec
