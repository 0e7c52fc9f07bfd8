import dataclasses
import tracemalloc

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies
from scipy import special, stats

import tff_air as air
from tff_air.simulation import (
    Availability,
    Dataset,
    Experiment,
    Iid,
    Population,
    Sampling,
    Timeline,
)

ALWAYS = Availability(mean=1, swing=1)
BILLION = Population(10**9, Availability(0.01, swing=1), over_selection=1)


def turnouts(population, goal, rounds):
    timeline = Timeline(population, goal)
    return [timeline.turnout(number) for number in range(1, rounds + 1)]


def test_a_billion_devices_cost_only_their_cohort():
    tracemalloc.start()
    found = turnouts(BILLION, 1000, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6
    assert [each.available for each in found] == pytest.approx([1e7] * 100, rel=2e-3)
    assert {each.selected for each in found} == {1000}
    assert stats.binomtest(sum(each.dropped_out for each in found), 100_000, 0.05).pvalue > 0.01
    ids = np.concatenate([each.devices for each in found])
    assert stats.kstest(ids / 1e9, "uniform").pvalue > 0.01


def test_those_for_whom_it_is_night_are_selected():
    day = Availability(0.01, swing=9, peak_hour=2)
    population = dataclasses.replace(
        BILLION, availability=day, time_zones={-5: 1, 7: 3}, start_hour=7, dropout=0
    )
    [first] = turnouts(population, 10_000, 1)
    # It is 2:00 for the first quarter of the ids, and 14:00 for the rest.
    assert first.available == pytest.approx(0.018 * 2.5e8 + 0.002 * 7.5e8, rel=2e-3)
    awake = np.count_nonzero(first.devices >= 2.5e8)
    assert stats.binomtest(awake, len(first.devices), 1.5 / 6).pvalue > 0.01


def test_a_round_lasts_until_the_last_check_in_and_the_last_needed_report():
    population = Population(50, ALWAYS, over_selection=2, dropout=0, straggler_sigma=0)
    waits = np.array([each.round_seconds - 60 for each in turnouts(population, 10, 1000)])
    # The 20th of 50 exponential times, by way of their distribution function.
    assert stats.kstest(-np.expm1(-waits / 60), stats.beta(20, 31).cdf).pvalue > 0.01

    population = dataclasses.replace(BILLION, over_selection=1.3, dropout=0, check_in_seconds=1)
    seconds = np.array([each.round_seconds for each in turnouts(population, 100, 1000)])
    levels = special.ndtr(np.log(seconds / 60) / 0.5)
    assert stats.kstest(levels, stats.beta(100, 31).cdf).pvalue > 0.01


def test_the_deadline_turns_the_same_slow_devices_away():
    population = Population(400, ALWAYS, over_selection=1, dropout=0, deadline_seconds=60)
    found = turnouts(dataclasses.replace(population, selection_seconds=1e6), 400, 2)
    assert len(found[0].devices) == pytest.approx(200, abs=30)
    # Two normals with a correlation of 1/2 are both negative with a chance of 1/3.
    assert len(np.intersect1d(*(each.devices for each in found))) == pytest.approx(133, abs=25)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=60)
@hypothesis.given(
    size=strategies.integers(1, 300),
    share=strategies.floats(0.01, 1),
    zones=strategies.dictionaries(
        strategies.integers(-12, 14), strategies.floats(0.1, 9), min_size=1
    ),
    dropout=strategies.floats(0, 1),
    patience=strategies.floats(0.1, 1000),
)
def test_every_selected_device_is_accounted_for(size, share, zones, dropout, patience):
    population = Population(size, time_zones=zones, dropout=dropout, selection_seconds=patience)
    goal = max(int(size * share), 1)
    *_, before, last = turnouts(population, goal, 4)
    assert last.selected == last.dropped_out + last.late + len(last.devices) <= last.available
    assert len(set(last.devices)) == len(last.devices) <= goal
    assert all(0 <= device < size for device in last.devices)
    assert last.start_hours == pytest.approx(before.start_hours + before.round_seconds / 3600)
    np.testing.assert_equal(Timeline(population, goal).turnout(4), last)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Availability(mean=0.8), "128% of the devices"),
        (lambda: Population(2**31), "`size` must be from"),
        (lambda: Population(time_zones={30: 1}), "offsets in time_zones"),
        (lambda: Population(time_zones={3: 0}), "shares in time_zones"),
        (lambda: Timeline(Population(), 3), "needs a `size`"),
        (lambda: Timeline(Population(9, min_cohort=5), 3), "every one would be abandoned"),
        (lambda: Timeline(BILLION, 10**8), "goal times over_selection"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_rounds_complete_faster_at_night(tmp_path):
    population = Population(
        10**9, Availability(0.01), {-6: 1}, check_in_seconds=1e6, straggler_sigma=0
    )
    completion = air.studies.measure_round_completion(population, 1000, 4, output_dir=tmp_path)
    available = 1e9 * population.availability.at(np.arange(24) + 0.5 - 6)
    expected = 3600 / (60 + 1300 * 1e6 / available)
    assert completion.by_hour()["completed"].tolist() == pytest.approx(expected, abs=0.6)
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == completion.summary["rounds"]
    assert (tmp_path / "completion.png").stat().st_size
    assert "1,300 are selected" in repr(completion)


def experiment(**changes):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = rng.normal(size=(400, 3)) + 3 * y[:, None]
    settings = {
        "dataset": Dataset.from_arrays(x[:320], y[:320], (x[320:], y[320:]), scale="test"),
        "partition": Iid(num_clients=20),
        "sampling": Sampling(clients_per_round=10, client_batch_size=4),
        "population": dataclasses.replace(BILLION, dropout=0.3, min_cohort=7),
        "rounds_per_eval": 1,
    }
    return Experiment(**settings | changes)


def test_an_abandoned_round_changes_and_tells_nothing_and_a_run_resumes(tmp_path):
    radio = air.radio
    budget = radio.LinkBudget(30, cell=radio.Cell())
    trial = experiment(
        channel=radio.Channel(radio.Rayleigh(), budget=budget),
        algorithm=air.simulation.FedSgd(server_optimizer=air.learning.Momentum(0.1)),
        aggregator=lambda channel, seed: air.aggregators.OverTheAirMeanFactory(
            channel, seed, transceiver=radio.Transceiver.truncated_inversion(), diagnostics=True
        ),
    )
    result = trial.run(40, progress=False)
    metrics = result.metrics
    abandoned = metrics[metrics["abandoned"] == 1]
    assert (metrics.drop(abandoned.index)["active_devices"] >= 7).all()
    assert (abandoned["clients"] >= 7).any(), "devices that fade do not count"
    assert abandoned[["train_loss", "ideal_norm", "active_devices"]].isna().all(axis=None)
    assert (abandoned.loc[abandoned["clients"] >= 7, "energy_joules"] > 0).all()
    air_time = metrics["air_time_seconds"].max()
    assert result.summary["total_air_time_seconds"] == pytest.approx(40 * air_time)
    changes = metrics["test_loss"].diff().dropna() != 0
    assert changes.tolist() == (metrics["abandoned"][1:] == 0).tolist()
    assert result.summary["test_accuracy"] > 0.95
    assert f"{len(abandoned)} rounds were abandoned" in repr(result)

    trial.run(7, tmp_path, progress=False)
    pd.testing.assert_frame_equal(trial.run(40, tmp_path, progress=False).metrics, metrics)


def test_devices_that_share_a_client_draw_their_own_batches():
    trial = experiment()
    rows, sizes = trial.new_sampler().draw(1, np.array([0, 1, 10**9 - 1]))
    first, second, last = np.split(rows, np.cumsum(sizes)[:-1])
    held = np.split(trial.clients.rows, trial.clients.starts[1:])
    assert {*first, *second} <= set(held[0])
    assert set(last) <= set(held[-1])
    assert set(first) != set(second)


def test_privacy_takes_no_credit_for_a_population_and_refuses_its_minimum():
    privacy = air.privacy.Privacy(8, 1e-5, 5)
    with pytest.raises(ValueError, match="`min_cohort` of 1"):
        experiment(privacy=privacy, population=Population(min_cohort=2))
    plan = experiment(privacy=privacy, population=Population()).privacy_plan()
    assert plan.guarantee.sampling.startswith("none assumed")


@pytest.mark.slow
def test_a_private_population_tells_no_turnout():
    trial = experiment(privacy=air.privacy.Privacy(8, 1e-5, 5), population=Population())
    result = trial.run(5, progress=False)
    assert 7.99 < result.summary["epsilon"] <= 8
    assert not {"selected", "clients", "round_seconds"} & set(result.metrics)
