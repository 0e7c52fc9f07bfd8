"""The factories in TFF's own builders and wrappers, on both runtimes."""

import collections
import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, radio

algorithms = tff.learning.algorithms
SGD = tff.learning.optimizers.build_sgdm(0.1)
# With K = 10¹⁴ and scale 0 every op of the channel runs, and changes nothing.
NEARLY_IDEAL = radio.Channel(radio.Rician(1e14), radio.StableNoise(1.5, 0))
NOISY = radio.Channel(radio.Rayleigh(), radio.StableNoise(2, 1e-3))
BATCH = collections.OrderedDict(x=tf.TensorSpec([None, 2]), y=tf.TensorSpec([None, 1]))
WEIGHTED, UNWEIGHTED = (
    aggregators.OverTheAirMeanFactory,
    aggregators.UnweightedOverTheAirMeanFactory,
)
PROX = {"proximal_strength": 0.5, "client_optimizer_fn": SGD}
BUILDERS = {
    "fed_sgd": (algorithms.build_fed_sgd, {"server_optimizer_fn": SGD}, WEIGHTED),
    "weighted_fed_avg": (algorithms.build_weighted_fed_avg, {"client_optimizer_fn": SGD}, WEIGHTED),
    "unweighted_fed_avg": (
        algorithms.build_unweighted_fed_avg,
        {"client_optimizer_fn": SGD},
        UNWEIGHTED,
    ),
    "weighted_fed_prox": (algorithms.build_weighted_fed_prox, PROX, WEIGHTED),
    "unweighted_fed_prox": (algorithms.build_unweighted_fed_prox, PROX, UNWEIGHTED),
}


def linear_model():
    return tf.keras.Sequential([tf.keras.layers.Dense(1, None, True, "zeros", input_shape=[2])])


def keras_model():
    return tff.learning.models.from_keras_model(
        linear_model(), tf.keras.losses.MeanSquaredError(), BATCH
    )


def functional_model():
    return tff.learning.models.functional_model_from_keras(
        linear_model, tf.keras.losses.MeanSquaredError(), BATCH
    )


@functools.cache
def learning_process(builder, model, channel):
    """With `channel=None`, TFF's own aggregator. Cached, since both runtimes run it."""
    build, arguments, factory = BUILDERS[builder]
    return build(
        keras_model if model == "keras" else functional_model(),
        model_aggregator=channel and factory(channel, seed=0),
        **arguments,
    )


def train(process, sizes, rounds):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal([size, 2], np.float32) for size in sizes]
    clients = [
        tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=x[:, :1] + 1)).batch(2)
        for x in inputs
    ]
    state = process.initialize()
    for _ in range(rounds):
        state = process.next(state, clients).state
    return np.concatenate([np.ravel(w) for w in process.get_model_weights(state).trainable])


@pytest.mark.parametrize(
    ("builder", "model"),
    [
        pytest.param(*case, marks=() if case == ("fed_sgd", "keras") else pytest.mark.slow)
        for case in itertools.product(BUILDERS, ["keras", "functional"])
    ],
)
def test_an_ideal_channel_trains_as_tffs_own_mean(any_runtime, builder, model):
    ours, theirs = (
        train(learning_process(builder, model, channel), sizes=[5, 2], rounds=2)
        for channel in (NEARLY_IDEAL, None)
    )
    assert np.abs(theirs).max() > 0.1
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.slow
def test_a_noisy_channel_still_learns(air_runtime):
    weights = train(learning_process("fed_sgd", "keras", NOISY), sizes=[5, 2, 8], rounds=100)
    assert 1e-6 < np.abs(weights - [1, 0, 1]).max() < 1e-2


def test_with_only_empty_clients_the_model_moves_by_the_interference(any_runtime):
    weights = train(learning_process("fed_sgd", "keras", NOISY), sizes=[0, 0], rounds=1)
    assert np.all((weights != 0) & (np.abs(weights) < 1e-3))


CLIP = functools.partial(tff.aggregators.clipping_factory, 5.0)
ZERO = functools.partial(tff.aggregators.zeroing_factory, 5.0)
SUM = aggregators.OverTheAirSumFactory
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("wrap", "factory", "expected"),
    [
        pytest.param(CLIP, WEIGHTED, [2.5, 3], id="clip"),
        slow(CLIP, UNWEIGHTED, [2, 2], id="clip unweighted"),
        slow(ZERO, WEIGHTED, [0.25, 0], id="zero"),
        pytest.param(ZERO, UNWEIGHTED, [0.5, 0], id="zero unweighted"),
        pytest.param(tff.aggregators.MeanFactory, SUM, [22.75, 30], id="mean"),
        slow(tff.aggregators.UnweightedMeanFactory, SUM, [15.5, 20], id="unweighted mean"),
        slow(tff.aggregators.concat_factory, WEIGHTED, [22.75, 30], id="concat"),
    ],
)
def test_inside_tffs_wrappers(any_runtime, wrap, factory, expected):
    wrapped = wrap(factory(NEARLY_IDEAL, seed=0))
    value_type, inputs = tff.to_type([np.float32, np.float32]), [[[1.0, 0.0], [30.0, 40.0]]]
    if isinstance(wrapped, tff.aggregators.WeightedAggregationFactory):
        process = wrapped.create(value_type, tff.TensorType(np.float32))
        inputs.append([1.0, 3.0])
    else:
        process = wrapped.create(value_type)
    result = process.next(process.initialize(), *inputs).result
    np.testing.assert_allclose(result, expected, rtol=1e-5)
