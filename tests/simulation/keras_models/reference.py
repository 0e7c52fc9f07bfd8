"""Federated training over an ideal channel, beside Keras's own `fit` and `evaluate`."""

import numpy as np

import tff_air as air

ROW_COUNT = 24
CLASS_COUNT = 3
LEARNING_RATE = 0.5


def generate_examples(*input_shape, class_count=CLASS_COUNT):
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, *input_shape)).astype(np.float32)
    return x, np.arange(ROW_COUNT, dtype=np.int32) % class_count


def build_experiment(model, x, y, *, client_count=2, task=None, **options):
    """Returns full-batch FedSGD, whose round is one gradient step on all examples."""
    defaults = {
        "algorithm": air.simulation.FedSgd(server_learning_rate=LEARNING_RATE),
        "partition": air.simulation.Iid(num_clients=client_count),
        # The last batch of each client is short.
        "sampling": air.simulation.Sampling(client_epochs=1, client_batch_size=8),
    }
    dataset = air.simulation.Dataset.from_arrays(x, y, (x, y), task=task)
    return air.simulation.Experiment(dataset, model, **defaults | options)


def fit(keras, model, x, y, loss=None, step_count=1, metrics=None):
    """Trains `model` in place with full-batch SGD steps, and returns the scores of `evaluate`."""
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(LEARNING_RATE), loss, metrics=metrics, run_eagerly=True)
    options = {"batch_size": ROW_COUNT, "verbose": 0}
    model.fit(x, y, epochs=step_count, shuffle=False, **options)
    return model.evaluate(x, y, return_dict=True, **options)


def assert_weights_match(actual_weights, expected_weights):
    for actual, expected in zip(actual_weights, expected_weights, strict=True):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-3, atol=2e-5)
