"""Keras 3 models in runs, sweeps and personalization, and the exported files."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tff_air as air
from tests.simulation.keras_models import reference
from tff_air.simulation import export, models

keras_3 = pytest.importorskip("keras", minversion="3")
X, Y = reference.generate_examples(4)

# It can import neither this package nor Keras 2.
LOADING_SCRIPT = """
import json, pathlib, sys
sys.modules["tff_air"] = sys.modules["tf_keras"] = None
import numpy as np, keras, tensorflow as tf
outputs = {}
for directory in pathlib.Path().iterdir():
    if (directory / "saved_model").exists():
        model = tf.saved_model.load(directory / "saved_model")
        predict = model.serve
    else:
        predict = keras.models.load_model(directory / "model.keras")
    outputs[directory.name] = np.asarray(predict(np.load(directory / "x.npy"))).tolist()
print(json.dumps(outputs))
"""


def build_dropout_model(keras=keras_3):
    layers = keras.layers
    return keras.Sequential(
        [keras.Input((4,)), layers.Dense(8), layers.Dropout(0.5), layers.Dense(3)]
    )


def test_keras_3_run_with_dropout_resumes_bit_for_bit(tmp_path):
    experiment = reference.build_experiment(build_dropout_model, X, Y)
    experiment.run(2, tmp_path, progress=False)
    resumed, unbroken = (
        experiment.run(4, tmp_path, progress=False),
        experiment.run(4, progress=False),
    )
    np.testing.assert_array_equal(resumed.model(X), unbroken.model(X))
    np.testing.assert_array_equal(
        keras_3.models.load_model(tmp_path / "model.keras")(X), resumed.model(X)
    )
    assert not (tmp_path / "saved_model").exists()


def test_keras_file_gives_the_start_of_training(keras, tmp_path):
    model = build_dropout_model(keras)
    dataset = air.simulation.Dataset.from_arrays(10 * X, Y, (10 * X, Y), scale=True)
    # A run's own export scales its inputs, which the data set does too.
    export.wrap_for_raw_inputs(model, dataset, "softmax").save(tmp_path / "export.keras")
    model.save(tmp_path / "model.keras")
    for path in tmp_path / "model.keras", str(tmp_path / "export.keras"):
        loaded = air.simulation.Experiment(dataset, path).new_evaluator().model
        assert isinstance(loaded, keras.Model)
        np.testing.assert_array_equal(loaded(X), model(X))


def test_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "empty.keras").touch()
    with pytest.raises(ValueError, match=r"empty\.keras is not a `\.keras` file"):
        reference.build_experiment(tmp_path / "empty.keras", X, Y)


@pytest.mark.slow
def test_sweep_workers_train_keras_3_instance_and_function(tmp_path):
    experiment = reference.build_experiment(build_dropout_model(), X, Y)
    sources = {"instance": experiment.model, "function": lambda: build_dropout_model(keras_3)}
    result = air.simulation.sweep(
        experiment, {"model": sources}, tmp_path, total_rounds=2, jobs=1, progress=False
    )
    expected = [
        reference.build_experiment(source, X, Y).run(2, progress=False).summary["test_loss"]
        for source in sources.values()
    ]
    np.testing.assert_allclose(result.runs["test_loss"], expected, rtol=1e-5)


@pytest.mark.slow
def test_personalization_is_the_same_in_both_keras_versions():
    def run(keras):
        initializer = keras.initializers.Constant(0.1)
        model = keras.Sequential([keras.layers.Dense(3, kernel_initializer=initializer)])
        labels = X[:, :3].argmax(axis=1)
        experiment = reference.build_experiment(model, X, labels)
        return air.simulation.Personalisation(experiment).run(3, progress=False).table

    np.testing.assert_allclose(run(keras_3), run(air.stack.keras))


def test_exports_load_without_this_package_or_keras_2(tmp_path):
    def build_custom_model(keras):
        class Doubling(keras.layers.Layer):
            def call(self, x):
                return 2 * x

        return keras.Sequential([keras.layers.GRU(3), Doubling()])

    images = np.random.default_rng(0).integers(256, size=(24, 8, 8), dtype=np.uint8)
    dataset = air.simulation.Dataset.from_arrays(images, Y, (images, Y), scale=True)
    sources = {
        "mlp": "mlp",
        "cnn": "cnn",
        "keras_3": lambda: keras_3.Sequential([keras_3.layers.GRU(3)]),
        "custom_keras_2": lambda: build_custom_model(air.stack.keras),
        "custom_keras_3": lambda: build_custom_model(keras_3),
    }
    expected = {}
    for name, source in sources.items():
        model = models.initial_model(source, dataset, seed=0)
        expected[name] = tf.nn.softmax(model(dataset.test["x"]))
        (directory := tmp_path / name).mkdir()
        np.save(directory / "x.npy", np.float32(images))
        export.save_model(export.wrap_for_raw_inputs(model, dataset, "softmax"), directory)
        assert (directory / "saved_model").exists() == name.startswith("custom")

    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-c", LOADING_SCRIPT]
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert finished.returncode == 0, finished.stderr
    actual = json.loads(finished.stdout)
    for name in sources:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5, err_msg=name)
