"""Times a FedAvg round of the same model in Keras 2 and in Keras 3, and prints a JSON line each.

python -m benchmarks.keras_versions
"""

import json
import time
from types import ModuleType
from typing import Any

import keras as keras_3
import numpy as np
import tensorflow_federated as tff

import tff_air as air

CLIENT_COUNT, STEP_COUNT, BATCH_SIZE = 50, 4, 16
INPUT_SHAPE = (28, 28)
# The two versions alternate for this long, after a first round that compiles.
DURATION_SECONDS = 5


def list_hidden_layers(layers: ModuleType) -> dict[str, list[Any]]:
    return {
        "mlp": [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(64, "relu")],
        "dropout and normalization": [
            *(layers.Flatten(), layers.Dense(128, "relu"), layers.LayerNormalization()),
            *(layers.Dropout(0.2), layers.Dense(64), layers.BatchNormalization()),
            layers.Dropout(0.2),
        ],
        "cnn": [
            *(layers.Reshape((*INPUT_SHAPE, 1)), layers.Conv2D(10, 5, activation="relu")),
            *(layers.MaxPool2D(), layers.Conv2D(20, 5, activation="relu"), layers.MaxPool2D()),
            *(layers.Flatten(), layers.Dense(50, "relu")),
        ],
        "lstm": [layers.LSTM(64)],
        "gru": [layers.GRU(64)],
    }


def build_process(keras: ModuleType, name: str, input_spec: Any) -> Any:
    def build_model() -> Any:
        hidden_layers = list_hidden_layers(keras.layers)[name]
        return keras.Sequential([keras.Input(INPUT_SHAPE), *hidden_layers, keras.layers.Dense(10)])

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(1.5, 1e-4))
    # TFF's function passes a Keras 3 model on to ours, so the baseline is TFF's own adapter.
    return tff.learning.algorithms.build_weighted_fed_avg(
        lambda: tff.learning.models.from_keras_model(build_model(), loss, input_spec),
        tff.learning.optimizers.build_sgdm(0.01),
        model_aggregator=air.aggregators.OverTheAirMeanFactory(channel, seed=0),
    )


def main() -> None:
    air.runtime.set_execution_context(seed=0)
    rng, row_count = np.random.default_rng(0), CLIENT_COUNT * STEP_COUNT * BATCH_SIZE
    table = air.runtime.ExampleTable(
        {
            "x": rng.random((row_count, *INPUT_SHAPE), np.float32),
            "y": rng.integers(10, size=row_count, dtype=np.int32),
        }
    )
    sizes = [STEP_COUNT * BATCH_SIZE] * CLIENT_COUNT
    clients = table.cohort(np.arange(row_count), sizes, BATCH_SIZE)

    def time_round(process: Any, state: Any) -> float:
        start = time.perf_counter()
        process.next(state, clients)
        return time.perf_counter() - start

    for name in list_hidden_layers(keras_3.layers):
        processes = [build_process(k, name, table.element_spec) for k in (air.stack.keras, keras_3)]
        runs = [(process, process.initialize()) for process in processes]
        seconds = [[time_round(*run) for run in runs]]
        deadline = time.perf_counter() + DURATION_SECONDS
        while len(seconds) < 4 or time.perf_counter() < deadline:
            seconds.append([time_round(*run) for run in runs])
        keras_2_ms, keras_3_ms = 1e3 * np.median(seconds[1:], axis=0)
        row = {"model": name, "keras_2_ms": keras_2_ms, "keras_3_ms": keras_3_ms}
        row["compiled"] = all(air.runtime.explain(process.next).compiled for process in processes)
        print(json.dumps(row | {"ratio": keras_3_ms / keras_2_ms}), flush=True)


if __name__ == "__main__":
    main()
