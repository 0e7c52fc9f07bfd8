import numpy as np
import pytest
import tensorflow_federated as tff
from scipy import special
from sklearn import metrics

from tff_air.simulation import Dataset
from tff_air.simulation.evaluation import Evaluator
from tff_air.stack import keras

X = np.random.default_rng(0).normal(5, 2, size=(1500, 3))
Y = np.arange(1500) % 3
DATA = Dataset.from_arrays(X, Y, (X, Y))


def sequential(*layers):
    return keras.Sequential([keras.Input((3,)), *layers])


def score(model, data):
    return Evaluator(model, data)(tff.learning.models.ModelWeights.from_model(model))


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_classes_are_scored_as_scikit_learn_does(activation):
    model = sequential(keras.layers.Dense(3, activation))
    model.set_weights([np.eye(3) / 2, np.zeros(3)])
    assert score(model, DATA) == pytest.approx(
        {
            "test_loss": metrics.log_loss(Y, special.softmax(X / 2, axis=1)),
            "test_accuracy": metrics.accuracy_score(Y, X.argmax(axis=1)),
        },
        rel=1e-5,
    )


def test_a_regressions_error_is_in_the_datas_units():
    data = Dataset.from_arrays(X, 100 * X[:, 0], (X, 100 * X[:, 0]), scale=True)
    model = sequential(keras.layers.Dense(1, kernel_initializer="zeros"))
    expected = {"test_loss": 1, "test_rmse": 100 * X[:, 0].std()}
    assert score(model, data) == pytest.approx(expected, rel=1e-5)


def test_batch_norm_gets_the_statistics_of_the_data_without_dropout():
    norm = keras.layers.BatchNormalization()
    frozen = keras.layers.BatchNormalization(trainable=False)
    score(sequential(keras.layers.Dropout(0.5), sequential(norm), frozen), DATA)
    np.testing.assert_allclose(norm.moving_mean, X.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(norm.moving_variance, X.var(axis=0), rtol=1e-3)
    assert (norm.momentum, frozen.moving_variance.numpy().tolist()) == (0.99, [1, 1, 1])


def test_a_model_that_does_not_fit_the_data_is_refused():
    with pytest.raises(ValueError, match="each of the 3 classes"):
        Evaluator(sequential(keras.layers.Dense(2)), DATA)
    with pytest.raises(ValueError, match=r"does not take inputs of shape \(3,\)"):
        Evaluator(keras.Sequential([keras.layers.Dense(3, input_shape=(4,))]), DATA)
