"""The seed of an execution context never determines unseeded private noise."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
import tensorflow_privacy as tfp

import tff_air as air
from tff_air import privacy, radio

VALUE_TYPE = tff.TensorType(np.float32, [64])
CLIENT_VALUES = np.zeros((2, 64), np.float32)
BUDGET = privacy.Privacy.gaussian(1, 1e-5, rounds=1)
DpFactory = tff.aggregators.DifferentiallyPrivateFactory


def build_gaussian_factory(channel_seed=None):
    inner_factory = privacy.BoundedSumFactory(radio.Channel(), channel_seed)
    return DpFactory(tfp.GaussianSumQuery(1.0, 10.0), inner_factory)


UNSEEDED_FACTORIES = {
    "private_mean": lambda: privacy.PrivateMeanFactory(radio.Channel(), BUDGET, 2),
    "bounded_sum": lambda: privacy.BoundedSumFactory(
        radio.Channel(interference=radio.StableNoise(2, 1))
    ),
    "stable_query": lambda: DpFactory(privacy.StableSumQuery(1, radio.StableNoise(2, 1))),
    "gaussian_query": build_gaussian_factory,
    "gaussian_query_on_seeded_channel": lambda: build_gaussian_factory(channel_seed=0),
    "tff_preset": lambda: DpFactory.gaussian_adaptive(1.0, 100.0),
}


def run_twice(function, **context_options):
    results = []
    for _ in range(2):
        with air.runtime.execution_context(seed=0, **context_options):
            results.append(function())
    return results


def run_first_round_twice(factory, **context_options):
    process = factory.create(VALUE_TYPE)
    return run_twice(
        lambda: process.next(process.initialize(), CLIENT_VALUES).result, **context_options
    )


def assert_independent(first, second):
    # For 64 independent Gaussian pairs, this fails with a probability below 1e-10.
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.75


@pytest.mark.parametrize("name", UNSEEDED_FACTORIES)
def test_unseeded_noise_is_independent_across_runs(name):
    assert_independent(*run_first_round_twice(UNSEEDED_FACTORIES[name]()))


def test_global_tensorflow_seed_does_not_fix_noise():
    results = []
    try:
        for _ in range(2):
            tf.random.set_seed(0)
            results.append(run_first_round_twice(build_gaussian_factory())[0])
    finally:
        tf.random.set_seed(None)
    assert_independent(*results)


def test_noise_is_fresh_in_computation_that_hides_the_state():
    process = build_gaussian_factory(channel_seed=0).create(VALUE_TYPE)

    @tff.federated_computation(tff.FederatedType(VALUE_TYPE, tff.CLIENTS))
    def compute_sum(values):
        return process.next(process.initialize(), values).result

    assert_independent(*run_twice(lambda: compute_sum(CLIENT_VALUES)))


def test_noise_is_fresh_in_computation_passed_as_argument():
    process = build_gaussian_factory(channel_seed=0).create(VALUE_TYPE)
    values_type = tff.FederatedType(VALUE_TYPE, tff.CLIENTS)
    compute_sum = tff.federated_computation(
        lambda values: process.next(process.initialize(), values).result, values_type
    )

    @tff.federated_computation(compute_sum.type_signature, values_type)
    def call_function(function, arguments):
        return function(arguments)

    assert_independent(*run_twice(lambda: call_function(compute_sum, CLIENT_VALUES)))


def test_noise_of_quantile_estimation_is_fresh():
    query = tfp.QuantileEstimatorQuery(1.0, 0.5, 1.0, 1.0, 100.0)
    process = tff.aggregators.PrivateQuantileEstimationProcess(query)

    def compute_steps():
        state = process.initialize()
        return [process.report(process.next(state, [1.0, 2.0])) for _ in range(64)]

    assert_independent(*run_twice(compute_steps))


def test_seed_private_noise_makes_gaussian_query_reproducible():
    first, second = run_first_round_twice(build_gaussian_factory(0), seed_private_noise=True)
    assert first.std() > 5
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("seed", [None, 0])
def test_client_draws_repeat_only_in_simulation(seed):
    process = privacy.PrivateMeanFactory(radio.Channel(), BUDGET, 2, seed).create(VALUE_TYPE)
    add_noise = tff.tensorflow.computation(lambda value: value + tf.random.normal([64]))

    @tff.federated_computation(tff.FederatedType(VALUE_TYPE, tff.CLIENTS))
    def run_round(values):
        updates = tff.federated_map(add_noise, values)
        return updates, process.next(process.initialize(), updates).result

    (first_updates, first_mean), (second_updates, second_mean) = run_twice(
        lambda: run_round(CLIENT_VALUES)
    )
    if seed is None:
        assert_independent(first_updates[0], second_updates[0])
    else:
        np.testing.assert_array_equal(first_updates, second_updates)
        np.testing.assert_array_equal(first_mean, second_mean)


def test_unseeded_langevin_noise_is_independent_across_runs():
    process = air.learning.build_wireless_langevin(
        lambda parameters, batch: tf.reduce_sum(parameters * batch, 1),
        np.zeros(64),
        tff.TensorType(np.float32, [None, 64]),
        radio.Channel(budget=radio.LinkBudget(20)),
        step_size=0.01,
        transceiver=radio.Transceiver.truncated_inversion(update_bound=10),
        privacy=privacy.Privacy.for_free(1, 1e-5, rounds=1),
    )
    clients = [tf.data.Dataset.from_tensors(CLIENT_VALUES)]
    assert_independent(
        *run_twice(lambda: process.next(process.initialize(), clients).state["parameters"])
    )


def test_unseeded_channel_takes_fresh_entropy():
    channel = radio.Channel(interference=radio.StableNoise(2, 1))
    assert_independent(*run_first_round_twice(air.aggregators.OverTheAirSumFactory(channel)))


def test_unseeded_masked_sum_takes_fresh_entropy():
    channel = radio.Channel(budget=radio.LinkBudget(40))
    process = privacy.MaskedSumFactory(channel, bound=1, max_devices=4).create(VALUE_TYPE)
    first_key, second_key = run_twice(lambda: process.initialize()["key"])
    assert not np.array_equal(first_key, second_key)
