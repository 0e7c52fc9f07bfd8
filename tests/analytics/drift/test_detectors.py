import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import drift as river
from scipy import stats

from tff_air.analytics.drift import Batch, Clusters, ErrorRate, Signs, two_sample
from tff_air.analytics.drift.rise_filter import RiseFilter

CLIENTS, SIZE = 40, 50
OWNERS = np.repeat(np.arange(CLIENTS), SIZE)
FIRST_HALF = np.arange(CLIENTS) < CLIENTS // 2


def batch_of(x, owners=OWNERS):
    return Batch.of(x, None, np.sort(owners), CLIENTS)


def watch(detector, change, rounds=3, features=4):
    """Ten steady rounds, and then some in which the first half's inputs are changed."""
    rng, running = np.random.default_rng(0), detector.start(CLIENTS)
    for number in range(10 + rounds):
        x = rng.normal(size=(len(OWNERS), features))
        x[:, 1] = 0.95 * x[:, 0] + np.sqrt(1 - 0.95**2) * x[:, 1]
        if number >= 10:
            x[FIRST_HALF[OWNERS]] = change(x[FIRST_HALF[OWNERS]])
        # Clients differ from each other, and features in their units.
        findings = running.update(batch_of((x + OWNERS[:, None]) * [1, 1e-3, 1e3, 1]), None)
    return findings


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 150), st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_the_p_value_bounds_the_exact_one_and_is_close_in_the_tail(size, old_size, new, old):
    hits, old_hits = round(new * size), round(old * old_size)
    found = two_sample.p_value(hits, size, old_hits, old_size)
    if not size * old_size:
        assert found == 1
        return
    law = stats.hypergeom(size + old_size, hits + old_hits, size)
    masses = law.pmf(np.arange(size + 1))
    exact = min(1, 2 * masses[hits:].sum(), 2 * masses[: hits + 1].sum())
    assert found >= exact * (1 - 1e-6)
    assert exact > 1e-3 or found <= 1.1 * exact + 1e-290


@pytest.mark.parametrize("kind", [Signs, Clusters])
def test_false_alarms_keep_to_the_level_with_skewed_discrete_inputs_and_unequal_clients(kind):
    rng, running, alarms = np.random.default_rng(1), kind(level=0.05).start(CLIENTS), []
    for _ in range(150):
        owners = rng.choice(CLIENTS, 1200, p=np.arange(CLIENTS) / np.arange(CLIENTS).sum())
        x = np.column_stack([rng.lognormal(size=1200), rng.poisson(0.3, 1200), np.ones(1200)])
        alarms.append(running.update(batch_of(x, owners), None).alarms)
    assert 0.003 < np.mean(alarms) < 0.05


@pytest.mark.parametrize("change", [lambda x: x + np.eye(4)[2], lambda x: x * [1, 1, 4, 1]])
def test_signs_name_the_feature_whose_level_or_spread_changed(change):
    alarms, features = watch(Signs(), change)
    assert alarms[FIRST_HALF].mean() >= 0.9
    assert not alarms[~FIRST_HALF].any()
    assert features.any(axis=0).tolist() == [False, False, True, False]


def test_clusters_see_a_correlation_change_that_single_features_hide():
    def mirror(x):
        return x * [1, -1, 1, 1]

    alarms = watch(Clusters(), mirror).alarms
    assert alarms[FIRST_HALF].mean() >= 0.5
    assert not alarms[~FIRST_HALF].any()
    assert not watch(Signs(), mirror).alarms.any()


def test_a_mapping_of_ones_own():
    def agree(x):
        return np.where((x[:, 0] % 1 < 0.5) == (x[:, 1] * 1e3 % 1 < 0.5), 1, -1)

    alarms, features = watch(Signs(agree), lambda x: x[:, [0, 0, 2, 3]])
    assert (alarms == FIRST_HALF).all()
    assert features is None
    with pytest.raises(ValueError, match="must give"):
        watch(Signs(lambda x: x[:, 0] > 0), lambda x: x)


def test_a_restarted_device_takes_the_new_inputs_as_normal():
    rng, running = np.random.default_rng(2), Signs().start(CLIENTS)
    for number in range(20):
        if number == 10:
            running.restart(FIRST_HALF)
        x = rng.normal(3 * (number >= 10), size=(len(OWNERS), 2))
        alarms = running.update(batch_of(x), None).alarms
    assert (alarms == ~FIRST_HALF).all()


@pytest.mark.parametrize("method", ["page_hinkley", "adwin", "ddm"])
def test_a_rise_in_errors_is_found(method):
    rng, running, alarms = np.random.default_rng(3), ErrorRate(method).start(CLIENTS), []
    batch = batch_of(np.zeros((len(OWNERS), 1)))
    for number in range(18):
        rate = np.where(FIRST_HALF[OWNERS] & (number >= 10), 0.45, 0.1)
        alarms.append(running.update(batch, rng.random(len(batch)) < rate).alarms)
    late = np.any(alarms[10:], axis=0)
    assert late[FIRST_HALF].mean() >= 0.75
    assert late[~FIRST_HALF].mean() <= 0.15


def measure_alarm_fraction(method, error_rates, first_counted_round=0):
    """The fraction of clients with an alarm, given one error rate for each round."""
    rng, running = np.random.default_rng(5), ErrorRate(method).start(CLIENTS)
    batch = batch_of(np.zeros((len(OWNERS), 1)))
    alarms = [running.update(batch, rng.random(len(batch)) < rate).alarms for rate in error_rates]
    return np.any(alarms[first_counted_round:], axis=0).mean()


ERROR_METHODS = ["page_hinkley", "adwin", "ddm", river.ADWIN(), river.PageHinkley(mode="both")]


@pytest.mark.parametrize("method", ERROR_METHODS, ids=str)
@pytest.mark.parametrize("error_rates", [[0.5] * 10 + [0.05] * 10, np.linspace(0.6, 0.02, 20)])
def test_a_falling_error_rate_is_no_alarm(method, error_rates):
    assert measure_alarm_fraction(method, error_rates) <= 0.05


@pytest.mark.parametrize("method", [*ERROR_METHODS[:3], river.binary.DDM()], ids=str)
@pytest.mark.parametrize("error_rate", [0, 0.01, 0.1, 0.5])
def test_a_stationary_error_rate_is_no_alarm(method, error_rate):
    assert measure_alarm_fraction(method, [error_rate] * 30) <= 0.05


@pytest.mark.parametrize("method", ERROR_METHODS, ids=str)
def test_a_rise_after_a_fall_is_an_alarm(method):
    assert measure_alarm_fraction(method, [0.5] * 6 + [0.05] * 14 + [0.5] * 8, 20) >= 0.9


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 3000), st.integers(0, 3000), st.booleans())
def test_errors_that_stop_never_pass_the_rise_filter(error_count, correct_count, is_strict):
    errors = [True] * error_count + [False] * correct_count
    assert not RiseFilter(is_strict).update(errors, has_alarm=True)


def test_an_alarm_waits_for_significance_and_is_passed_once():
    rise_filter = RiseFilter(requires_significance=True)
    assert not rise_filter.update([False] * 100 + [True], has_alarm=True)
    assert rise_filter.update([True] * 7, has_alarm=False)
    assert not rise_filter.update([True] * 7, has_alarm=False)


def test_blocks_run_on_across_rounds_and_reach_rivers_own_detector():
    errors = np.random.default_rng(4).random(630) < np.repeat([0.1, 0.7], 315)
    own = river.PageHinkley(3, 0.5, 3.0)
    running, found, expected = ErrorRate(own, block=21).start(1), [], []
    for seven in errors.reshape(-1, 7):
        found.append(
            running.update(Batch.of(np.ones((7, 1)), [0] * 7, [0] * 7, 1), seven).alarms[0]
        )
    for count in errors.reshape(-1, 21).sum(axis=1):
        own.update(2 * 21.5**0.5 * np.arcsin(((count + 0.375) / 21.75) ** 0.5))
        expected += [False, False, own.drift_detected]
    assert found == expected
    assert any(found)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Signs(level=0), "`level`"),
        (lambda: Clusters(30), "`clusters`"),
        (lambda: ErrorRate("cusum"), "page_hinkley, adwin, ddm"),
        (lambda: ErrorRate("ddm", block=5), "`block`"),
        (lambda: ErrorRate().start(1).update(Batch.of([[1]], [0], [0], 1), None), "errors"),
        (lambda: Batch.of([[1], [np.nan]], [0, 0], [0, 0], 1), "row 1"),
        (lambda: Batch.of([[1]], [0.5], [0], 1), "class numbers"),
        (lambda: Batch.of([[1]], [0], [1], 1), "`owners`"),
        (lambda: Batch.of([[1], [2]], None, [1, 0], 2), "client after client"),
        (lambda: Batch.of([1, 2], [0, 0], [0, 0], 1), "shapes"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
