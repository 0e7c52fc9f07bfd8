"""Fused batch normalisation, spelt out in ops that know how to pass over padding.

Keras's layer normalisation uses it too, with the examples in the place of the channels.
"""

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.basics import size_of
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import NotCompilableError, Value, as_tensor, static_shape


class _Channels:
    """Float32 arithmetic between a batch and vectors that have an entry for each channel."""

    def __init__(self, tracer: Tracer, node: Node, batch: Value) -> None:
        if node.dtypes[0] != tf.float32:
            raise NotCompilableError(f"`{node.op}` is compiled for float32 only")
        self._tracer, rank = tracer, static_shape(batch).rank
        channel = node.attrs["data_format"].s.index(b"C")
        self._axes = np.delete(np.arange(rank, dtype=np.int32), channel)
        self._epsilon = np.array(node.attrs["epsilon"].f, np.float32)

    def __call__(self, op: str, *operands: Value) -> Value:
        return self._tracer.op(op, list(operands), tf.float32)

    def reduced(self, op: str, batch: Value) -> Value:
        return self._tracer.op(op, [batch, self._axes], tf.float32, keep_dims=False)

    def each(self, op: str, batch: Value, vector: Value) -> Value:
        for axis in self._axes:
            vector = self("ExpandDims", vector, np.array(axis))
        return self(op, batch, vector)

    def inverse_deviation(self, variance: Value) -> Value:
        return self("Rsqrt", self("AddV2", variance, self._epsilon))


@rule("FusedBatchNormV3")
def _normalise(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    x, scale, offset, mean, variance = inputs
    op, moving = _Channels(tracer, node, x), [mean, variance]
    is_training, rate = node.attrs["is_training"].b, node.attrs["exponential_avg_factor"].f
    mean = op.reduced("Mean", x) if is_training else mean
    centred = op.each("Sub", x, mean)
    if is_training:
        variance = op.reduced("Mean", op("Square", centred))
        entries, channels = (as_tensor(size_of(each, tf.int32)) for each in (x, mean))
        count = tf.cast(entries // channels, tf.float32)
        seen = [mean, op("Mul", variance, count / tf.maximum(count - 1, 1))]
        pairs = zip(moving, seen, strict=True)
        moving = seen if rate == 1 else [_blend(op, old, new, rate) for old, new in pairs]
    y = op.each("Mul", centred, op("Mul", scale, op.inverse_deviation(variance)))
    return [op.each("AddV2", y, offset), *moving, mean, variance, tf.zeros([0])]


def _blend(op: _Channels, old: Value, new: Value, rate: float) -> Value:
    return op("AddV2", op("Mul", old, tf.constant(1 - rate)), op("Mul", new, tf.constant(rate)))


@rule("FusedBatchNormGradV3")
def _gradient(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    dy, x, scale, mean, variance = inputs[:5]
    op = _Channels(tracer, node, x)
    inverse = op.inverse_deviation(variance)
    normalised = op.each("Mul", op.each("Sub", x, mean), inverse)
    product = op("Mul", dy, normalised)
    d_scale, d_offset = op.reduced("Sum", product), op.reduced("Sum", dy)
    if node.attrs["is_training"].b:
        along_x = op.each("Mul", normalised, op.reduced("Mean", product))
        dy = op("Sub", op.each("Sub", dy, op.reduced("Mean", dy)), along_x)
    dx = op.each("Mul", dy, op("Mul", scale, inverse))
    return [dx, d_scale, d_offset, tf.zeros([0]), tf.zeros([0])]
