"""Losses, label encodings and metrics in the forms that Keras users write."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics as sklearn_metrics

from tests.simulation.keras_models import reference
from tests.simulation.keras_models.reference import CLASS_COUNT
from tff_air.simulation import Dataset, Experiment, models
from tff_air.simulation.evaluation import Evaluator

X, Y = reference.generate_examples(4)
ONE_HOT = np.eye(CLASS_COUNT, dtype=np.float32)[Y]
BINARY = Y % 2


def build_linear_model(keras, output_count=CLASS_COUNT, activation=None, **options):
    dense = keras.layers.Dense(output_count, activation, **options)
    return keras.Sequential([keras.Input((4,)), dense])


def evaluate(model, y, loss=None, metrics=(), **options):
    evaluator = Evaluator(model, Dataset.from_arrays(X, y, (X, y), **options), loss, metrics)
    return evaluator(models.read_model_weights(model))


def compute_one_hot_cross_entropy(y_true, y_pred):
    return -tf.reduce_sum(y_true * tf.math.log(y_pred), axis=-1)


def compute_sparse_cross_entropy(y_true, y_pred):
    return -tf.math.log(tf.gather(y_pred, tf.cast(y_true, tf.int32), batch_dims=1))


LOSS_FORMS = {
    "default": lambda losses: None,
    "name": lambda losses: "sparse_categorical_crossentropy",
    "function": lambda losses: losses.sparse_categorical_crossentropy,
    "class": lambda losses: losses.SparseCategoricalCrossentropy,
    "one_hot_name": lambda losses: "categorical_crossentropy",
}


@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize("form", LOSS_FORMS)
def test_each_form_of_cross_entropy_fits_logits_and_probabilities(keras, form, activation):
    model = build_linear_model(keras, activation=activation)
    kernel, _ = model.get_weights()
    expected = sklearn_metrics.log_loss(Y, special.softmax(X @ kernel, axis=1))
    actual = evaluate(model, Y, LOSS_FORMS[form](keras.losses))["test_loss"]
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", [compute_one_hot_cross_entropy, compute_sparse_cross_entropy])
def test_custom_loss_gets_the_label_encoding_that_it_accepts(keras, loss):
    model = build_linear_model(keras, activation="softmax")
    expected = sklearn_metrics.log_loss(Y, model(X).numpy())
    assert evaluate(model, ONE_HOT, loss)["test_loss"] == pytest.approx(expected, rel=1e-5)


def test_contradictory_from_logits_is_corrected_with_a_warning(keras):
    model = build_linear_model(keras)
    with pytest.warns(UserWarning, match="from_logits=True"):
        actual = evaluate(model, Y, keras.losses.SparseCategoricalCrossentropy())["test_loss"]
    expected = sklearn_metrics.log_loss(Y, special.softmax(model(X), axis=1))
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("output_count", "activation", "expected"),
    [(2, None, "softmax"), (2, "softmax", None), (1, None, "sigmoid"), (1, "sigmoid", None)],
)
def test_logits_that_start_like_probabilities_are_logits(keras, output_count, activation, expected):
    bias = keras.initializers.Constant(0.5)
    model = build_linear_model(
        keras, output_count, activation, kernel_initializer="zeros", bias_initializer=bias
    )
    evaluator = Evaluator(model, Dataset.from_arrays(X, BINARY, (X, BINARY)))
    assert evaluator.output_activation == expected
    assert not model.get_weights()[0].any()


def test_compiled_loss_is_the_default(keras):
    model = build_linear_model(keras)
    model.compile("sgd", "mae")
    dataset = Dataset.from_arrays(X, Y, (X, Y))
    evaluator = Evaluator(models.initial_model(model, dataset, seed=0), dataset)
    actual = evaluator(models.read_model_weights(model))["test_loss"]
    assert actual == pytest.approx(np.abs(model(X) - ONE_HOT).mean(), rel=1e-5)


def test_metrics_equal_those_of_evaluate(keras):
    def list_metrics():
        return [
            keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_2"),
            keras.metrics.AUC(name="auc"),
            "categorical_accuracy",
        ]

    model = build_linear_model(keras, activation="softmax")
    actual = evaluate(model, Y, metrics=list_metrics())
    top_2, *one_hot_metrics = list_metrics()
    model.compile("sgd", "categorical_crossentropy", metrics=one_hot_metrics)
    expected = model.evaluate(X, ONE_HOT, verbose=0, return_dict=True) | {
        "top_2": top_2(Y, model(X))
    }
    assert {name: actual[f"test_{name}"] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_regression_metrics_are_in_the_units_of_the_data(keras):
    model, targets = build_linear_model(keras, 1, kernel_initializer="zeros"), 100 * X[:, 0] + 7
    scores = evaluate(model, targets, metrics=[keras.metrics.MeanAbsoluteError], scale=True)
    expected = np.abs(targets - targets.mean()).mean()
    assert scores["test_mean_absolute_error"] == pytest.approx(expected, rel=1e-5)


def test_losses_that_do_not_fit_are_rejected(keras):
    losses, model = keras.losses, build_linear_model(keras, 1)
    for y, loss, options, message in (
        (BINARY, "sparse_categorical_crossentropy", {}, "single output"),
        (BINARY, "no_such_loss", {}, "`loss` must name"),
        (BINARY, losses.Hinge(reduction="sum"), {}, "must average"),
        (X[:, 0], losses.BinaryCrossentropy(), {"scale": True}, "standardized"),
    ):
        with pytest.raises(ValueError, match=message):
            evaluate(model, y, loss, **options)


@pytest.mark.parametrize(
    ("output_count", "activation", "loss", "labels", "task"),
    [
        pytest.param(1, "sigmoid", "binary_crossentropy", BINARY, None, id="binary"),
        pytest.param(3, "softmax", "categorical_crossentropy", ONE_HOT, None, id="one_hot"),
        pytest.param(
            3,
            "sigmoid",
            "binary_crossentropy",
            np.float32(X[:, :3] > 0),
            "regression",
            id="multi_label",
            marks=pytest.mark.slow,
        ),
        pytest.param(2, None, "huber", X[:, :2], None, id="regression", marks=pytest.mark.slow),
    ],
)
def test_round_matches_fit(keras, output_count, activation, loss, labels, task):
    model = build_linear_model(keras, output_count, activation)
    result = reference.build_experiment(model, X, labels, loss=loss, task=task).run(
        1, progress=False
    )
    expected = reference.fit(
        keras, model, X, labels.reshape(len(X), -1), loss, metrics=["accuracy"]
    )
    np.testing.assert_allclose(result.model(X), model(X), atol=1e-5)
    assert result.summary["test_loss"] == pytest.approx(expected["loss"], rel=1e-4)
    if result.summary["classes"]:
        assert result.summary["test_accuracy"] == pytest.approx(expected["accuracy"])


@pytest.mark.parametrize("container", [dict, pytest.param(tuple, marks=pytest.mark.slow)])
def test_several_scaled_inputs_match_fit(keras, container, tmp_path):
    def pack(*values):
        return dict(zip(("level", "device"), values, strict=True)) if container is dict else values

    level, device = keras.Input((4,), name="level"), keras.Input((), dtype="int32", name="device")
    hidden = keras.layers.Concatenate()([level, keras.layers.Embedding(2, 2)(device)])
    model = keras.Model(pack(level, device), keras.layers.Dense(CLASS_COUNT)(hidden))
    raw_inputs = pack(10 * X + 3, BINARY)
    dataset = Dataset.from_arrays(raw_inputs, Y, (raw_inputs, Y), scale=True)
    experiment = dataclasses.replace(reference.build_experiment(model, X, Y), dataset=dataset)

    result = experiment.run(1, tmp_path, progress=False)

    scaled_inputs = pack((X - X.mean(axis=0)) / X.std(axis=0), BINARY)
    reference.fit(keras, model, scaled_inputs, Y)
    expected = special.softmax(model(scaled_inputs), axis=1)
    for exported in result.model, keras.models.load_model(tmp_path / "model.keras"):
        np.testing.assert_allclose(exported(raw_inputs), expected, atol=1e-5)


def test_token_ids_reach_an_embedding_unscaled(keras):
    ids = np.random.default_rng(0).integers(10, size=(len(Y), 4))
    layers = keras.layers.Embedding(10, 2), keras.layers.Flatten(), keras.layers.Dense(CLASS_COUNT)
    dataset = Dataset.from_arrays(ids, Y, (ids, Y), scale=True)
    experiment = Experiment(dataset, keras.Sequential([keras.Input((4,), dtype="int32"), *layers]))
    np.testing.assert_array_equal(experiment.dataset.train["x"], ids)
