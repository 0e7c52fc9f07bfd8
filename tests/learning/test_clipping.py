import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import learning

SGD = tff.learning.optimizers.build_sgdm(1.0)


def step(gradients):
    optimizer, zeros = learning.Clipped(SGD, 5), [tf.constant(0.0)] * len(gradients)
    gradients = [g if g is None else tf.constant(g, tf.float32) for g in gradients]
    return -np.array(optimizer.next(optimizer.initialize(()), zeros, gradients)[1])


@pytest.mark.parametrize(
    ("gradients", "expected"),
    [
        ([30, -40], [3, -4]),
        ([1, 2], [1, 2]),
        ([0, 0], [0, 0]),
        ([2.4e38, 3.2e38], [3, 4]),
        ([None, 10], [0, 5]),
    ],
)
def test_clips_the_norm_over_all_tensors(gradients, expected):
    np.testing.assert_allclose(step(gradients), expected, rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_does_not_hide_divergence(bad):
    assert not np.isfinite(step([bad, 1])).all()


def test_has_the_inner_hyperparameters():
    optimizer = learning.Clipped(SGD, 5)
    state = optimizer.set_hparams(optimizer.initialize(()), {"learning_rate": 0.5})
    assert optimizer.get_hparams(state) == {"learning_rate": 0.5}


def test_refuses_bad_settings():
    with pytest.raises(ValueError, match="`clip_norm`"):
        learning.Clipped(SGD, 0)
    with pytest.raises(TypeError, match="`optimizer`"):
        learning.Clipped("sgd", 1)
