"""`from_keras_model` in TFF's own builders."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.stack import federated

X = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
Y = np.arange(10, dtype=np.int32) % 3
CLIENTS = [
    tf.data.Dataset.from_tensor_slices((X[rows], Y[rows])).batch(4)
    for rows in (slice(0, 3), slice(3, 10))
]
SPEC = CLIENTS[0].element_spec
SGD = tff.learning.optimizers.build_sgdm(0.5)


def build_model(keras):
    initializer = keras.initializers.GlorotUniform(seed=1)
    dense = keras.layers.Dense(3, "softmax", kernel_initializer=initializer)
    return keras.Sequential([keras.Input((4,)), dense])


@pytest.mark.parametrize(
    ("source", "runtime_name"),
    [
        ("instance", "air_runtime"),
        ("function", "air_runtime"),
        pytest.param("file", "air_runtime", marks=pytest.mark.slow),
        pytest.param("instance", "tff_runtime", marks=pytest.mark.slow),
        pytest.param("function", "tff_runtime", marks=pytest.mark.slow),
    ],
)
def test_fed_sgd_round_and_metrics_match_fit(keras, source, runtime_name, request, tmp_path):
    request.getfixturevalue(runtime_name)
    model, loss = build_model(keras), "sparse_categorical_crossentropy"
    model.save(path := tmp_path / "model.keras")

    def list_metrics():
        return [keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_2"), loss]

    def model_fn():
        given = build_model(keras) if source == "function" else model
        given = path if source == "file" else given
        return air.learning.from_keras_model(given, loss, SPEC, metrics=list_metrics())

    process = tff.learning.algorithms.build_fed_sgd(model_fn, SGD)
    output = process.next(process.initialize(), CLIENTS)

    build_model(keras)  # Keras 2 needs an eager layer after one that was built in TFF's graph.
    model.compile(keras.optimizers.SGD(0.5), loss, metrics=list_metrics())
    history = model.fit(X, Y, batch_size=len(X), verbose=0).history
    expected = {name: value for name, (value,) in history.items()}
    assert dict(output.metrics["client_work"]["train"]) == pytest.approx(
        expected | {"num_examples": 10, "num_batches": 3}, rel=1e-5
    )
    actual_weights = output.state.global_model_weights.trainable
    for actual, expected in zip(actual_weights, model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    if runtime_name == "air_runtime":
        assert air.runtime.explain(process.next).compiled


@pytest.mark.usefixtures("air_runtime")
def test_several_inputs_outputs_and_losses_match_fit(keras):
    inputs = {name: keras.Input((2,), name=name) for name in ("a", "b")}
    hidden = keras.layers.Concatenate()(list(inputs.values()))
    model = keras.Model(inputs, [keras.layers.Dense(1)(hidden) for _ in range(2)])
    x, y = {"a": X[:, :2], "b": X[:, 2:]}, (X[:, :1], X[:, 1:2])
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(len(X))
    process = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: air.learning.from_keras_model(model, ["mse", "mae"], data.element_spec, [1.0, 0.3]),
        SGD,
    )

    state = process.next(process.initialize(), [data]).state

    model.compile(keras.optimizers.SGD(0.5), ["mse", "mae"], loss_weights=[1.0, 0.3])
    model.fit(x, list(y), batch_size=len(X), verbose=0)
    for actual, expected in zip(
        state.global_model_weights.trainable, model.get_weights(), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("layer_seed", [None, 1])
def test_dropout_masks_differ_across_clients_steps_and_rounds_and_repeat(keras, layer_seed):
    width, client_count, step_count, round_count = 256, 3, 2, 2
    layers = [keras.layers.Dropout(0.5, seed=layer_seed)]
    model = keras.Sequential([keras.Input((width,)), *layers])
    spec = (tf.TensorSpec([1, width]),) * 2

    @tff.tensorflow.computation(np.float32)
    def sample_masks(value):
        tff_model = air.learning.from_keras_model(model, "mse", spec)
        batch = (tf.fill([1, width], value),) * 2

        @tf.function
        def run_steps():
            return [tff_model.forward_pass(batch).predictions[0] > 0 for _ in range(step_count)]

        return tf.stack(run_steps())

    @federated.federated_computation(federated.FederatedType(np.float32, federated.CLIENTS))
    def run_round(values):
        return federated.federated_map(sample_masks, values)

    def run_rounds(seed):
        with air.runtime.execution_context(seed=seed):
            masks = [run_round([1.0] * client_count) for _ in range(round_count)]
            assert air.runtime.explain(run_round).compiled
        return np.reshape(masks, [-1, width])

    masks = run_rounds(seed=0)
    np.testing.assert_array_equal(run_rounds(seed=0), masks)
    masks = np.concatenate([masks, run_rounds(seed=1)])
    # Independent masks agree on 1/2 of their elements, with a standard deviation of 1/32.
    agreement = (masks[:, None] == masks).mean(axis=-1)[np.triu_indices(len(masks), 1)]
    assert np.abs(agreement - 0.5).max() < 5 / 32


def test_weight_constraint_and_malformed_arguments_are_rejected(keras):
    dense = keras.layers.Dense(3, kernel_constraint="non_neg")
    constrained = keras.Sequential([keras.Input((4,)), dense])
    loss, model = "sparse_categorical_crossentropy", build_model(keras)
    for arguments, message in (
        ((constrained, loss, SPEC), "weight constraint"),
        ((model, loss, SPEC[0]), "`input_spec` must be"),
        ((model, loss, SPEC, [1.0, 2.0]), "`loss_weights` must have 1"),
        ((model, loss, SPEC, None, ["accuracy"]), "sparse_categorical_accuracy"),
    ):
        with pytest.raises(ValueError, match=message):
            air.learning.from_keras_model(*arguments)
