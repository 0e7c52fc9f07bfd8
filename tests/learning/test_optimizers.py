import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air import learning, runtime

ADAPTIVE = [learning.FedAdam, learning.FedYogi, learning.AdaGradOta, learning.AdamOta]
LARGEST = np.finfo(np.float32).max


def descend(optimizer, gradients):
    """The weights after each step from zero, and the last state."""
    gradients = np.asarray(gradients, getattr(gradients, "dtype", np.float32))
    weights, path = tf.zeros_like(gradients[0]), []
    state = optimizer.initialize(tf.TensorSpec.from_tensor(weights))
    for gradient in gradients:
        state, weights = optimizer.next(state, weights, tf.constant(gradient))
        path.append(weights.numpy())
    return np.array(path), state


def reference(optimizer, gradients):
    o, name = optimizer, type(optimizer).__name__
    w, m, v, path = 0, 0, 0 if "Ota" in name else o.epsilon**2, []
    for g in gradients.astype(float):
        m = o.beta_1 * m + (1 - o.beta_1) * g
        match name:
            case "FedAdam":
                v = o.beta_2 * v + (1 - o.beta_2) * g**2
            case "FedYogi":
                v = v - (1 - o.beta_2) * g**2 * np.sign(v - g**2)
            case "AdaGradOta":
                v = v + abs(m) ** o.alpha
            case "AdamOta":
                v = o.beta_2 * v + (1 - o.beta_2) * abs(m) ** o.alpha
        w = w - o.learning_rate * m / (v ** (1 / getattr(o, "alpha", 2)) + o.epsilon)
        path.append(w)
    return np.array(path)


@pytest.mark.parametrize(
    ("optimizer", "gradients", "expected"),
    [
        (learning.Momentum(2, 0.5), [1, 2], [-2, -7]),
        # m = 3.5 and v = (1 + 49) / 2.
        (learning.FedAdam(6, beta_1=0.5, beta_2=0.5, epsilon=1), [7], [-3.5]),
        # v rises from 1 by 16 / 2, and then falls by 4 / 2.
        (learning.FedYogi(1, beta_1=0, beta_2=0.5, epsilon=1), [4, 2], [-1, -1 - 2 / (7**0.5 + 1)]),
        (learning.AdaGradOta(1, beta_1=0, epsilon=0, alpha=1), [1, -3], [-1, -0.25]),
        (learning.AdamOta(1, beta_1=0, beta_2=0.5, epsilon=0, alpha=0.5), [9, 0], [-4, -4]),
    ],
    ids=lambda case: type(case).__name__,
)
def test_steps_worked_by_hand(optimizer, gradients, expected):
    np.testing.assert_allclose(descend(optimizer, gradients)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ADAPTIVE)
def test_follows_its_formula_through_heavy_tails(kind):
    gradients = np.random.default_rng(0).standard_cauchy([30, 8]).astype(np.float32) ** 3
    path, _ = descend(kind(), gradients)
    np.testing.assert_allclose(path, reference(kind(), gradients), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (learning.FedAdam, tff.learning.optimizers.build_adam),
        (
            learning.FedYogi,
            functools.partial(tff.learning.optimizers.build_yogi, initial_preconditioner_value=0.0),
        ),
    ],
)
def test_tffs_own_differ_by_their_bias_correction_and_overflow(ours, theirs):
    ours, theirs = ours(1.0, epsilon=0.0), theirs(1.0, 0.9, 0.99, 0.0)
    gradients = np.random.default_rng(1).standard_normal(10, np.float32)
    k = np.arange(1, 11)
    steps = [np.diff(descend(each, gradients)[0], prepend=0) for each in (ours, theirs)]
    np.testing.assert_allclose(steps[0] * np.sqrt(1 - 0.99**k) / (1 - 0.9**k), steps[1], atol=1e-5)

    for optimizer, moves in (ours, True), (theirs, False):
        path, _ = descend(optimizer, [1e20, 1, 1])
        assert (path[2] < path[1]) == moves


@pytest.mark.parametrize("kind", ADAPTIVE)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_impulse_overflows(kind, dtype):
    largest = np.finfo(dtype).max
    gradients = np.array([largest, largest, -largest, -np.inf, -np.inf, 1], dtype)
    path, state = descend(kind(), gradients)
    assert all(np.isfinite(each).all() for each in (path, state["m"], state["v"]))
    assert np.all(np.diff(path) != 0)


@pytest.mark.parametrize("kind", [learning.FedAdam, learning.AdamOta])
def test_adam_forgets_the_largest_impulse(kind):
    path, _ = descend(kind(1.0, beta_1=0, beta_2=0.01, epsilon=0), [LARGEST] + [-1] * 45)
    assert path[-1] - path[-2] == pytest.approx(1, rel=1e-4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
    st.floats(0.5, 2),
    st.sampled_from([0, 0.9]),
)
def test_the_ota_steps_are_bounded(gradients, alpha, beta_1):
    common = {"alpha": alpha, "beta_1": beta_1, "epsilon": 0}
    for optimizer, bound in (
        (learning.AdaGradOta(1, **common), 1),
        (learning.AdamOta(1, beta_2=0.75, **common), 4 ** (1 / alpha)),
    ):
        steps = np.diff(descend(optimizer, gradients)[0], prepend=0)
        assert np.all(np.abs(steps) <= bound * 1.0001)


def test_takes_structures_missing_gradients_and_slices():
    optimizer = learning.AdaGradOta(1, beta_1=0, epsilon=0)
    weights = {"frozen": tf.ones([]), "table": tf.zeros([2, 1])}
    slices = tf.IndexedSlices(tf.constant([[5.0]]), tf.constant([1]), tf.constant([2, 1]))
    state = optimizer.initialize(tf.nest.map_structure(tf.TensorSpec.from_tensor, weights))
    _, weights = optimizer.next(state, weights, {"frozen": None, "table": slices})
    assert weights["frozen"] == 1
    np.testing.assert_allclose(weights["table"], [[0], [-1]])


def finalizer(optimizer):
    weights = tff.learning.models.ModelWeights((tff.TensorType(np.float32, [2]),), ())
    return tff.learning.templates.build_apply_optimizer_finalizer(optimizer, tff.to_type(weights))


def finalize(process, state, gradients):
    weights = tff.learning.models.ModelWeights((np.zeros(2, np.float32),), ())
    for gradient in gradients:
        output = process.next(state, weights, (gradient,))
        state, weights = output.state, output.result
    return weights.trainable[0]


@pytest.mark.parametrize("kind", ADAPTIVE)
def test_in_tffs_finalizer_on_both_runtimes(any_runtime, kind):
    process = finalizer(kind())
    state = process.initialize()
    hparams = process.get_hparams(state) | {"learning_rate": 0.5}
    gradients = np.array([[1, LARGEST], [np.nan, 0], [-2, -LARGEST]], np.float32)
    weights = finalize(process, process.set_hparams(state, hparams), gradients)
    np.testing.assert_allclose(weights, reference(kind(0.5), gradients[::2])[-1], rtol=1e-5)


@pytest.mark.parametrize(
    "kind", [learning.AdamOta, pytest.param(learning.Momentum, marks=pytest.mark.slow)]
)
def test_new_settings_compile_nothing(air_runtime, kind):
    counts = []
    for value, decay in (0.1, 0.9), (2, 0.5):
        names = (field.name for field in dataclasses.fields(kind))
        optimizer = kind(**{n: decay if n[0] in "bm" else value for n in names})
        schedule = learning.WarmUp(10 * value, learning.Cosine(value, decay))
        process = finalizer(schedule.apply(optimizer))
        finalize(process, process.initialize(), np.ones([1, 2], np.float32))
        counts.append(runtime.compilations())
        assert runtime.explain(process.next).compiled
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (learning.FedAdam, "learning_rate", 0),
        (learning.FedAdam, "beta_1", 1),
        (learning.FedYogi, "beta_2", np.nan),
        (learning.AdamOta, "alpha", 2.5),
        (learning.AdaGradOta, "epsilon", -1),
        (learning.Momentum, "momentum", 1),
    ],
)
def test_refuses_bad_settings(kind, name, value):
    with pytest.raises(ValueError, match=f"`{name}` must lie in"):
        kind(**{name: value})
