"""Checks one compiled round over the air against its closed form.

`tff-air setup` runs this module on versions that are newer than the tested ones.
"""

import importlib
import sys
from types import ModuleType

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, learning, radio, runtime, stack

_CLIENT_SIZES = (3, 5, 8)
_BATCH_SIZE = 4
_TOLERANCE = 1e-3


def check_round(keras: ModuleType) -> None:
    """Raises `RuntimeError` unless a FedSGD round of a linear model is compiled and correct."""
    x = np.cos(np.arange(2 * sum(_CLIENT_SIZES), dtype=np.float32)).reshape(-1, 2)
    y = x @ np.array([[0.2], [-0.1]], np.float32)
    boundaries = np.cumsum(_CLIENT_SIZES)[:-1]
    clients = [
        tf.data.Dataset.from_tensor_slices(examples).batch(_BATCH_SIZE)
        for examples in zip(np.split(x, boundaries), np.split(y, boundaries), strict=True)
    ]
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((2,)), dense])
    # Channel inversion cancels the fading, and the noise is far below the tolerance.
    interference = radio.StableNoise(alpha=1.5, scale=1e-12)
    channel = radio.Channel(radio.Rayleigh(), interference, budget=radio.LinkBudget(snr_db=150))
    process = tff.learning.algorithms.build_fed_sgd(
        lambda: learning.from_keras_model(model, "mse", clients[0].element_spec),
        tff.learning.optimizers.build_sgdm(1.0),
        model_aggregator=aggregators.OverTheAirMeanFactory(
            channel, seed=0, transceiver=radio.Transceiver.inversion(update_bound=10)
        ),
    )
    with runtime.execution_context(seed=0):
        state = process.next(process.initialize(), clients).state
        explanation = runtime.explain(process.next)
    if not explanation.compiled:
        raise RuntimeError(f"The round was not compiled:\n{explanation}")
    # From zero weights, the gradient of the mean squared error is −2 xᵀy / n.
    [actual], expected = state.global_model_weights.trainable, 2 * x.T @ y / len(x)
    if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=0):
        raise RuntimeError(f"The round gave the weights {actual.ravel()}, not {expected.ravel()}.")


def main() -> None:
    for keras in stack.keras, importlib.import_module("keras"):
        try:
            check_round(keras)
        except RuntimeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
