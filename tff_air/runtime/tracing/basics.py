"""Ops that the tracer resolves by itself: constants, copies, calls and shapes."""

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import Dims, Padded, Unavailable, Value, static_shape


@rule("Const", plain=True)
def _constant(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    if node.dtypes[0] != tf.string:
        return [tracer.value_of(node)]
    if tracer.compiled:
        return [Unavailable("XLA has no strings")]
    return [tf.constant(node.value, tf.string)]


@rule("NoOp", "Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", plain=True)
@rule("PlaceholderWithDefault", plain=True)
def _copy(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return inputs


@rule("Placeholder")
def _placeholder(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [Unavailable("a placeholder has no value")]


@rule("PartitionedCall", "StatefulPartitionedCall", plain=True)
def _call(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return tracer.call(node.functions["f"][0], inputs)


def shape_of(value: Value, dtype: tf.DType) -> Value:
    shape = np.array(static_shape(value).as_list(), dtype.as_numpy_dtype)
    if isinstance(value, Padded):
        return Dims(shape, np.arange(len(shape)) == value.axis, value.size)
    return shape


@rule("Shape", "ShapeN")
def _shape(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [shape_of(value, node.dtypes[0]) for value in inputs]


def size_of(value: Value, dtype: tf.DType) -> Value:
    size = np.array(static_shape(value).num_elements(), dtype.as_numpy_dtype)
    return Dims(size, np.array(True), value.size) if isinstance(value, Padded) else size


@rule("Size")
def _size(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [size_of(inputs[0], node.dtypes[0])]


@rule("Rank")
def _rank(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [np.array(static_shape(inputs[0]).rank, np.int32)]


@rule("EnsureShape")
def _ensure_shape(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    (value,) = inputs
    wanted = tf.TensorShape(node.attrs["shape"].shape)
    tracer.require(np.array(wanted.is_compatible_with(static_shape(value))))
    if isinstance(value, Padded) and wanted.rank and wanted[value.axis] is not None:
        tracer.require(tf.equal(value.length, wanted[value.axis]))
    return inputs
