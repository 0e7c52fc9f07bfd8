import math

import numpy as np
import pytest
from scipy import stats

from tff_air import radio
from tff_air.learning import sampling_noise


def channel(interference, snr_db=math.inf):
    return radio.Channel(None, interference, budget=radio.LinkBudget(snr_db))


def test_gaussian_variances_add_up():
    noise = sampling_noise.unit_noise(channel(radio.StableNoise(2, 0.3), 10))
    assert noise == pytest.approx((math.inf, 1, 0.1 / 2 + 2 * 0.3**2))


@pytest.mark.parametrize("clip", [0.1, 2, 20])
def test_clipped_cauchy_noise_has_its_closed_form(clip):
    slope = 2 / math.pi * math.atan(clip)
    power = 2 / math.pi * (clip - math.atan(clip)) + clip**2 * (1 - slope)
    noise = sampling_noise.unit_noise(channel(radio.StableNoise(1, 3)), clip)
    assert noise == pytest.approx((3 * clip, slope, 9 * power / slope**2), rel=1e-3)


@pytest.mark.parametrize("alpha", [0.5, 1.5])
def test_clipped_stable_and_thermal_noise_matches_scipys_draws(alpha):
    rng = np.random.default_rng(0)
    draws = stats.levy_stable.rvs(alpha, 0, scale=0.2, size=200_000, random_state=rng)
    draws += rng.normal(0, math.sqrt(0.05), len(draws))
    threshold, slope, variance = sampling_noise.unit_noise(
        channel(radio.StableNoise(alpha, 0.2), 10), 2
    )
    assert slope == pytest.approx(np.mean(np.abs(draws) < threshold), rel=0.01)
    assert variance * slope**2 == pytest.approx(draws.clip(-threshold, threshold).var(), rel=0.01)


@pytest.mark.parametrize(
    ("interference", "clip", "message"),
    [
        (radio.StableNoise(1.99, 0.1), None, "would not sample the posterior"),
        (radio.StableNoise(2, 1) + radio.StableNoise(1.2, 1e-6), None, "alpha = 1.2"),
        (radio.StableNoise(0.3, 0.1), 2, "alpha of 0.5 or more"),
        (radio.IsotropicStableNoise(1.5, 0.1), 2, "independent across entries"),
        (None, None, "no noise"),
    ],
)
def test_noise_that_cannot_sample_is_refused(interference, clip, message):
    with pytest.raises(ValueError, match=message):
        sampling_noise.unit_noise(channel(interference), clip)
