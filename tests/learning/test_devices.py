"""What lasts of a device follows its id, through TFF's own builders and wrappers."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, learning, radio, runtime

BATCH = collections.OrderedDict(x=tf.TensorSpec([None, 1]), y=tf.TensorSpec([None, 1]))
# Device n has the gain (n + 1) / 2.5 in even rounds, and twice that in odd ones, over 1.5.
TRACE = radio.ReplayedFading(np.outer([1, 2], [1, 2, 3, 4]), "time,device")


def model_fn():
    layer = tf.keras.layers.Dense(1, None, False, "zeros", input_shape=[1])
    return tff.learning.models.from_keras_model(
        tf.keras.Sequential([layer]), tf.keras.losses.MeanSquaredError(), BATCH
    )


def client(target):
    example = collections.OrderedDict(x=[[1.0]], y=[[target]])
    return tf.data.Dataset.from_tensor_slices(example).batch(1)


def summing(channel, num_devices, **options):
    factory = aggregators.OverTheAirSumFactory(channel, 0, **options)
    value_type = tff.TensorType(np.float32, [num_devices])
    return learning.build_with_devices(lambda: factory.create(value_type), num_devices)


def heard(process, cohorts, num_devices):
    """Each device sends its own unit vector: [rounds, devices] of gains, and the last output."""
    state, results = process.initialize(), []
    for devices in cohorts:
        output = process.next(state, list(np.eye(num_devices, dtype="f4")[devices]), devices)
        state = output.state
        results.append(output.result)
    return np.array(results), output


def test_ids_reach_a_factory_inside_tffs_builder_and_wrapper(any_runtime):
    factory = aggregators.OverTheAirMeanFactory(radio.Channel(TRACE))
    process = learning.build_with_devices(
        lambda: tff.learning.algorithms.build_fed_sgd(
            model_fn,
            tff.learning.optimizers.build_sgdm(0.5),
            model_aggregator=tff.aggregators.clipping_factory(100.0, factory),
        ),
        num_devices=4,
    )
    state = process.next(process.initialize(), [client(1.0), client(10.0)], [3, 0]).state
    first = (4 * 1 + 1 * 10) / 3.75 / 2
    assert process.get_model_weights(state).trainable[0] == pytest.approx(first, rel=1e-5)
    state = process.next(state, client_data=[client(0.0)], device_ids=[1]).state
    second = first * (1 - 4 / 3.75)
    assert process.get_model_weights(state).trainable[0] == pytest.approx(second, rel=1e-4)
    with pytest.raises(Exception, match="ids must be from 0 to 3"):
        process.next(state, [client(0.0)], [4])


def test_age_scheduling_serves_the_longest_wait(air_runtime):
    process = summing(radio.Channel(), 6, scheduler=radio.AgeScheduler(2))
    gains, output = heard(process, [np.arange(6)[::-1]] * 6, 6)
    assert runtime.explain(process.next).compiled
    np.testing.assert_allclose(gains[:3].sum(0), 1, rtol=1e-5)
    np.testing.assert_allclose(gains[3:], gains[:3], rtol=1e-5)
    assert sorted(output.state["devices"]["ages"]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.slow
def test_a_device_in_a_lasting_fade_does_not_keep_its_turn(air_runtime):
    fading = radio.ReplayedFading([[0.01, 1, 1, 1]], "time,device")
    channel = radio.Channel(fading, budget=radio.LinkBudget(math.inf))
    transceiver = radio.Transceiver.truncated_inversion()
    process = summing(channel, 4, scheduler=radio.AgeScheduler(1), transceiver=transceiver)
    gains, _ = heard(process, [[0, 1, 2, 3]] * 8, 4)
    np.testing.assert_allclose(gains.sum(0), [0, 2, 2, 2], rtol=1e-5)


def test_positions_last_unless_they_are_redrawn(air_runtime):
    def near(redraw):
        budget = radio.LinkBudget(math.inf, cell=radio.Cell(redraw=redraw))
        parts = {"scheduler": radio.ThresholdScheduler(3), "transceiver": radio.Transceiver()}
        process = summing(radio.Channel(budget=budget), 40, **parts)
        order = np.random.default_rng(0).permutation(40)
        return heard(process, [order, order[::-1]], 40)[0] > 0.5

    lasting, redrawn = near(False), near(True)
    assert 5 < lasting[0].sum() < 35
    np.testing.assert_array_equal(*lasting)
    assert np.any(redrawn[0] != redrawn[1])


@pytest.mark.slow
def test_a_billion_positions_cost_only_their_cohort(air_runtime):
    budget = radio.LinkBudget(math.inf, cell=radio.Cell())
    factory = aggregators.OverTheAirSumFactory(
        radio.Channel(budget=budget), transceiver=radio.Transceiver()
    )
    process = learning.build_with_devices(
        lambda: factory.create(tff.TensorType(np.float32)), 10**9, max_devices=2
    )
    output = process.next(process.initialize(), [0.25, 0.5], [10**9 - 1, 5])
    assert output.result == pytest.approx(0.75, rel=1e-5)


@pytest.mark.parametrize(
    ("channel", "scheduler"),
    [
        (radio.Channel(radio.GaussMarkov()), None),
        (radio.Channel(TRACE), None),
        (radio.Channel(budget=radio.LinkBudget(cell=radio.Cell())), None),
        (radio.Channel(), radio.AgeScheduler(3)),
    ],
    ids=["correlated", "replayed", "cell", "age"],
)
def test_lasting_traits_are_refused_in_tffs_own_builders(channel, scheduler):
    factory = aggregators.UnweightedOverTheAirMeanFactory(channel, scheduler=scheduler)
    with pytest.raises(ValueError, match=r"remembers devices.*build_with_devices"):
        factory.create(tff.TensorType(np.float32))


def test_a_failed_build_leaves_no_ids_behind():
    with pytest.raises(TypeError, match="must return a TFF process"):
        learning.build_with_devices(lambda: None, 3)
    with pytest.raises(ValueError, match="remembers devices"):
        aggregators.OverTheAirSumFactory(radio.Channel(TRACE)).create(tff.TensorType(np.float32))
