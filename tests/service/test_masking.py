"""With default settings, no two rounds give one device's value, and no fleet stalls."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service import toy
from tests.service.test_engines import loaded, table
from tff_air import service
from tff_air.service import catalogue, local_manager, masking, neural_engine, rounds


@pytest.fixture(autouse=True)
def seed_masking_keys(monkeypatch):
    token_bytes = np.random.default_rng(0).bytes
    monkeypatch.setattr(masking, "secrets", type("Secrets", (), {"token_bytes": token_bytes}))


def run_rounds_with_departure(server, scores, **process_settings):
    """All devices report twice. Then the last one leaves, and the others report twice."""

    def create_report(index):
        return toy.vector(2**index, 1, score=scores[index])

    process = toy.Process(server, len(scores), rounds=5, **process_settings)
    for round_index in range(4):
        if round_index == 2:
            process.devices.pop().leave(process.id)
        process.play(body=create_report)
    return process, process.operator.rounds(process.id)


@pytest.mark.parametrize("scores", [[0.25, 0.5, 0.75, 0.9], [0.5, 0.5, 0.5, 0.5, 0.9]])
def test_departure_neither_reveals_the_device_nor_stalls_the_process(server, scores):
    process, records = run_rounds_with_departure(server, scores)
    count, sums = len(scores), np.array(process.sums)
    assert [record["counted"] for record in records] == [count, count, count - 1, count - 1]
    assert [record["masked"] for record in records] == [False, False, True, True]
    assert sums[1].tolist() == [2**count - 1, count]
    assert records[1]["score"] == pytest.approx(np.mean(scores))
    recovered_score = count * records[1]["score"] - (count - 1) * records[2]["score"]
    assert abs(recovered_score - scores[-1]) > 0.01
    assert abs(sums[1, 0] - sums[2, 0] - 2 ** (count - 1)) > 0.01
    assert sums[2, 1] == pytest.approx(count - 1)
    # Further rounds give nothing to average.
    assert (sums[2].tolist(), records[2]["score"]) == (sums[3].tolist(), records[3]["score"])


def test_new_device_is_masked_and_the_original_cohort_stays_exact(server):
    process = toy.Process(server, rounds=3)
    process.play()
    process.operator.stop(process.id)
    process.devices.append(server.device("d3"))
    process.devices[3].join(process.id)
    process.offer()
    process.operator.resume(process.id)
    assert process.play() == [0, 1, 2, 3]
    process.devices.pop().leave(process.id)
    process.play()
    assert [record["masked"] for record in process.operator.rounds(1)] == [False, True, False]
    assert process.sums[0] == process.sums[2] == [7, 3]


def test_stored_process_keeps_its_setting_under_the_default(serve):
    process, _ = run_rounds_with_departure(serve(), [0.5] * 4, guard_differences=False)
    assert process.sums[1:3] == [[15, 4], [7, 3]]
    process.server.close()
    process = toy.Process(serve(), 4, rounds=5)
    assert (process.id, process.progress["settings"]["guard_differences"]) == (1, False)
    with pytest.raises(service.Refusal, match="with other settings"):
        toy.Process(process.server, 4, rounds=5, guard_differences=True)


@pytest.mark.parametrize("device_count", [4, 10, 50])
def test_errors_of_the_difference_and_of_the_mean(device_count):
    values = np.random.default_rng(0).normal(size=(2000, device_count - 1))
    names = [str(index) for index in range(device_count - 1)]
    weights = np.array([masking.CohortMasking().sample_weights(names) for _ in values])
    np.testing.assert_allclose(weights.mean(axis=1), 1)
    assert (weights.max(axis=1) / weights.min(axis=1)).max() <= 16
    sum_error = np.std(((weights - 1) * values).sum(axis=1))
    assert sum_error == pytest.approx(0.7 * np.sqrt(device_count - 2), rel=0.15)
    assert sum_error / len(names) < 1 / np.sqrt(len(names))


def test_rules_are_learned_from_masked_sums():
    engine = catalogue.SERVICES["rules"].engine().Engine(toy.settings("rules"), 3)
    state, outcome, tables = engine.start(), None, [table(seed) for seed in range(4)]
    while not (outcome and outcome.is_last):
        task = json.loads(rounds.OpenRound(1, engine.assign(state), "").hand_out())["task"]
        reports = {
            str(index): np.frombuffer(local_manager.make_report(engine.settings, task, examples))
            for index, examples in enumerate(tables)
        }
        outcome = engine.close_round(state, reports, list, lambda names: True)
        state = json.loads(outcome.state)
    test_table = table(99)
    errors = loaded(engine, outcome).predict(test_table[:, :2]) - test_table[:, 2]
    # The target's variance is 2.5, and the best straight line leaves 1.5.
    assert np.mean(errors**2) < 0.1


@settings(derandomize=True, deadline=None)
@given(st.floats(-1000, 1000), st.floats(1e-6, 1e6))
def test_served_column_scales_are_coarse_and_still_standardize(relative_mean, stddev):
    means = stddev * (relative_mean + np.linspace(0, 0.1, 50))
    stddevs = stddev * np.linspace(1, 1.1, 50)
    scales = neural_engine._scales(means, means**2 + stddevs**2)
    assert len(set(scales["spreads"])) <= 2
    assert len(set(scales["centres"])) <= 4
    np.testing.assert_allclose(scales["spreads"], stddevs, rtol=0.25)
    assert (np.abs(scales["centres"] - means) <= np.divide(scales["spreads"], 4)).all()
