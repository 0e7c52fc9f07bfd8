import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tff_air import radio, studies
from tff_air.studies import theory


def steps(rounds, step=2):
    return step / np.arange(1, rounds + 1)


def test_the_alpha_norm():
    assert studies.alpha_norm([[3, -4], [0, 1]], 2, axis=1) == pytest.approx([5, 1])
    assert studies.alpha_norm([4, -4, 9], 0.5) == pytest.approx(49)
    assert studies.alpha_norm(np.float32([3e38, 3e38]), 1.5) == pytest.approx(3e38 * 2 ** (2 / 3))


def test_the_mean_alpha_th_power_grows_as_the_log_of_the_length():
    noise = stats.levy_stable.rvs(1.5, 0, size=[200, 10_000], random_state=0)
    short, long = (
        np.median(studies.alpha_norm(noise.reshape(-1, size), 1.5, axis=1) ** 1.5) / size
        for size in (100, 10_000)
    )
    tail = 2 / math.pi * math.gamma(1.5) * math.sin(math.pi * 0.75)
    assert long - short == pytest.approx(tail * math.log(100), rel=0.15)


@pytest.mark.parametrize(("alpha", "size"), [(1, 1), (1.1, 0.9889), (1.5, 0.9689), (2, 0.9539)])
def test_the_median_size(alpha, size):
    assert theory.median_size(alpha) == pytest.approx(size, abs=1e-4)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(0.5, 2), st.lists(st.floats(0.01, 2), min_size=1, max_size=9), st.floats(0.1, 2))
def test_the_exact_scale_follows_the_recursion(alpha, rates, curvature):
    power = 0
    for rate in rates:
        power = abs(1 - rate * curvature) ** alpha * power + (rate * 0.3) ** alpha
    laws = [radio.StableNoise(alpha, 0.3), radio.AutoregressiveNoise(alpha, 0.3, 0)]
    for law in laws:
        assert studies.exact_scale(law, rates, curvature) ** alpha == pytest.approx(power)


def test_the_constant_of_the_rate():
    scale = studies.exact_scale(radio.StableNoise(1.5), steps(10**6))
    assert 1000 * scale**1.5 == pytest.approx(1.13137, abs=1e-5)


@pytest.mark.parametrize(
    ("law", "step", "rate"),
    [
        (radio.StableNoise(1.2), 2, 0.2),
        (radio.StableNoise(1.8), 0.1, 0.18),
        (radio.AutoregressiveNoise(1.5, 1, 0.9), 2, 0.5),
        (radio.LongMemoryNoise(1.5, 1, 0.8), 2, 0.3),
        (radio.LongMemoryNoise(1.5, 1, 1 / 1.5), 2, 0.5),
    ],
)
def test_the_exact_scale_falls_at_the_predicted_rate(law, step, rate):
    early, late = (studies.exact_scale(law, steps(k, step)) for k in (3000, 30_000))
    assert law.alpha * math.log10(early / late) == pytest.approx(rate, abs=0.01)
    hurst = getattr(law, "hurst", None)
    assert studies.predicted_rate(law.alpha, step, hurst) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("law", "covariance"),
    [
        (radio.AutoregressiveNoise(2, 1, -0.8), lambda lags: (-0.8) ** lags),
        (radio.AutoregressiveNoise(2, 1, 1), lambda lags: 1.0**lags),
    ],
)
def test_gaussian_memory_matches_its_covariance(law, covariance):
    kept = 0.1 * 0.9 ** np.arange(20)
    matrix = covariance(np.abs(np.subtract.outer(range(20), range(20))))
    assert studies.exact_scale(law, [0.1] * 20) == pytest.approx(math.sqrt(kept @ matrix @ kept))


def test_the_combining_penalty_is_a_ratio_of_norms():
    combiner = np.random.default_rng(0).normal(size=2 * 10**5)
    ratio = np.linalg.norm(combiner, 1.2) / np.linalg.norm(combiner)
    assert studies.combining_penalty(1.2, 10**5) == pytest.approx(ratio, rel=0.005)
    assert studies.combining_penalty(2, 7) == pytest.approx(1)
