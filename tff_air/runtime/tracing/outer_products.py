"""Keeps a dense layer's gradient as its two factors, for as long as it is only scaled or measured.

If it reaches a sum over clients that way, then Σ hₙ aₙᵀbₙ is one product of stacked factors, and
no client's gradient is ever formed. This takes every gradient to be finite. `client_loops`
checks that afterwards, and if it is in doubt those clients are run one by one.
"""

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import (
    NotCompilableError,
    Outer,
    Value,
    as_tensor,
    is_padded,
    static_shape,
)

MOST_POOLED_ROWS = 64  # a larger batch is a large enough product by itself
_LEAST_SHARE = 0.01


def _rescaled(outer: Outer, scale: tf.Tensor) -> list[Value]:
    peak = tf.maximum(outer.peak, tf.abs(scale))
    return [Outer(outer.left, outer.right, scale, peak, (*outer.earlier, outer))]


def _is_scalar(value: Value) -> bool:
    return not is_padded(value) and static_shape(value).rank == 0


def _is_low_rank(outer: Outer) -> bool:
    """Whether its factors' Gram matrices cost less than the product and its norm."""
    (rows, height), width = outer.left.shape, outer.right.shape[1]
    return rows * (height + width) < 2 * height * width


def _is_zero(value: Value, outer: Outer) -> bool:
    if not isinstance(value, np.ndarray | tf.Tensor) or value.shape != static_shape(outer):
        return False
    if isinstance(value, tf.Tensor) and value.op.type == "Fill":
        value = tf.get_static_value(value.op.inputs[1])
    if isinstance(value, tf.Tensor):
        return value.op.type == "ZerosLike"
    return value is not None and not np.any(value)


@rule("MatMul")
def _factors(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    is_gradient = node.attrs["transpose_a"].b and not node.attrs["transpose_b"].b
    is_wide = node.dtypes[0] in (tf.float32, tf.float64)
    if not (tracer.pools and is_gradient and is_wide) or any(map(is_padded, inputs)):
        return None
    left, right = map(as_tensor, inputs)
    one = tf.ones([], left.dtype)
    return [Outer(left, right, one, one)]


@rule("Mul", "MulNoNan", "RealDiv")
def _scale(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    outer, scalar = inputs[::-1] if node.op == "Mul" and isinstance(inputs[1], Outer) else inputs
    if not (isinstance(outer, Outer) and _is_scalar(scalar)):
        return None
    scale = outer.scale / scalar if node.op == "RealDiv" else outer.scale * scalar
    return _rescaled(outer, scale)


@rule("Neg")
def _negate(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    return _rescaled(inputs[0], -inputs[0].scale) if isinstance(inputs[0], Outer) else None


@rule("AddV2")
def _add_zeros(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    for outer, other in inputs, inputs[::-1]:
        if isinstance(outer, Outer) and _is_zero(other, outer):
            return [outer]
    return None


@rule("SelectV2")
def _keep_or_drop(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    keeps, outer, other = inputs
    if isinstance(outer, Outer) and _is_scalar(keeps) and _is_zero(other, outer):
        scale = tf.where(as_tensor(keeps), outer.scale, tf.zeros_like(outer.scale))
        return _rescaled(outer, scale)
    return None


@rule("L2Loss")
def _half_square(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """‖aᵀb‖² = Σ (a aᵀ) ∘ (b bᵀ), so that clipping needs no client's gradient either."""
    if not tracer.pools or is_padded(outer := inputs[0]):
        return None
    if isinstance(outer, Outer) and outer.left.shape[0] > MOST_POOLED_ROWS:
        raise NotCompilableError("the norm of a large batch's gradient needs that gradient")
    if not (isinstance(outer, Outer) and _is_low_rank(outer)):
        # `tf.vectorized_map` knows no `L2Loss`.
        return [tf.reduce_sum(tf.square(as_tensor(outer))) / 2]
    terms = tf.matmul(outer.left, outer.left, transpose_b=True)
    terms *= tf.matmul(outer.right, outer.right, transpose_b=True)
    total, own = tf.reduce_sum(terms), tf.reduce_sum(terms * np.eye(terms.shape[0]))
    # Where the examples' gradients nearly cancel, rounding would show.
    tracer.require(tf.math.is_finite(total) & (total >= _LEAST_SHARE * own))
    return [tf.square(outer.scale) * total / 2]


@rule("IsFinite")
def _is_finite(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if not isinstance(inputs[0], Outer):
        return None
    tracer.taken_as_finite.add(inputs[0])
    return [np.ones(static_shape(inputs[0]), bool)]


@rule("ZerosLike")
def _zeros(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if not isinstance(inputs[0], Outer):
        return None
    return [np.zeros(static_shape(inputs[0]), node.dtypes[0].as_numpy_dtype)]
