"""Variables and tables. TFF makes them anew for every call of a computation.

For XLA a variable is a plain value that the tracer threads through the trace. In plain
TensorFlow it stays a resource, without a name, so that calls at the same time cannot share it.
"""

import dataclasses

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.basics import shape_of
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import (
    Cell,
    NotCompilableError,
    Padded,
    Unavailable,
    Value,
    as_tensor,
)

_ANONYMOUS_TABLES = {
    "HashTableV2": "AnonymousHashTable",
    "MutableHashTableV2": "AnonymousMutableHashTable",
    "MutableHashTableOfTensorsV2": "AnonymousMutableHashTableOfTensors",
    "MutableDenseHashTableV2": "AnonymousMutableDenseHashTable",
}
_SHARING_ATTRS = ("shared_name", "container", "use_node_name_sharing")


@rule("VarHandleOp", plain=True)
@rule(*_ANONYMOUS_TABLES, compiled=False, plain=True)
def _resource(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    name = node.attrs["shared_name"].s
    if name in tracer.resources:
        return [tracer.resources[name]]
    if tracer.compiled:
        resource = Cell()
        tracer.state[resource] = Unavailable("a variable is read before it has a value")
    else:
        attrs = {k: v for k, v in node.attrs.items() if k not in _SHARING_ATTRS}
        if node.op == "VarHandleOp":
            attrs["shared_name"] = tf.compat.v1.AttrValue(s=context.anonymous_name().encode())
        op = _ANONYMOUS_TABLES.get(node.op, node.op)
        (resource,) = tracer.emit(dataclasses.replace(node, op=op, attrs=attrs), inputs)
    tracer.resources[name] = resource
    return [resource]


def _cell(value: Value) -> Cell:
    if not isinstance(value, Cell):
        raise NotCompilableError("which variable is used depends on the data")
    return value


@rule("ReadVariableOp")
def _read(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [tracer.state[_cell(inputs[0])]]


@rule("VariableShape")
def _shape(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [shape_of(tracer.state[_cell(inputs[0])], node.dtypes[0])]


@rule("DisableCopyOnRead")
def _ignore(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return []


@rule("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def _assign(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    cell, value = _cell(inputs[0]), inputs[1]
    if op := {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}.get(node.op):
        value = tracer.op(op, [tracer.state[cell], value], tf.as_dtype(node.attrs["dtype"].type))
    tracer.state[cell] = value
    return []


@rule("ResourceGather")
def _gather(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    batch_dims = node.attrs["batch_dims"].i
    operands = [tracer.state[_cell(inputs[0])], inputs[1], np.array(batch_dims, np.int32)]
    return [tracer.op("GatherV2", operands, node.dtypes[0], T=None, batch_dims=batch_dims)]


@rule("ResourceScatterAdd", "ResourceScatterSub")
def _scatter(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    cell = _cell(inputs[0])
    indices, updates = (v.filled(0) if isinstance(v, Padded) else as_tensor(v) for v in inputs[1:])
    variable = as_tensor(tracer.state[cell])
    tracer.require((indices >= 0) & (indices < variable.shape[0]))
    updates = tf.broadcast_to(updates, indices.shape.concatenate(variable.shape[1:]))
    scatter = tf.tensor_scatter_nd_add if node.op.endswith("Add") else tf.tensor_scatter_nd_sub
    tracer.state[cell] = scatter(variable, indices[..., None], updates)
    return []
