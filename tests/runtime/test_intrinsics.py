"""Every federated operator, against TFF's runtime."""

import collections
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air

local = tff.tensorflow.computation
PAIR = collections.OrderedDict(b=tff.TensorType(np.float32, [2]), a=np.float32)
PAIRS = [collections.OrderedDict(b=[i, -i * 1.5], a=2.0**i) for i in map(float, range(5))]
INTEGERS = tff.SequenceType(np.int32)


def clients(member):
    return tff.FederatedType(member, tff.CLIENTS)


def server(member):
    return tff.FederatedType(member, tff.SERVER)


def count_to(end):
    return tf.data.Dataset.from_tensor_slices(np.arange(end, dtype=np.int32))


@pytest.fixture(scope="module")
def secure_oracle():
    return tff.backends.test.create_sync_test_cpp_execution_context()


@pytest.mark.parametrize("values", [PAIRS, PAIRS[:1], []], ids=len)
def test_reductions(values, agrees):
    @tff.federated_computation(clients(PAIR), clients(np.float32))
    def reduce(x, weight):
        return (
            tff.federated_sum(x),
            tff.federated_mean(x),
            tff.federated_mean(x, weight),
            tff.federated_min(x),
            tff.federated_max(x),
        )

    agrees(reduce, values, [1.0 + i for i in range(len(values))])


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float64, np.complex128, np.int8, np.uint32, np.int64]
)
def test_scalar_sums_keep_their_dtype(dtype, air_runtime):
    total = tff.federated_computation(tff.federated_sum, clients(dtype))(
        [dtype(n) for n in range(5)]
    )
    assert (type(total), total) == (dtype, 10)


def test_aggregate_takes_clients_in_order_from_its_zero(agrees):
    digits = local(lambda total, x: total * 10 + x, np.int32, np.int32)

    @tff.federated_computation(clients(np.int32))
    def number(x):
        return tff.federated_aggregate(x, 9, digits, digits, local(lambda x: -x, np.int32))

    with air.runtime.execution_context():
        assert number([1, 2, 3, 4]) == -91234
    agrees(number, [7])


def test_aggregate_whose_accumulator_grows(agrees):
    growing = tff.TensorType(np.int32, [None])
    append = local(lambda found, x: tf.concat([found, [x]], 0), growing, np.int32)
    join = local(lambda a, b: tf.concat([a, b], 0), growing, growing)

    @tff.federated_computation(clients(np.int32))
    def collect(x):
        empty = local(lambda: tf.zeros([0], tf.int32))()
        return tff.federated_aggregate(x, empty, append, join, local(lambda v: tf.sort(v), growing))

    assert list(agrees(collect, [3, 1, 2], compiled=False)) == [1, 2, 3]


def test_two_exchanges_and_results_at_clients(agrees):
    @tff.federated_computation(server(np.float32), clients(np.float32))
    def centre(offset, x):
        shifted = tff.federated_map(local(lambda a, b: a + b), (x, tff.federated_broadcast(offset)))
        mean = tff.federated_broadcast(tff.federated_mean(shifted))
        centred = tff.federated_map(local(lambda a, b: a - b), (shifted, mean))
        return centred, mean, tff.federated_max(centred), tff.federated_zip((x, mean))

    assert agrees(centre, 1.0, [1.0, 2.0, 6.0])[0] == [-2, -1, 3]


def test_eval_and_value(agrees):
    @tff.federated_computation(clients(np.int32))
    def constants(_):
        five = local(lambda: 5)
        return (
            tff.federated_eval(five, tff.CLIENTS),
            tff.federated_eval(five, tff.SERVER),
            tff.federated_sum(tff.federated_value(2, tff.CLIENTS)),
            tff.federated_value((1.5, True), tff.SERVER),
        )

    assert agrees(constants, [0, 0, 0])[2] == 6


def test_default_number_of_clients():
    count = tff.federated_computation(
        lambda: tff.federated_sum(tff.federated_value(1, tff.CLIENTS))
    )
    with air.runtime.execution_context(default_num_clients=7):
        assert count() == 7


@pytest.mark.parametrize("name", ["federated_select", "federated_secure_select"])
def test_select(name, agrees, secure_oracle):
    table = tff.TensorType(np.float32, [4, 2])
    row = local(lambda rows, key: collections.OrderedDict(a=key, z=rows[key]), table, np.int32)
    total = local(lambda rows: rows.reduce(0.0, lambda t, r: 2 * t + r["z"][1]))

    @tff.federated_computation(server(table), clients(tff.TensorType(np.int32, [3])))
    def select(rows, keys):
        chosen = getattr(tff, name)(keys, tff.federated_value(3, tff.SERVER), rows, row)
        return tff.federated_map(total, chosen)

    rows = np.arange(8, dtype=np.float32).reshape(4, 2)
    assert agrees(select, rows, [[0, 1, 3], [2, 2, 0]], oracle=secure_oracle) == [17, 31]


def test_selected_rows_come_back_as_data_sets(air_runtime):
    row = local(lambda rows, key: rows[key], tff.TensorType(np.str_, [3]), np.int32)

    @tff.federated_computation(
        server(row.type_signature.parameter[0]), clients(tff.TensorType(np.int32, [2]))
    )
    def select(rows, keys):
        return tff.federated_select(keys, tff.federated_value(2, tff.SERVER), rows, row)

    chosen = select(["a", "b", "c"], [[2, 0], [1, 1]])
    assert [list(each.as_numpy_iterator()) for each in chosen] == [[b"c", b"a"], [b"b", b"b"]]


def test_secure_sums(agrees, secure_oracle):
    @tff.federated_computation(clients((np.int32, tff.TensorType(np.int64, [2]))))
    def sums(x):
        return (
            tff.federated_secure_sum(x, (7, np.int64(9))),
            tff.federated_secure_sum_bitwidth(x, (3, np.int64(4))),
            tff.backends.mapreduce.federated_secure_modular_sum(x, (5, np.int64(7))),
        )

    agrees(sums, [(7, [0, 9]), (3, [4, 9]), (6, [1, 2])], oracle=secure_oracle)


@pytest.mark.parametrize("bad", [8, -1])
@pytest.mark.parametrize(
    "secure_sum",
    [lambda x: tff.federated_secure_sum(x, 7), lambda x: tff.federated_secure_sum_bitwidth(x, 3)],
)
def test_secure_sums_check_their_range(secure_sum, bad, air_runtime):
    total = tff.federated_computation(secure_sum, clients(np.int32))
    assert total([7, 0, 1]) == 8
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"between 0 and.*\[7\].*\[{bad}\]"):
        total([7, bad, 1])


def test_a_modular_sum_does_not_overflow(air_runtime):
    modulus, values = 2**31 - 1, [2**31 - 2, 2**31 - 5, 2**30, -3]
    total = tff.federated_computation(
        lambda x: tff.backends.mapreduce.federated_secure_modular_sum(x, modulus), clients(np.int32)
    )
    assert total(values) == sum(values) % modulus


def test_sequence_operators(agrees):
    element = collections.OrderedDict(z=np.int32, a=np.float32)
    widen = local(lambda n: collections.OrderedDict(z=n * n, a=tf.cast(n, tf.float32)), np.int32)
    step = local(lambda t, e: t * 0.5 + e["a"] - tf.cast(e["z"], tf.float32), np.float32, element)

    @tff.federated_computation(INTEGERS)
    def fold(numbers):
        return tff.sequence_reduce(tff.sequence_map(widen, numbers), 1.0, step)

    agrees(fold, count_to(5))
    agrees(fold, [4, 2])
    agrees(fold, count_to(0), compiled=None)


def test_sequence_operators_at_clients(air_runtime):
    @tff.federated_computation(clients(INTEGERS))
    def sums(numbers):
        doubled = tff.sequence_map(local(lambda n: 2 * n, np.int32), numbers)
        return tff.sequence_sum(doubled)

    assert sums([count_to(4), count_to(0), count_to(2)]) == [12, 0, 2]
    assert air.runtime.explain(sums).compiled


def test_a_sequence_reduced_by_a_federated_op(air_runtime):
    @tff.federated_computation(INTEGERS, clients(np.int32))
    def rounds(factors, x):
        @tff.federated_computation(server(np.int32), np.int32)
        def one_round(total, factor):
            given = x, tff.federated_broadcast(total), tff.federated_value(factor, tff.CLIENTS)
            return tff.federated_sum(tff.federated_map(local(lambda a, b, c: a * c + b), given))

        return tff.sequence_reduce(factors, tff.federated_value(1, tff.SERVER), one_round)

    assert rounds([1, 10], [2, 3]) == 5 * 10 + 2 * (5 + 2)


class Point(NamedTuple):
    y: object
    x: object


def test_results_keep_their_containers(agrees):
    @local(np.float32)
    def nested(x):
        return [Point(x, (x, [])), collections.OrderedDict(z=x > 0, a=tf.cast(x, tf.float64))]

    agrees(
        tff.federated_computation(lambda x: tff.federated_map(nested, x), clients(np.float32)),
        [1.0],
    )


def test_strings(agrees):
    @tff.federated_computation(clients(np.str_))
    def lengths(words):
        loud = tff.federated_map(local(lambda w: tf.strings.split(tf.strings.upper(w))), words)
        return words, loud, tff.federated_sum(tff.federated_map(local(lambda w: tf.size(w)), loud))

    assert agrees(lengths, ["two words", "one"], compiled=False)[2] == 3


def test_unknown_shapes(agrees):
    positive = local(lambda x: x[x > 0], tff.TensorType(np.float32, [None]))
    each = tff.federated_computation(
        lambda x: tff.federated_map(positive, x), clients(positive.type_signature.parameter)
    )
    agrees(each, [[1.0, -2.0, 3.0], [], [4.0]], compiled=False)


def test_sparse_and_ragged_values(agrees):
    @local(tff.TensorType(np.int32, [3]))
    def totals(x):
        pairs = tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense([x]), [x]))
        ragged = pairs.map(lambda sparse, row: (sparse, tf.ragged.range(row)))
        return ragged.reduce(
            tf.zeros_like(x), lambda t, e: t + tf.sparse.to_dense(e[0]) + tf.reduce_sum(e[1], 1)
        )

    each = tff.federated_computation(
        lambda x: tff.federated_map(totals, x), clients(totals.type_signature.parameter)
    )
    assert list(agrees(each, [[3, 0, 2], [0, 0, 0]], compiled=False)[0]) == [6, 0, 3]


def test_a_computation_as_an_argument(agrees):
    double = local(lambda x: 2 * x, np.int32)
    twice = tff.federated_computation(lambda f, x: f(f(x)), double.type_signature, np.int32)
    with air.runtime.execution_context():
        assert twice(double, 3) == 12
        assert twice(local(lambda x: x + 1, np.int32), 3) == 5


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (([1.0], [count_to(1)] * 2), ValueError, "cardinalities.*1 vs 2"),
        ((1.0, [count_to(1)]), TypeError, "list with an entry for each client"),
        ((["1"], [count_to(1)]), TypeError, "float32, found one of <class 'str'>"),
        (([[1.0]], [count_to(1)]), TypeError, r"shape \(1,\)"),
        (([1.0], [tf.data.Dataset.range(1)]), TypeError, r"int32\*, found int64\*"),
        (([1.0], [3]), TypeError, "Expected a data set"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, cause, air_runtime):
    both = tff.federated_computation(lambda x, y: x, clients(np.float32), clients(INTEGERS))
    with pytest.raises(error, match=cause):
        both(*arguments)
