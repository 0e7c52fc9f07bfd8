import itertools
import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from scipy import special, stats

from tff_air import radio
from tff_air.radio import randomness, stable

SIZE = 1_000_000
both_dtypes = pytest.mark.parametrize("dtype", [tf.float32, tf.float64], ids=["32", "64"])


def draw(alpha, scale=1.0, dtype=tf.float32, seed=(0, 0), size=SIZE):
    return radio.sample_stable([size], seed, alpha, scale, dtype).numpy()


@both_dtypes
@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.999, 1, 1.001, 1.3, 1.7, 1.999, 2])
def test_characteristic_function(alpha, dtype):
    samples = draw(alpha, 3.0, dtype, size=200_000).astype(np.float64)
    for exponent in 0.1, 0.7, 2.0:
        t = exponent ** (1 / alpha) / 3
        error = np.mean(np.exp(1j * t * samples)) - math.exp(-exponent)
        assert abs(error) < 4 / math.sqrt(len(samples))


@both_dtypes
@pytest.mark.parametrize(
    ("alpha", "quantiles"),  # From SciPy 1.16.
    [
        (1, (1, 6.3138, 31.8205)),
        (1.1, (0.9889, 5.1646, 22.0714)),
        (1.5, (0.9689, 3.0519, 7.7364)),
        (1.9, (0.9568, 2.4043, 3.6691)),
        (2, (0.9539, 2.3262, 3.2900)),
    ],
)
def test_quantiles(alpha, quantiles, dtype):
    samples = draw(alpha, dtype=dtype)
    for level, quantile in zip((0.25, 0.05, 0.01), quantiles, strict=True):
        for side in samples, -samples:
            assert stats.binomtest(np.sum(side > quantile), SIZE, level).pvalue > 1e-5


@both_dtypes
@pytest.mark.parametrize(("alpha", "law"), [(1, stats.cauchy()), (2, stats.norm(0, math.sqrt(2)))])
def test_cauchy_and_gaussian(alpha, law, dtype):
    assert stats.kstest(draw(alpha, dtype=dtype, size=200_000), law.cdf).pvalue > 1e-4


def tail_probability(alpha, x):
    """P(|X| > x): exact for a Gaussian, and else Bergström's series."""
    if alpha == 2:
        return special.erfc(x / 2)
    k = np.arange(1, 6)
    terms = special.gamma(alpha * k) / special.factorial(k) * np.sin(k * alpha * np.pi / 2)
    return -2 / np.pi * np.sum((-1.0) ** k * terms * x ** (-alpha * k))


@pytest.mark.parametrize(
    "dtype", [tf.float32, pytest.param(tf.float64, marks=pytest.mark.slow)], ids=["32", "64"]
)
@pytest.mark.parametrize(("alpha", "threshold"), [(0.5, 6e11), (1, 6e5), (1.5, 5400), (2, 6.9)])
def test_exceedances_at_one_in_a_million(alpha, threshold, dtype):
    probability, batches = tail_probability(alpha, threshold), 100
    assert probability == pytest.approx(1e-6, rel=0.1)
    count = sum(
        np.count_nonzero(np.abs(draw(alpha, dtype=dtype, seed=(1, batch))) > threshold)
        for batch in range(batches)
    )
    assert stats.binomtest(count, batches * SIZE, probability).pvalue > 1e-4


def extreme_words():
    """Every pair from a grid of words that runs to both ends of the uniform draw."""
    small = np.array([0, *(3 << shift for shift in range(2, 62, 3))], np.uint64)
    return np.array(list(itertools.product(np.concatenate([small, ~small]), repeat=2))).T


compiled_from_words = randomness.kernel(stable.stable_from_words)


@both_dtypes
@pytest.mark.parametrize("alpha", [0.3, 0.9999, 1, 1.0001, 1.5, 1.9999999, 2])
def test_extreme_draws_follow_the_textbook_formula(alpha, dtype):
    """No count could reach probabilities of 2⁻⁶², so the formula is checked draw by draw."""
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("The reference needs extended precision.")
    words = extreme_words()
    fraction, u = ((words >> np.uint64(2)).astype(np.longdouble) + 0.5) / 2**62
    right_angle, a = 2 * np.arctan(np.longdouble(1)), np.longdouble(alpha)
    v, cos_v = right_angle * fraction, np.sin(right_angle * (1 - fraction))
    log_size = np.log(np.sin(a * v)) - np.log(cos_v) / a
    log_size += (1 - a) / a * np.log(np.cos((1 - a) * v) / -np.log(u))
    limits = np.finfo(dtype.as_numpy_dtype)
    expected = np.minimum(np.exp(log_size), limits.max).astype(np.float64)
    # At α = 2 the reference itself cancels near the end of the angle.
    reliable = (expected > 1e-30) & ((alpha < 2) | (cos_v > 1e-8))

    parameters = tf.constant(alpha, tf.float64), tf.constant(1, tf.float64)
    for sample in stable.stable_from_words, compiled_from_words:
        sizes = np.abs(sample(*words, *parameters, dtype))
        assert np.isfinite(sizes).all()
        rtol = 3e-5 if dtype == tf.float32 else 1e-10
        np.testing.assert_allclose(sizes[reliable], expected[reliable], rtol)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=50, database=None)
@hypothesis.given(
    alpha=st.floats(0, 2, exclude_min=True, allow_subnormal=False),
    scale=st.floats(0, allow_infinity=False),
    dtype=st.sampled_from([tf.float32, tf.float64]),
)
@hypothesis.example(alpha=1e-300, scale=1.0, dtype=tf.float32)
@hypothesis.example(alpha=1e-3, scale=0.0, dtype=tf.float64)
@hypothesis.example(alpha=1e-3, scale=1e308, dtype=tf.float32)
def test_samples_are_always_finite(alpha, scale, dtype):
    parameters = tf.constant(alpha, tf.float64), tf.constant(scale, tf.float64)
    for sample in stable.stable_from_words, compiled_from_words:
        samples = sample(*extreme_words(), *parameters, dtype).numpy()
        assert np.isfinite(samples).all()
        assert scale > 0 or not samples.any()


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_a_tiny_alpha_saturates_just_where_float32_ends(scale):
    largest = np.finfo(np.float32).max
    wide = np.clip(draw(0.02, scale, tf.float64), -largest, largest)
    narrow = draw(0.02, scale)
    assert np.mean(np.abs(narrow) == largest) > 0.05
    np.testing.assert_allclose(narrow, wide, rtol=1e-3, atol=1e-15 * max(scale, 1))


@both_dtypes
def test_the_smallest_alpha_gives_the_limit_law(dtype):
    sizes = np.abs(draw(5e-324, dtype=dtype))
    assert set(np.unique(sizes)) == {0, dtype.max}
    assert stats.binomtest(np.sum(sizes == 0), SIZE, 1 / math.e).pvalue > 1e-4


@pytest.mark.parametrize("alpha", [1, 2])
def test_samples_are_continuous_in_alpha(alpha):
    np.testing.assert_allclose(draw(alpha - 1e-12), draw(alpha), rtol=1e-4)


def test_scale_only_scales():
    np.testing.assert_allclose(draw(1.5, 1e-3), 1e-3 * draw(1.5), rtol=5e-7)


def test_neighbours_are_independent():
    ranks = stats.rankdata(np.abs(draw(1.5))) / SIZE - 0.5
    signs = np.sign(draw(1.5))
    for lag in 1, 2, 8, 4096:
        for first, second in (ranks, ranks), (signs, signs), (signs, ranks):
            assert abs(np.corrcoef(first[lag:], second[:-lag])[0, 1]) < 4.5 / math.sqrt(SIZE)


def test_new_values_do_not_retrace():
    draw(1.5)
    traces = stable._sample.compiled.experimental_get_tracing_count()
    for alpha, scale in (1, 2), (np.float32(0.7), 0), (tf.constant(2.0), tf.Variable(1e-3)):
        draw(alpha, scale, seed=(3, traces))
    assert stable._sample.compiled.experimental_get_tracing_count() == traces


@pytest.mark.parametrize("jit_compile", [False, True])
def test_symbolic_arguments(jit_compile):
    @tf.function(jit_compile=jit_compile)
    def sample(seed, alpha, scale):
        samples = radio.sample_stable([2, 3], seed, alpha, scale)
        assert samples.shape == (2, 3)
        return samples

    seed, two = tf.constant([5, 6]), tf.constant(2.0)
    expected = radio.sample_stable([2, 3], [5, 6], 1.25, 2)
    np.testing.assert_allclose(sample(seed, tf.constant(1.25), two), expected, rtol=1e-6)
    assert np.isnan(sample(seed, tf.constant(2.5), two)).all()


@pytest.mark.parametrize("shape", [(), [0], tf.TensorShape([2, 0, 3]), np.array([2, 2])])
def test_shapes(shape):
    assert radio.sample_stable(shape, [0, 0], 1.5).shape == tuple(shape)


def test_parameters_broadcast():
    samples = radio.sample_stable([3, 2], [0, 0], [1, 2], 1)
    for column, alpha in enumerate([1, 2]):
        alone = radio.sample_stable([3, 2], [0, 0], alpha)
        np.testing.assert_allclose(samples[:, column], alone[:, column], rtol=1e-6)


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        *(("alpha", bad, ValueError) for bad in (0, -1, 2.0001, math.nan, tf.constant(3.0))),
        *(("scale", bad, ValueError) for bad in (-1e-9, math.inf, math.nan)),
        *(("alpha", bad, TypeError) for bad in ("1.5", None, True, 1j)),
        *(("dtype", bad, TypeError) for bad in (tf.int32, tf.float16, tf.complex64)),
        *(("shape", bad, ValueError) for bad in (5, [-1], [1e6], [[2]], [None, 3])),
        ("alpha", [1, 1.5, 2], ValueError),
        ("scale", [[1.0], [2.0]], ValueError),
    ],
)
def test_bad_arguments_are_named(argument, value, error):
    with pytest.raises(error, match=f"`{argument}`"):
        radio.sample_stable(**{"shape": [2], "seed": [0, 0], "alpha": 1.5, argument: value})
