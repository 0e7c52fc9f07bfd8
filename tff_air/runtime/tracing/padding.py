"""Runs a short batch in the code compiled for a full one, with exactly its own result.

An op either treats examples one by one, and then the padding just passes through it, or it
combines them, and then the padding is first set to a value that changes nothing. Any other op is
refused, and the clients with short batches run as plain TensorFlow.
"""

import math

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing import shape_arithmetic
from tff_air.runtime.tracing.tracer import PADDED_OPERANDS, Tracer, rule
from tff_air.runtime.tracing.trusted_ops import (
    BATCHED,
    ELEMENTWISE,
    PRODUCTS,
    REARRANGING,
    REDUCTIONS,
    SUMS,
)
from tff_air.runtime.tracing.values import (
    BatchSize,
    Dims,
    NotCompilableError,
    Padded,
    Value,
    as_tensor,
    is_padded,
    like,
    static_shape,
)

# Which operand gives the shape of the result.
_SHAPE_OPERAND = {
    "AvgPoolGrad": 0,
    "BroadcastTo": 1,
    "Conv2DBackpropInput": 0,
    "DepthwiseConv2dNativeBackpropInput": 0,
    "Fill": 0,
    "Slice": 2,
    "StatelessRandomNormalV2": 0,
    "StatelessRandomUniformIntV2": 0,
    "StatelessRandomUniformV2": 0,
    "StridedSliceGrad": 0,
    "Tile": 1,
}
# These leave examples apart if they work along other axes, which this operand gives.
_AXIS_OPERAND = {"Cumprod": 1, "Cumsum": 1, "GatherV2": 2, "ReverseV2": 1, "Roll": 2}
_KNOWN = {
    *ELEMENTWISE,
    *REARRANGING,
    *BATCHED,
    *PRODUCTS,
    *REDUCTIONS,
    *_SHAPE_OPERAND,
    *_AXIS_OPERAND,
}


def _refusal(node: Node) -> NotCompilableError:
    return NotCompilableError(f"`{node.op}` has no form that ignores the padding of a short batch")


def _size(node: Node, inputs: list[Value]) -> BatchSize:
    sizes = {each.size for each in inputs if isinstance(each, Padded | Dims)}
    if len(sizes) > 1:
        raise _refusal(node)
    return sizes.pop()


def _full(value: Value) -> Value:
    if isinstance(value, Padded):
        return value.tensor
    return value.padded if isinstance(value, Dims) else value


@rule(PADDED_OPERANDS)
def _padded(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    size = _size(node, inputs)
    if (results := shape_arithmetic.evaluate(tracer, node, inputs, size)) is not None:
        return results
    if node.op == ("BatchToSpaceND" if size.whole else "SpaceToBatchND"):
        return [_dilate(tracer, node, inputs)]
    if size.whole and not node.op.startswith(("Conv2D", "DepthwiseConv2d")):
        raise _refusal(node)
    if node.op == "Reshape":
        return [_reshape(node, *inputs, size=size)]
    if node.op == "Range":
        return [_range(node, *inputs)]
    # Anywhere but as a shape, the batch size is just a number.
    inputs = [
        as_tensor(each) if isinstance(each, Dims) and i != _SHAPE_OPERAND.get(node.op) else each
        for i, each in enumerate(inputs)
    ]
    if not any(map(is_padded, inputs)):
        return tracer.apply(node, inputs)
    if _sums_examples(node, inputs):
        return _combine(tracer, node, inputs)
    if node.op not in _KNOWN:
        raise _refusal(node)
    axes = _unknown_axes(node, inputs)
    if not any(axes) and node.op in PRODUCTS | REDUCTIONS:
        return _combine(tracer, node, inputs)
    if any(len(each) != 1 for each in axes) or not _keeps_examples_apart(node, inputs):
        raise _refusal(node)
    if node.op.startswith("Conv2D"):
        # The filter's gradient needs these zeroed, and can then share the work done here.
        inputs = [like(v, _zeroed(tracer, v)) if isinstance(v, Padded) else v for v in inputs]
    outputs = tracer.apply(node, [_full(each) for each in inputs])
    results = [Padded(as_tensor(o), axis, size) for o, (axis,) in zip(outputs, axes, strict=True)]
    lengths = {v.tensor.shape[v.axis] for v in inputs + results if isinstance(v, Padded)}
    if len(lengths) > 1 or lengths.pop() % size.capacity:
        raise _refusal(node)
    return results


def _unknown_axes(node: Node, inputs: list[Value]) -> list[list[int]]:
    """Where TensorFlow's shape inference puts the batch size in each result."""

    def stand_in(value: Value) -> tf.Tensor:
        if isinstance(value, np.ndarray):
            return tf.constant(value)
        if isinstance(value, Dims):
            unknown = tf.compat.v1.placeholder(value.padded.dtype, [])
            dims = zip(value.padded, value.scales, strict=True)
            return tf.stack([unknown if scales else tf.constant(dim) for dim, scales in dims])
        shape = static_shape(value).as_list()
        if isinstance(value, Padded):
            shape[value.axis] = None
        return tf.compat.v1.placeholder(_full(value).dtype, shape)

    with tf.Graph().as_default() as graph:
        outputs = graph.create_op(node.op, list(map(stand_in, inputs)), attrs=node.attrs).outputs
    if any(each.shape.rank is None for each in outputs):
        raise _refusal(node)
    return [[axis for axis, dim in enumerate(each.shape) if dim is None] for each in outputs]


def _keeps_examples_apart(node: Node, inputs: list[Value]) -> bool:
    padded = [each for each in inputs if isinstance(each, Padded)]
    if node.op in BATCHED:
        is_a_row = padded[0].tensor.shape.rank == 1 and len(padded) == 1
        return all(each.axis == 0 for each in padded) and not is_a_row
    if node.op in ("StridedSlice", "StridedSliceGrad"):
        # A gradient without padding is that of some chosen examples, such as the last.
        return bool(padded) and isinstance(inputs[3], np.ndarray) and bool(np.all(inputs[3] == 1))
    if node.op == "Slice":
        # A window that ends where the real batch does has no room for the padding.
        return isinstance(inputs[1], np.ndarray)
    if node.op == "Einsum":
        operands = node.attrs["equation"].s.partition(b"->")[0].split(b",")
        pairs = zip(operands, inputs, strict=True)
        return len({_label(name, v) for name, v in pairs if isinstance(v, Padded)}) == 1
    if node.op.startswith("Stateless"):
        # Numbers are dealt in row-major order, so padding must come after all real entries.
        return math.prod(inputs[0].padded[: inputs[0].scales.argmax()]) == 1
    if node.op in _AXIS_OPERAND and isinstance(first := inputs[0], Padded):
        axes = inputs[_AXIS_OPERAND[node.op]]
        return (
            isinstance(axes, np.ndarray)
            and np.all(axes % first.tensor.shape.rank != first.axis).item()
        )
    return True


def _label(subscripts: bytes, value: Padded) -> int:
    """The padded axis's letter in an equation or, under an ellipsis, its place from the end."""
    first, _, last = subscripts.partition(b"...")
    unnamed = value.tensor.shape.rank - len(first) - len(last)
    return [*first, *range(-unnamed, 0), *last][value.axis]


def _sums_examples(node: Node, inputs: list[Value]) -> bool:
    if node.op == "UnsortedSegmentSum":
        data, ids = inputs[:2]
        return isinstance(data, Padded) and isinstance(ids, Padded) and data.axis == ids.axis
    if node.op == "BiasAddGrad":
        is_last = node.attrs["data_format"].s == b"NHWC"
        return inputs[0].axis != (inputs[0].tensor.shape.rank - 1 if is_last else 1)
    if node.op.endswith("BackpropFilter"):
        return all(each.axis == 0 for each in inputs if isinstance(each, Padded))
    return node.op in SUMS


def _zeroed(tracer: Tracer, value: Padded) -> tf.Tensor:
    if value.tensor.shape.rank < 4 or not value.tensor.dtype.is_floating:
        return value.filled(value.tensor.dtype.as_numpy_dtype(0))
    name = "zeroed", value.axis, value.size
    return tracer.once(name, lambda _: tracer.fence(value.filled(0)), value.tensor)


def _combine(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    first, dtype = inputs[0], node.dtypes[0]
    if node.op in PRODUCTS and not all(isinstance(each, Padded) for each in inputs):
        raise _refusal(node)
    filler: float = {"All": True, "Any": False, "Prod": 1}.get(node.op, 0)
    if node.op in ("Max", "Min"):
        lowest, highest = (-np.inf, np.inf) if dtype.is_floating else (dtype.min, dtype.max)
        filler = lowest if node.op == "Max" else highest
    if node.op == "Mean" and not dtype.is_floating:
        raise _refusal(node)
    filled = [
        (v.filled(filler) if filler else _zeroed(tracer, v)) if isinstance(v, Padded) else v
        for v in inputs
    ]
    (result,) = tracer.apply(node, filled)
    if node.op == "Mean":
        result *= tf.cast(first.size.capacity / first.size.count, dtype)
    return [result]


def _reshape(node: Node, value: Value, shape: Value, *, size: BatchSize) -> Value:
    """The padding stays at the end of an axis if the axes before it hold as much as before."""
    if not isinstance(value, Padded) or not isinstance(shape, Dims | np.ndarray):
        raise _refusal(node)
    free = _full(shape) == -1
    axes = np.flatnonzero(shape.scales if isinstance(shape, Dims) else free)
    if len(axes) != 1:
        raise _refusal(node)
    result, axis = tf.reshape(value.tensor, _full(shape)), int(axes[0])
    before = math.prod(value.tensor.shape[: value.axis])
    if math.prod(result.shape[:axis]) != before or result.shape[axis] % size.capacity:
        raise _refusal(node)
    return Padded(result, axis, size)


def _dilate(tracer: Tracer, node: Node, inputs: list[Value]) -> Value:
    """Cuts images into parts, or joins these, so that the padding's parts come last."""
    images, *rest = inputs
    if not isinstance(images, Padded) or images.axis or not isinstance(rest[0], np.ndarray):
        raise _refusal(node)
    size, parts = images.size, int(rest[0].prod())
    whole = size.whole or size
    own = tracer.once((parts, whole), lambda n: BatchSize(n, size.capacity, whole), size.count)

    def regrouped(tensor: tf.Tensor, groups: int) -> tf.Tensor:
        order = np.arange(tensor.shape[0], dtype=np.int32).reshape(groups, -1).T.ravel()
        return tf.gather(tensor, order)

    if size.whole:
        if size is not own:
            raise _refusal(node)
        in_order = regrouped(images.tensor, images.tensor.shape[0] // parts)
        (joined,) = tracer.emit(node, [in_order, *rest])
        return Padded(joined, 0, size.whole)
    (cut,) = tracer.emit(node, [images.tensor, *rest])
    return Padded(regrouped(cut, parts), 0, own)


def _range(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    known = isinstance(start, np.ndarray) and isinstance(delta, np.ndarray)
    if not (known and start == 0 and delta == 1):
        raise _refusal(node)
    return Padded(tf.range(limit.padded), 0, limit.size)
