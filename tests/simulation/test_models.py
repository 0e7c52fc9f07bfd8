import random

import numpy as np
import pytest
import tensorflow as tf

from tff_air.simulation import Dataset, cnn, mlp, models
from tff_air.stack import keras

DATA = Dataset.from_arrays(np.eye(6), np.arange(6) % 2)


def kernel_shapes(model):
    return [weight.shape for weight in model.get_weights()[::2]]


def test_shapes_on_mnist():
    assert kernel_shapes(mlp((28, 28), 10)) == [(784, 64), (64, 64), (64, 10)]
    for shape in (28, 28), (784,):
        assert kernel_shapes(cnn(shape, 10)) == [(5, 5, 1, 10), (5, 5, 10, 20), (320, 50), (50, 10)]


@pytest.mark.parametrize("shape", [(1,), (3,), (30,), (8, 8), (40, 2), (3, 16, 16), (16, 16, 3)])
def test_the_cnn_fits_other_inputs(shape):
    assert cnn(shape, 4)(np.ones((2, *shape))).shape == (2, 4)


def test_the_seed_fixes_the_weights_and_the_users_generators_are_untouched():
    before = random.getstate()
    first, again, other = (models.initial_model("mlp", DATA, s).get_weights()[0] for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert random.getstate() == before


@pytest.mark.parametrize("global_seed", [5, None])
def test_tensorflows_global_seed_is_given_back(global_seed):
    tf.random.set_seed(global_seed)
    models.initial_model("mlp", DATA, 1)
    assert tf.compat.v1.get_seed(None)[0] == global_seed
    tf.random.set_seed(None)


def test_a_given_model_is_copied_with_its_weights():
    given = keras.Sequential([keras.layers.Dense(2, input_shape=(6,))])
    copy = models.initial_model(given, DATA, 0)
    assert copy.weights[0] is not given.weights[0]
    np.testing.assert_array_equal(copy.get_weights()[0], given.get_weights()[0])
