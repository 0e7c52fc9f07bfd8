"""The commands and programs whose output `version_1/stored.tar.xz` contains.

They use documented names only, because commit 2e78dc9 ran this file to write the archive.
All paths are relative to the directory that the archive is extracted into.
"""

import numpy as np
import pandas as pd

import tff_air as air

STORED_ROUND_COUNT = 3
TOTAL_ROUND_COUNT = 6
FEATURE_NAMES = ["a", "b", "c"]
DEVICE_NAMES = ["car-1", "car-2", "car-3"]
STORE_KEY = bytes(range(32))
STORE_RETENTION_SECONDS = 1e10

_DATA_FLAGS = "--dataset=train.csv --test_data=test.csv --num_clients=6 --rounds_per_eval=1"
TRAIN_FLAGS = {
    "plain": _DATA_FLAGS,
    "link_budget": f"{_DATA_FLAGS} --transceiver=inversion --snr_db=20 --partition=unequal "
    "--client_epochs=1",
    "stateful": f"{_DATA_FLAGS} --algorithm=fed_avg --client_steps=2 --client_batch_size=8 "
    "--server_optimizer=adam --fading_correlation=0.9 --interference=autoregressive "
    "--receiver=auto --compression=top_k --kept_fraction=0.5 --error_feedback",
    "digital": f"{_DATA_FLAGS} --uplink=digital --modulation=qpsk --snr_db=20",
    "masked": f"{_DATA_FLAGS} --uplink=modular --snr_db=30 --interference_scale=0",
}
FINISHED_COMMANDS = {
    "private_command": "train --target_epsilon=8 --total_rounds=3 --num_clients=20",
    "command_sweep": f"sweep train {_DATA_FLAGS} --alpha=1.5,1.8 --total_rounds=3 --jobs=0",
    "study": "generalise --alphas=1.5 --interference_scales=1e-3 --num_seeds=1 --total_rounds=10",
}


def generate_table(row_count, seed):
    features = np.random.default_rng(seed).normal(size=(row_count, 3)).round(3)
    table = pd.DataFrame(features, columns=FEATURE_NAMES)
    return table.assign(label=(table["a"] + table["b"] > 0).astype(int))


def load_dataset():
    train, test = (pd.read_csv(f"{split}.csv").to_numpy() for split in ("train", "test"))
    return air.simulation.Dataset.from_arrays(
        train[:, :3], train[:, 3].astype(int), (test[:, :3], test[:, 3].astype(int))
    )


def build_dropout_model():
    keras = air.stack.keras
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(2)]
    )


def build_experiment(name):
    channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(1.5, 1e-3))
    options = {"channel": channel, "partition": air.simulation.Iid(6), "rounds_per_eval": 1}
    if name == "custom_model":
        return air.simulation.Experiment(load_dataset(), build_dropout_model, **options)
    if name == "private":
        options["privacy"] = air.privacy.Privacy.gaussian(8, 1e-5, rounds=TOTAL_ROUND_COUNT)
        options["sampling"] = air.simulation.Sampling(clients_per_round=4, client_batch_size=8)
    return air.simulation.Experiment(load_dataset(), "mlp", **options)


def run_python_sweep():
    grid = {"channel.interference.alpha": [1.5, 1.8]}
    return air.simulation.sweep(
        build_experiment("plain"),
        grid,
        "results/python_sweep",
        total_rounds=STORED_ROUND_COUNT,
        jobs=0,
        progress=False,
    )


def create_local_managers(server):
    """Opens each device's token and example store."""
    from tff_air import service

    return [
        service.LocalManager(
            service.Device(server.url, service.read_secret(f"service/tokens/{name}.token")),
            service.ExampleStore(f"stores/{name}.examples", STORE_KEY, STORE_RETENTION_SECONDS),
        )
        for name in DEVICE_NAMES
    ]
