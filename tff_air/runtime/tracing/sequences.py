"""Data sets. For XLA they are `Elements`, read by index; otherwise they stay `tf.data`'s."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing import control_flow
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import (
    Cell,
    Elements,
    NotCompilableError,
    Value,
    as_tensor,
    as_tensors,
    check_available,
    static_shape,
)

_DIFFERS = "a data set is read more than once, and may differ on each pass"


class _Iterator(Cell):
    """Its state is the place of the next element."""

    elements: Elements


@dataclasses.dataclass(frozen=True)
class _Optional:
    has_value: Value
    get: Callable[[], list[Value]]

    def value(self, tracer: Tracer) -> list[Value]:
        tracer.require(self.has_value)
        return self.get()


def _elements(value: Value) -> Elements:
    check_available(value)
    if not isinstance(value, Elements):
        raise NotCompilableError("a data set depends on the data")
    return value


def _one_pass(tracer: Tracer, value: Value) -> Elements:
    """The elements for a pass that starts here."""
    elements = _elements(value)
    if elements.draw is not None and (tracer.loops or elements.draw in tracer.used_draws):
        raise NotCompilableError(_DIFFERS)
    tracer.used_draws.add(elements.draw)
    return elements


def _dataset(variant: tf.Tensor, dtypes: Sequence[tf.DType]) -> tf.data.Dataset:
    return tf.data.experimental.from_variant(variant, tuple(tf.TensorSpec(None, t) for t in dtypes))


def _shapeless(values: Sequence[Value]) -> tuple[tf.Tensor, ...]:
    return tuple(tf.compat.v1.placeholder_with_default(t, None) for t in as_tensors(values))


def reduce(
    tracer: Tracer,
    sequence: Value,
    dtypes: Sequence[tf.DType],
    initial: Sequence[Value],
    step: Callable[[list[Value], list[Value]], list[Value]],
    cells: Sequence[Cell],
) -> list[Value]:
    """Folds `step(state, element)` over a sequence whose components have `dtypes`."""
    if not tracer.compiled:

        def plain_step(state: Sequence[tf.Tensor], element: Sequence[tf.Tensor]) -> Value:
            pure = control_flow.with_state(tracer, cells, lambda s: step(s, list(element)))
            return _shapeless(pure(list(state)))

        start = _shapeless([*initial, *(tracer.state[cell] for cell in cells)])
        end = _dataset(sequence, dtypes).reduce(start, _unconverted(plain_step))
        return control_flow.restore_state(tracer, cells, end)

    elements, first = _one_pass(tracer, sequence), np.array(0, np.int32)
    if isinstance(elements.length, np.ndarray) and elements.length <= 1:
        return step(list(initial), elements.get(first)) if elements.length else list(initial)
    return control_flow.loop(
        tracer,
        lambda values: values[0] < elements.length,
        lambda values: [values[0] + 1, *step(values[1:], elements.get(values[0]))],
        [first, *initial],
        cells,
    )[1:]


def mapped(
    tracer: Tracer,
    sequence: Value,
    dtypes: Sequence[tf.DType],
    function: Callable[[Tracer, list[Value]], list[Value]],
) -> Value:
    """The sequence of `function(tracer, element)`."""
    if tracer.compiled:
        elements = _elements(sequence)
        return dataclasses.replace(elements, get=lambda i: function(tracer, elements.get(i)))

    def each(*element: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(as_tensors(function(Tracer(compiled=False, key=None), list(element))))

    return tf.data.experimental.to_variant(_dataset(sequence, dtypes).map(_unconverted(each)))


def slices(tracer: Tracer, tensors: Sequence[Value]) -> Value:
    """The sequence of the tensors' rows."""
    tensors = as_tensors(tensors)
    if not tracer.compiled:
        shapes = [tf.TensorShape(None)] * len(tensors)
        return tf.raw_ops.TensorSliceDataset(components=tensors, output_shapes=shapes)
    length = np.array(static_shape(tensors[0])[0], np.int32)
    if not length:
        raise NotCompilableError("XLA cannot index an empty tensor")
    return Elements(length, lambda i: [tf.gather(each, as_tensor(i)) for each in tensors])


_unconverted = tf.autograph.experimental.do_not_convert


@rule("ReduceDataset", plain=True)
def _reduce(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    (function,) = node.functions["f"]
    num_state = len(node.dtypes)
    initial, captured = inputs[1 : 1 + num_state], inputs[1 + num_state :]
    arguments = function.arguments
    dtypes = [each.dtypes[0] for each in arguments[num_state : len(arguments) - len(captured)]]

    def step(state: list[Value], element: list[Value]) -> list[Value]:
        return tracer.call(function, [*state, *element, *captured])

    cells = control_flow.reachable_cells(tracer, captured)
    return reduce(tracer, inputs[0], dtypes, initial, step, cells)


@rule("OptionsDataset", "PrefetchDataset", "ModelDataset", "OptimizeDatasetV2", "FinalizeDataset")
def _same_elements(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_elements(inputs[0])]


@rule("TensorSliceDataset")
def _slices(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [slices(tracer, inputs)]


@rule("TakeDataset")
def _take(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    elements, count = _elements(inputs[0]), as_tensor(inputs[1])
    length = tf.cast(elements.length, tf.int64)
    kept = tf.where(count < 0, length, tf.minimum(length, count))
    return [dataclasses.replace(elements, length=tf.cast(kept, tf.int32))]


@rule("RepeatDataset")
def _repeat(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    elements, count = _elements(inputs[0]), as_tensor(inputs[1])
    if elements.draw is not None:
        raise NotCompilableError(_DIFFERS)
    length = as_tensor(elements.length)
    tracer.require((count >= 0) & (count < tf.int32.max // tf.cast(length + 1, tf.int64)))
    repeated = length * tf.cast(tf.maximum(count, 0), tf.int32)
    return [Elements(repeated, lambda i: elements.get(as_tensor(i) % length))]


@rule("MapDataset", "ParallelMapDatasetV2")
def _map(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    (function,), elements = node.functions["f"], _elements(inputs[0])
    if any(each.stateful for each in function.walk()):
        raise NotCompilableError("a data set is mapped by a function with side effects")
    captured = inputs[1 : 1 + len(node.attrs["Targuments"].list.type)]

    def get(index: Value) -> list[Value]:
        return tracer.call(function, [*elements.get(index), *captured])

    return [dataclasses.replace(elements, get=get)]


@rule("AnonymousIteratorV3")
def _iterator(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_Iterator()]


@rule("MakeIterator")
def _start(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    sequence, iterator = inputs
    iterator.elements = _one_pass(tracer, sequence)
    tracer.state[iterator] = np.array(0, np.int32)
    return []


@rule("IteratorGetNext", "IteratorGetNextAsOptional")
def _next(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    (iterator,) = inputs
    place = as_tensor(tracer.state[iterator])
    tracer.state[iterator] = place + 1
    optional = _Optional(place < iterator.elements.length, lambda: iterator.elements.get(place))
    return optional.value(tracer) if node.op == "IteratorGetNext" else [optional]


def _optional(value: Value) -> _Optional:
    if not isinstance(value, _Optional):
        raise NotCompilableError("XLA has no optional values")
    return value


@rule("OptionalHasValue")
def _has_value(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_optional(inputs[0]).has_value]


@rule("OptionalFromValue")
def _wrap(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [_Optional(np.array(True), lambda: inputs)]


@rule("OptionalGetValue")
def _get(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return _optional(inputs[0]).value(tracer)
