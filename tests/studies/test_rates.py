import numpy as np
import pytest
from scipy import stats

from tff_air import radio, studies


def test_the_interval_covers_the_true_rate_and_excludes_a_wrong_one():
    # 200 experiments of five runs, each a median over 101 entries of descent in NumPy.
    rng, errors, medians = np.random.default_rng(0), np.zeros([200, 5, 101]), []
    marks, done = np.geomspace(1e3, 1e6, 13).round(), 0
    for mark in marks:
        # With steps of 1/k the error is the mean of the noise, so whole stretches can be drawn.
        noise = stats.levy_stable.rvs(1.5, 0, size=errors.shape, random_state=rng)
        errors = (done * errors + (mark - done) ** (1 / 1.5) * noise) / mark
        medians.append(np.median(np.abs(errors), -1) ** 1.5)
        done = mark
    fits = [studies.fit_rate(marks, runs) for runs in np.stack(medians, -1)]
    covering = {r: np.mean([x.low <= r <= x.high for x in fits]) for r in (0.4, 0.5, 0.6)}
    assert covering[0.5] == pytest.approx(fits[0].confidence, abs=0.05)
    assert max(covering[0.4], covering[0.6]) < 0.05


def test_a_diverged_run_has_the_worst_rate():
    fit = studies.fit_rate([1, 10], [[1, 0.1], [1, 0.01], [1, np.nan]])
    assert (fit.low, fit.median, fit.high) == pytest.approx((-np.inf, 1, 2))


@pytest.mark.parametrize(
    ("rounds", "errors"), [([1, 1], [1, 2]), ([1, 2], [1]), ([0, 1], [1, 1]), ([1, 2], [1, 0])]
)
def test_what_cannot_be_fitted_is_refused(rounds, errors):
    with pytest.raises(ValueError, match=r"`(rounds|errors)` must"):
        studies.fit_rate(rounds, errors)


def measure(laws, rounds, seeds):
    channels = {str(law): radio.Channel(interference=law) for law in laws}
    return studies.measure_rate(
        channels, rounds=rounds, devices=3, entries=2**14, spread=1, seeds=seeds, progress=False
    )


def test_descent_through_the_channel_has_the_exact_scale_and_the_papers_rate():
    result = measure([radio.StableNoise(alpha) for alpha in (1.2, 1.5, 1.8)], 200, [0])
    table = result.table
    np.testing.assert_allclose(table["median_error"], table["exact_median_error"], rtol=0.05)
    np.testing.assert_allclose(result.runs["rate"], [0.2, 0.5, 0.8], atol=0.04)
    np.testing.assert_allclose(result.runs["predicted_rate"], [0.2, 0.5, 0.8])


@pytest.mark.slow
def test_correlated_interference_has_its_exact_scale_too():
    laws = [radio.AutoregressiveNoise(1.5, 1, 0.9), radio.LongMemoryNoise(1.5, 1, 0.9)]
    table = measure(laws, 200, [0]).table
    np.testing.assert_allclose(table["median_error"], table["exact_median_error"], rtol=0.05)
