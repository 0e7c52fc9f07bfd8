import math

import numpy as np
import pytest
from scipy import stats

from tff_air import radio
from tff_air.radio.digital import Link

SHAPE = [32, 6144]
ONES = np.ones(SHAPE)


def test_fades_are_circular_gaussians_of_unit_power_times_the_power_gain():
    received, gains = map(np.ravel, Link(math.inf).transmit(1j * ONES, [0, 1], power_gain=4))
    np.testing.assert_allclose(received, 1j * gains, rtol=1e-6)
    for part in gains.real, gains.imag, (gains.real + gains.imag) / np.sqrt(2):
        assert stats.kstest(part, stats.norm(0, np.sqrt(2)).cdf).pvalue > 1e-3


def test_the_snr_sets_thermal_noise_whatever_the_power_gain():
    received, gains = map(np.ravel, Link(7, None).transmit(ONES, [0, 2], power_gain=9))
    np.testing.assert_array_equal(gains, 3)
    for part in received.real - 3, received.imag:
        assert stats.kstest(part, stats.norm(0, np.sqrt(10**-0.7 / 2)).cdf).pvalue > 1e-3


def test_interference_has_its_law_in_each_real_component():
    link = Link(math.inf, None, radio.StableNoise(1, 0.2))
    noise = np.ravel(link.transmit(0 * ONES, [0, 3]).received)
    for part in noise.real, noise.imag, (noise.real + noise.imag) / 2:
        assert stats.kstest(part, stats.cauchy(0, 0.2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("coherence", [7, 10**9])
def test_a_block_shares_one_fade(coherence):
    gains = np.ravel(Link(10).transmit(ONES, [0, 4], coherence_symbols=coherence).gains)
    changes = np.flatnonzero(np.abs(np.diff(gains)) > 1e-5) + 1
    np.testing.assert_array_equal(changes, np.arange(coherence, gains.size, coherence))


class Lasting(radio.Rayleigh):
    has_memory = True


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"snr_db": math.nan}, ValueError, "`snr_db` must lie in"),
        ({"snr_db": -math.inf}, ValueError, "`snr_db` must lie in"),
        ({"snr_db": "10"}, TypeError, "`snr_db` must be a real number"),
        ({"snr_db": [1, 2]}, TypeError, "`snr_db` must be a single number"),
        ({"fading": radio.Rayleigh}, TypeError, "`fading` must be None or an instance"),
        ({"fading": Lasting()}, ValueError, "without memory"),
        ({"interference": 0.1}, TypeError, "`interference` must be None or an instance"),
        ({"varies": "yes"}, TypeError, "`varies` must be True or False"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Link(**{"snr_db": 10, **arguments})
