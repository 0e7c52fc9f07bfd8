"""The default bounds fit any scale, and the default power control uses the weights."""

import dataclasses
import math

import numpy as np
import pytest

from tff_air import aggregators, radio
from tff_air.radio import Channel, LinkBudget, Transceiver, digital


def create_factory(channel, transceiver=None):
    return aggregators.OverTheAirMeanFactory(channel, 0, transceiver=transceiver, max_devices=8)


@pytest.mark.parametrize("transceiver", [None, Transceiver.least_mse()])
def test_default_bound_is_scale_equivariant(air_runtime, aggregate, transceiver):
    factory = create_factory(Channel(radio.Rayleigh(), budget=LinkBudget(10)), transceiver)
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(4, 6)).astype(np.float32), [1.0, 5.0, 2.0, 30.0]
    (expected,), usage = aggregate(factory, values, weights)
    process = aggregate.process
    for scale in np.float32(10 ** rng.uniform(-6, 6, 8)):
        output = process.next(process.initialize(), list(values * scale), weights)
        np.testing.assert_allclose(output.result / scale, expected, rtol=1e-3, atol=1e-5)
        assert output.measurements["usage"]["clipped_devices"] == 0
        energy = output.measurements["usage"]["energy_joules"]
        assert energy == pytest.approx(usage["energy_joules"][0], rel=1e-4)


def test_the_device_that_needs_most_power_sends_at_its_limit(air_runtime, aggregate):
    budget = LinkBudget(math.inf, power_watts=2, bandwidth_hz=10)
    factory = create_factory(Channel(budget=budget), Transceiver.inversion())
    result, usage = aggregate(factory, [[30, 0, 0], [0, 6, 8]], weights=[1, 4])
    np.testing.assert_allclose(result, [[6, 4.8, 6.4]], rtol=1e-5)
    # The weighted norms are 30 and 40, and a round takes 0.2 s.
    assert usage["energy_joules"] == pytest.approx([0.4 * (1 + 0.75**2)], rel=1e-5)


def test_default_power_control_plans_for_the_weights(air_runtime, aggregate):
    channel = Channel(radio.Rayleigh(), budget=LinkBudget(10))
    default, weights = Transceiver.inversion(update_bound=1), [1, 1, 1, 1, 1, 50]
    noise = {
        weight_aware: aggregate(
            create_factory(channel, dataclasses.replace(default, weight_aware=weight_aware)),
            np.zeros((6, 8)),
            weights,
            rounds=30,
        )[0]
        for weight_aware in (None, True, False)
    }
    np.testing.assert_array_equal(noise[None], noise[True])
    assert np.median(np.abs(noise[False] / noise[None])) > 1.5


@pytest.mark.parametrize(
    ("transceiver", "cell", "has_equal_weights", "expected"),
    [
        (Transceiver.least_mse(), None, False, True),
        (Transceiver.least_mse(), None, True, False),
        (Transceiver.truncated_inversion(), None, False, False),
        (Transceiver.truncated_inversion(), radio.Cell(), False, True),
        (Transceiver.beamforming(), None, True, True),
    ],
)
def test_weights_are_collected_where_they_help(transceiver, cell, has_equal_weights, expected):
    channel = Channel(budget=LinkBudget(10, cell=cell))
    resolved = transceiver.resolve_defaults(channel, has_equal_weights=has_equal_weights)
    assert resolved.weight_aware is expected


@pytest.mark.parametrize(("largest", "bound"), [(0.3, 1), (1, 1), (1.01, 2), (64, 64), (700, 1024)])
def test_approximate_bound_is_the_least_covering_power_of_two(largest, bound):
    values = np.float32([*np.random.default_rng(0).uniform(-0.2, 0.2, 30), -largest])
    adaptive, fixed = (
        digital.Approximate(bound=each).prepare(digital.Link(snr_db=3))(values, 1.0, (0, 1))
        for each in (None, bound)
    )
    np.testing.assert_array_equal(adaptive.values, fixed.values)
    assert adaptive.clipped_entries == 0
    assert adaptive.bit_errors > 0
