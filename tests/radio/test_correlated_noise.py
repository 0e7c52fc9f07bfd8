import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tff_air.radio import correlated_noise
from tff_air.radio.correlated_noise import AutoregressiveNoise, LongMemoryNoise

SIZE = 50_000


def run(law, rounds, size=SIZE):
    state = law.initialize(size, (1, 0))
    for index in range(rounds):
        samples, state = law.draw(state, size, (0, index))
        yield samples.numpy().astype(np.float64)


def scale_of(samples, alpha):
    """From E ln|X| = ln c + γ(1/α − 1). Its standard error is 0.6% for `SIZE` samples."""
    return math.exp(
        np.mean(np.log(np.abs(samples[samples != 0]))) - np.euler_gamma * (1 / alpha - 1)
    )


@pytest.mark.parametrize(("alpha", "rho"), [(1.5, 0.9), (0.9, -0.6), (2, 0.5), (1.2, 0)])
def test_autoregression_is_stationary_from_the_first_round(alpha, rho):
    rounds = list(run(AutoregressiveNoise(alpha, 3, rho), 10))
    step_scale = 3 * (abs(1 - rho) ** alpha + 1 - abs(rho) ** alpha) ** (1 / alpha)
    for index in 0, 8:
        assert scale_of(rounds[index], alpha) == pytest.approx(3, rel=0.03)
        step = rounds[index + 1] - rounds[index]
        assert scale_of(step, alpha) == pytest.approx(step_scale, rel=0.03)


def test_a_saturated_impulse_dies_away():
    law = AutoregressiveNoise(0.5, 1e37, 0.9)
    assert all(np.isfinite(samples).all() for samples in run(law, 5))
    state, calm = tf.fill([SIZE], tf.float32.max), AutoregressiveNoise(2, 1, 0.01)
    for index in range(22):
        samples, state = calm.draw(state, SIZE, (0, index))
    assert np.max(np.abs(samples)) < 10


def ideal_sum_scale(alpha, hurst, n):
    """Of n rounds of the infinite moving average, in which the weights' sums telescope."""
    d, ages = hurst - 1 / alpha, np.arange(1, 2_000_000.0)

    def mass(n):
        recent = np.sum(np.arange(1, n + 1) ** (d * alpha))
        exponent = alpha * (1 - hurst)
        oldest = (n * d) ** alpha * (ages[-1] + n / 2) ** -exponent / exponent
        return recent + np.sum(((ages + n) ** d - ages**d) ** alpha) + oldest

    return (mass(n) / mass(1)) ** (1 / alpha)


@pytest.mark.parametrize(("alpha", "hurst"), [(1.5, 0.85), (2, 0.5), (1.2, 0.97)])
def test_long_memory_has_its_scale_in_every_round_and_sums_as_the_moving_average(alpha, hurst):
    total = 0
    for n, samples in enumerate(run(LongMemoryNoise(alpha, 3, hurst), 64), 1):
        total += samples
        assert scale_of(samples, alpha) == pytest.approx(3, rel=0.03)
        if n in (2, 8, 64):
            expected = 3 * ideal_sum_scale(alpha, hurst, n)
            assert scale_of(total, alpha) == pytest.approx(expected, rel=0.03)


def exact_sum_scales(alpha, hurst, counts):
    """Of the traces' own sums, with no sampling."""
    gains, past = correlated_noise._design_traces(alpha, hurst)
    decays = np.exp(-np.outer(np.arange(max(counts)), correlated_noise._RATES))
    reach = np.cumsum(np.append(1, decays @ gains))
    masses = [
        np.sum(reach[:n] ** alpha) + np.sum((past @ decays[:n].sum(0)) ** alpha) for n in counts
    ]
    return (np.array(masses) / masses[0]) ** (1 / alpha)


@pytest.mark.parametrize(("alpha", "hurst"), [(1.1, 0.95), (1.5, 0.7), (1.5, 0.9), (2, 0.99)])
def test_sums_grow_as_n_to_the_hurst_exponent_up_to_the_horizon(alpha, hurst):
    counts = [1, 10, 1000, 100_000]
    scales = exact_sum_scales(alpha, hurst, counts)
    np.testing.assert_allclose(
        scales, [ideal_sum_scale(alpha, hurst, n) for n in counts], rtol=0.01
    )
    assert math.log(scales[3] / scales[2], 100) == pytest.approx(hurst, abs=0.003)


@hypothesis.settings(max_examples=30, derandomize=True, deadline=None)
@hypothesis.given(st.floats(1.01, 2), st.floats(1e-6, 0.999))
def test_weights_are_within_one_percent(alpha, fraction):
    d = fraction * (1 - 1 / alpha)
    gains, _ = correlated_noise._design_traces(alpha, 1 / alpha + d)
    ages = np.geomspace(1, 100_000, 500).round()
    weights = np.exp(-np.outer(ages - 1, correlated_noise._RATES)) @ gains
    np.testing.assert_allclose(weights, ages**d * np.expm1(d * np.log1p(1 / ages)), rtol=0.01)


def test_the_weights_of_a_round_have_exactly_the_scale(monkeypatch):
    # With a unit impulse for each entry in place of random draws, a round shows its weights.
    blocks, rounds = len(correlated_noise._design_traces(1.5, 0.9)[1]), 30
    impulses = tf.eye(blocks + rounds, dtype=tf.float64)
    draws = iter([impulses[:blocks], *impulses[blocks:]])
    monkeypatch.setattr(correlated_noise.stable, "sample_stable", lambda *_, **__: next(draws))
    law = LongMemoryNoise(1.5, 3, 0.9)
    state = law.initialize(blocks + rounds, (0, 0), tf.float64)
    for _ in range(rounds):
        weights, state = law.draw(state, blocks + rounds, (0, 0), tf.float64)
        assert np.linalg.norm(weights, 1.5) == pytest.approx(3, rel=1e-12)


def test_a_huge_scale_never_reaches_the_traces():
    assert all(
        np.isfinite(samples).all() for samples in run(LongMemoryNoise(1.01, 1e300, 0.995), 3)
    )
