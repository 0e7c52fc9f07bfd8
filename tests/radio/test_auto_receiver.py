import functools

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats

from tff_air import radio
from tff_air.radio import magnitudes

SIZE, PILOTS = 8000, 1000
RECEIVER = radio.AutoReceiver(PILOTS)
SIGNAL = np.random.default_rng(0).laplace(0, 1, SIZE)


@tf.function(jit_compile=True, autograph=False)
def receive(state, heard):
    estimate, state, measured = RECEIVER.receive(RECEIVER.listen(state, heard[SIZE:]), heard[:SIZE])
    return estimate, state, dict(measured)


def run(signal, noises):
    """Each round's estimate, and a table of the measurements."""
    state, estimates, rows = RECEIVER.initialize(SIZE, tf.float32), [], []
    for noise in noises:
        estimate, state, measured = receive(state, np.float32(np.pad(signal, (0, PILOTS)) + noise))
        estimates.append(estimate.numpy())
        rows.append({name: float(value) for name, value in measured.items()})
    return np.array(estimates), pd.DataFrame(rows)


@functools.cache
def stable(alpha):
    return stats.levy_stable.rvs(alpha, 0, size=(50, SIZE + PILOTS), random_state=0)


def error_power(estimates, signal):
    return np.mean(np.square(estimates - signal, dtype=np.float64))


def test_the_histograms_moments_are_those_of_the_samples():
    samples = np.append(stable(1)[0], [0, 1e-30, 1e30])
    counts = magnitudes.histogram(tf.constant([*samples, np.nan, np.inf], tf.float32))
    levels = slice(480, 600, 7)
    clipped = np.minimum(np.abs(samples), magnitudes.LEVELS[levels, None])
    assert counts.numpy().sum() == len(samples)
    moments = magnitudes.clipped_moment(counts, 2)[levels]
    np.testing.assert_allclose(moments, np.mean(clipped**2, axis=1), 0.02)


def test_the_fit_to_an_exact_histogram_survives_rounding_in_its_empty_bins():
    edges = np.append(0, magnitudes.LEVELS) / 0.3
    for law, expected in (stats.halfcauchy, 1), (stats.halfnorm(scale=2**0.5), 2):
        counts = np.diff(law.cdf(edges)) + 1e-15 * (-1) ** np.arange(magnitudes.BINS)
        alpha, scale = magnitudes.fit_stable(tf.constant(counts))
        assert (float(alpha), float(scale)) == pytest.approx((expected, 0.3), rel=0.005)


@pytest.mark.parametrize(("alpha", "scale"), [(0.5, 1e-9), (1, 1e-2), (1.5, 1), (2, 1e6)])
def test_it_learns_the_law_whatever_the_signal(alpha, scale):
    last = run(SIGNAL, scale * stable(alpha))[1].iloc[-1]
    assert last["noise_alpha"] == pytest.approx(alpha, abs=0.05)
    assert last["noise_scale"] == pytest.approx(scale, rel=0.05)


def test_a_clean_channel_is_left_exactly_alone():
    signal = np.float32(stable(0.5)[0, :SIZE])
    estimates, measured = run(signal, np.zeros(3))
    np.testing.assert_array_equal(estimates, [signal] * 3)
    assert (measured[["noise_scale", "clipped_share"]] == 0).all(axis=None)


@pytest.mark.parametrize(("alpha", "information"), [(1, 0.5), (2, 0.5)])
def test_a_weak_signal_keeps_its_size_with_noise_near_the_cramer_rao_bound(alpha, information):
    signal = 0.1 * SIGNAL
    estimates, _ = run(signal, stable(alpha))
    assert estimates.mean(axis=0) @ signal / (signal @ signal) == pytest.approx(1, abs=0.06)
    assert error_power(estimates, signal) < 1.9 / information


@pytest.mark.parametrize("density", [1, 0.05])
def test_a_strong_signal_is_not_taken_for_impulses(density):
    signal = SIGNAL * (np.arange(SIZE) < density * SIZE)
    estimates, _ = run(signal, 1e-6 * stable(1.5))
    assert error_power(estimates, signal) < 1e-4 * np.mean(signal**2)


def test_impulses_too_rare_for_the_pilots_are_still_bounded():
    noise = 0.1 * stable(2)
    noise[::5, 7] = 1e20
    estimates, _ = run(SIGNAL, noise)
    assert error_power(estimates, SIGNAL) < 5 * np.mean(SIGNAL**2)


def test_impulses_that_last_for_many_rounds_are_not_taken_for_signal():
    _, measured = run(0 * SIGNAL, np.repeat(stable(0.5)[:5], 40, axis=0))
    assert measured["clip_threshold"].max() < 5


def test_a_round_that_is_loud_throughout_is_left_out():
    noise = stable(2)[:20] * np.where(np.arange(20) == 15, 1e4, 1)[:, None]
    estimates, _ = run(SIGNAL, noise)
    assert np.mean(estimates[15] ** 2) < 0.1
    assert error_power(estimates[16:], SIGNAL) < 1.2 * 2


def test_it_follows_changes_of_the_law_and_no_round_between_them_is_wild():
    laws = (1.8, 1e-3), (1, 1), (1.5, 0.1)
    noise = np.concatenate([[0 * stable(1)[0]] * 50, *(c * stable(alpha) for alpha, c in laws)])
    estimates, measured = run(0.1 * SIGNAL, noise)
    for (alpha, scale), last in zip(laws, (99, 149, 199), strict=True):
        assert measured["noise_alpha"][last] == pytest.approx(alpha, abs=0.1)
        assert measured["noise_scale"][last] == pytest.approx(scale, rel=0.05)
    assert np.mean(np.square(estimates - 0.1 * SIGNAL), axis=1).max() < 5


def test_the_default_pilots_are_two_percent_within_limits():
    counts = [radio.AutoReceiver().count_pilots(size) for size in (10, 55_050, 10**7)]
    assert counts == [128, 1102, 2048]
