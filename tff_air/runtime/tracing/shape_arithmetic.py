"""Follows the batch size through the integer arithmetic that gradients do on shapes.

Each entry of a `Dims` is either fixed or a whole multiple of the batch size. An op whose result
has no such form gets the real numbers at run time instead.
"""

import numpy as np

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer
from tff_air.runtime.tracing.values import BatchSize, Dims, Value

# Ops that only move entries, and which of their operands hold the entries.
_MOVED = {
    "ConcatV2": slice(0, -1),
    "ExpandDims": slice(0, 1),
    "GatherV2": slice(0, 1),
    "Pack": slice(None),
    "Reshape": slice(0, 1),
    "Slice": slice(0, 1),
    "Squeeze": slice(0, 1),
    "StridedSlice": slice(0, 1),
    "Unpack": slice(0, 1),
}


def evaluate(
    tracer: Tracer, node: Node, inputs: list[Value], size: BatchSize
) -> list[Value] | None:
    """The op's results, where they are known for every batch size."""
    if not all(isinstance(each, Dims | np.ndarray) for each in inputs):
        return None
    values = [each.padded if isinstance(each, Dims) else each for each in inputs]
    scales = [v.scales if isinstance(v, Dims) else np.zeros(v.shape, bool) for v in inputs]
    marks = _marks(tracer, node, values, scales, size.capacity)
    if marks is None:
        return None
    results = tracer.emit(node, values)
    return [
        Dims(result, np.broadcast_to(mark, result.shape), size) if np.any(mark) else result
        for result, mark in zip(results, marks, strict=True)
    ]


def _marks(
    tracer: Tracer, node: Node, values: list[np.ndarray], scales: list[np.ndarray], capacity: int
) -> list[np.ndarray] | None:
    """Which entries of each result scale with the batch."""
    fixed = [np.array(False)] * len(node.dtypes)
    moved = slice(len(values) // 2, None) if node.op == "DynamicStitch" else _MOVED.get(node.op)
    if moved is not None:
        places = range(len(values))[moved]
        if any(mark.any() for i, mark in enumerate(scales) if i not in places):
            return None
        operands = [scales[i].astype(v.dtype) if i in places else v for i, v in enumerate(values)]
        return [mark.astype(bool) for mark in tracer.emit(node, operands)]
    match node.op:
        case "Cast" if node.dtypes[0].is_integer and node.dtypes[0].size >= 4:
            return scales
        case "BroadcastGradientArgs":
            return fixed
        case "ConcatOffset" if not any(mark[values[0]] for mark in scales[1:]):
            return fixed
        case "Prod" if values[0].ndim == 1 and values[1].size == 1 and scales[0].sum() == 1:
            return [np.array(True)]
        case "Mul" if not np.any(scales[0] & scales[1]):
            return [scales[0] | scales[1]]
        case "Maximum" if not scales[1].any() and np.all(values[1] <= 1):
            return scales[:1] if np.all(values[0] > 0) else None
        case "FloorDiv" if np.all(scales[0] >= scales[1]) and np.all(values[1] > 0):
            stays = scales[0] & ~scales[1]
            exact = values[0] % np.where(stays, values[1] * capacity, values[1]) == 0
            return [stays] if np.all(exact | ~scales[0]) else None
        case "Equal" if np.all(scales[0] == scales[1]):
            return fixed
        case "Sub" if np.all(scales[0] == scales[1]):
            return [scales[0] & (values[0] != values[1])]
    return None
