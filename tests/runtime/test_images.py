"""The runtime's own convolutions, poolings and sums, against TensorFlow's kernels."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import strategies

import tff_air as air


def assert_compiled_as_eager(function, *arrays):
    """The function's value, and its gradients under a fixed random weighting."""

    def with_gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors)
        weighting = np.random.default_rng(0).normal(size=result.shape).astype(np.float32)
        return result, tape.gradient(result, tensors, tf.constant(weighting))

    types = [tff.TensorType(np.float32, each.shape) for each in arrays]
    computation = tff.tensorflow.computation(lambda given: with_gradients(*given), tuple(types))
    with air.runtime.execution_context():
        ours = computation(arrays)
        assert air.runtime.explain(computation).compiled
    theirs = with_gradients(*map(tf.constant, arrays))
    for pair in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def pairs(low, high):
    return strategies.tuples(*[strategies.integers(low, high)] * 2)


def examples(count):
    return hypothesis.settings(derandomize=True, deadline=None, max_examples=count)


@examples(12)
@hypothesis.given(
    size=pairs(5, 19),
    window=pairs(1, 4),
    strides=pairs(1, 3),
    depths=pairs(1, 9),
    batch=strategies.sampled_from([1, 40]),
    padding=strategies.sampled_from(["SAME", "VALID", [[0, 0], [2, 0], [1, 3], [0, 0]]]),
)
def test_convolution(size, window, strides, depths, batch, padding):
    assert_compiled_as_eager(
        lambda x, kernel: tf.nn.conv2d(x, kernel, [1, *strides, 1], padding),
        normal(batch, *size, depths[0]),
        normal(*window, *depths),
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilated_convolution(padding):
    x, kernel = normal(30, 9, 14, 2), normal(2, 3, 2, 3)

    def convolve(x, kernel):
        return tf.nn.conv2d(x, kernel, 1, padding, dilations=[1, 3, 2, 1])

    # TensorFlow's CPU kernels have no dilated gradient, so compare with a spread-out filter.
    spread = np.zeros((4, 5, 2, 3), np.float32)
    spread[::3, ::2] = kernel

    def difference(x, kernel):
        places = [[3 * i, 2 * j] for i in range(2) for j in range(3)]
        wide = tf.scatter_nd(places, tf.reshape(kernel, [6, 2, 3]), spread.shape)
        dense = tf.nn.conv2d(x, wide, 1, padding)
        return dense if tf.executing_eagerly() else convolve(x, kernel)

    assert_compiled_as_eager(difference, x, kernel)


@examples(8)
@hypothesis.given(
    size=pairs(4, 9),
    window=pairs(1, 3),
    strides=pairs(1, 3),
    padding=strategies.sampled_from(["SAME", "VALID"]),
)
@hypothesis.example(size=(6, 4), window=(3, 2), strides=(3, 2), padding="VALID")
def test_max_pooling_with_ties(size, window, strides, padding):
    assert_compiled_as_eager(
        lambda x: tf.nn.max_pool2d(x, window, strides, padding), np.round(normal(2, *size, 3))
    )


@pytest.mark.parametrize("shape", [(4099,), (61, 7, 10), (3, 2, 700)])
def test_large_sums(shape):
    def sums(x, bias):
        x = tf.nn.bias_add(x[None], bias)[0]
        parts = tf.reduce_sum(x), tf.reduce_mean(x, 0, True), tf.nn.l2_loss(x) / x.shape[-1]
        return tf.concat([tf.reshape(each, [-1]) for each in parts], 0)

    assert_compiled_as_eager(sums, normal(*shape) / 10, normal(shape[-1]) / 10)


@pytest.mark.parametrize("entry", [np.inf, -np.inf, np.nan, np.finfo(np.float32).max])
def test_one_entry_decides_whether_a_large_tensor_is_finite(entry, air_runtime):
    x = np.full((100, 50), np.finfo(np.float32).max)
    x[57, 3] = entry
    finite = tff.tensorflow.computation(lambda x: tf.reduce_all(tf.math.is_finite(x)))
    assert finite(x) == np.isfinite(entry)
