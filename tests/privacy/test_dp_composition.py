"""The channel inside TFF's `DifferentiallyPrivateFactory`, with TensorFlow Privacy's queries."""

import collections
import math

import dp_accounting
import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
import tensorflow_privacy as tfp
from hypothesis import strategies
from hypothesis.extra import numpy as arrays
from scipy import stats

import tff_air as air
from tff_air.privacy import BoundedSumFactory, StableSumQuery, bounding

radio = air.radio
Private = tff.aggregators.DifferentiallyPrivateFactory
extract_event = tff.aggregators.differential_privacy.extract_dp_event_from_state


@pytest.fixture
def air_runtime():
    """Makes TensorFlow Privacy's noise reproducible, for the statistical tests."""
    with air.runtime.execution_context(seed=0, seed_private_noise=True) as context:
        yield context


def run(factory, cohort, rounds):
    cohort = [np.float32(value) for value in cohort]
    process = factory.create(tff.TensorType(np.float32, cohort[0].shape))
    state, results = process.initialize(), []
    for _ in range(rounds):
        state, result = (output := process.next(state, cohort)).state, output.result
        results.append(result)
    return np.array(results), output


def test_a_plain_sum_fades_after_clipping_and_so_breaks_the_querys_bound(air_runtime):
    channel, query = radio.Channel(radio.Rayleigh()), tfp.GaussianSumQuery(2.0, 0.0)
    faded, _ = run(Private(query, air.aggregators.OverTheAirSumFactory(channel, 0)), [[30.0]], 400)
    assert (
        stats.kstest(faded[:, 0] / 2, stats.rayleigh(scale=(2 / math.pi) ** 0.5).cdf).pvalue > 0.01
    )
    bounded, output = run(Private(query, BoundedSumFactory(channel, 0)), [[30.0]], 100)
    assert bounded.max() == pytest.approx(2)
    assert list(output.measurements["dp"]["usage"]) == ["channel_uses", "air_time_seconds"]


def test_the_querys_noise_comes_on_top_of_the_channels(any_runtime):
    channel = radio.Channel(interference=radio.StableNoise(2, 3 / 2**0.5))
    inner = air.aggregators.OverTheAirSumFactory(channel, 0)
    noise, output = run(Private(tfp.GaussianSumQuery(1.0, 4.0), inner), [np.zeros(50_000)], 1)
    assert noise.std() == pytest.approx(5, rel=0.02)
    assert extract_event(output.state).noise_multiplier == 4


def test_the_adaptive_count_travels_over_the_air_with_the_record(air_runtime):
    query = tfp.QuantileAdaptiveClipSumQuery(1.0, 0.0, 0.5, 0.2, 0.0, 4.0, geometric_update=True)
    inner = air.aggregators.OverTheAirSumFactory(radio.Channel(radio.Rayleigh()), 0)
    [[gain]], output = run(Private(query, inner), [[9.0]], 1)
    # One client of the four expected was clipped. It sent a count of −1/2, which met the same gain.
    unclipped = 0.5 - gain / 2 / 4
    expected = math.exp(-0.2 * (unclipped - 0.5))
    assert output.measurements["dp_query_metrics"]["clip"] == pytest.approx(expected, rel=1e-5)


def test_with_a_budget_the_bounded_sum_clips_to_its_power(air_runtime):
    channel = radio.Channel(budget=radio.LinkBudget(math.inf))
    factory = BoundedSumFactory(channel, control=radio.FixedLevel(update_bound=5))
    [total], _ = run(factory, [[30.0, 40.0], [1.0, 1.0]], 1)
    assert total == pytest.approx([4, 5], rel=1e-3)


def test_the_bounded_sum_refuses_to_mix_entries():
    with pytest.raises(ValueError, match="phase error mixes"):
        BoundedSumFactory(radio.Channel(phase_error_radians=0.1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: air.aggregators.minimum_cohort_factory(3, inner),
        lambda inner: air.aggregators.repeating_factory(2, inner),
        lambda inner: air.aggregators.GroupedMeanFactory(3, radio.GroupMedian(), inner),
    ],
)
def test_wrappers_that_would_void_epsilon_refuse_a_private_factory_however_nested(wrap):
    private = tff.aggregators.as_weighted_aggregator(Private.gaussian_fixed(1.0, 10.0, 1.0))
    nested = air.aggregators.receiver_factory(radio.EntryClipping(1), private)
    with pytest.raises(ValueError, match="cannot go around a private factory"):
        wrap(nested).create(*[tff.TensorType(np.float32)] * 2)


@pytest.mark.parametrize("alpha", [1.5, 2])
def test_the_stable_query_clips_and_adds_its_law(any_runtime, alpha):
    query = StableSumQuery(2, radio.StableNoise(alpha, 1e-3), norm=1, seed=0)
    means, output = run(Private(tfp.NormalizedQuery(query, 2.0)), [np.full(1500, 1.0)] * 2, 2)
    noise = (means - 2 / 1500) / 5e-4
    assert stats.kstest(noise.ravel(), stats.levy_stable(alpha, 0).cdf).pvalue > 0.01
    assert abs(stats.spearmanr(*noise)[0]) < 0.1
    event = extract_event(output.state)
    if alpha == 2:
        assert event.noise_multiplier == pytest.approx(2**0.5 * 1e-3 / 2)
    else:
        assert isinstance(event, dp_accounting.UnsupportedDpEvent)


def test_the_stable_query_works_without_tff():
    query = StableSumQuery(1, radio.StableNoise(1, 0))
    state, records = (
        query.initial_global_state(),
        [{"a": [3.0], "b": 4.0}, {"a": [np.nan], "b": 1.0}],
    )
    records = [{name: tf.constant(value) for name, value in each.items()} for each in records]
    total = query.initial_sample_state(records[0])
    for record in records:
        total = query.accumulate_record(query.derive_sample_params(state), total, record)
    result, *_ = query.get_noised_result(total, state)
    assert (float(result["a"][0]), float(result["b"])) == pytest.approx((0.6, 0.8), rel=1e-3)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=150)
@hypothesis.given(
    arrays.arrays(np.float32, strategies.integers(1, 40)),
    strategies.floats(-10, 10),
    strategies.sampled_from([1, 2]),
)
def test_no_value_gets_past_the_bound(value, exponent, norm):
    bound = np.float32(10**exponent)
    factor, _ = bounding.clip_factor([tf.constant(value)], bound, norm)
    sent = tf.math.multiply_no_nan(value, factor).numpy().astype(np.float64)
    assert np.linalg.norm(sent, norm) <= bound


@pytest.mark.parametrize(
    "builder", ["build_unweighted_fed_avg", pytest.param("build_fed_sgd", marks=pytest.mark.slow)]
)
def test_tffs_builders_train_privately_and_can_withhold_their_metrics(air_runtime, builder):
    keras = air.stack.keras
    x = np.random.default_rng(0).normal(size=(50, 4, 2)).astype(np.float32)
    clients = [tf.data.Dataset.from_tensors((rows, rows @ [[1], [-1]])) for rows in x]
    clients = [data.map(lambda x, y: (x, tf.cast(y, tf.float32))) for data in clients]

    def model_fn():
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, use_bias=False)])
        loss = keras.losses.MeanSquaredError()
        return tff.learning.models.from_keras_model(model, loss, clients[0].element_spec)

    channel = radio.Channel(radio.Rayleigh(), radio.StableNoise(1.9, 1e-3))
    factory = air.privacy.PrivateMeanFactory(channel, air.privacy.Privacy(8, 1e-5, 40), 50, seed=0)
    if builder == "build_fed_sgd":
        factory = tff.aggregators.as_weighted_aggregator(factory)
    process = getattr(tff.learning.algorithms, builder)(
        model_fn,
        tff.learning.optimizers.build_sgdm(0.2),
        model_aggregator=factory,
        metrics_aggregator=air.privacy.withhold_metrics,
    )
    state = process.initialize()
    for _ in range(40):
        state, metrics = process.next(state, clients)
    assert state.global_model_weights.trainable[0].ravel() == pytest.approx([1, -1], abs=0.25)
    assert metrics["client_work"] == collections.OrderedDict(train=collections.OrderedDict())
    assert 7.99 < metrics["aggregator"]["dp_query_metrics"]["epsilon"] <= 8
