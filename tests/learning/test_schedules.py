import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import learning
from tff_air.stack import keras


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (learning.InverseTime(), [1, 1 / 2, 1 / 3, 1 / 4]),
        (learning.InverseTime(2), [1, 2 / 3, 1 / 2, 2 / 5]),
        (learning.InverseSqrt(), [1, 2**-0.5, 3**-0.5, 1 / 2]),
        (learning.Exponential(2, decay=0.25), [1, 0.5, 0.25, 0.125]),
        (learning.Cosine(3, floor=0.2), [1, 0.8, 0.4, 0.2, 0.2, 0.2]),
        (learning.WarmUp(3), [1 / 3, 2 / 3, 1, 1]),
        (learning.WarmUp(2, learning.InverseTime()), [1 / 2, 1, 1 / 2, 1 / 3]),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "optimizer",
    [tff.learning.optimizers.build_sgdm(3.0), learning.FedAdam(3, beta_1=0, beta_2=0, epsilon=0)],
    ids=["sgd", "signs"],
)
def test_steps_worked_by_hand(optimizer, schedule, factors):
    scheduled = schedule.apply(optimizer)
    state = scheduled.initialize(tf.TensorSpec([]))
    for factor in factors:
        state, step = scheduled.next(state, tf.constant(0.0), tf.constant(-1.0))
        assert step.numpy() == pytest.approx(3 * factor)


def test_one_over_k_gives_the_running_mean():
    samples = np.random.default_rng(0).standard_normal(20, np.float32)
    optimizer = learning.InverseTime().apply(tff.learning.optimizers.build_sgdm(1.0))
    state, weight = optimizer.initialize(tf.TensorSpec([])), tf.constant(9.0)
    for sample in samples:
        state, weight = optimizer.next(state, weight, weight - sample)
    assert weight.numpy() == pytest.approx(samples.mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learning.InverseTime(0), "`rounds` must lie"),
        (lambda: learning.WarmUp(0.5), "`rounds` must lie"),
        (lambda: learning.Exponential(10, 1.1), "`decay` must lie"),
        (lambda: learning.Cosine(10, -1), "`floor` must lie"),
        (lambda: learning.WarmUp(5, "cosine"), "`then` must be"),
        (
            lambda: learning.WarmUp(5).apply(learning.WarmUp(5).apply(learning.FedAdam())),
            "needs a fixed `learning_rate`",
        ),
    ],
)
def test_refuses_bad_settings(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_keras_optimizer_is_refused_with_the_required_type():
    with pytest.raises(TypeError, match="must be a TFF optimizer"):
        learning.InverseTime().apply(keras.optimizers.SGD(0.1))
