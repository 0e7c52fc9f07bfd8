import numpy as np
import pytest
import tensorflow as tf

from tff_air.simulation import Dataset
from tff_air.simulation.token_inputs import unscale_token_ids
from tff_air.stack import keras

IDS = np.random.default_rng(0).integers(0, 10, (20, 64))
DATASET = Dataset.from_arrays(IDS, IDS[:, 0] % 2, (IDS, IDS[:, 0] % 2), scale=True)


class TokenBlock(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(64, 1)

    def call(self, inputs):
        return self.embedding(inputs[:, :5] + 1)


class PositionBlock(TokenBlock):
    def call(self, inputs):
        return inputs + self.embedding(tf.range(64))[:, 0]


def apply_layer(create_layer):
    return unscale_token_ids(DATASET, lambda: keras.Sequential([keras.Input([64]), create_layer()]))


@pytest.mark.parametrize("create_layer", [lambda: keras.layers.Embedding(10, 2), TokenBlock])
def test_ids_reach_an_embedding_unscaled(create_layer):
    np.testing.assert_array_equal(apply_layer(create_layer).train["x"], IDS)


@pytest.mark.parametrize("create_layer", [lambda: keras.layers.Dense(2), PositionBlock])
def test_other_models_keep_the_scaling(create_layer):
    assert apply_layer(create_layer) is DATASET
