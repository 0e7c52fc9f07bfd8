"""Robust aggregation across groups that take turns."""

import collections

import numpy as np
import pytest
import tensorflow_federated as tff

import tff_air as air
from tff_air import radio
from tff_air.aggregators import GroupedMeanFactory, OverTheAirMeanFactory

VECTOR, WEIGHT = tff.TensorType(np.float32, [4]), tff.TensorType(np.float32)
PLAIN_MEAN = radio.ClippedMean(1e9)


def grouped(rule, groups=3):
    return GroupedMeanFactory(groups, rule, OverTheAirMeanFactory(radio.Channel(), 0), seed=0)


def test_the_groups_means_add_up_to_the_mean_in_that_many_times_the_air_time(any_runtime):
    value_type = tff.to_type(collections.OrderedDict(b=VECTOR, a=tff.TensorType(np.float64)))
    process = grouped(PLAIN_MEAN).create(value_type, tff.TensorType(np.int32))
    x, weights = np.random.default_rng(0).normal(size=[6, 5]), [1, 2, 3, 4, 5, 0]
    sent = [collections.OrderedDict(b=np.float32(row[:4]), a=row[4]) for row in x]
    output = process.next(process.initialize(), sent, weights)
    expected = np.average(x, axis=0, weights=weights)
    assert [*output.result["b"], output.result["a"]] == pytest.approx(expected, abs=1e-6)
    usage = output.measurements["inner"]["usage"]
    assert usage["channel_uses"] == 3 * 3
    # Five devices each send once, at 0.1 W for three microseconds.
    assert usage["energy_joules"] == pytest.approx(5 * 0.1 * 3e-6)


def test_the_median_withstands_a_minority_but_hides_no_divergence(air_runtime):
    process = grouped(radio.GroupMedian()).create(VECTOR, WEIGHT)
    state, x, weights = process.initialize(), np.ones([40, 4], np.float32), np.ones(40, np.float32)
    for bad, discarded in (1e30, 0), (np.nan, 1):
        x[0] = bad
        output = process.next(state, x, weights)
        assert output.result == pytest.approx(1)
        assert output.measurements["discarded_groups"] == discarded
    assert np.isnan(process.next(state, x * np.nan, weights).result).all()
    assert not process.next(state, x, 0 * weights).result.any()
    assert air.runtime.explain(process.next).compiled

    # Two clients share a group in a third of the rounds, and only then does weight count.
    shared = 0
    for _ in range(150):
        output = process.next(state, [[0.0] * 4, [4.0] * 4], [3.0, 1.0])
        state, shared = output.state, shared + (output.result[0] == 1)
        assert output.result[0] in (1, 2)
    assert shared == pytest.approx(50, abs=17)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [radio.GeometricMedian(), radio.TrimmedMean(1)])
def test_the_other_rules_run_on_both_runtimes(any_runtime, rule):
    process = grouped(rule).create(VECTOR, WEIGHT)
    x = [[1e6] * 4] + [[1.0] * 4] * 39
    assert process.next(process.initialize(), x, [1.0] * 40).result == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_on_a_link_each_turn_has_noise_of_its_own_and_fewer_devices(air_runtime):
    channel = radio.Channel(budget=radio.LinkBudget(0))
    transceiver = radio.Transceiver.no_knowledge(update_bound=1)
    uplink = OverTheAirMeanFactory(channel, 0, transceiver=transceiver, max_devices=32)
    process = GroupedMeanFactory(2, PLAIN_MEAN, uplink, 0).create(
        tff.TensorType(np.float32, [20_000]), WEIGHT
    )
    result = process.next(process.initialize(), np.zeros([30, 20_000], "f"), [1.0] * 30).result
    # One turn for all would give 1 / (SNR · N²).
    assert np.sum(result**2) == pytest.approx(2 / 30**2, rel=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((33, PLAIN_MEAN, tff.aggregators.MeanFactory()), "groups"),
        ((3, "median", tff.aggregators.MeanFactory()), "GroupRule"),
        ((3, PLAIN_MEAN, tff.aggregators.SumFactory()), "weighted"),
        ((3, PLAIN_MEAN, tff.aggregators.MeanFactory(), -1), "seed"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GroupedMeanFactory(*arguments)
