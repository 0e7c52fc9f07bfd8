"""Rare programs that compiled code could silently get wrong."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.runtime import client_loops

Dataset = tf.data.Dataset
ROWS = tff.SequenceType(tff.TensorType(np.float32, [None, 3]))
NUMBERS = tff.SequenceType(np.float32)
unconverted = tf.autograph.experimental.do_not_convert


def at_clients(function, member, then=lambda values: values):
    mapped = tff.tensorflow.computation(lambda x: function(x), member)
    return tff.federated_computation(
        lambda x: then(tff.federated_map(mapped, x)), tff.FederatedType(member, tff.CLIENTS)
    )


def type_of(array):
    return tff.TensorType(array.dtype, array.shape)


def gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def size(batch):
    return tf.shape(batch)[0]


def dilated(x):
    kernel = tf.reshape(tf.range(2.0) - 0.3, [1, 2, 1, 1])
    return tf.nn.atrous_conv2d(tf.reshape(x, [-1, 1, 3, 1]), kernel, 2, "SAME")[:, 0, :, 0] * x


SHORT_BATCHES = {
    "dilated convolution": (lambda x: dilated(x) * gradient(dilated, x), True),
    "all pairs": (lambda x: tf.einsum("bd,cd->b", x, x), False),
    "each with itself": (lambda x: tf.einsum("bd,bd->b", x, x), True),
    "under an ellipsis": (lambda x: tf.einsum("...d,...ed->...", x, x[:, None]), True),
    "gradient of the last": (lambda x: x * gradient(lambda x: x[-1], x), False),
    "window to the end": (lambda x: tf.slice(tf.range(6.0), [6 - size(x)], [size(x)]), False),
    "noise by column": (
        lambda x: tf.transpose(x) * tf.random.stateless_uniform([3, size(x)], [1, 2]),
        False,
    ),
    "noise by row": (lambda x: x * tf.random.stateless_uniform([1, size(x), 3], [1, 2]), True),
    "bias by example": (lambda x: tf.raw_ops.BiasAddGrad(out_backprop=tf.transpose(x)) + 1, False),
}


@pytest.mark.parametrize("name", SHORT_BATCHES)
def test_padding_never_counts(name, agrees):
    function, compiled = SHORT_BATCHES[name]
    add = unconverted(lambda total, batch: total + tf.reduce_sum(function(batch)))
    rows = np.random.default_rng(0).normal(size=(11, 3)).astype(np.float32)
    data = [Dataset.from_tensor_slices(rows[:n]).batch(4) for n in (11, 6)]
    agrees(at_clients(lambda d: d.reduce(0.0, add), ROWS), data, compiled=compiled)


def fingerprint(numbers):
    return numbers.reduce(0.0, lambda total, x: 0.9 * total + x)


def unrolled_epochs(numbers):
    return tf.stack([fingerprint(numbers) for _ in range(3)])


@tf.function
def looped_epochs(numbers):
    totals = tf.zeros(3)
    for epoch in tf.range(3):
        for x in iter(numbers):
            totals += tf.one_hot(epoch, 3) * (x - 0.1 * totals)
    return totals


@pytest.mark.parametrize("epochs", [unrolled_epochs, looped_epochs])
def test_every_pass_over_a_data_set_is_a_new_one(epochs, air_runtime):
    each, numbers = at_clients(epochs, NUMBERS), Dataset.from_tensor_slices(tf.range(30.0))
    for changing in numbers.shuffle(30), numbers.map(lambda x: tf.random.normal([])):
        assert len(set(each([changing])[0])) == 3
    assert len(set(each([numbers])[0])) == 1
    assert air.runtime.explain(each).compiled


def test_one_pass_over_each_of_two_shuffles_is_compiled(air_runtime):
    both = at_clients(lambda pair: [*map(fingerprint, pair)], tff.to_type((NUMBERS, NUMBERS)))
    numbers = Dataset.from_tensor_slices(tf.range(30.0)).shuffle(30)
    assert len(set(both([(numbers, numbers)])[0])) == 2
    assert air.runtime.explain(both).compiled


@pytest.mark.parametrize(
    "stop",
    [
        lambda d: d.take_while(lambda x: x < 3),
        lambda d: Dataset.zip((d, Dataset.range(3))).map(lambda x, _: x),
    ],
)
def test_an_endless_data_set_is_not_read_to_its_end(stop, agrees):
    endless = Dataset.from_tensor_slices(tf.range(5.0)).repeat()
    agrees(at_clients(lambda d: fingerprint(stop(d)), NUMBERS), [endless], compiled=False)


def test_data_sets_of_other_dtypes_share_no_code(air_runtime):
    for dtype in np.float32, np.int32:
        ignore = at_clients(lambda _: tf.constant(3.0), tff.SequenceType(dtype))
        assert ignore([Dataset.from_tensor_slices(np.ones(2, dtype))]) == [3]


def test_a_failed_assertion_ends_its_loop(air_runtime):
    @tf.function
    def halvings(x):
        while x > 1:
            tf.debugging.assert_less(x, np.inf, "diverged")
            x /= 2
        return x

    each = at_clients(halvings, np.float32)
    assert each([6.0]) == [0.75]
    assert air.runtime.explain(each).compiled
    with pytest.raises(tf.errors.InvalidArgumentError, match="diverged"):
        each([np.inf])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.slice(x, x[:1], [2]), "Expected size"),
        (tf.math.invert_permutation, "duplicated"),
    ],
)
def test_bad_indices_raise(function, message, air_runtime):
    good = np.array([1, 2, 0], np.int32)
    each = at_clients(function, type_of(good))
    np.testing.assert_array_equal(each([good])[0], function(good))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        each([np.full(3, 2, np.int32)])


def pairs(first, second, dtype):
    return np.array(list(itertools.product(first, second)), dtype).T


def steep_gradients(x):
    ops = tf.raw_ops.SqrtGrad, tf.raw_ops.RsqrtGrad, tf.raw_ops.ReciprocalGrad
    return [op(y=x[0], dy=x[1]) for op in ops]


SCORES = np.array([[1, np.nan, 3], [np.nan] * 3, [0, 1, np.nan], [np.inf, 0, 1], [3, 2, 1]], "f")
EDGES = {
    "real slopes": (steep_gradients, pairs([0, 2, np.inf], [0, -3], np.float32)),
    "complex slopes": (steep_gradients, pairs([1j, 0.5j - 2], [0, 3 - 4j], np.complex64)),
    "selu": (lambda x: gradient(tf.nn.selu, x), np.array([-1, 0, 1], np.float32)),
    "shifts": (
        lambda x: [tf.bitwise.left_shift(x[0], x[1]), tf.bitwise.right_shift(x[0], x[1])],
        pairs([1, -7], [-1, 3, 32, 40], np.int32),
    ),
    "high powers": (lambda x: x[0] ** x[1], pairs([0, -1], [3, 64], np.int32)),
    "winners": (lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)], SCORES),
    "hits": (lambda x: [tf.math.in_top_k([y] * 5, x, 2) for y in (-1, 0, 3)], SCORES),
    "normal tail": (tf.math.ndtri, np.array([1e-10, 0.3], np.float32)),
    "complex branch": (tf.acosh, np.array([0.5j - 2], np.complex64)),
}


@pytest.mark.parametrize("name", EDGES)
def test_edge_values_are_tensorflows(name, air_runtime):
    function, values = EDGES[name]
    (ours,) = at_clients(function, type_of(values))([values])
    np.testing.assert_allclose(ours, function(tf.constant(values)), rtol=1e-5)


def product(x):
    return tf.matmul(x, x, transpose_a=True)


def count_finite(x):
    return tf.cast(tf.reduce_all(tf.math.is_finite(x)), tf.float32)


def without_overflow(x):
    kept = product(x * 2)
    return tf.where(count_finite(kept) > 0, kept, tf.zeros([3, 3]))


POOLED = {
    "roll": (lambda x, _: tf.roll(x, 1, -1), True),
    "pad": (lambda x, _: tf.pad(x, [[0, 1], [1, 0]], constant_values=2.0), True),
    "scatter": (lambda x, _: tf.tensor_scatter_nd_add(x, [[0, 0]], [1.0]), True),
    "chosen row": (lambda x, _: x[tf.argmax(x[:, 0])], True),
    "check of a summed product": (lambda x, _: without_overflow(x), True),
    "check of another product": (lambda x, _: count_finite(product(x * 1e30)), False),
    "check at another scale": (lambda _, summed: count_finite(summed * 1e38), False),
}


@pytest.mark.parametrize("name", POOLED)
def test_pooling_changes_no_other_sum(name, agrees, monkeypatch, caplog):
    function, pools = POOLED[name]
    sizes, group_size = [], client_loops._group_size
    monkeypatch.setattr(air.runtime.workers, "count", lambda: 2)
    monkeypatch.setattr(
        client_loops, "_group_size", lambda *args: sizes.append(group_size(*args)) or sizes[-1]
    )

    def sums(x):
        summed = product(x)
        return summed, function(x, summed)

    clients = list(np.random.default_rng(0).normal(size=(23, 2, 3)).astype(np.float32))
    agrees(at_clients(sums, type_of(clients[0]), tff.federated_sum), clients)
    assert bool(sizes) == pools
    assert "pfor" not in caplog.text


@pytest.mark.parametrize("cancelling", [False, True])
def test_pooling_goes_on_through_clipping_and_extrema(cancelling, agrees, monkeypatch):
    sizes, group_size = [], client_loops._group_size
    monkeypatch.setattr(air.runtime.workers, "count", lambda: 2)
    monkeypatch.setattr(air.runtime.kernels, "_kernels", {})
    monkeypatch.setattr(
        client_loops, "_group_size", lambda *args: sizes.append(group_size(*args)) or sizes[-1]
    )
    clients = np.random.default_rng(0).normal(size=(23, 2, 2, 9)).astype(np.float32)
    if cancelling:
        # The two examples' gradients are opposite but for a part in a thousand.
        clients[:, :, 1] = clients[:, :, 0] * np.float32([[1], [-1.001]])

    @tff.tensorflow.computation(type_of(clients[0]))
    def normalise(factors):
        gradient = tf.matmul(factors[0], factors[1], transpose_a=True)
        norm = tf.linalg.global_norm([gradient])
        return gradient / norm, norm, -norm

    @tff.federated_computation(tff.FederatedType(type_of(clients[0]), tff.CLIENTS))
    def totals(factors):
        unit, norm, negated = tff.federated_map(normalise, factors)
        return tff.federated_sum(unit), tff.federated_min(norm), tff.federated_max(negated)

    agrees(totals, list(clients), tolerance=3e-3 if cancelling else 2e-5)
    assert sizes == [10]


@pytest.mark.parametrize("details", [False, True])
def test_an_assertions_message_comes_before_the_error_that_it_guards(air_runtime, details):
    @tff.tensorflow.computation(np.int32)
    def look_up(index):
        slow = tf.reduce_sum(
            tf.linalg.matrix_transpose(tf.ones([300, 300]) * tf.cast(index, tf.float32))
        )
        check = tf.debugging.Assert(slow < 0, ["Mine.", index] if details else ["Mine."])
        with tf.control_dependencies([check]):
            return tf.gather(tf.range(3.0), index)

    with pytest.raises(tf.errors.InvalidArgumentError, match="Mine"):
        look_up(3)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, -i],
        lambda x, i: x[..., i],
        lambda x, i: x[i, :, 1],
        lambda x, i: tf.slice(x, [i, 0, 1], [1, 3, 2]),
    ],
)
def test_an_index_from_an_argument_is_no_constant_to_xla(pick, agrees, monkeypatch):
    functions, load_kernel = [], air.runtime.kernels._load_kernel
    monkeypatch.setattr(air.runtime.kernels, "_kernels", {})
    monkeypatch.setattr(
        air.runtime.kernels,
        "_load_kernel",
        lambda function: functions.append(function) or load_kernel(function),
    )
    x = np.arange(36, dtype=np.float32).reshape(3, 3, 4)
    computation = tff.tensorflow.computation(pick, type_of(x), np.int32)
    agrees(computation, x, 2)
    (function,) = functions
    ops = function.graph.get_operations()
    starts = [op.inputs[1] for op in ops if op.type in ("Slice", "StridedSlice")]
    assert all(tf.get_static_value(start) is not None for start in starts)


@pytest.mark.parametrize("dtype", [tf.string, tf.float32])
def test_a_constant_may_have_no_entries(air_runtime, dtype):
    assert tff.tensorflow.computation(lambda: tf.zeros([0, 2], dtype))().shape == (0, 2)


def test_a_server_step_that_makes_text_leaves_the_others_compiled(air_runtime):
    double = tff.tensorflow.computation(lambda x: 2 * x, np.float32)
    spell = tff.tensorflow.computation(lambda x: tf.strings.as_string(x, precision=0), np.float32)

    @tff.federated_computation(tff.FederatedType(np.float32, tff.CLIENTS))
    def total_in_words(values):
        return tff.federated_map(spell, tff.federated_map(double, tff.federated_sum(values)))

    assert total_in_words([1.0, 2.0]) == b"6"
    parts = air.runtime.explain(total_in_words).parts
    assert [part.compiled for part in parts] == [True, True, False]
