"""Power rules and combiners on given gains, against closed forms and SciPy's optimiser."""

import dataclasses
import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from scipy import optimize, special

from tff_air import radio
from tff_air.radio.channel import Paths

RAYLEIGH = radio.Channel(radio.Rayleigh())
quick = hypothesis.settings(derandomize=True, deadline=None, max_examples=40, database=None)
cohorts = st.lists(
    st.tuples(st.floats(0.01, 30), st.sampled_from([0, 0.1, 0.5, 1, 1])), min_size=1, max_size=9
).filter(lambda devices: any(weight for _, weight in devices))


def knowledge(
    gains, weights=1.0, noise_power=0.5, mean_powers=1.0, peak=math.inf, channel=RAYLEIGH
):
    """Gains are [N], or [N, M, A]."""
    gains = np.asarray(gains, np.complex64)
    gains = gains.reshape(-1, 1, 1) if gains.ndim == 1 else gains

    def column(values, width):
        return tf.constant(np.reshape(values, [-1, 1]) * np.ones([len(gains), width]), tf.float32)

    return radio.ChannelKnowledge(
        Paths(tf.constant(gains)),
        column(weights, gains.shape[1]),
        column(mean_powers, 1),
        noise_power,
        peak,
        channel,
    )


def arrivals(control, known):
    """Each device's coefficient [N, M], its power [N, M], and the noise power [M]."""
    amplitudes, combiner, _ = (None if x is None else x.numpy() for x in control.design(known))
    coefficients = np.sum(np.conj(combiner) * known.paths.direct.numpy(), 2) * amplitudes
    noise = known.noise_power * np.sum(np.abs(combiner) ** 2, 1)
    return coefficients, np.abs(amplitudes) ** 2, noise


def mse(control, known):
    coefficients, _, noise = arrivals(control, known)
    return np.sum(np.abs(coefficients - known.weights.numpy()) ** 2) + noise.sum()


def test_least_mse_has_the_reference_optimum():
    known = knowledge([0.5j, -1, 2])
    assert float(radio.LeastMse().control(known)[1][0]) ** 2 == pytest.approx(49 / 36)
    assert mse(radio.LeastMse(), known) == pytest.approx(5 / 7)
    without_thermal_noise = dataclasses.replace(known, noise_power=0)
    assert float(radio.LeastMse(0.5).control(without_thermal_noise)[1][0]) == pytest.approx(7 / 6)


@quick
@hypothesis.given(cohorts, st.sampled_from([0, 1e-4, 0.3, 50]))
def test_no_level_beats_least_mse(devices, noise_power):
    gains, weights = np.transpose(devices)

    def error(inverse_level):
        shortfall = np.maximum(weights - gains * inverse_level, 0)
        return np.sum(shortfall**2) + noise_power * inverse_level**2

    best = optimize.minimize_scalar(
        error, bounds=(0, 101), method="bounded", options={"xatol": 1e-9}
    )
    known = knowledge(gains, weights, noise_power)
    assert mse(radio.LeastMse(), known) == pytest.approx(best.fun, rel=1e-4, abs=1e-9)
    assert arrivals(radio.LeastMse(), known)[1].max() == pytest.approx(1)


@quick
@hypothesis.given(cohorts)
def test_inversion_aligns_all_with_the_weakest_at_full_power(devices):
    gains, weights = np.transpose(devices)
    known = knowledge(gains * np.exp(1j * np.arange(len(gains))), weights)
    coefficients, powers, noise = arrivals(radio.ChannelInversion(), known)
    np.testing.assert_allclose(coefficients[:, 0], weights, atol=1e-5)
    assert powers.max() == pytest.approx(1, rel=1e-5)
    assert noise[0] == pytest.approx(0.5 * np.max(weights**2 / gains**2), rel=1e-5)


@pytest.mark.parametrize("rule", [radio.ChannelInversion(), radio.LeastMse()], ids=repr)
def test_a_device_without_a_channel_is_silent_and_holds_nobody_back(rule):
    coefficients, powers, _ = arrivals(rule, knowledge([0, 2], noise_power=0))
    np.testing.assert_allclose([coefficients[:, 0], powers[:, 0]], [[0, 1], [0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    "control",
    [
        radio.NoChannelKnowledge(),
        radio.ChannelInversion(),
        radio.TruncatedInversion(),
        radio.LeastMse(),
        radio.BlindCombining(),
    ],
    ids=repr,
)
def test_with_nobody_scheduled_everything_is_zero(control):
    assert not any(np.any(each) for each in arrivals(control, knowledge([1, 2], weights=0)))


def test_the_papers_scheme_evens_out_path_loss_and_keeps_the_fading():
    fades = np.array([0.3j, -2, 1])
    known = knowledge(fades * [1, 10, 0.5], mean_powers=[1, 100, 0.25])
    coefficients, powers, _ = arrivals(radio.NoChannelKnowledge(), known)
    np.testing.assert_allclose(
        coefficients[:, 0], np.abs(fades) * 2 / math.sqrt(math.pi), rtol=1e-5
    )
    np.testing.assert_allclose(powers[:, 0], [0.25, 0.0025, 1], rtol=1e-5)


def test_a_blocked_device_that_does_not_know_it_still_transmits():
    coefficients, powers, _ = arrivals(radio.NoChannelKnowledge(), knowledge([0, 1]))
    assert (coefficients[0, 0], powers[0, 0]) == (0, 1)


def test_truncated_inversion_reaches_the_reference_snr():
    # −80 dBm on each of 1,000 subchannels.
    budget = radio.LinkBudget(cell=radio.Cell(gain_at_1m_db=0), power_watts=0.1, noise_dbm=-50)
    known = knowledge([1, 0.3, 9], noise_power=budget.noise_power, mean_powers=[1, 1, 1000])
    coefficients, _, noise = arrivals(radio.TruncatedInversion(0.1), known)
    assert -10 * math.log10(noise[0]) == pytest.approx(7.392, abs=5e-4)
    np.testing.assert_allclose(coefficients[:, 0], [1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("threshold", [1e-4, 0.1, 3])
def test_truncated_inversions_level_is_the_exponential_integral(threshold):
    level = radio.TruncatedInversion(threshold).control(knowledge([1]))[1]
    assert float(level[0]) ** -2 == pytest.approx(special.exp1(threshold), rel=5e-4)


@pytest.mark.parametrize(
    "channel",
    [
        radio.Channel(radio.Rayleigh(), estimation_error=0.3),
        radio.Channel(radio.Nakagami(0.6)),
        radio.Channel(radio.Rician(3), estimation_error=0.1),
    ],
    ids=repr,
)
def test_truncated_inversion_spends_its_mean_power_under_any_law(channel):
    drawn, _ = channel.draw(
        channel.initialize(0, [0, 0]), tf.zeros(2**18, tf.int32), tf.constant([5, 5], tf.int64)
    )
    known = knowledge(drawn.known.direct, channel=channel)
    assert arrivals(radio.TruncatedInversion(), known)[1].mean() == pytest.approx(1, rel=0.015)


def test_a_replayed_weak_device_keeps_to_the_mean_power_too():
    trace = np.random.default_rng(0).rayleigh(size=[500, 2]) * [0.3, 1]
    channel = radio.Channel(radio.ReplayedFading(trace, "time,device"))
    known = knowledge(trace.T[..., None] / np.sqrt(np.mean(trace**2)), channel=channel)
    means = arrivals(radio.TruncatedInversion(), known)[1].mean(axis=1)
    assert means.max() == pytest.approx(1, rel=1e-4)


def test_a_peak_limit_lowers_truncated_inversions_level():
    known = knowledge([math.sqrt(0.1), 1], peak=2)
    coefficients, powers, _ = arrivals(radio.TruncatedInversion(0.1), known)
    np.testing.assert_allclose([coefficients[:, 0], powers[:, 0]], [[1, 1], [2, 0.2]], rtol=1e-5)


def test_beamforming_meets_the_zero_forcing_formula_and_selects():
    # On orthogonal channels the best beam gives the error σ² Σ φₖ²/‖hₖ‖².
    gains = (np.fft.fft(np.eye(4))[:3] / 2 * np.array([[2], [1], [0.1]]))[:, None]
    known = knowledge(gains, [1, 0.5, 1], noise_power=0.1)
    coefficients, powers, noise = arrivals(radio.Beamforming(), known)
    np.testing.assert_allclose(coefficients[:, 0], [1, 0.5, 1], atol=1e-5)
    assert noise[0] == pytest.approx(0.1 * (0.25 + 0.25 + 100), rel=0.01)
    assert powers.max() == pytest.approx(1, rel=1e-5)

    coefficients, powers, noise = arrivals(radio.Beamforming(max_mse=1), known)
    np.testing.assert_allclose(coefficients[:, 0], [1, 0.5, 0], atol=1e-5)
    assert (noise[0], powers[2, 0]) == (pytest.approx(0.05, rel=0.01), 0)

    # Behind that beam, a device's gain is its weight times √(σ²/10.05). All are at full power.
    gain = math.sqrt(0.1 / 10.05)
    least = 2.25 * 0.1 / (0.1 + 2.25 * gain**2)
    found = mse(radio.Beamforming(power_control=radio.LeastMse()), known)
    assert found == pytest.approx(least, rel=0.01)


@pytest.mark.parametrize(
    ("transceiver", "channel", "message"),
    [
        (radio.Transceiver.least_mse(), {"budget": None}, "needs a `budget`"),
        (radio.Transceiver.least_mse(), {"antennas": 2}, "is for one antenna"),
        (radio.Transceiver.blind(), {"surface": radio.Surface()}, "does not set a surface"),
        (radio.Transceiver.cotaf(threshold=50), {}, "reaches the threshold"),
        (radio.Transceiver(waveform=radio.Ofdm(16)), {"subcarriers": 16}, "`cyclic_prefix`"),
    ],
)
def test_parts_that_do_not_fit_are_refused(transceiver, channel, message):
    channel = radio.Channel(radio.Rayleigh(), **{"budget": radio.LinkBudget(10), **channel})
    with pytest.raises(ValueError, match=message):
        transceiver.check(channel)


def test_too_many_beams_are_refused():
    with pytest.raises(ValueError, match="max_devices"):
        radio.Beamforming().design(knowledge(np.ones([1024, 1024, 2])))


def test_a_rule_that_needs_the_fadings_law_cannot_follow_a_beam():
    with pytest.raises(ValueError, match="relies on the law"):
        radio.Beamforming(power_control=radio.TruncatedInversion())
