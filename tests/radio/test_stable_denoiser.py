import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tff_air import radio


def denoise(y, *law, **options):
    return radio.StableDenoiser(*law, **options).receive((), tf.constant(y)).estimate.numpy()


@pytest.mark.parametrize("signal_std", [1e-3, 0.5, 30, 1e5])
def test_in_cauchy_noise_it_is_the_score_of_the_voigt_profile(signal_std):
    # Tweedie's formula: E[x | y] = −s² d ln p(y) / dy.
    unit = np.hypot(signal_std, 1)
    y, step = unit * np.geomspace(0.01, 900, 200), unit * 1e-5
    low, high = (np.log(special.voigt_profile(y + h, signal_std, 1)) for h in (-step, step))
    estimate = denoise(-y, 1, 1, signal_std, unit_gain=False)
    np.testing.assert_allclose(estimate, signal_std**2 * (high - low) / (2 * step), 5e-3)


@pytest.mark.parametrize("alpha", [0.7, 1.5, 1.95])
def test_it_is_the_posterior_mean_under_scipys_density(alpha):
    scale, signal_std, step = 0.02, 0.03, 0.004
    density = stats.levy_stable.pdf(np.arange(131) * step, alpha, 0, scale=scale)
    places, x = np.array([1, 5, 15, 30, 45, 80]), np.arange(-50, 51)
    joint = density[np.abs(places[:, None] - x)] * stats.norm.pdf(x * step, scale=signal_std)
    estimate = denoise(places * step, alpha, scale, signal_std, unit_gain=False)
    np.testing.assert_allclose(estimate, joint @ (x * step) / joint.sum(axis=1), 5e-3)


def test_gaussian_noise_gives_wieners_filter_and_no_noise_changes_nothing():
    y = np.array([-1e9, 0.1, 3])
    np.testing.assert_allclose(denoise(y, 2, 1, 2, unit_gain=False), y * 4 / (4 + 2))
    np.testing.assert_array_equal(denoise(y, 2, 1, 2), y)
    np.testing.assert_array_equal(denoise(y, 1.1, 0, 2, unit_gain=False), y)


@pytest.mark.parametrize(("alpha", "signal_std"), [(0.3, 1.0), (1.1, 0.5), (1.99, 3.0)])
def test_with_unit_gain_the_signal_keeps_its_size(alpha, signal_std):
    random = np.random.default_rng(0)
    x = random.normal(0, signal_std, 200_000)
    noise = stats.levy_stable.rvs(alpha, 0, size=x.size, random_state=random)
    estimate = denoise(x + noise, alpha, 1, signal_std)
    assert estimate @ x / (x @ x) == pytest.approx(1, abs=0.025)
