import math

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tff_air as air
from tff_air import learning, radio

# Every example lies on an axis, so the axes are exact eigenvectors, even in float32.
X = np.tile(np.diag([1.5, 1.25, 0.5, 0.25]), (4, 1)).astype(np.float32)
EIGENVALUES = np.linalg.eigvalsh(X.T @ X / len(X))
TRAILING, TILTED = np.eye(4)[:, 2:], np.random.default_rng(0).normal(size=(4, 2)) / 3
SIZES = [3, 6, 7]


def build(initial, snr_db, power, interference=None, bound=4.0):
    channel = radio.Channel(None, interference, budget=radio.LinkBudget(snr_db))
    transceiver = radio.Transceiver.inversion(bound)
    return learning.build_air_pca(initial, channel, power=power, transceiver=transceiver, seed=0)


def run(process, rounds):
    clients = air.runtime.ExampleTable(X).cohort(np.arange(len(X)), SIZES, 4)
    state, rows = process.initialize(), []
    for _ in range(rounds):
        state, metrics = process.next(state, clients)
        rows.append(metrics)
    return state["components"], pd.DataFrame(rows)


def exact_step(w):
    c = X.T @ X / len(X)
    return w - 0.2 * (2 * c @ w @ w.T @ w + 2 * w @ w.T @ c @ w - 4 * c @ w)


def test_noiseless_descent_never_leaves_the_trailing_eigenvectors(air_runtime):
    components, metrics = run(build(TRAILING, math.inf, learning.SaddlePower()), 100)
    np.testing.assert_array_equal(components, TRAILING)
    np.testing.assert_allclose(metrics["loss"], EIGENVALUES[2:].sum(), rtol=1e-6)


def test_noise_leads_from_there_to_the_sum_of_the_discarded_eigenvalues(air_runtime):
    process = build(TRAILING, 50, learning.SaddlePower())
    components, metrics = run(process, 200)
    assert air.runtime.explain(process.next).compiled
    assert metrics["loss"].iloc[-1] == pytest.approx(EIGENVALUES[:2].sum(), abs=1e-3)
    np.testing.assert_allclose(components @ components.T, np.diag([1, 1, 0, 0]), atol=0.02)
    assert metrics["power"].min() < 0.25 < metrics["power"].max()
    assert (metrics["power"].expanding().mean() <= 0.25 + 1e-12).all()
    full_power_joules = 0.1 * metrics["air_time_seconds"] * len(SIZES)
    assert (metrics["energy_joules"] <= metrics["power"] * full_power_joules).all()


@pytest.mark.parametrize(
    ("snr_db", "interference"),
    [(20, None), pytest.param(math.inf, radio.StableNoise(1.5, 0.1), marks=pytest.mark.slow)],
)
def test_power_scales_the_energy_and_the_noise(air_runtime, snr_db, interference):
    (loud, high), (quiet, low) = (
        run(build(TILTED, snr_db, learning.SaddlePower(power), interference), 1)
        for power in (1, 0.04)
    )
    error = loud - exact_step(TILTED)
    assert np.linalg.norm(error) > 1e-3
    np.testing.assert_allclose(quiet - exact_step(TILTED), 5 * error, atol=1e-5)
    assert low["energy_joules"][0] / high["energy_joules"][0] == pytest.approx(0.04, rel=1e-5)


def test_a_clipped_gradient_is_sent_at_the_rounds_power(air_runtime):
    _, metrics = run(build(TILTED, 20, learning.SaddlePower(0.04), bound=1e-3), 1)
    assert metrics["clipped_devices"][0] == 3
    # Lighter clients send below their power.
    joules = 0.04 * 0.1 * metrics["air_time_seconds"][0] * sum((n / 7) ** 2 for n in SIZES)
    assert metrics["energy_joules"][0] == pytest.approx(joules, rel=1e-4)


@pytest.mark.slow
def test_a_round_is_a_step_of_gradient_descent(any_runtime):
    process = build(TILTED, math.inf, learning.SaddlePower())
    clients = [tf.data.Dataset.from_tensor_slices(x).batch(4) for x in np.split(X, [3, 9])]
    state, _ = process.next(process.initialize(), clients)
    np.testing.assert_allclose(state["components"], exact_step(TILTED), atol=1e-6)


def test_what_cannot_work_is_refused():
    channel = radio.Channel(budget=radio.LinkBudget(10))
    with pytest.raises(ValueError, match="needs a `budget`"):
        learning.build_air_pca(TILTED, radio.Channel())
    with pytest.raises(ValueError, match="Bounded"):
        learning.build_air_pca(TILTED, channel, transceiver=radio.Transceiver.cotaf())
    with pytest.raises(ValueError, match="no more components"):
        learning.build_air_pca(TILTED.T, channel)
