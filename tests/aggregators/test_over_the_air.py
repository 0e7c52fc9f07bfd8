"""The three factories' numbers, on both runtimes."""

import collections
import math

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import strategies as st
from scipy import stats

from tff_air import radio, runtime
from tff_air.aggregators import (
    OverTheAirMeanFactory,
    OverTheAirSumFactory,
    UnweightedOverTheAirMeanFactory,
)

SCALAR = tff.TensorType(np.float32)
PAIR = tff.TensorType(np.float32, [2])
IDEAL = radio.Channel()
FADING = radio.Channel(radio.Rayleigh())
NOISY = radio.Channel(interference=radio.StableNoise(1.5, 0.1))
FULL = radio.Channel(FADING.fading, NOISY.interference)
each_factory = pytest.mark.parametrize(
    "factory", [OverTheAirSumFactory, UnweightedOverTheAirMeanFactory, OverTheAirMeanFactory]
)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


class Doubling(radio.Fading):
    def sample(self, shape, seed):
        return tf.fill(shape, 2.0)


class Hum(radio.Interference):
    def sample(self, shape, seed, dtype=tf.float32):
        return tf.fill(shape, tf.constant(0.5, dtype))


def outputs(factory, value_type, values, weights=None, rounds=1, weight_type=SCALAR):
    """Runs a new process on the same values every round. Unweighted factories ignore weights."""
    if isinstance(factory, tff.aggregators.WeightedAggregationFactory):
        process = factory.create(value_type, weight_type)
        inputs = values, [1.0] * len(values) if weights is None else weights
    else:
        process, inputs = factory.create(value_type), (values,)
    state, history = process.initialize(), []
    for _ in range(rounds):
        history.append(process.next(state, *inputs))
        state = history[-1].state
    return history


def results(*args, **kwargs):
    return [output.result for output in outputs(*args, **kwargs)]


def gains(channel, clients, rounds, seed=0):
    """Each client sends its own unit vector, so the sum lists the gains: [rounds, clients]."""
    vectors = list(np.eye(clients, dtype=np.float32))
    value_type = tff.TensorType(np.float32, [clients])
    return np.array(results(OverTheAirSumFactory(channel, seed), value_type, vectors, None, rounds))


@pytest.mark.parametrize(
    ("factory", "ideal"),
    [
        (OverTheAirSumFactory, [6, 8]),
        (UnweightedOverTheAirMeanFactory, [3, 4]),
        (OverTheAirMeanFactory, [4, 5]),
    ],
)
def test_the_formulae_by_hand(any_runtime, factory, ideal):
    channel = radio.Channel(Doubling(), Hum())
    [output] = outputs(
        factory(channel, diagnostics=True), PAIR, [[1.0, 2.0], [5.0, 6.0]], [1.0, 3.0]
    )
    np.testing.assert_allclose(output.result, 2 * np.array(ideal) + 0.5)
    assert output.measurements["diagnostics"] == pytest.approx(
        {"error_norm": math.hypot(ideal[0] + 0.5, ideal[1] + 0.5), "ideal_norm": math.hypot(*ideal)}
    )


def test_an_ideal_channel_is_tffs_mean(air_runtime):
    ours = OverTheAirMeanFactory(IDEAL).create(PAIR, SCALAR)
    theirs = tff.aggregators.MeanFactory(no_nan_division=True).create(PAIR, SCALAR)
    entries = st.floats(-1024, 1024, width=32)
    clients = st.tuples(st.lists(entries, min_size=2, max_size=2), st.integers(0, 600).map(float))

    @hypothesis.settings(derandomize=True, deadline=None, max_examples=25, database=None)
    @hypothesis.given(st.lists(clients, min_size=1, max_size=3))
    def check(cohort):
        inputs = [list(column) for column in zip(*cohort, strict=True)]
        found, expected = (p.next(p.initialize(), *inputs).result for p in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-4)

    check()


@pytest.fixture
def global_seed():
    tf.random.set_seed(1)
    yield
    tf.random.set_seed(None)


def test_equal_clients_fade_independently_under_a_global_seed(any_runtime, global_seed):
    # The variance of a sum of N gains is N times one gain's, or N² times if they are shared.
    clients, rounds = 12, 60
    sums = results(OverTheAirSumFactory(FADING, 0), SCALAR, [1.0] * clients, None, rounds)
    scores = (np.array(sums) - clients) / math.sqrt(clients * (4 / math.pi - 1))
    # TFF's runtime gives clients fresh slots, so this cannot be seeded there.
    assert stats.chi2(rounds).ppf(1e-8) < np.sum(scores**2) < stats.chi2(rounds).isf(1e-8)


def test_no_two_clients_or_rounds_share_a_gain(any_runtime, global_seed):
    assert len(np.unique(gains(FADING, clients=3, rounds=3))) == 9


@pytest.mark.parametrize(
    ("fading", "law"),
    [
        (radio.Rayleigh(unit_power=True), stats.rayleigh(scale=math.sqrt(1 / 2))),
        slow(radio.Rician(2, unit_power=True), stats.rice(2, scale=math.sqrt(1 / 6))),
        slow(radio.Nakagami(0.7, unit_power=True), stats.nakagami(0.7)),
    ],
    ids=["rayleigh", "rician", "nakagami"],
)
def test_gains_are_independent_draws_of_the_law(air_runtime, fading, law):
    drawn = gains(radio.Channel(fading), clients=100, rounds=50)
    assert stats.kstest(drawn.ravel(), law.cdf).pvalue > 1e-4
    for first, second in (drawn[1:], drawn[:-1]), (drawn[:, 1:], drawn[:, :-1]):
        assert stats.pearsonr(first.ravel(), second.ravel()).pvalue > 1e-4


@pytest.mark.parametrize("fading", [slow(radio.Rician(2)), radio.Nakagami(2)], ids=repr)
def test_one_gain_covers_all_of_a_clients_tensors(any_runtime, fading):
    value_type = tff.to_type([PAIR, tff.TensorType(np.float64)])
    [(pair, scalar)] = results(
        OverTheAirSumFactory(radio.Channel(fading)), value_type, [[[1.0, 2.0], 4.0]]
    )
    assert 0 < scalar != 4
    np.testing.assert_allclose(pair, [scalar / 4, scalar / 2], rtol=1e-6)


def test_noise_is_independent_across_rounds_tensors_and_coordinates(any_runtime):
    dtypes = np.float32, np.float32, np.float64
    value_type = tff.to_type([tff.TensorType(dtype, [2000]) for dtype in dtypes])
    channel = radio.Channel(interference=radio.StableNoise(1, 0.5))
    silence = [[np.zeros(2000, dtype) for dtype in dtypes]] * 2
    noise = np.reshape(
        results(UnweightedOverTheAirMeanFactory(channel, 0), value_type, silence, None, 3), [9, -1]
    )
    assert stats.kstest(noise.ravel(), stats.cauchy(0, 0.5).cdf).pvalue > 1e-4
    for series in noise, np.abs(noise):
        shifted = np.concatenate([series[:, 1:], series[:, :-1]])
        correlations = stats.spearmanr(shifted, axis=1)[0] - np.eye(18)
        assert np.abs(correlations).max() < 4.5 / math.sqrt(2000)


def test_a_seed_gives_the_same_noise_on_both_runtimes(tff_runtime):
    def noise():
        value_type = tff.TensorType(np.float32, [500])
        return results(OverTheAirSumFactory(NOISY, 7), value_type, [np.zeros(500, "f4")], None, 2)

    theirs = noise()
    with runtime.execution_context():
        np.testing.assert_allclose(noise(), theirs, rtol=1e-5)


def test_the_channel_and_the_weights_scale_change_no_other_draw(air_runtime):
    def run(channel, weights=(1.0, 3.0)):
        values = [[1.0, 2.0], [5.0, 6.0]]
        return np.array(results(OverTheAirMeanFactory(channel, 3), PAIR, values, list(weights), 3))

    noise = run(NOISY) - run(IDEAL)
    np.testing.assert_allclose(run(FULL), run(FADING) + noise, atol=1e-5)
    np.testing.assert_allclose(run(FULL, (600.0, 1800.0)), run(FULL), rtol=1e-5)
    faint = radio.Channel(FADING.fading, radio.StableNoise(0.7, 0))
    np.testing.assert_allclose(run(faint), run(FADING), rtol=1e-6)


@each_factory
def test_with_no_clients_the_receiver_hears_the_interference(any_runtime, factory):
    [result] = results(factory(radio.Channel(radio.Rayleigh(), Hum())), PAIR, [])
    np.testing.assert_array_equal(result, [0.5, 0.5])


@pytest.mark.parametrize(("weights", "expected"), [([0, 0], [0.5, 0.5]), ([0, 2], [2.5, 4.5])])
def test_a_client_with_no_weight_is_silent(any_runtime, weights, expected):
    factory = OverTheAirMeanFactory(radio.Channel(Doubling(), Hum()))
    values = [[math.nan, math.inf], [1.0, 2.0]]
    [result] = results(factory, PAIR, values, weights, weight_type=tff.TensorType(np.int32))
    np.testing.assert_array_equal(result, expected)


def test_a_diverged_client_is_not_hidden_by_saturation(any_runtime):
    [result] = results(OverTheAirSumFactory(FULL), PAIR, [[math.nan, -math.inf], [1.0, 2.0]])
    np.testing.assert_array_equal(result, [math.nan, -math.inf])


@pytest.mark.parametrize(
    "dtype", [tf.float16, *map(slow, [tf.bfloat16, tf.float32, tf.float64])], ids=repr
)
def test_interference_saturates_in_every_dtype(any_runtime, dtype):
    channel = radio.Channel(interference=radio.StableNoise(0.001))
    value = np.full(100, 1000, dtype.as_numpy_dtype)
    [result] = results(
        OverTheAirSumFactory(channel, 0), tff.TensorType(value.dtype, [100]), [value]
    )
    assert result.dtype == value.dtype
    assert (float(result.min()), float(result.max())) == (-float(dtype.max), float(dtype.max))


def test_large_weights_overflow_neither_half_precision_nor_int32(any_runtime):
    value_type = tff.to_type(collections.OrderedDict(half=np.float16, double=np.float64))
    values = [collections.OrderedDict(half=np.float16(x), double=x + 1e-12) for x in (100, 300)]
    [result] = results(
        OverTheAirMeanFactory(IDEAL), value_type, values, [2**30] * 2, 1, tff.TensorType(np.int32)
    )
    assert result == {"half": 200, "double": pytest.approx(200 + 1e-12, rel=0, abs=1e-13)}


def test_inner_factories_do_the_sums_and_keep_their_state(any_runtime):
    class Counting(tff.aggregators.UnweightedAggregationFactory):
        """A sum that counts rounds, and measures its own result."""

        def create(self, value_type):
            start = tff.federated_computation(lambda: tff.federated_value(0, tff.SERVER))

            @tff.federated_computation(
                start.type_signature.result, tff.FederatedType(value_type, tff.CLIENTS)
            )
            def run(count, value):
                total = tff.federated_sum(value)
                count = tff.federated_map(tff.tensorflow.computation(lambda n: n + 1), count)
                return tff.templates.MeasuredProcessOutput(count, total, total)

            return tff.templates.AggregationProcess(start, run)

    factory = OverTheAirMeanFactory(
        radio.Channel(Doubling(), Hum()),
        value_sum_factory=Counting(),
        weight_sum_factory=Counting(),
    )
    _, last = outputs(factory, SCALAR, [1.0, 5.0], [1.0, 3.0], rounds=2)
    assert (last.state["value_sum"], last.state["weight_sum"]) == (2, 2)
    assert (last.measurements["value_sum"], last.measurements["weight_sum"]) == (32, 4)
    assert last.result == 8.5


def test_a_seed_repeats_a_run_and_nearby_seeds_share_nothing(air_runtime):
    runs = [gains(FULL, clients=3, rounds=4, seed=seed) for seed in (0, 1, 2, 2**64, None, None)]
    assert len(np.unique(runs)) == np.size(runs)
    np.testing.assert_array_equal(gains(FULL, clients=3, rounds=4, seed=np.int64(1)), runs[1])


def test_only_a_seeded_process_starts_the_same_way_twice(any_runtime, global_seed):
    seeded, unseeded = OverTheAirSumFactory(NOISY, 0), OverTheAirSumFactory(NOISY).create(PAIR)
    keys = [process.initialize()["key"] for process in (seeded.create(PAIR), seeded.create(PAIR))]
    np.testing.assert_array_equal(*keys)
    assert np.all(unseeded.initialize()["key"] != unseeded.initialize()["key"])


@pytest.mark.parametrize("value_type", [SCALAR, slow(PAIR)], ids=str)
def test_one_factory_draws_both_sums_of_a_mean_independently(air_runtime, value_type):
    over_the_air = OverTheAirSumFactory(NOISY, seed=0)
    mean = tff.aggregators.MeanFactory(over_the_air, over_the_air)
    # With no signal the result is ξ_value / ξ_weight, which is 1 if the two are the same.
    ratios = results(mean, value_type, [np.zeros(value_type.shape, "f4")], [0.0], rounds=5)
    assert len(np.unique([1, *np.ravel(ratios)])) == 1 + np.size(ratios)


@pytest.mark.parametrize("law", [radio.Rician, slow(radio.Nakagami)])
def test_new_settings_compile_nothing(air_runtime, law):
    def run(shape, alpha, scale, seed, unit_power):
        channel = radio.Channel(law(shape, unit_power=unit_power), radio.StableNoise(alpha, scale))
        [result] = results(OverTheAirMeanFactory(channel, seed), PAIR, [[1.0, 2.0]])
        return result[0]

    first = run(3.5, 1.5, 1e-3, 5, False)
    compiled = runtime.compilations()
    others = {run(1, 1, 0, 0, True), run(2, 2, 1, 2**70, False)}
    assert runtime.compilations() == compiled
    assert len({first, *others}) == 3
