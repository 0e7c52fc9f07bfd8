"""Complex gains, what is known of them, and their correlation in time and frequency."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tff_air import radio

ROWS = 4096
BUDGET = radio.LinkBudget(10)


def rounds(channel, cohorts, num_devices=ROWS):
    state = channel.initialize(num_devices, [0, 0])
    for number, devices in enumerate(cohorts):
        seed = tf.constant([1, number], tf.int64)
        realization, state = channel.draw(state, tf.constant(devices, tf.int32), seed)
        yield realization


def gains(channel, count=1):
    """[rounds, devices, subcarriers, antennas]"""
    return np.array([r.true.direct for r in rounds(channel, [np.arange(ROWS)] * count)])


def correlation(first, second):
    return np.mean(first * np.conj(second))


class Uneven(radio.Fading):
    def sample(self, shape, seed):
        return 6 * tf.random.stateless_uniform(shape, seed)


@pytest.mark.parametrize(
    ("fading", "amplitudes"),
    [
        (radio.Rayleigh(), stats.rayleigh(scale=math.sqrt(1 / 2))),
        (radio.Rician(2), stats.rice(2, scale=math.sqrt(1 / 6))),
        (radio.GaussMarkov(0.5, k_factor=2), stats.rice(2, scale=math.sqrt(1 / 6))),
        (radio.Multipath(5, decay_db=3), stats.rayleigh(scale=math.sqrt(1 / 2))),
        (Uneven(), stats.uniform(0, math.sqrt(3))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gains_have_unit_power_and_a_uniform_phase(fading, amplitudes):
    drawn = gains(radio.Channel(fading), 2)[1].ravel()
    assert stats.kstest(np.abs(drawn), amplitudes.cdf).pvalue > 1e-4
    assert stats.kstest(np.angle(drawn), stats.uniform(-math.pi, 2 * math.pi).cdf).pvalue > 1e-4


@pytest.mark.parametrize("fading", [radio.Rayleigh(), radio.Rician(2)], ids=repr)
def test_the_estimate_is_orthogonal_to_its_error(fading):
    channel = radio.Channel(fading, estimation_error=0.2)
    [drawn] = rounds(channel, [np.arange(ROWS)])
    known = drawn.known.direct.numpy().ravel()
    error = drawn.true.direct.numpy().ravel() - known
    assert np.mean(np.abs(error) ** 2) == pytest.approx(0.2, rel=0.06)
    assert abs(correlation(known, error)) < 4 * math.sqrt(0.8 * 0.2 / ROWS)
    assert stats.ks_2samp(np.abs(known) ** 2, channel.estimated_powers()).pvalue > 1e-4


def test_a_phase_error_is_gaussian_and_common_to_a_devices_paths():
    channel = radio.Channel(radio.Rayleigh(), subcarriers=8, phase_error_radians=0.3)
    [drawn] = rounds(channel, [np.arange(ROWS)])
    turns = (drawn.true.direct / drawn.known.direct).numpy()[:, :, 0]
    np.testing.assert_allclose(turns, np.exp(1j * np.angle(turns[:, :1])) * np.ones(8), atol=1e-4)
    assert stats.kstest(np.angle(turns[:, 0]), stats.norm(0, 0.3).cdf).pvalue > 1e-4


def test_subcarriers_correlate_as_the_delay_profiles_transform():
    [drawn] = gains(radio.Channel(radio.Multipath(3, decay_db=3), subcarriers=8))
    profile = 10 ** (-0.3 * np.arange(3))
    found = [correlation(drawn[:, lag], drawn[:, 0]) for lag in range(8)]
    np.testing.assert_allclose(found, np.fft.fft(profile / profile.sum(), 8), atol=0.06)
    [independent] = gains(radio.Channel(radio.Rayleigh(), subcarriers=8))
    assert abs(correlation(independent[:, 1], independent[:, 0])) < 0.06


@pytest.mark.parametrize(("rho", "k"), [(0.8, 0), (-0.5, 0), (0.5, 3), (1, 0)])
def test_rounds_correlate_as_powers_of_rho(rho, k):
    drawn = gains(radio.Channel(radio.GaussMarkov(rho, k_factor=k)), 4)
    expected = (k + rho ** np.arange(4)) / (k + 1)
    np.testing.assert_allclose([correlation(h, drawn[0]) for h in drawn], expected, atol=0.06)


def test_a_device_fades_on_whether_or_not_it_is_heard():
    channel = radio.Channel(radio.GaussMarkov(0.9, radio.Multipath(3)), subcarriers=8)
    always = list(rounds(channel, [[0, 1], [0, 1], [0, 1]], 4))[-1].true.direct
    at_last = list(rounds(channel, [[2, 3], [3, 2], [1, 0]], 4))[-1].true.direct
    np.testing.assert_array_equal(at_last, always[::-1])


def test_doppler_gives_jakes_correlation():
    assert radio.GaussMarkov.from_doppler(10, 0.01).correlation == special.j0(0.2 * math.pi)


def test_replay_plays_each_devices_column_at_one_scale():
    trace = np.arange(1, 25).reshape(2, 3, 4) * np.exp(1j * np.arange(4))
    fading = radio.ReplayedFading(trace, "Antennas, device, time", stride=3)
    channel = radio.Channel(fading, budget=BUDGET, antennas=2)
    played = np.array([r.true.direct[:, 0] for r in rounds(channel, [[2, 0]] * 3, 3)])
    expected = trace[:, [2, 0]][:, :, [0, 3, 2]].T / np.sqrt(np.mean(np.abs(trace) ** 2))
    np.testing.assert_allclose(played, expected, rtol=1e-5)
    assert fading.power == pytest.approx(np.mean(np.abs(trace) ** 2) / 12.5**2)


def test_replay_is_scaled_by_the_part_in_use_and_gives_amplitudes_phases():
    trace = np.random.default_rng(0).rayleigh(size=[ROWS, 2]) * [10, 1]
    channel = radio.Channel(radio.ReplayedFading(trace, "device,antenna"))
    played = gains(channel).ravel()
    assert np.mean(np.abs(played) ** 2) == pytest.approx(1, rel=1e-4)
    assert np.mean(np.abs(played)) * channel.law.power**0.5 == pytest.approx(1, rel=1e-4)
    assert stats.kstest(np.angle(played), stats.uniform(-math.pi, 2 * math.pi).cdf).pvalue > 1e-4


def test_further_devices_replay_from_other_times():
    channel = radio.Channel(radio.ReplayedFading(np.arange(1, 1001)))
    [first] = rounds(channel, [np.arange(100)], 100)
    times = np.sort(np.abs(first.true.direct).ravel()) * np.sqrt(np.mean(np.arange(1, 1001) ** 2))
    assert np.diff(times).min() > 3


def test_a_measured_wifi_channel_replays_with_its_own_correlation(shared_data):
    csiread = pytest.importorskip("csiread")
    log = csiread.Intel(str(shared_data / "wifi_csi" / "sample_0x5_64_3000.dat"), if_report=False)
    log.read()
    measured = log.get_scaled_csi()[..., 0]
    fading = radio.ReplayedFading(measured, "time,subcarrier,antenna")
    channel = radio.Channel(fading, budget=BUDGET, subcarriers=30, antennas=3)
    [played] = np.abs(gains(channel))
    measured = np.abs(measured) / np.sqrt(np.mean(np.abs(measured) ** 2))
    np.testing.assert_allclose(played[0], measured[0], rtol=1e-4)
    np.testing.assert_allclose(played.mean(axis=0), measured.mean(axis=0), rtol=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: radio.ReplayedFading(np.ones([5, 3])), "Say what the axes"),
        (lambda: radio.ReplayedFading(np.ones([5, 3]), "time,time"), "`axes` must name"),
        (lambda: radio.ReplayedFading([1, math.nan]), r"found nan at \(1,\)"),
        (lambda: radio.ReplayedFading(np.ones([2] * 7)), "at most 4 axes"),
        (lambda: radio.ReplayedFading([0, 0]), "all be zero"),
        (lambda: radio.ReplayedFading([-62.0, -70.5]), "dB"),
        (lambda: radio.ReplayedFading(["a"]), "`gains` must hold"),
        (lambda: radio.Channel(radio.ReplayedFading([1]), subcarriers=2), "2 subcarriers"),
        (lambda: gains(radio.Channel(radio.Multipath(4096), budget=BUDGET, antennas=8)), "limit"),
        (lambda: radio.GaussMarkov(1.1), "`correlation`"),
        (lambda: radio.Channel(antennas=2), "need a `budget`"),
        (lambda: radio.Channel(budget=BUDGET, subcarriers=2, surface=radio.Surface()), "one sub"),
        (lambda: radio.Channel(estimation_error=1), "`estimation_error`"),
        (lambda: radio.Channel(radio.GaussMarkov()).initialize(10**9, [0, 0]), "the limit is"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
