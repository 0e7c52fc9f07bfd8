import numpy as np
import pytest
from scipy import special, stats

from tff_air.radio.digital import Constellation, soft_detection
from tff_air.radio.digital.constellation import MODULATIONS


@pytest.mark.parametrize(("modulation", "width"), MODULATIONS.items())
def test_ratios_equal_sums_over_all_points(modulation, width):
    constellation = Constellation(modulation)
    received, gains = np.random.default_rng(0).normal(0, 0.7, [2, 200, 2]) @ [1, 1j]
    scores = -(np.abs(received[:, None] - gains[:, None] * constellation.points) ** 2) / 0.49
    density = soft_detection.gaussian_density(0.7)
    found = soft_detection.log_likelihood_ratios(constellation, received, gains, density)
    for position in range(width):
        ones = np.arange(2**width) >> (width - 1 - position) & 1 == 1
        expected = special.logsumexp(scores[:, ~ones], 1) - special.logsumexp(scores[:, ones], 1)
        np.testing.assert_allclose(found[:, position], expected, atol=1e-4)


@pytest.mark.parametrize(("law", "reach"), [(stats.norm(), 3), (stats.cauchy(), 300)])
def test_a_measured_density_follows_the_true_one(law, reach):
    density = soft_detection.measured_density(law.rvs(250_000, random_state=0))
    noise = np.geomspace(0.01, reach, 30)
    assert np.ptp(density(-noise) - law.logpdf(noise)) < 0.5
