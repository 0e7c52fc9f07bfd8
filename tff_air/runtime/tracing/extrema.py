"""Minima and maxima that treat NaN as TensorFlow does. XLA's may hide a diverged update."""

import functools
import operator

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import Value, as_tensor, is_padded


@rule("Maximum", "Minimum", "ClipByValue", "Relu6", "Max", "Min")
def _keep_nan(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    dtype = node.dtypes[0]
    if not dtype.is_floating or any(map(is_padded, inputs)):
        return None
    (result,) = tracer.emit(node, inputs)
    if isinstance(result, np.ndarray):
        return [result]
    if node.op in ("Max", "Min"):
        keeps_axes = node.attrs["keep_dims"].b
        is_nan = tf.reduce_any(tf.math.is_nan(as_tensor(inputs[0])), inputs[1], keeps_axes)
    else:
        is_nan = functools.reduce(operator.or_, (tf.math.is_nan(as_tensor(v)) for v in inputs))
    return [tf.where(is_nan, tf.constant(np.nan, dtype), result)]


@rule("ArgMax", "ArgMin")
def _pass_over_nan(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """In TensorFlow a NaN never wins, so a diverged model predicts the first class."""
    dtype = tf.as_dtype(node.attrs["T"].type)
    if not dtype.is_floating or any(map(is_padded, inputs)):
        return None
    values = as_tensor(inputs[0])
    worst = tf.constant(-np.inf if node.op == "ArgMax" else np.inf, dtype)
    return tracer.emit(node, [tf.where(tf.math.is_nan(values), worst, values), inputs[1]])


def minimum(tracer: Tracer, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return as_tensor(tracer.op("Minimum", [x, y], x.dtype))


def maximum(tracer: Tracer, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return as_tensor(tracer.op("Maximum", [x, y], x.dtype))
