"""Tensor lists, which recurrent layers, `tf.TensorArray` and the gradients of loops are made of.

XLA's own lists forget the shapes that a forward loop stores for its backward loop, and so refuse
a gradient that was not built for XLA. These remember an entry that is the same in every pass.
"""

import dataclasses

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.basics import shape_of
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import (
    Dims,
    NotCompilableError,
    Padded,
    TensorList,
    Value,
    as_tensor,
    form_of,
    is_storable,
    like,
    storage,
)

_UNKNOWN_LENGTH = "a loop fills a tensor list whose length is not known beforehand"


def _list(value: Value) -> TensorList:
    if not isinstance(value, TensorList):
        raise NotCompilableError("a tensor list depends on the data")
    return value


def _capacity(value: Value) -> int:
    if not isinstance(value, np.ndarray):
        raise NotCompilableError(_UNKNOWN_LENGTH)
    return max(int(value), 0)


def _dtype(node: Node) -> tf.DType:
    return tf.as_dtype(node.attrs["element_dtype"].type)


def _moved(model: Value, tensor: tf.Tensor, shift: int) -> Value:
    """`tensor`, padded as `model` is once an axis in front is added or taken away."""
    return Padded(tensor, model.axis + shift, model.size) if isinstance(model, Padded) else tensor


def _room_for(item: Value, capacity: int) -> Value:
    tensor = storage(item)
    return _moved(item, tf.zeros([capacity, *tensor.shape], tensor.dtype), 1)


def _zeros(tracer: Tracer, shape: Value, dtype: tf.DType) -> Value:
    if isinstance(shape, np.ndarray) and (shape.ndim == 0 or np.any(shape < 0)):
        raise NotCompilableError("an entry of a tensor list has no known shape")
    return tracer.op("Fill", [shape, np.zeros((), dtype.as_numpy_dtype)], dtype)


def _stack(tracer: Tracer, items: TensorList, shape: Value, dtype: tf.DType) -> Value:
    if items.same is not None:
        item = as_tensor(items.same)
        return tf.broadcast_to(item, [items.capacity, *item.shape])
    if items.stack is None:
        return _room_for(_zeros(tracer, shape, dtype), items.capacity)
    return items.stack


def _get(tracer: Tracer, items: TensorList, index: Value, shape: Value, dtype: tf.DType) -> Value:
    tracer.require((as_tensor(index) >= 0) & (as_tensor(index) < items.length))
    if items.same is not None:
        return items.same
    if items.stack is None:
        return _zeros(tracer, shape, dtype)
    return _moved(items.stack, tf.gather(storage(items.stack), as_tensor(index)), -1)


def _set(tracer: Tracer, items: TensorList, index: Value, item: Value) -> TensorList:
    if not is_storable(item):
        raise NotCompilableError("a tensor list holds lists, strings or resources")
    if not items.capacity:
        raise NotCompilableError(_UNKNOWN_LENGTH)
    index, room = as_tensor(index), _room_for(item, items.capacity)
    tracer.require((index >= 0) & (index < items.capacity))
    is_fresh = items.stack is None and items.same is None
    stack = room if is_fresh else _stack(tracer, items, None, storage(item).dtype)
    if form_of(stack) != form_of(room):
        raise NotCompilableError("the entries of a tensor list differ in shape")
    corner = tf.pad([index], [[0, storage(item).shape.rank]])
    updated = gen_xla_ops.xla_dynamic_update_slice(storage(stack), storage(item)[None], corner)
    return TensorList(items.capacity, items.length, like(stack, updated))


@rule("EmptyTensorList")
def _empty(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [TensorList(_capacity(inputs[1]), np.array(0, np.int32))]


@rule("TensorListReserve")
def _reserve(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [TensorList(_capacity(inputs[1]), inputs[1])]


@rule("TensorListFromTensor")
def _from_tensor(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    stack = inputs[0] if getattr(inputs[0], "axis", 0) else as_tensor(inputs[0])
    length = storage(stack).shape[0]
    return [TensorList(length, np.array(length, np.int32), stack)]


@rule("TensorListStack")
def _to_tensor(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    items = _list(inputs[0])
    tracer.require(tf.equal(as_tensor(items.length), items.capacity))
    return [_stack(tracer, items, inputs[1], _dtype(node))]


@rule("TensorListGetItem")
def _get_item(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_get(tracer, _list(inputs[0]), inputs[1], inputs[2], _dtype(node))]


@rule("TensorListSetItem")
def _set_item(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    items = _list(inputs[0])
    tracer.require(as_tensor(inputs[1]) < items.length)
    return [_set(tracer, items, *inputs[1:])]


@rule("TensorListPushBack")
def _push(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    items, item = _list(inputs[0]), inputs[1]
    length = as_tensor(items.length) + 1
    is_first = isinstance(items.length, np.ndarray) and items.length == 0
    if isinstance(item, np.ndarray | Dims) and (is_first or _are_equal(item, items.same)):
        tracer.require(length <= items.capacity)
        return [TensorList(items.capacity, length, same=item if is_first else items.same)]
    return [dataclasses.replace(_set(tracer, items, items.length, item), length=length)]


def _are_equal(first: Value, second: Value) -> bool:
    if isinstance(first, Dims) and isinstance(second, Dims):
        alike = first.size is second.size and np.array_equal(first.scales, second.scales)
        return alike and np.array_equal(first.padded, second.padded)
    return type(first) is type(second) and np.array_equal(first, second)


@rule("TensorListPopBack")
def _pop(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    items = _list(inputs[0])
    last = as_tensor(items.length) - 1
    item = _get(tracer, items, last, inputs[1], _dtype(node))
    return [dataclasses.replace(items, length=last), item]


@rule("TensorListLength")
def _length(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_list(inputs[0]).length]


@rule("TensorListElementShape")
def _element_shape(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    stack = _list(inputs[0]).stack
    if stack is None:
        raise NotCompilableError("an entry of a tensor list has no known shape")
    return [shape_of(_moved(stack, storage(stack)[0], -1), node.dtypes[0])]


@rule("ZerosLike")
def _zeros_like(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if node.dtypes[0] != tf.variant:
        return None
    items = _list(inputs[0])
    stack = None if items.stack is None else like(items.stack, tf.zeros_like(storage(items.stack)))
    return [TensorList(items.capacity, items.length, stack)]


@rule("AddN")
def _add(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if node.dtypes[0] != tf.variant:
        return None
    terms = [_list(each) for each in inputs]
    if any(each.same is not None for each in terms):
        raise NotCompilableError("lists of constants are added")
    stacks = [each.stack for each in terms if each.stack is not None]
    total = tracer.op("AddN", stacks, storage(stacks[0]).dtype, N=len(stacks)) if stacks else None
    return [dataclasses.replace(terms[0], stack=total)]
