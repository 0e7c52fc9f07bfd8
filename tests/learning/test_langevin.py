"""Each column of the weights is a Bayesian regression of its own, so one chain is many."""

import collections
import math

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tff_air as air
from tff_air import learning, radio
from tff_air.stack import federated

COLUMNS, SIZES, STEP = 1000, [3, 3, 3, 3], 0.02
RNG = np.random.default_rng(0)
X = (RNG.normal(size=(12, 2)) @ [[1, 0.5], [0, 0.8]]).astype(np.float32)
Y = (X @ [[2], [-1]] + RNG.normal(size=(12, 1))).astype(np.float32)
PRECISION = X.T @ X + np.eye(2)
MEAN = np.linalg.solve(PRECISION, X.T @ Y)
PRECISIONS, AXES = np.linalg.eigh(PRECISION)
BATCH = collections.OrderedDict(
    x=federated.TensorType(np.float32, [None, 2]), y=federated.TensorType(np.float32, [None, 1])
)


def squared_errors(weights, batch):
    return tf.reduce_sum(tf.square(batch["x"] @ weights - batch["y"]), 1) / 2


def link(snr_db, interference=None, fading=None, **options):
    return radio.Channel(fading, interference, budget=radio.LinkBudget(snr_db), **options)


def build(channel, bound=2000, step_size=STEP, **options):
    options.setdefault("transceiver", radio.Transceiver.inversion(bound))
    return learning.build_wireless_langevin(
        squared_errors,
        np.zeros((2, COLUMNS)),
        BATCH,
        channel,
        step_size=step_size,
        seed=0,
        **options,
    )


def sample(process, rounds=200):
    """The mean and variance along each axis of the posterior, and the metrics."""
    clients = air.runtime.ExampleTable(collections.OrderedDict(x=X, y=Y)).cohort(
        np.arange(12), SIZES, 3
    )
    state, samples, rows = process.initialize(), [], []
    for _ in range(rounds):
        state, metrics = process.next(state, clients)
        samples.append(AXES.T @ (state["parameters"] - MEAN))
        rows.append(metrics)
    kept = np.concatenate(samples[rounds // 2 :], 1)
    return kept.mean(1) * np.sqrt(PRECISIONS), kept.var(1), pd.DataFrame(rows)


def stationary_variance(step):
    return 1 / (PRECISIONS * (1 - step * PRECISIONS / 2))


@pytest.mark.parametrize(
    "channel",
    [
        link(30),
        pytest.param(None, marks=pytest.mark.slow),
        pytest.param(link(60, fading=radio.Rayleigh()), marks=pytest.mark.slow),
        pytest.param(link(30, radio.StableNoise(2, 0.05)), marks=pytest.mark.slow),
    ],
)
def test_it_samples_the_exact_posterior(air_runtime, channel):
    process = build(channel)
    error, variance, metrics = sample(process)
    assert air.runtime.explain(process.next).compiled
    np.testing.assert_allclose(error, 0, atol=0.05)
    np.testing.assert_allclose(variance, stationary_variance(STEP), rtol=0.04)
    np.testing.assert_allclose(metrics["noise_ratio"], 1, rtol=1e-4)


@pytest.mark.parametrize("keep_step", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_channel_that_is_too_noisy_slows_or_widens_the_chain(air_runtime, keep_step):
    # At full power the sum has the variance N₀ bound² / entries = 200, and the step needs 100.
    error, variance, metrics = sample(build(link(10), keep_step=keep_step), 300)
    np.testing.assert_allclose(metrics["noise_ratio"], 2, rtol=1e-4)
    np.testing.assert_allclose(metrics["step_size"], STEP if keep_step else STEP / 2, rtol=1e-4)
    expected = 2 * stationary_variance(STEP) if keep_step else stationary_variance(STEP / 2)
    np.testing.assert_allclose(variance, expected, rtol=0.04)
    np.testing.assert_allclose(error, 0, atol=0.07)


def test_more_snr_saves_energy_and_changes_no_sample(air_runtime):
    (_, weak, costly), (_, strong, cheap) = (sample(build(link(snr)), 4) for snr in (30, 40))
    np.testing.assert_allclose(strong, weak, rtol=1e-4)
    np.testing.assert_allclose(costly["energy_joules"], 10 * cheap["energy_joules"], rtol=1e-4)


def test_clipping_biases_the_chain_and_is_reported(air_runtime):
    error, _, metrics = sample(build(link(30), bound=20), 100)
    assert metrics["clipped_devices"].min() == 4
    assert np.abs(error).max() > 0.5


@pytest.mark.slow
def test_silent_devices_leave_the_noise_matched(air_runtime):
    transceiver = radio.Transceiver.truncated_inversion(0.7, 2000)
    _, _, metrics = sample(build(link(40, fading=radio.Rayleigh()), transceiver=transceiver))
    heard = metrics["active_devices"] > 0
    assert set(metrics["active_devices"]) == {0, 1, 2, 3, 4}
    np.testing.assert_allclose(metrics["noise_ratio"][heard], 1, rtol=1e-4)
    assert not metrics["step_size"][~heard].any()


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1.0, 1.5])
def test_clipped_impulses_sample_the_posterior_at_small_steps(air_runtime, alpha):
    process = build(link(30, radio.StableNoise(alpha, 0.03)), step_size=1e-3, clip_impulses=2)
    error, variance, _ = sample(process, 3000)
    np.testing.assert_allclose(error, 0, atol=0.05)
    np.testing.assert_allclose(variance, 1 / PRECISIONS, rtol=0.05)


@pytest.mark.slow
def test_both_runtimes_take_the_same_step(tff_runtime):
    # With a larger step, the gradient this far from the mode would saturate the clip.
    process = build(link(30, radio.StableNoise(1.5, 0.03)), step_size=1e-4, clip_impulses=2)
    clients = [tf.data.Dataset.from_tensors(collections.OrderedDict(x=X, y=Y))] * 2
    theirs, _ = process.next(process.initialize(), clients)
    with air.runtime.execution_context(seed=0):
        ours, _ = process.next(process.initialize(), clients)
    assert ours["parameters"].std() == pytest.approx(math.sqrt(2e-4), rel=0.1)
    np.testing.assert_allclose(ours["parameters"], theirs["parameters"], atol=1e-3)


def test_what_cannot_sample_is_refused():
    with pytest.raises(ValueError, match="would not sample the posterior"):
        build(link(10, radio.StableNoise(1.5, 0.1)))
    with pytest.raises(ValueError, match="mixes impulses"):
        build(link(10, antennas=2), transceiver=radio.Transceiver.blind(), clip_impulses=2)
    with pytest.raises(ValueError, match="one subcarrier"):
        build(link(10, subcarriers=2))
