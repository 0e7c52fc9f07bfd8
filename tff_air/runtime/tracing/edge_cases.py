"""Ops that XLA computes otherwise than TensorFlow at zero, off the real line or out of range."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import NotCompilableError, Value, as_tensors, is_padded

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# Each function's slope, from its value.
_SLOPES: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "ReciprocalGrad": lambda y: -y * y,
    "RsqrtGrad": lambda y: -0.5 * y * y * y,
    "SqrtGrad": lambda y: 0.5 / y,
}


@rule(*_SLOPES)
def _steep_gradient(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """No gradient stays none where the slope is infinite, as for the norm of a masked zero."""
    if any(map(is_padded, inputs)):
        return None
    y, upstream = as_tensors(inputs)
    gradient = upstream * _SLOPES[node.op](tf.math.conj(y))
    return [tf.where(tf.equal(upstream, 0), upstream, gradient)]


@rule("SeluGrad")
def _selu_gradient(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """At zero, where blank inputs and fresh biases put it, the slope is the one on the right."""
    if any(map(is_padded, inputs)):
        return None
    upstream, y = as_tensors(inputs)
    return [tf.where(y < 0, upstream * (y + _SELU_SCALE * _SELU_ALPHA), upstream * _SELU_SCALE)]


@rule("LeftShift", "RightShift")
def _shift(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if any(map(is_padded, inputs)):
        return None
    (value, places), most = inputs, 8 * node.dtypes[0].size - 1
    if isinstance(places, np.ndarray):
        return tracer.emit(node, [value, np.asarray(np.clip(places, 0, most), places.dtype)])
    for op, limit in ("Maximum", 0), ("Minimum", most):
        bound = np.array(limit, node.dtypes[0].as_numpy_dtype)
        places = tracer.op(op, [places, bound], node.dtypes[0])
    return tracer.emit(node, [value, places])


@rule("InTopKV2")
def _in_top(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """A diverged prediction, or a label that is no class, is never a hit."""
    if any(map(is_padded, inputs)):
        return None
    scores, labels, hits = as_tensors([*inputs[:2], *tracer.emit(node, inputs)])
    is_class = (labels >= 0) & (labels < scores.shape[1])
    return [hits & is_class & tf.reduce_all(tf.math.is_finite(scores), 1)]


@rule("Acos", "Acosh", "Atanh", "Log1p", "Xlog1py")
def _real_only(tracer: Tracer, node: Node, inputs: list[Value]) -> None:
    if node.dtypes[0].is_complex:
        raise NotCompilableError(f"XLA's complex `{node.op}` has other branches or poles")
