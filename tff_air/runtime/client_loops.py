"""The two compiled loops over a worker's share of the clients: one by one, or in pooled groups.

A share is a vector of the number of clients, and then their places in the cohort.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.parallel_for.pfor import _pfor_converter_registry

from tff_air.runtime.steps import Block, Step
from tff_air.runtime.tracing import Tracer
from tff_air.runtime.tracing.outer_products import MOST_POOLED_ROWS
from tff_air.runtime.tracing.values import NotCompilableError, Outer, Value, as_tensor, as_tensors

# Round numbers, since cohorts come in round numbers and a last group is filled up.
GROUP_SIZES = (1, 2, 5, 10, 25, 50)
_GROUP_ENTRIES = 2**18  # of a group's largest tensor, so that it stays in the cache
_LARGEST_TOTAL, _FAINTEST = 1e20, 1e-12  # their ratio is well inside float32


@dataclasses.dataclass(frozen=True)
class Share:
    """What a loop is traced from.

    Attributes:
      block: A client's work, and the folds.
      arguments: Gives the block's arguments for a client.
      zeros: The folds' starting values.
    """

    block: Block
    new_tracer: Callable[..., Tracer]
    arguments: Callable[[tf.Tensor], list[Value]]
    zeros: list[tf.Tensor]
    clients: tf.Tensor

    def one_by_one(self) -> list[tf.Tensor]:
        """Whether a check failed, the totals, and the clients' own results."""
        count, capacity, num_totals = self.clients[0], self.clients.shape[0] - 1, len(self.zeros)

        def turn(place: tf.Tensor, failed: tf.Tensor, totals: list, kept: list) -> tuple:
            client = tf.gather(self.clients, place + 1)
            tracer = self.new_tracer(client)
            results = as_tensors(self.block.trace(tracer, self.arguments(client) + totals))
            kept = [a.write(place, v) for a, v in zip(kept, results[num_totals:], strict=True)]
            return place + 1, failed | tracer.has_failed(), results[:num_totals], kept

        rows = [
            tf.TensorArray(leaf.spec.dtype, capacity, element_shape=leaf.spec.shape)
            for leaf in self.block.results[num_totals:]
        ]
        _, failed, totals, rows = tf.while_loop(
            lambda place, *_: place < count, turn, (0, False, self.zeros, rows)
        )
        return [failed, *totals, *(each.stack() for each in rows)]

    def pooled(self, largest_group: int) -> list[tf.Tensor]:
        """The same for a block of only sums and extrema, with no gradient for each client."""
        terms: list[Any] = []
        merges = [fold.merge for fold in self.block.folds for _ in fold.values]

        def one_client(client: tf.Tensor) -> tuple[tf.Tensor, list[Any], list[Any]]:
            tracer = self.new_tracer(client, pools=True)
            steps = [step for step in self.block.steps if isinstance(step, Step)]
            summed = [leaf for fold in self.block.folds for leaf in fold.values]
            found = Block(self.block.parameters, [*steps], summed).trace(
                tracer, self.arguments(client)
            )
            terms[:] = [
                t if m is np.add else as_tensor(t) for t, m in zip(found, merges, strict=True)
            ]
            checked = {each for t in terms if isinstance(t, Outer) for each in (t, *t.earlier)}
            if not tracer.taken_as_finite <= checked:
                raise NotCompilableError("no total would show whether a gradient is finite")
            return (
                tracer.has_failed(),
                [
                    tf.stack([t.scale, t.peak]) if isinstance(t, Outer) else as_tensor(t)
                    for t in terms
                ],
                [(left.deref(), right.deref()) for left, right in _factors(terms)],
            )

        wrapped = tf.function(one_client, autograph=False)
        function = wrapped.get_concrete_function(tf.TensorSpec([], tf.int32))
        size = _group_size(function.graph, terms, largest_group)
        pairs, count = _factors(terms), self.clients[0]

        def turn(first: tf.Tensor, failed: tf.Tensor, totals: list[tf.Tensor]) -> tuple:
            places = first + tf.range(size)
            clients = tf.gather(self.clients, 1 + tf.minimum(places, count - 1))
            fails, values, factors = _for_each(function, clients)
            is_real, sums = places < count, []
            for term, merge, value, total in zip(terms, merges, values, totals, strict=True):
                if merge is not np.add:
                    # The clients that fill up a last group are repeats, which change no extremum.
                    extremum = tf.reduce_max if merge is np.maximum else tf.reduce_min
                    sums.append(extremum(tf.concat([total[None], value], 0), 0))
                    fails |= tf.reduce_any(tf.not_equal(value, value))
                elif isinstance(term, Outer):
                    (left, right), (scales, peaks) = (
                        factors[pairs.index(_refs(term))],
                        tf.unstack(value, axis=1),
                    )
                    fails |= _hides_overflow(left, right, scales, peaks)
                    sums.append(total + _pooled(left, right, _zero_unless(is_real, scales)))
                else:
                    sums.append(total + tf.add_n(tf.unstack(_zero_unless(is_real, value))))
            return first + size, failed | tf.reduce_any(fails), sums

        def flipped(totals: list[tf.Tensor]) -> list[tf.Tensor]:
            # Products are faster with the layer's inputs last, so their totals are kept that way.
            both = zip(terms, totals, strict=True)
            return [tf.transpose(t) if isinstance(term, Outer) else t for term, t in both]

        both = zip(flipped(self.zeros), merges, strict=True)
        start = 0, False, [tf.zeros_like(zero) if m is np.add else zero for zero, m in both]
        _, failed, totals = tf.while_loop(lambda first, *_: first < count, turn, start)
        for term, total in zip(terms, totals, strict=True):
            if isinstance(term, Outer):
                # A gradient that is not finite, or that overflowed on its client, shows here.
                failed |= ~tf.reduce_all(tf.abs(total) < _LARGEST_TOTAL)
        return [failed, *flipped(totals)]


def can_pool(block: Block) -> bool:
    """Whether it is worth tracing `Share.pooled`."""
    only_totals = block.results == block.totals and all(fold.merge for fold in block.folds)
    nodes = (node for program in block.programs() for node in program.nodes)
    return only_totals and any(n.op == "MatMul" and n.attrs["transpose_a"].b for n in nodes)


def _refs(outer: Outer) -> tuple[Any, Any]:
    return outer.left.ref(), outer.right.ref()


def _factors(terms: Sequence[Value]) -> list[tuple[Any, Any]]:
    return list(dict.fromkeys(_refs(each) for each in terms if isinstance(each, Outer)))


def _for_each(function: Callable[[tf.Tensor], Any], clients: tf.Tensor) -> Any:
    if clients.shape[0] == 1:
        return tf.nest.map_structure(lambda each: each[None], function(clients[0]))
    return tf.vectorized_map(function, clients, fallback_to_while_loop=False)


def _zero_unless(is_real: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    is_real = tf.reshape(is_real, [-1] + [1] * (values.shape.rank - 1))
    return tf.where(is_real, values, tf.zeros([], values.dtype))


def _hides_overflow(
    left: tf.Tensor, right: tf.Tensor, scales: tf.Tensor, peaks: tf.Tensor
) -> tf.Tensor:
    """Whether a gradient may overflow on its client, and yet be too faint in the total to show."""

    def may_overflow() -> tf.Tensor:
        norms = [tf.sqrt(tf.reduce_sum(tf.square(each))) for each in (left, right)]
        return ~tf.reduce_all(norms[0] * norms[1] * peaks < _LARGEST_TOTAL)

    all_show = tf.reduce_all(tf.abs(scales) > _FAINTEST * peaks)
    return tf.cond(all_show, lambda: tf.constant(False), may_overflow)


def _pooled(left: tf.Tensor, right: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
    """Σ scale · rightᵀ left over a group."""
    if left.shape[0] == 1:
        # Sums that differ only in their scales then share the product.
        return scales[0] * tf.matmul(right[0], left[0], transpose_a=True)
    right = tf.reshape(right * scales[:, None, None], [-1, right.shape[-1]])
    return tf.matmul(right, tf.reshape(left, [-1, left.shape[-1]]), transpose_a=True)


def _vectorises(op: tf.Operation, own: set[tf.Operation]) -> bool:
    """Whether `tf.vectorized_map` takes one of the ops that differ by client, and does it well."""
    if op.type == "StridedSlice":
        return own.isdisjoint(each.op for each in op.inputs[1:])
    is_slow = op.type.startswith(("Stateless", "While", "If", "Case", "Xla"))
    # It pads with zeros whatever the value, and rolls across the clients for an axis of -1.
    is_wrong = op.type in ("PadV2", "Roll")
    return op.type in _pfor_converter_registry and not (is_slow or is_wrong)


def _group_size(graph: tf.Graph, terms: Sequence[Value], largest: int) -> int:
    outers = [each for each in terms if isinstance(each, Outer)]
    if not outers:
        raise NotCompilableError("no gradient reaches a sum as its factors")
    needed, own = {each.op for each in graph.outputs}, {graph.inputs[0].op}
    for op in reversed(graph.get_operations()):
        needed.update(each.op for each in op.inputs if op in needed)
    for op in graph.get_operations():
        if op in needed and any(each.op in own for each in op.inputs):
            own.add(op)
    vectorises = all(_vectorises(op, own) for op in own if op.inputs)
    if not vectorises or max(each.left.shape[0] for each in outers) > MOST_POOLED_ROWS:
        return 1
    entries = max(each.shape.num_elements() for op in own for each in op.outputs)
    return max(n for n in GROUP_SIZES if n == 1 or (n <= largest and n * entries <= _GROUP_ENTRIES))
