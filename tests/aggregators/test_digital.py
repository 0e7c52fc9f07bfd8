"""The digital factories. The schemes themselves are tested in tests/radio/digital."""

import math

import numpy as np
import pytest
import tensorflow_federated as tff
from scipy import stats

from tff_air import aggregators, learning, radio, runtime
from tff_air.radio import Channel, LinkBudget, digital

VALUES = np.random.default_rng(0).uniform(-0.5, 0.5, [4, 2000]).astype(np.float32)


def mean(channel, scheme=None, **options):
    return aggregators.DigitalMeanFactory(channel, 0, scheme=scheme, max_devices=4, **options)


def qpsk_in_white_noise(snr):
    return stats.norm.sf(np.sqrt(snr))


def test_a_clean_link_gives_the_mean_and_the_costs_of_taking_turns(any_runtime, aggregate):
    channel = Channel(budget=LinkBudget(math.inf, power_watts=2, bandwidth_hz=16))
    values = [[0.5, -0.25], [3, 0.75], [math.nan] * 2]
    result, usage = aggregate(
        mean(channel, digital.Approximate("16qam", bound=1)), values, [1, 3, 0]
    )
    np.testing.assert_array_equal(result, [[0.875, 0.5]])
    assert {name: column[0] for name, column in usage.items()} == {
        "channel_uses": 2 * 64 / 4,
        "air_time_seconds": 2,
        "energy_joules": 4,
        "active_devices": 2,
        "bit_error_rate": 0,
        "clipped_entries": 1,
        "coded_devices": 0,
        "retransmissions": 0,
        "lost_devices": 0,
    }


def test_the_bit_error_rate_is_the_closed_form_and_fresh_for_everyone(air_runtime, aggregate):
    factory = mean(Channel(radio.Rayleigh(), budget=LinkBudget(10)))
    result, usage = aggregate(factory, VALUES[[0, 0, 0, 0]], rounds=8)
    assert runtime.explain(aggregate.process.next).compiled
    assert usage["bit_error_rate"].mean() == pytest.approx(0.043565, rel=0.02)
    assert len(np.unique(usage["bit_error_rate"])) == 8
    # If all four clients had the same errors, a third of the entries would arrive whole.
    assert np.mean(result == VALUES[0]) < 0.1
    assert np.abs(result).max() < 2


@pytest.mark.slow
def test_each_device_has_the_snr_of_its_place_and_its_slow_fade(air_runtime):
    cell = radio.Cell(path_loss_exponent=2, distances_m=[100, 50])
    fading = radio.ReplayedFading(np.array([[1, 1], [1, 1], [1, 1], [1, 3]]), "time,device")
    factory = mean(Channel(fading, budget=LinkBudget(0, cell=cell)))
    process = learning.build_with_devices(
        lambda: factory.create(tff.TensorType(np.float32, [2000]), tff.TensorType(np.float32)), 2
    )
    for device, snr in (0, 1 / 2), (1, 4 / 2):
        output = process.next(process.initialize(), [VALUES[0]], [1.0], [device])
        rate = output.measurements["usage"]["bit_error_rate"]
        assert rate == pytest.approx(qpsk_in_white_noise(snr), rel=0.05)


@pytest.mark.slow
def test_interference_in_watts_counts_as_noise_of_that_power(air_runtime, aggregate):
    budget = LinkBudget(cell=radio.Cell(min_distance_m=100, redraw=True), noise_dbm=-250)
    channel = Channel(None, radio.StableNoise(2, radio.stable_scale_from_dbm(-83)), budget=budget)
    _, usage = aggregate(mean(channel), VALUES)
    assert usage["bit_error_rate"] == pytest.approx(qpsk_in_white_noise(10**0.3), rel=0.03)


@pytest.mark.slow
def test_only_scheduled_clients_cost_air_time_and_count(air_runtime, aggregate):
    factory = aggregators.DigitalSumFactory(
        Channel(budget=LinkBudget(math.inf)),
        0,
        scheme=digital.Unprotected(),
        scheduler=radio.RandomScheduler(2),
    )
    result, usage = aggregate(factory, np.eye(4), rounds=5)
    np.testing.assert_array_equal(np.sort(result), [[0, 0, 1, 1]] * 5)
    assert usage["channel_uses"].tolist() == [2 * 64] * 5


@pytest.mark.slow
@pytest.mark.parametrize(("snr_db", "lost"), [(15, 0), (-10, 4)])
def test_a_coded_link_delivers_exactly_or_not_at_all(air_runtime, aggregate, snr_db, lost):
    factory = mean(Channel(radio.Rayleigh(), budget=LinkBudget(snr_db)), digital.Coded())
    result, usage = aggregate(factory, VALUES * 100)
    np.testing.assert_allclose(result[0], VALUES.mean(0) * 100 * (lost == 0), atol=1e-5)
    assert (usage["lost_devices"], usage["coded_devices"]) == ([lost], [4])


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        (Channel(), "needs a channel with a `budget`"),
        (Channel(budget=LinkBudget(10), antennas=2), "cannot have `antennas`"),
        (Channel(budget=LinkBudget(10), estimation_error=0.1), "cannot have `estimation_error`"),
        (Channel(None, radio.AutoregressiveNoise(1.5), budget=LinkBudget(10)), "without memory"),
    ],
)
def test_what_it_does_not_model_is_refused(channel, message):
    with pytest.raises(ValueError, match=message):
        aggregators.DigitalMeanFactory(channel)


def test_a_fading_block_needs_fading_within_the_round():
    with pytest.raises(ValueError, match="`coherence_symbols`"):
        mean(Channel(budget=LinkBudget(10)), digital.Approximate(coherence_symbols=8))


@pytest.mark.slow
def test_by_default_a_sum_carries_the_large_terms_of_tffs_mean(air_runtime):
    inner = aggregators.DigitalSumFactory(Channel(budget=LinkBudget(20)), 0)
    process = tff.aggregators.MeanFactory(inner).create(*[tff.TensorType(np.float32)] * 2)
    assert process.next(process.initialize(), [0.25, 0.5], [600.0, 600.0]).result == 0.375
