"""A data set's elements as rows of arrays, and the ways to get them out of `tf.data`."""

import dataclasses
import functools
import hashlib
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import numpy as np
import tensorflow as tf

from tff_air.runtime import buffers, kernels
from tff_air.runtime.tracing.values import NotCompilableError

_MOST_ENTRIES = 2**28  # a larger client is streamed by plain TensorFlow
_UNEVEN = "a data set's elements differ in more than their batch size"


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A data set's elements, as rows of arrays.

    Attributes:
      columns: One array for each component of an element.
      order: The rows, one element after another.
      sizes: The rows in each batch, or None if each element is one row.
      repeatable: Whether every pass over the data set gives these elements.
    """

    columns: Sequence[np.ndarray]
    order: np.ndarray
    sizes: np.ndarray | None
    repeatable: bool

    def __len__(self) -> int:
        return len(self.order if self.sizes is None else self.sizes)

    def pick(self, elements: np.ndarray) -> "Rows":
        if self.sizes is None:
            return dataclasses.replace(self, order=self.order[elements])
        sizes = self.sizes[elements]
        shifts = np.cumsum(self.sizes)[elements] - np.cumsum(sizes)
        order = self.order[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
        return dataclasses.replace(self, order=order, sizes=sizes)


def chained(passes: Sequence[Rows]) -> Rows:
    """Passes over a data set that may differ, one after another."""
    columns, orders = passes[0].columns, [each.order for each in passes]
    if any(each.columns is not columns for each in passes):
        if len({(each.sizes is None, *(c.shape[1:] for c in each.columns)) for each in passes}) > 1:
            raise NotCompilableError(_UNEVEN)
        taken = ([column[each.order] for column in each.columns] for each in passes)
        columns = [np.concatenate(parts) for parts in zip(*taken, strict=True)]
        orders = [np.arange(len(columns[0]))]
    sizes = None if passes[0].sizes is None else np.concatenate([each.sizes for each in passes])
    return Rows(columns, np.concatenate(orders), sizes, repeatable=False)


def mapped(rows: Rows, function: Any, specs: Sequence[tf.TypeSpec]) -> Rows:
    """The elements that a `Dataset.map`'s concrete function makes of these."""
    _check_dense(specs)
    if rows.sizes is None or not len(rows):
        shapes = [column.shape[1:] for column in rows.columns]
        taken = [buffers.tensor(column[rows.order]) for column in rows.columns]
        variant = tf.raw_ops.MapDataset(
            input_dataset=tf.raw_ops.TensorSliceDataset(components=taken, output_shapes=shapes),
            other_arguments=function.captured_inputs,
            f=function,
            output_types=[spec.dtype for spec in specs],
            output_shapes=[spec.shape for spec in specs],
        )
        return _read(variant, specs, repeatable=False, may_be_batched=rows.sizes is not None)
    # For a few batches, calling it costs less than starting an iterator.
    captured = function.captured_inputs
    function = function if captured else _first_like(function)
    elements = [
        kernels.call(function, [buffers.tensor(c[batch]) for c in rows.columns] + captured)
        for batch in np.split(rows.order, np.cumsum(rows.sizes)[:-1])
    ]
    columns = [[each._numpy() for each in parts] for parts in zip(*elements, strict=True)]
    flats = [np.concatenate([each.ravel() for each in parts]) for parts in columns]
    batch_shapes = [np.array([each.shape for each in parts], int) for parts in columns]
    return _assembled(flats, batch_shapes, specs, repeatable=False, may_be_batched=True)


@cachetools.cached(weakref.WeakKeyDictionary(), key=lambda function: function)
def _digest(function: Any) -> bytes:
    definition = type(function.function_def)()
    definition.CopyFrom(function.function_def)
    definition.signature.name = ""
    return hashlib.blake2b(definition.SerializeToString(deterministic=True)).digest()


@cachetools.cached(cachetools.LRUCache(16), key=_digest, lock=threading.Lock())
def _first_like(function: Any) -> Any:
    """`ClientData.preprocess` traces its function for every client, and a first call is slow."""
    return function


def has_end(dataset: tf.data.Dataset) -> bool:
    return bool(dataset.cardinality().numpy() >= 0)


def components(structure: Any) -> list[Any]:
    """The parts of an element, in `tf.data`'s order."""
    return tf.nest.flatten(structure)


def is_dense(spec: tf.TypeSpec) -> bool:
    is_tensor = isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None
    return is_tensor and (spec.dtype.is_numeric or spec.dtype.is_bool)


def _check_dense(specs: Sequence[tf.TypeSpec]) -> None:
    if not specs or not all(map(is_dense, specs)):
        raise NotCompilableError("the data holds strings, or ragged or sparse values")


def iterate(dataset: tf.data.Dataset, repeatable: bool, may_stop_early: bool) -> Rows:
    """One pass by `tf.data` itself."""
    specs = components(dataset.element_spec)
    _check_dense(specs)
    if may_stop_early and not has_end(dataset):
        raise NotCompilableError("a data set may have no end")
    return _read(tf.data.experimental.to_variant(dataset), specs, repeatable, may_be_batched=True)


def _read(
    variant: tf.Tensor, specs: Sequence[tf.TensorSpec], repeatable: bool, may_be_batched: bool
) -> Rows:
    flats, shapes, is_whole = _reader(tuple(specs))(variant)
    if not is_whole:
        raise NotCompilableError("a client's data is too large to hold in memory")
    flats, shapes = [each._numpy() for each in flats], [each._numpy() for each in shapes]
    return _assembled(flats, shapes, specs, repeatable, may_be_batched)


def _assembled(
    flats: Sequence[np.ndarray],
    shapes: Sequence[np.ndarray],
    specs: Sequence[tf.TensorSpec],
    repeatable: bool,
    may_be_batched: bool,
) -> Rows:
    """From each component's entries, and its shape in each element."""
    sizes = None
    if may_be_batched and all(spec.shape.rank for spec in specs):
        firsts = [shape[:, 0] for shape in shapes]
        if all(np.array_equal(first, firsts[0]) for first in firsts) and firsts[0].all():
            sizes = firsts[0].astype(int)
    count = len(shapes[0]) if sizes is None else sizes.sum()
    columns = []
    for flat, shape, spec in zip(flats, shapes, specs, strict=True):
        row_shapes = shape[:, sizes is not None :]
        if np.any(row_shapes != row_shapes[:1]):
            raise NotCompilableError(_UNEVEN)
        declared = [dim or 0 for dim in spec.shape[sizes is not None :]]
        columns.append(flat.reshape(count, *(row_shapes[0] if count else declared)))
    return Rows(columns, np.arange(count), sizes, repeatable)


@functools.lru_cache(maxsize=64)
def _reader(specs: tuple[tf.TensorSpec, ...]) -> Callable:
    """Reads a data set in one call: each component's entries, and its shape in each element."""

    def read_all(variant: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor]:
        iterator = iter(tf.data.experimental.from_variant(variant, specs))
        dtypes = [spec.dtype for spec in specs] + [tf.int32] * len(specs)
        options = {"dynamic_size": True, "infer_shape": False, "element_shape": [None]}
        lists = [tf.TensorArray(dtype, 0, **options) for dtype in dtypes]

        def append(count: tf.Tensor, entries: tf.Tensor, lists: list, item: tf.Tensor) -> tuple:
            element = item.get_value()
            parts = [tf.reshape(each, [-1]) for each in element] + [*map(tf.shape, element)]
            lists = [each.write(count, part) for each, part in zip(lists, parts, strict=True)]
            entries += 16 + sum(tf.size(each, tf.int64) for each in element)
            return count + 1, entries, lists, iterator.get_next_as_optional()

        count, _, lists, item = tf.while_loop(
            lambda _, entries, __, item: item.has_value() & (entries < _MOST_ENTRIES),
            append,
            (0, tf.constant(0, tf.int64), lists, iterator.get_next_as_optional()),
        )
        joined = [each.concat() for each in lists]
        pairs = zip(joined[len(specs) :], specs, strict=True)
        shapes = [tf.reshape(each, [count, spec.shape.rank]) for each, spec in pairs]
        return joined[: len(specs)], shapes, ~item.has_value()

    return tf.function(read_all, autograph=False).get_concrete_function(
        tf.TensorSpec([], tf.variant)
    )
