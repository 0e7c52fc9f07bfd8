import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from scipy import optimize, stats

from tff_air.radio import stable_tail
from tff_air.radio.estimation import estimate_stable
from tff_air.radio.interference import StableNoise


def draw(alpha, size=50_000, seed=0):
    return stats.levy_stable.rvs(alpha, 0, size=size, random_state=seed)


def assert_finds(fit, alpha, scale):
    assert abs(fit.alpha - alpha) < 4 * fit.alpha_error < 0.08
    assert abs(fit.scale - scale) < 4 * fit.scale_error < 0.08 * scale


def test_survival_matches_closed_forms():
    x = np.array([-np.inf, -1e6, -30, -1, -1e-9, 0, 1e-3, 1, 1.01, 3, 8, 1e9])
    np.testing.assert_allclose(stable_tail.survival(x, 1), stats.cauchy.sf(x), atol=2e-15, rtol=0)
    gaussian = stats.norm.sf(x / math.sqrt(2))
    np.testing.assert_allclose(stable_tail.survival(x, 2), gaussian, atol=2e-15, rtol=0)


@pytest.mark.parametrize("alpha", [0.1, 0.4, 0.8, 1.3, 1.95])
def test_survival_matches_scipy(alpha):
    x = [-2, 0.5, 1, 3, 20]
    expected = stats.levy_stable.sf(x, alpha, 0)
    np.testing.assert_allclose(stable_tail.survival(x, alpha), expected, rtol=1e-6)


@pytest.mark.parametrize("alpha", [0.3, 0.6, 1, 1.3, 1.7, 1.95, 2])
def test_recovers_scipys_parameters(alpha):
    fit = estimate_stable(1e-3 * draw(alpha) + 5)
    assert_finds(fit, alpha, 1e-3)
    assert fit.location == pytest.approx(5, abs=3e-5)
    assert fit.ks_distance < 1.63 / math.sqrt(fit.num_samples)
    assert fit.noise() == StableNoise(fit.alpha, fit.scale)


def test_agrees_with_the_likelihood_of_each_sample():
    samples = draw(1.5, 1000)
    t = np.arange(0.0025, 15, 0.005)
    cosines = np.cos(np.outer(samples, t))

    def cost(parameters):
        alpha, scale = parameters
        return -np.sum(np.log(cosines @ np.exp(-((scale * t) ** alpha))))

    best, fit = (
        optimize.minimize(cost, [1.4, 1.1], method="Nelder-Mead").x,
        estimate_stable(samples),
    )
    np.testing.assert_allclose([fit.alpha, fit.scale], best, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "repeats"), [(0.5, 1), (1.5, 1), (1.5, 10)])
def test_standard_errors_are_the_scatter_even_of_dependent_samples(alpha, repeats):
    jitter = np.random.default_rng(0).uniform(0.999, 1.001, 3000 * repeats)
    recordings = (np.repeat(draw(alpha, 3000, seed), repeats) * jitter for seed in range(60))
    fits = list(map(estimate_stable, recordings))
    scores = [[(f.alpha - alpha) / f.alpha_error, (f.scale - 1) / f.scale_error] for f in fits]
    np.testing.assert_allclose(np.mean(scores, axis=0), 0, atol=0.45)
    np.testing.assert_allclose(np.std(scores, axis=0), 1, atol=0.3)


@hypothesis.settings(max_examples=6, derandomize=True, deadline=None)
@hypothesis.given(st.floats(0.3, 2), st.integers(-250, 250), st.floats(-1e3, 1e3))
def test_units_and_offsets_change_nothing(alpha, power, offset):
    samples, unit = draw(alpha, 2000), 10.0**power
    plain, moved = estimate_stable(samples), estimate_stable(unit * (samples + offset))
    assert moved.alpha == pytest.approx(plain.alpha, abs=1e-3)
    assert moved.scale / unit == pytest.approx(plain.scale, rel=1e-3)


@pytest.mark.parametrize(("alpha", "scale"), [(0.6, 2), (1.5, 0.4), (1.5, 20), (2, 0.6)])
def test_rounded_and_clipped_integers(alpha, scale):
    samples = np.clip(np.round(scale * draw(alpha) + 0.3), -128, 127).astype(np.int8)
    assert_finds(estimate_stable(samples), alpha, scale)


def test_i_and_q_have_their_own_offsets():
    fit = estimate_stable(draw(1.4) + 1j * draw(1.4, seed=1) + (30 - 70j))
    assert_finds(fit, 1.4, 1)
    assert fit.location == pytest.approx(30 - 70j, abs=0.03)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_tensors_of_any_shape(dtype):
    assert_finds(estimate_stable(tf.cast(draw(1.2).reshape(-1, 10), dtype)), 1.2, 1)


def test_one_wild_sample_does_no_harm():
    assert_finds(estimate_stable(np.append(draw(1.8), 1e300)), 1.8, 1)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "at least 20 samples, found 0"),
        (range(19), "at least 20 samples, found 19"),
        (np.full(100, 3), "constant .* found only 3"),
        (np.arange(100) % 3, "too coarsely rounded"),
        (np.arange(100) + 0j, "imaginary parts are constant"),
        (
            [*range(50), math.nan, math.inf],
            "2 of 52 are NaN or infinite. The first has the index 50",
        ),
        (["1"] * 50, "array of numbers"),
        ([None] * 50, "array of numbers"),
        ([True] * 50, "array of numbers"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(samples, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        estimate_stable(samples)
