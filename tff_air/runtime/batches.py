"""Lays a cohort's data out for compiled code: one table, and the rows of each client's batches."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tff_air.runtime import buffers, datasets
from tff_air.runtime.cohort import Cohort
from tff_air.runtime.rows import Rows, components
from tff_air.runtime.tracing.values import BatchSize, Elements, NotCompilableError, Padded, Value

_SMALLEST_TABLE_BYTES = 2**26
_LARGEST_TABLE_BYTES = 2**33
_SMALLEST_CLASS = 32  # below this, a batch costs much the same whatever its size


class Form(NamedTuple):
    """What compiled code assumes about a client's batches."""

    size: int  # of a batch, or 0 if an element is one row
    is_padded: bool  # batches may be shorter than `size`
    is_single: bool  # there is exactly one
    repeats_alike: bool

    def elements(self, client: Value, tensors: Sequence[tf.Tensor]) -> Elements:
        """One client's sequence, given `Batches.tensors`."""
        batch_splits, row_splits, rows, *columns = tensors
        first = client if self.is_single else tf.gather(batch_splits, client)

        def get(index: Value) -> list[Value]:
            start = tf.gather(row_splits, first + index)
            if not self.is_padded:
                taken = tf.gather(rows, start + tf.range(self.size) if self.size else start)
                return [tf.gather(column, taken) for column in columns]
            size = BatchSize(tf.gather(row_splits, first + index + 1) - start, self.size)
            taken = tf.gather(rows, start + tf.minimum(tf.range(self.size), size.count - 1))
            return [Padded(tf.gather(column, taken), 0, size) for column in columns]

        draw = None if self.repeats_alike else object()
        if self.is_single:
            return Elements(np.array(1, np.int32), get, draw)
        return Elements(tf.gather(batch_splits, client + 1) - first, get, draw)


@dataclasses.dataclass(frozen=True, eq=False)
class Batches:
    """Ragged twice over: `batch_splits` bounds clients' batches, and `row_splits` their `rows`."""

    columns: Sequence[tf.Tensor]
    rows: np.ndarray
    row_splits: np.ndarray
    batch_splits: np.ndarray
    is_batched: bool = True
    repeats_alike: bool = True

    @functools.cached_property
    def tensors(self) -> list[tf.Tensor]:
        arrays = self.batch_splits, self.row_splits, self.rows
        return [*map(buffers.indices, arrays), *self.columns]

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Each client's number of batches."""
        return np.diff(self.batch_splits)

    def form(self, size: int, is_padded: bool) -> Form:
        return Form(size, is_padded, bool(np.all(self.counts == 1)), self.repeats_alike)

    def size_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each client, the batch size to compile for, and whether it has shorter batches.

        This depends on the cohort alone, so a resumed run rounds exactly as an unbroken one.
        """
        sizes, clients = np.diff(self.row_splits), len(self.counts)
        if not self.is_batched or not len(sizes):
            return np.full(clients, int(self.is_batched)), np.zeros(clients, bool)
        largest = sizes.max()
        if np.count_nonzero(sizes == largest) >= max(2, len(sizes) / 4):
            classes = np.full(clients, largest)
        else:
            # No batch size is in common use, as when each client's data is one batch.
            own = np.maximum.reduceat(np.append(sizes, 0), self.batch_splits[:-1])
            own = np.maximum(own, min(largest, _SMALLEST_CLASS))
            classes = 2 ** np.ceil(np.log2(own)).astype(int)
        return classes, np.diff(self.row_splits[self.batch_splits]) < classes * self.counts


def _splits(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _from_cohort(cohort: Cohort) -> Batches:
    counts = -(-np.diff(cohort.row_splits) // cohort.batch_size)
    batch_splits = _splits(counts)
    offsets = cohort.row_splits[:-1] - batch_splits[:-1] * cohort.batch_size
    starts = np.repeat(offsets, counts) + np.arange(batch_splits[-1]) * cohort.batch_size
    columns = components(cohort.table.columns)
    if any(column.dtype == tf.string for column in columns) or not cohort.table.num_rows:
        raise NotCompilableError("the data is empty, or holds strings")
    return Batches(columns, cohort.rows, np.append(starts, len(cohort.rows)), batch_splits)


class Packer:
    """Turns one input's data sets into `Batches`, and copies only when they are other ones."""

    def __init__(self, may_stop_early: bool) -> None:
        self._may_stop_early = may_stop_early
        self._sources: list[Sequence[np.ndarray]] = []
        self._starts: dict[int, int] = {}
        self._columns: list[tf.Tensor] = []

    def pack(self, clients: Sequence[tf.data.Dataset], key: int) -> Batches:
        if isinstance(clients, Cohort):
            return _from_cohort(clients)
        read = list(map(_compact, datasets.read_all(clients, key, self._may_stop_early)))
        filled = [rows for rows in read if len(rows)]
        if not filled:
            raise NotCompilableError("every data set is empty")
        is_batched = filled[0].sizes is not None
        if any((rows.sizes is not None) != is_batched for rows in filled):
            raise NotCompilableError("the clients' elements differ in more than their batch size")
        if any(id(rows.columns) not in self._starts for rows in filled):
            self._copy(list({id(rows.columns): rows.columns for rows in filled}.values()))
        order = np.concatenate([rows.order + self._starts[id(rows.columns)] for rows in filled])
        sizes = np.concatenate([rows.sizes for rows in filled]) if is_batched else [1] * len(order)
        return Batches(
            self._columns,
            order,
            _splits(sizes),
            _splits([len(rows) for rows in read]),
            is_batched,
            all(rows.repeatable for rows in filled),
        )

    def _copy(self, sources: list[Sequence[np.ndarray]]) -> None:
        row_shapes = {tuple(column.shape[1:] for column in source) for source in sources}
        if len(row_shapes) > 1:
            raise NotCompilableError("the clients' elements differ in more than their batch size")
        starts = _splits([len(source[0]) for source in sources])
        row_bytes = sum(column[:1].nbytes for column in sources[0])
        if starts[-1] * row_bytes > _LARGEST_TABLE_BYTES:
            raise NotCompilableError("the cohort's data is too large to hold in memory")
        length = buffers.capacity(int(starts[-1]), row_bytes, _SMALLEST_TABLE_BYTES)
        self._columns, self._starts = [], {}
        for parts in zip(*sources, strict=True):
            column = buffers.zeros([length, *parts[0].shape[1:]], parts[0].dtype)
            np.concatenate(parts, out=column[: starts[-1]])
            self._columns.append(buffers.share(column))
        self._sources = sources  # keeps their ids from being reused
        self._starts = dict(zip(map(id, sources), starts[:-1].tolist(), strict=True))


def _compact(rows: Rows) -> Rows:
    """Leaves out the rest of a large array from which a client takes little."""
    if 8 * len(rows.order) >= len(rows.columns[0]):
        return rows
    columns = [column[rows.order] for column in rows.columns]
    return dataclasses.replace(rows, columns=columns, order=np.arange(len(rows.order)))
