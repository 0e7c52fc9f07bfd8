"""TFF's federated and sequence operators, as steps."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tff_air.runtime.planner import Intrinsic, Planner, Symbol, leaves, new_symbol
from tff_air.runtime.slots import LINE_UP_OP_NAME
from tff_air.runtime.steps import Block, Fold, Leaf, LineUp, ServerLoop, component_order, leaf_types
from tff_air.runtime.tracing import Tracer, checks, control_flow, extrema, sequences
from tff_air.runtime.tracing.values import Value, as_tensors
from tff_air.stack import federated

Signature: TypeAlias = federated.FunctionType
_WIDEST_SECURE_SUM = 62  # bits, as in TFF's test backend


def _each(
    planner: Planner, name: str, function: Callable[..., tf.Tensor], first: Symbol, *others: Symbol
) -> Symbol:
    """Applies `function(tracer, *tensors)` leaf by leaf. A lone leaf in `others` meets them all."""
    if isinstance(first, tuple):
        spread = [each if isinstance(each, tuple) else (each,) * len(first) for each in others]
        groups = zip(first, *spread, strict=True)
        return tuple(_each(planner, name, function, *group) for group in groups)

    def trace(tracer: Tracer, inputs: list[Value]) -> list[Value]:
        return [function(tracer, *as_tensors(inputs))]

    return planner.add(name, trace, (first, *others), first.type)


def _add(tracer: Tracer, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.add(x, y)


def _multiply(tracer: Tracer, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x * tf.cast(y, x.dtype)


def _divide(tracer: Tracer, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x / tf.cast(y, x.dtype)


def _cast(planner: Planner, value: Symbol, dtypes: Symbol) -> Symbol:
    """Casts each leaf to the dtype at the same index of `dtypes`, at the leaf's placement."""

    def cast(leaf: Leaf, dtype: tf.DType) -> Leaf:
        def trace(tracer: Tracer, inputs: list[Value]) -> list[Value]:
            return [tf.cast(*as_tensors(inputs), dtype)]

        if leaf.spec.dtype == dtype:
            return leaf
        result_type = federated.TensorType(dtype.as_numpy_dtype, leaf.type.shape)
        with planner.placed(planner.at_clients or leaf.per_client):
            return planner.add(("cast", dtype.name), trace, leaf, result_type)

    return tf.nest.map_structure(cast, value, dtypes)


def _widen(planner: Planner, value: Symbol) -> Symbol:
    """Casts 16-bit floats to float32. A float16 sum of ones stops at 2,048, a bfloat16 at 256."""

    def get_accumulator_dtype(leaf: Leaf) -> tf.DType:
        return tf.float32 if leaf.spec.dtype in (tf.float16, tf.bfloat16) else leaf.spec.dtype

    return _cast(planner, value, tf.nest.map_structure(get_accumulator_dtype, value))


def _cast_like(planner: Planner, value: Symbol, template: Symbol) -> Symbol:
    return _cast(planner, value, tf.nest.map_structure(lambda leaf: leaf.spec.dtype, template))


def _unchanged(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    return arg


def _map(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    function, value = arg
    with planner.placed(at_clients=not signature.result.all_equal):
        return function(value)


def _eval(planner: Planner, signature: Signature, function: Symbol) -> Symbol:
    return _map(planner, signature, (function, ()))


def _fresh(symbol: Symbol) -> Symbol:
    return tf.nest.map_structure(lambda leaf: Leaf(leaf.type), symbol)


def _fold(
    planner: Planner,
    accumulate: Symbol,
    zero: Symbol,
    value: Symbol,
    total: Symbol,
    merge: np.ufunc | None = None,
) -> Symbol:
    parameter = _fresh(total), _fresh(value)
    block = planner.block(accumulate, parameter)
    captured = block.parameters[len(leaves(parameter)) :]
    fold = Fold(block, leaves(zero), leaves(value), captured, leaves(total), merge)
    planner.steps.append(fold)
    return total


def _aggregate(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    # TFF's runtime, too, runs one accumulator through all clients and never merges.
    value, zero, accumulate, _, report = arg
    total = _fold(planner, accumulate, zero, value, new_symbol(signature.parameter[2].result))
    fold = planner.steps[-1]
    assert isinstance(fold, Fold)
    if any(program.has_op_named(LINE_UP_OP_NAME) for program in fold.accumulate.programs()):
        planner.steps[-1] = LineUp(fold.values, fold.outputs)
    return report(total)


def _reduce_clients(planner: Planner, value: Symbol, merge: np.ufunc = np.add) -> Symbol:
    """A sum, minimum or maximum, which groups of clients can take apart."""
    combine = {"add": _add, "minimum": extrema.minimum, "maximum": extrema.maximum}[merge.__name__]

    def start(leaf: Leaf) -> Leaf:
        dtype = leaf.spec.dtype
        neutral = 0 if merge is np.add else dtype.max if merge is np.minimum else dtype.min
        return planner.constant(neutral, leaf.type)

    def accumulate(pair: Symbol) -> Symbol:
        return _each(planner, merge.__name__, combine, *pair)

    return _fold(
        planner, accumulate, tf.nest.map_structure(start, value), value, _fresh(value), merge
    )


def _reduction(merge: np.ufunc, planner: Planner, signature: Signature, value: Symbol) -> Symbol:
    return _reduce_clients(planner, value, merge)


def _sum(planner: Planner, signature: Signature, value: Symbol) -> Symbol:
    return _cast_like(planner, _reduce_clients(planner, _widen(planner, value)), value)


def _weighted_mean(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    value, weight = _widen(planner, arg)
    with planner.placed(at_clients=True):
        weighted = _each(planner, "multiply", _multiply, value, weight)
    sums = _reduce_clients(planner, (weighted, weight))
    return _cast_like(planner, _each(planner, "divide", _divide, *sums), arg[0])


def _mean(planner: Planner, signature: Signature, value: Symbol) -> Symbol:
    one = planner.constant(1, federated.TensorType(np.int64))
    sums = _reduce_clients(planner, (_widen(planner, value), one))
    return _cast_like(planner, _each(planner, "divide", _divide, *sums), value)


def _plus(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    with planner.placed(planner.at_clients or any(leaf.per_client for leaf in leaves(arg))):
        return _each(planner, "add", _add, *arg)


def _in_range(tracer: Tracer, value: tf.Tensor, largest: tf.Tensor) -> tf.Tensor:
    wide, largest = tf.cast(value, tf.int64), tf.cast(largest, tf.int64)
    message = "A client's value for a secure sum must lie between 0 and"
    checks.require(tracer, (wide >= 0) & (wide <= largest), [message, largest, "found", value])
    return value


def _largest_of(tracer: Tracer, value: tf.Tensor, bitwidth: tf.Tensor) -> tf.Tensor:
    bitwidth = tf.cast(bitwidth, tf.int64)
    message = f"A secure sum takes at most {_WIDEST_SECURE_SUM} bits, found"
    checks.require(tracer, bitwidth <= _WIDEST_SECURE_SUM, [message, bitwidth])
    return _in_range(tracer, value, tf.bitwise.left_shift(tf.ones_like(bitwidth), bitwidth) - 1)


def _secure_sum(
    check: Callable[..., tf.Tensor], planner: Planner, signature: Signature, arg: Symbol
) -> Symbol:
    with planner.placed(at_clients=True):
        checked = _each(planner, check.__name__, check, *arg)
    return _reduce_clients(planner, checked)


def _modular_sum(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    value, modulus = arg

    def add(tracer: Tracer, total: tf.Tensor, term: tf.Tensor, modulus: tf.Tensor) -> tf.Tensor:
        # Subtracting keeps every partial result inside the dtype.
        modulus = tf.cast(modulus, total.dtype)
        return (total - (modulus - term % modulus)) % modulus

    zero = tf.nest.map_structure(lambda leaf: planner.constant(0, leaf.type), value)

    def accumulate(pair: Symbol) -> Symbol:
        return _each(planner, "add modulo", add, *pair, modulus)

    return _fold(planner, accumulate, zero, value, _fresh(value))


def _dtypes(element: federated.Type) -> list[tf.DType]:
    dtypes = [Leaf(each).spec.dtype for each in leaf_types(element)]
    return [dtypes[i] for i in component_order(element)]


def _as_leaves(components: Sequence[Value], element: federated.Type) -> list[Value]:
    return [components[i] for i in np.argsort(component_order(element))]


def _map_elements(
    planner: Planner, function: Symbol, sequence: Leaf, result: federated.SequenceType
) -> Symbol:
    element = sequence.type.element
    parameter = new_symbol(element)
    block = planner.block(function, parameter)

    def trace(tracer: Tracer, inputs: list[Value]) -> list[Value]:
        def each(inner: Tracer, components: list[Value]) -> list[Value]:
            results = block.trace(inner, [*_as_leaves(components, element), *inputs[1:]])
            return [results[i] for i in component_order(result.element)]

        return [sequences.mapped(tracer, inputs[0], _dtypes(element), each)]

    inputs = sequence, block.parameters[len(leaves(parameter)) :]
    return planner.add(("map", str(element), str(result)), trace, inputs, result, [block])


def _sequence_map(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    function, sequence = arg
    return _map_elements(planner, function, sequence, signature.result)


def _select(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    keys, _, database, select = arg
    key_sequence = federated.SequenceType(keys.type.dtype)
    with planner.placed(at_clients=True):
        keys = planner.add("slices", lambda t, k: [sequences.slices(t, k)], keys, key_sequence)
        return _map_elements(
            planner, lambda key: select((database, key)), keys, signature.result.member
        )


def _sequence_reduce(planner: Planner, signature: Signature, arg: Symbol) -> Symbol:
    return _reduce_elements(planner, signature.result, *arg)


def _reduce_elements(
    planner: Planner, result_type: federated.Type, sequence: Leaf, zero: Symbol, op: Symbol
) -> Symbol:
    element = sequence.type.element
    state = new_symbol(result_type)
    parameter = state, new_symbol(element)
    block = planner.block(op, parameter)
    inputs = [sequence, *leaves(zero), *block.parameters[len(leaves(parameter)) :]]
    if block.is_local and not any(leaf.per_client for leaf in leaves(state)):
        trace = functools.partial(_trace_reduce, block, element)
        return planner.add(("reduce", str(element)), trace, inputs, result_type, [block])
    result = new_symbol(result_type)
    planner.steps.append(ServerLoop(block, inputs, leaves(result)))
    return result


def _trace_reduce(
    block: Block, element: federated.Type, tracer: Tracer, inputs: list[Value]
) -> list[Value]:
    zero, captured = inputs[1 : 1 + len(block.results)], inputs[1 + len(block.results) :]

    def step(state: list[Value], components: list[Value]) -> list[Value]:
        return block.trace(tracer, [*state, *_as_leaves(components, element), *captured])

    cells = control_flow.reachable_cells(tracer, [])
    return sequences.reduce(tracer, inputs[0], _dtypes(element), zero, step, cells)


def _sequence_sum(planner: Planner, signature: Signature, sequence: Symbol) -> Symbol:
    def add(pair: Symbol) -> Symbol:
        return _each(planner, "add", _add, *_widen(planner, pair))

    template = new_symbol(signature.result)
    zero = _widen(planner, tf.nest.map_structure(lambda x: planner.constant(0, x.type), template))
    total_type = federated.to_type(tf.nest.map_structure(lambda leaf: leaf.type, zero))
    return _cast_like(planner, _reduce_elements(planner, total_type, sequence, zero, add), template)


INTRINSICS: dict[str, Intrinsic] = {
    "federated_aggregate": _aggregate,
    "federated_apply": _map,
    "federated_broadcast": _unchanged,
    "federated_eval_at_clients": _eval,
    "federated_eval_at_server": _eval,
    "federated_map": _map,
    "federated_map_all_equal": _map,
    "federated_max": functools.partial(_reduction, np.maximum),
    "federated_mean": _mean,
    "federated_min": functools.partial(_reduction, np.minimum),
    "federated_secure_modular_sum": _modular_sum,
    "federated_secure_select": _select,
    "federated_secure_sum": functools.partial(_secure_sum, _in_range),
    "federated_secure_sum_bitwidth": functools.partial(_secure_sum, _largest_of),
    "federated_select": _select,
    "federated_sum": _sum,
    "federated_value_at_clients": _unchanged,
    "federated_value_at_server": _unchanged,
    "federated_weighted_mean": _weighted_mean,
    "federated_zip_at_clients": _unchanged,
    "federated_zip_at_server": _unchanged,
    "generic_plus": _plus,
    "sequence_map": _sequence_map,
    "sequence_reduce": _sequence_reduce,
    "sequence_sum": _sequence_sum,
}
