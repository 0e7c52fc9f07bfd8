"""Stateless random ops that give the same numbers under XLA as in plain TensorFlow.

XLA has its own generators and its own way from bits to floats. That would break a program whose
compiled clients and plain server share a seed, as TFF's random rotations do.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import Dims, NotCompilableError, Value, as_tensor, as_tensors

_PHILOX, _AUTO_SELECT = 1, 3
_SCRAMBLING_KEY = 0x02461E293EC8F720
Words = Callable[[int], tf.Tensor]


def _words(key: tf.Tensor, counter: tf.Tensor, count: int) -> tf.Tensor:
    """The first `count` uint32s of a Philox stream."""
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[count], key=key, counter=counter, alg=_PHILOX, dtype=tf.uint32
    )


def _joined(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.cast(low, tf.uint64) | tf.bitwise.left_shift(tf.cast(high, tf.uint64), 32)


def _key_and_counter(seed: Value) -> list[tf.Tensor]:
    counter = tf.bitcast(tf.cast(as_tensor(seed), tf.int64), tf.uint64)
    mixed = _words(tf.constant([_SCRAMBLING_KEY], tf.uint64), counter, 4)
    key, stream = _joined(mixed[0], mixed[1]), _joined(mixed[2], mixed[3])
    return [key[None], tf.stack([tf.zeros_like(stream), stream])]


def _unsigned(words: Words, count: int, dtype: tf.DType) -> tf.Tensor:
    if dtype.size == 4:
        return words(count)
    return _joined(*tf.unstack(tf.reshape(words(2 * count), [count, 2]), axis=1))


def _full_range(words: Words, count: int, dtype: tf.DType) -> tf.Tensor:
    return tf.bitcast(_unsigned(words, count, dtype), dtype)


def _between(words: Words, count: int, dtype: tf.DType, low: Value, high: Value) -> tf.Tensor:
    bits = _unsigned(words, count, dtype)
    width = tf.bitcast(high - low, bits.dtype)
    return low + tf.bitcast(tf.raw_ops.FloorMod(x=bits, y=width), dtype)


def _uniform(words: Words, count: int, dtype: tf.DType) -> tf.Tensor:
    """Random low bits as the mantissa of a number in [0, 1)."""
    if dtype == tf.float64:
        high, low = tf.unstack(tf.reshape(words(2 * count), [count, 2]), axis=1)
        return tf.cast(_joined(low, high & 0xFFFFF), dtype) * 2.0**-52
    bits = {tf.float32: 23, tf.float16: 10, tf.bfloat16: 7}[dtype]
    mantissa = tf.bitcast(words(count) & (2**bits - 1), tf.int32)
    return tf.cast(tf.cast(mantissa, tf.float32) * 2.0**-bits, dtype)


def _normal(words: Words, count: int, dtype: tf.DType) -> tf.Tensor:
    """Box and Muller's transform, on neighbouring pairs."""
    pairs = (count + 1) // 2
    uniform = _uniform(words, 2 * pairs, dtype if dtype == tf.float64 else tf.float32)
    first, second = tf.unstack(tf.reshape(uniform, [pairs, 2]), axis=1)
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7))), 2 * math.pi * second
    both = tf.stack([tf.sin(angle) * radius, tf.cos(angle) * radius], axis=1)
    return tf.cast(tf.reshape(both, [-1])[:count], dtype)


_LAWS: dict[str, Callable[..., tf.Tensor]] = {
    "StatelessRandomUniform": _uniform,
    "StatelessRandomUniformInt": _between,
    "StatelessRandomUniformFullInt": _full_range,
    "StatelessRandomNormal": _normal,
}


@rule("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", "StatelessRandomGetAlg")
def _derive(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    derived = _key_and_counter(inputs[0]) if inputs else []
    return [*derived, np.array(_PHILOX, np.int32)][: len(node.dtypes)]


@rule(*_LAWS, *(f"{op}V2" for op in _LAWS))
def _draw(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    shape, *rest = inputs
    if isinstance(shape, Dims):
        return None
    if not isinstance(shape, np.ndarray):
        raise NotCompilableError(f"the shape that `{node.op}` gives depends on the data")
    if node.op in _LAWS:
        (key, counter), bounds = _key_and_counter(rest[0]), as_tensors(rest[1:])
    elif isinstance(rest[2], np.ndarray) and rest[2] in (_PHILOX, _AUTO_SELECT):
        key, counter, _, *bounds = as_tensors(rest)
    else:
        raise NotCompilableError("only Philox random numbers are compiled")
    if bounds:
        tracer.require(bounds[0] < bounds[1])
    law = _LAWS[node.op.removesuffix("V2")]
    flat = law(lambda count: _words(key, counter, count), int(shape.prod()), *node.dtypes, *bounds)
    return [tf.reshape(flat, shape)]
