"""What is compiled, how often, and that the faster paths change no result."""

import collections
import gc
import weakref

import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.runtime import client_loops

keras = tf.keras
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(500, 6)).astype(np.float32), RNG.normal(size=(500, 1)).astype(np.float32)


def cohort(sizes, batch_size, x=X):
    table = air.runtime.ExampleTable(collections.OrderedDict(x=x, y=Y))
    return table.cohort(np.arange(np.sum(sizes)) % len(x), sizes, batch_size)


def model_fn():
    layers = [keras.Input([6]), keras.layers.Dense(5, "relu"), keras.layers.Dense(1)]
    spec = cohort([1], 1).table.element_spec
    loss = keras.losses.MeanSquaredError()
    return tff.learning.models.from_keras_model(keras.Sequential(layers), loss, spec)


def fed_avg(alpha=1.5, scale=1e-3, rate=0.1, seed=0):
    channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(alpha, scale))
    return tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        tff.learning.optimizers.build_sgdm(rate),
        model_aggregator=air.aggregators.OverTheAirMeanFactory(channel, seed),
    )


@pytest.fixture(scope="module")
def fed_sgd():
    process = tff.learning.algorithms.build_fed_sgd(model_fn)
    with air.runtime.execution_context():
        return process, process.initialize()


def test_new_hyperparameters_take_effect_and_compile_nothing(air_runtime):
    data, first = cohort([7, 4, 9], 4), fed_avg()
    weights = first.initialize().global_model_weights

    def step(process):
        state = process.initialize()._replace(global_model_weights=weights)
        after = process.next(state, data).state.global_model_weights
        return after.trainable[0] - weights.trainable[0]

    expected, before = step(first), air.runtime.compilations()
    np.testing.assert_array_equal(step(fed_avg()), expected)
    # With no learning, the step is the interference alone, which is linear in its scale.
    small, large = (step(fed_avg(2, scale, rate=0.0, seed=1)) for scale in (1.0, 100.0))
    np.testing.assert_allclose(large, 100 * small, rtol=1e-4, atol=1e-4)
    assert np.std(small) > 0.5
    assert air.runtime.compilations() == before


def test_changing_cohorts_compile_nothing_more(air_runtime):
    process, rng = fed_avg(), np.random.default_rng(0)
    state = process.next(process.initialize(), cohort([7, 4, 9], 4)).state
    before = air.runtime.compilations()
    for _ in range(10):
        data = cohort(rng.integers(0, 30, rng.integers(80, 121)), 4)
        state = process.next(state, data).state
    assert air.runtime.compilations() == before


def test_a_seeded_run_repeats_bit_for_bit():
    process, data = fed_avg(), cohort([7, 4, 9, 2, 11], 4)

    def run():
        with air.runtime.execution_context(seed=3):
            state = process.initialize()
            for _ in range(3):
                state = process.next(state, data).state
        return np.concatenate([each.ravel() for each in state.global_model_weights.trainable])

    assert run().tobytes() == run().tobytes()


@pytest.fixture
def pooling(monkeypatch):
    """Makes 12 clients enough to pool on any machine, and lists the pooled traces that succeed."""
    traced, trace = [], client_loops.Share.pooled
    monkeypatch.setattr(air.runtime.workers, "count", lambda: 2)
    monkeypatch.setattr(air.runtime.kernels, "_kernels", {})
    monkeypatch.setattr(
        client_loops.Share, "pooled", lambda *a: traced.append(trace(*a)) or traced[-1]
    )
    return traced


def test_pooled_gradients_are_tffs(fed_sgd, pooling, agrees):
    process, state = fed_sgd
    agrees(process.next, state, list(cohort([4, 3, 4, 1] * 3 + [2], 4)))
    assert len(pooling) == 1


@pytest.mark.parametrize("entry", [np.nan, 3e19])
def test_pooling_still_drops_a_client_whose_gradient_is_not_finite(entry, fed_sgd, pooling, agrees):
    process, state = fed_sgd
    x = X.copy()
    x[9] = entry * np.sign(state.global_model_weights.trainable[0][:, 0]) * 100
    output = agrees(process.next, state, list(cohort([4] * 12, 4, x)))
    assert pooling
    assert output.metrics["finalizer"]["update_non_finite"] == 0


def test_explain_before_and_after_a_run(air_runtime):
    process = fed_avg()
    before = air.runtime.explain(process.next)
    assert before.compiled
    assert [part.placement for part in before.parts] == ["server", "clients", "server"]
    process.next(process.initialize(), cohort([3, 5], 2))
    assert air.runtime.explain(process.next) == before

    length = tff.tensorflow.computation(lambda word: tf.strings.length(word), np.str_)
    assert repr(air.runtime.explain(length)) == (
        "1. server (1 program): plain TensorFlow: XLA has no strings"
    )
    with pytest.raises(TypeError, match=r"such as `process\.next`"):
        air.runtime.explain(process)


def test_no_child_process_and_no_socket(fed_sgd, air_runtime):
    def outside():
        me = psutil.Process()
        return {child.pid for child in me.children()}, {c.fd for c in me.net_connections("inet")}

    (process, state), (children, sockets) = fed_sgd, outside()
    process.next(state, cohort([2, 2], 2))
    assert outside()[0] <= children
    assert outside()[1] <= sockets


def test_a_plan_goes_with_its_computation(air_runtime):
    double = tff.tensorflow.computation(lambda x: 2 * x, np.float32)
    assert double(1.5) == 3
    plan = weakref.ref(air_runtime.plan(double))
    del double
    gc.collect()
    assert plan() is None


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": "a"}, {"default_num_clients": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        air.runtime.ExecutionContext(**options)
