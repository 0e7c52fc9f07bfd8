import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from scipy import stats

from tff_air.radio import stable
from tff_air.radio.gaussian_mixtures import ImpulsiveNoise, IsotropicStableNoise

USES = 200_000
both_dtypes = pytest.mark.parametrize(
    "dtype", [tf.float32, pytest.param(tf.float64, marks=pytest.mark.slow)], ids=["32", "64"]
)


def pairs(law, dtype=tf.float32):
    return law.sample([USES, 2], (0, 0), dtype).numpy().astype(np.float64)


@both_dtypes
@pytest.mark.parametrize("alpha", [0.3, 1, 1.5, 1.99, 2])
def test_a_channel_use_is_isotropic_and_independent_of_the_next(alpha, dtype):
    samples = pairs(IsotropicStableNoise(alpha, 3, per_channel_use=True), dtype) / 3
    for direction in [1, 0], [0, 1], [0.6, 0.8], [0.6, -0.8]:
        for exponent in 0.2, 1.0:
            phases = samples @ direction * exponent ** (1 / alpha)
            assert abs(np.mean(np.exp(1j * phases)) - math.exp(-exponent)) < 4 / math.sqrt(USES)
    neighbours = (samples[1:, 0] + samples[:-1, 1]) * 0.5 ** (1 / alpha)
    assert np.mean(np.cos(neighbours)) == pytest.approx(math.exp(-1), abs=0.008)


def test_a_round_is_one_isotropic_vector():
    law = IsotropicStableNoise(1.2, 2)
    seeds = tf.constant([[7, index] for index in range(4000)], tf.int64)
    draw = tf.function(
        lambda: tf.map_fn(lambda s: law.sample([9], s), seeds, fn_output_signature=tf.float32)
    )
    rounds = draw().numpy() / 2
    # Independent entries would give exp(−9 / 3^1.2) = 0.09 in the second direction.
    for direction in np.eye(9)[8], np.full(9, 1 / 3):
        assert np.mean(np.cos(rounds @ direction)) == pytest.approx(math.exp(-1), abs=0.04)


def test_a_round_is_gaussian_and_at_alpha_two_has_the_exact_variance():
    heavy, gaussian = (pairs(IsotropicStableNoise(alpha, 2)).ravel() for alpha in (1.2, 2))
    assert stats.kstest(gaussian, stats.norm(0, 2 * math.sqrt(2)).cdf).pvalue > 1e-3
    np.testing.assert_allclose(heavy / heavy.std(), gaussian / gaussian.std(), rtol=1e-5)


@both_dtypes
@pytest.mark.parametrize("alpha", [1e-300, 0.05, 1, 2 - 1e-12, 2])
def test_the_ends_of_the_random_words_give_a_finite_spread(alpha, dtype):
    words = np.meshgrid(*[np.array([0, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)] * 2)
    logs = stable.log_spread_from_words(*words, tf.constant(alpha, tf.float64), dtype)
    assert np.isfinite(logs).all()
    assert alpha < 2 or not np.any(logs)


@hypothesis.settings(max_examples=25, derandomize=True, deadline=None)
@hypothesis.given(st.floats(1e-6, 2), st.floats(0, 1e300), st.floats(0, 1))
def test_samples_are_always_finite(alpha, scale, probability):
    isotropic = IsotropicStableNoise(alpha, scale, per_channel_use=True)
    for law in isotropic, ImpulsiveNoise(probability, scale, scale):
        samples = pairs(law)
        assert np.isfinite(samples).all()
        assert scale or not samples.any()


@both_dtypes
def test_impulses_over_thermal_noise_are_a_mixture_of_two_gaussians(dtype):
    def cdf(x):
        return 0.9 * stats.norm.cdf(x, 0, 3 * 2**0.5) + 0.1 * stats.norm.cdf(x, 0, 5 * 2**0.5)

    for component in pairs(ImpulsiveNoise(0.1, 4, 3), dtype).T:
        assert stats.kstest(component, cdf).pvalue > 1e-3


@pytest.mark.parametrize("probability", [0, 0.01, 1])
def test_an_impulse_strikes_both_halves_of_a_channel_use(probability):
    struck = pairs(ImpulsiveNoise(probability, 1)) != 0
    np.testing.assert_array_equal(*struck.T)
    assert stats.binomtest(struck[:, 0].sum(), USES, probability).pvalue > 1e-3
