"""Branches and loops, with the tracer's mutable state threaded through them."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Function, Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import (
    Cell,
    NotCompilableError,
    Outer,
    TensorList,
    Unavailable,
    Value,
    as_tensor,
    as_tensors,
    check_available,
    form_of,
    is_storable,
    like,
    storage,
)

Body = Callable[[list[Value]], list[Value]]

# Branches made only of these cost less to compute than to jump over, and then they fuse.
_CHEAP_OPS = {"_Arg", "Const", "Identity", "NoOp", "ZerosLike", "Fill", "Shape", "Assert"}
_NOT_A_TENSOR = "a branch gives a data set, a list, an optional value or a resource"


def reachable_cells(tracer: Tracer, inputs: Sequence[Value]) -> list[Cell]:
    """The state that a function of `inputs` can change."""
    cells = [tracer.draws, tracer.failed, *(each for each in inputs if isinstance(each, Cell))]
    return list(dict.fromkeys(cells))


def with_state(tracer: Tracer, cells: Sequence[Cell], body: Body) -> Body:
    """Makes `body` pure: the cells' values follow its arguments, and its results."""

    def pure(values: list[Value]) -> list[Value]:
        outer = tracer.state
        tracer.state = dict(outer)
        try:
            results = body(restore_state(tracer, cells, values))
            return [*results, *(tracer.state[cell] for cell in cells)]
        finally:
            tracer.state = outer

    return pure


def restore_state(tracer: Tracer, cells: Sequence[Cell], values: Sequence[Value]) -> list[Value]:
    """Puts the last of `values` in the cells, and returns the others."""
    tracer.state.update(zip(cells, values[-len(cells) :], strict=True))
    return list(values[: -len(cells)])


def loop(
    tracer: Tracer,
    condition: Callable[[list[Value]], Value],
    body: Body,
    initial: Sequence[Value],
    cells: Sequence[Cell],
) -> list[Value]:
    """`while condition(values): values = body(values)`, where `body` may change `cells`."""
    start = [*initial, *(tracer.state[cell] for cell in cells)]
    untouched: set[int] = set()

    def wrapped(tensors: Sequence[tf.Tensor]) -> list[Value]:
        return [like(*pair) for pair in zip(start, tensors, strict=True)]

    def goes_on(*tensors: tf.Tensor) -> tf.Tensor:
        before = wrapped(tensors)
        holds, *after = with_state(tracer, cells, lambda values: [condition(values)])(before)
        if any(old is not new for old, new in zip(before[len(initial) :], after, strict=True)):
            raise NotCompilableError("a loop's condition has side effects")
        return as_tensor(holds)

    def step(*tensors: tf.Tensor) -> list[tf.Tensor]:
        before = wrapped(tensors)
        tracer.loops += 1
        results = with_state(tracer, cells, body)(before)
        tracer.loops -= 1
        untouched.update(i for i, result in enumerate(results) if result is before[i])
        if tracer.compiled and [*map(form_of, results)] != [*map(form_of, start)]:
            raise NotCompilableError("a value changes shape inside a loop")
        return [storage(each) for each in results]

    invariants = None if tracer.compiled else [tf.TensorShape(None)] * len(start)
    tensors = [storage(each) for each in start]
    ends = tf.while_loop(goes_on, step, tensors, invariants, parallel_iterations=1)
    # Besides keeping known values known: TensorFlow's constant propagation for XLA loses a loop
    # that is fed a constant through another loop.
    after = [start[i] if i in untouched else end for i, end in enumerate(wrapped(ends))]
    return restore_state(tracer, cells, after)


@rule("While", "StatelessWhile", plain=True)
def _while(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    (condition,), (body,) = node.functions["cond"], node.functions["body"]
    cells = reachable_cells(tracer, inputs)
    changing = [
        i
        for i, kind in enumerate(node.dtypes)
        if kind != tf.resource and not body.returns_argument(i)
    ]
    passes = _guess_passes(condition, inputs)
    if tracer.compiled and not all(is_storable(inputs[i]) for i in changing):
        inputs = [
            dataclasses.replace(v, capacity=v.capacity or passes)
            if isinstance(v, TensorList)
            else v
            for v in inputs
        ]
        inputs = _with_shaped_lists(tracer, body, inputs, changing, cells)
        changing = [i for i in changing if not isinstance(inputs[i], Unavailable)]

    def carried(values: list[Value]) -> list[Value]:
        parts = [part for i in changing for part in _parts(values[i])]
        for part in parts:
            check_available(part)
        if [_kind(values[i]) for i in changing] != [_kind(inputs[i]) for i in changing]:
            raise NotCompilableError("a tensor list changes its kind of entries inside a loop")
        return parts

    def merged(parts: list[Value]) -> list[Value]:
        rest = iter(parts)
        return [_from_parts(v, rest) if i in changing else v for i, v in enumerate(inputs)]

    def goes_on(parts: list[Value]) -> Value:
        # A plain trace keeps the condition's variables, but cannot count its random draws.
        asked = tracer if tracer.compiled else Tracer(compiled=False, key=None)
        (holds,) = asked.call(condition, merged(parts))
        # Where TensorFlow would have raised, a loop without a counter may never end.
        return as_tensor(holds) & ~tracer.has_failed() if tracer.compiled and not passes else holds

    def step(parts: list[Value]) -> list[Value]:
        return carried(tracer.call(body, merged(parts)))

    return merged(loop(tracer, goes_on, step, carried(inputs), cells))


def _parts(value: Value) -> list[Value]:
    """What a loop carries of a value: of a list, the fields that are not known beforehand."""
    if not isinstance(value, TensorList):
        return [value]
    return [getattr(value, name) for name in _changing_fields(value)]


def _from_parts(model: Value, parts: Iterator[Value]) -> Value:
    if not isinstance(model, TensorList):
        return next(parts)
    return dataclasses.replace(model, **{name: next(parts) for name in _changing_fields(model)})


def _changing_fields(items: TensorList) -> list[str]:
    fields = {"length": isinstance(items.length, tf.Tensor), "stack": items.stack is not None}
    return [name for name, changes in fields.items() if changes]


def _kind(value: Value) -> Hashable:
    if not isinstance(value, TensorList):
        return None
    length = int(value.length) if isinstance(value.length, np.ndarray) else None
    return length, value.stack is None, id(value.same)


def _guess_passes(condition: Function, inputs: list[Value]) -> int:
    """How often a loop on `counter < limit` runs, or 0. A list checks the guess as it fills."""
    known: list[Value] = [*inputs, *(node.value for node in condition.nodes[len(inputs) :])]
    guesses = []
    for node in condition.nodes:
        operands = [known[place] for place, _ in node.inputs]
        if node.op == "Less" and all(map(_is_known_count, operands)):
            guesses.append(int(operands[1]) - int(operands[0]))
    return max(min(guesses, default=0), 0)


def _is_known_count(value: Value) -> bool:
    is_scalar = isinstance(value, np.ndarray) and not value.ndim
    return is_scalar and value.dtype.kind in "iuf" and bool(np.isfinite(value))


def _with_shaped_lists(
    tracer: Tracer, body: Function, inputs: list[Value], changing: list[int], cells: list[Cell]
) -> list[Value]:
    """Traces one pass, only to learn what the loop's empty lists will hold."""
    unknown = [
        like(v, storage(v)) if i in changing and is_storable(v) else v for i, v in enumerate(inputs)
    ]
    state = [like(tracer.state[cell], storage(tracer.state[cell])) for cell in cells]
    after = with_state(tracer, cells, lambda values: tracer.call(body, values))(unknown + state)
    shaped = list(inputs)
    for i in changing:
        old, new = inputs[i], after[i]
        if isinstance(new, Unavailable):
            shaped[i] = new
        elif isinstance(old, TensorList):
            length = old.length if new.length is old.length else as_tensor(old.length)
            stack, same = old.stack, old.same
            if stack is None and same is None:
                same = new.same
                if new.stack is not None:
                    stack = like(new.stack, tf.zeros_like(storage(new.stack)))
            shaped[i] = TensorList(old.capacity, length, stack, same)
    return shaped


@rule("If", "StatelessIf", plain=True)
def _if(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    branches = [*node.functions["else_branch"], *node.functions["then_branch"]]
    holds, *arguments = inputs
    if isinstance(holds, np.ndarray):
        return tracer.call(branches[bool(holds)], arguments)
    holds = tf.reshape(tf.cast(as_tensor(holds), tf.bool), [])
    if tracer.compiled and all(n.op in _CHEAP_OPS for each in branches for n in each.nodes):
        return _select(tracer, holds, branches, arguments)
    return _branch(tracer, node, lambda fns: tf.cond(holds, fns[1], fns[0]), branches, arguments)


@rule("Case", "StatelessCase", plain=True)
def _case(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    choose = functools.partial(tf.switch_case, as_tensor(inputs[0]))
    return _branch(tracer, node, choose, node.functions["branches"], inputs[1:])


def _outcome(
    tracer: Tracer, function: Function, arguments: list[Value], cells: Sequence[Cell]
) -> list[Value]:
    """One branch's results, then the state that it leaves."""
    pure = with_state(tracer, cells, lambda _: tracer.call(function, arguments))
    return pure([tracer.state[cell] for cell in cells])


def _joined(options: Sequence[Value], choose: Callable[[], tf.Tensor]) -> Value:
    """What a result is after the branches meet, given what it is in each."""
    first = options[0]
    if all(each is first for each in options):
        return first
    if all(isinstance(each, np.ndarray) and np.array_equal(each, first) for each in options):
        return first
    for each in options:
        if not is_storable(each):
            return each if isinstance(each, Unavailable) else Unavailable(_NOT_A_TENSOR)
    return like(first, choose())


def _check_alike(options: Sequence[Value]) -> None:
    if all(map(is_storable, options)) and len(set(map(form_of, options))) > 1:
        raise NotCompilableError("a value's shape depends on a branch")


def _select(
    tracer: Tracer, holds: tf.Tensor, branches: Sequence[Function], arguments: list[Value]
) -> list[Value]:
    cells = reachable_cells(tracer, arguments)

    def selected(no: Value, yes: Value) -> Value:
        _check_alike([no, yes])
        if isinstance(yes, Outer) and yes is not no:
            return tracer.op("SelectV2", [holds, yes, no], yes.scale.dtype)
        return _joined([no, yes], lambda: tf.where(holds, storage(yes), storage(no)))

    outcomes = [_outcome(tracer, function, arguments, cells) for function in branches]
    return restore_state(tracer, cells, list(map(selected, *outcomes)))


def _branch(
    tracer: Tracer,
    node: Node,
    choose: Callable[[list[Callable[[], list[tf.Tensor]]]], list[tf.Tensor]],
    branches: Sequence[Function],
    arguments: list[Value],
) -> list[Value]:
    cells = reachable_cells(tracer, arguments)
    outcomes: list[list[Value]] = []

    def traced(function: Function) -> list[tf.Tensor]:
        values = _outcome(tracer, function, arguments, cells)
        outcomes.append(values)
        if not tracer.compiled:
            return as_tensors(values)
        for options in zip(*outcomes, strict=True):
            _check_alike(options)
        return [storage(each) if is_storable(each) else tf.constant(0) for each in values]

    chosen = choose([functools.partial(traced, function) for function in branches])
    joined = [
        _joined(options, functools.partial(chosen.__getitem__, i))
        for i, options in enumerate(zip(*outcomes, strict=True))
    ]
    return restore_state(tracer, cells, joined)
