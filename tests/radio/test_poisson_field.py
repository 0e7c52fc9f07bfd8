import math

import numpy as np
import pytest
from scipy import stats

from tff_air.radio.poisson_field import PoissonField


@pytest.mark.parametrize(("exponent", "alpha", "constant"), [(4, 1, 2.7842), (3, 4 / 3, 3.3399)])
def test_reference_constants(exponent, alpha, constant):
    field = PoissonField(0.02, exponent, power_dbm=30, gain_at_1m_db=0)
    assert field.alpha == pytest.approx(alpha)
    assert field.scale**alpha == pytest.approx(constant * 0.02, rel=2e-5)


def simulate(density, exponent, watts_at_1m, fields, uses):
    """Complex amplitudes [fields, uses], from about 300 interferers in a disc."""
    rng, nearby = np.random.default_rng(0), 300
    radius = math.sqrt(nearby / density / math.pi)
    present = np.arange(2 * nearby) < rng.poisson(nearby, (fields, 1))
    amplitudes = present * (radius * np.sqrt(rng.random(present.shape))) ** (-exponent / 2)
    # Those beyond the disc are many and weak, so they add up to a Gaussian.
    far_power = 2 * math.pi * density * radius ** (2 - exponent) / (exponent - 2)
    amplitudes = np.column_stack([amplitudes, np.full(fields, math.sqrt(far_power))])
    faded = rng.normal(0, math.sqrt(0.5), (*amplitudes.shape, 2 * uses)).view(complex)
    return math.sqrt(watts_at_1m) * np.einsum("fi,fiu->fu", amplitudes, faded)


@pytest.mark.parametrize("exponent", [2.5, 4])
def test_matches_an_explicit_field(exponent):
    explicit = simulate(1e-4, exponent, 0.2 * 1e-3, fields=8000, uses=1)[:, 0]
    field = PoissonField(1e-4, exponent, 10 * math.log10(200), -30, per_channel_use=True)
    ours = field.sample([200_000, 2], (0, 0)).numpy() @ [1, 1j]
    for statistic in np.real, np.abs:
        assert stats.ks_2samp(statistic(ours), statistic(explicit)).pvalue > 1e-3


@pytest.mark.slow
def test_interferers_that_stay_put_give_a_round_one_power():
    explicit = simulate(1e-4, 4, 0.1 * 1e-4, fields=2000, uses=8)
    ours = [PoissonField(1e-4, 4).sample([16], (0, index)).numpy() for index in range(2000)]
    norms = np.linalg.norm(ours, axis=1), np.linalg.norm(explicit, axis=1)
    assert stats.ks_2samp(*norms).pvalue > 1e-3
