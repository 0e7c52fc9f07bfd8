"""A full-batch FedSGD round equals a step of `fit`, for each standard layer and model style."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import tff_air as air
from tests.simulation.keras_models import reference
from tests.simulation.keras_models.reference import CLASS_COUNT
from tff_air.simulation.rounds import Rounds
from tff_air.simulation.sweeps import local

VECTOR, SEQUENCE, IMAGE, VOLUME = (4,), (5, 2), (6, 6, 2), (4, 4, 4, 1)


def adapt_normalization(keras):
    layer = keras.layers.Normalization()
    layer.adapt(3 * reference.generate_examples(*VECTOR)[0] + 1)
    return layer


def build_attention(keras, layer):
    inputs = keras.Input(SEQUENCE)
    return keras.Model(
        inputs, layer(inputs, inputs) if layer.name == "heads" else layer([inputs] * 2)
    )


def build_merge(keras, layer):
    inputs = keras.Input(VECTOR)
    return keras.Model(inputs, layer([keras.layers.Dense(3)(inputs) for _ in range(2)]))


def build_inference_batch_norm(keras):
    class InferenceOnly(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.batch_norm = keras.layers.BatchNormalization()

        def call(self, x):
            return self.batch_norm(x, training=False)

    return InferenceOnly()


def build_penalized_layer(keras):
    class Penalized(keras.layers.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_mean(tf.square(x)))
            return x

    return Penalized()


def convert_to_ids(x):
    return tf.cast(tf.minimum(2 * tf.abs(x), 3), tf.int32)


def freeze(layer):
    layer.trainable = False
    return layer


# Each entry has an input shape, and a function from `keras` and `keras.layers` to hidden layers.
HIDDEN_LAYERS = {
    "lstm": (SEQUENCE, lambda k, y: [y.LSTM(3)]),
    "gru": (SEQUENCE, lambda k, y: [y.GRU(3)]),
    "simple_rnn": (SEQUENCE, lambda k, y: [y.SimpleRNN(3)]),
    "rnn_cell": (SEQUENCE, lambda k, y: [y.RNN(y.GRUCell(3))]),
    "bidirectional": (SEQUENCE, lambda k, y: [y.Bidirectional(y.LSTM(2))]),
    "masking": (SEQUENCE, lambda k, y: [y.ReLU(), y.Masking(), y.GRU(2)]),
    "time_distributed": (SEQUENCE, lambda k, y: [y.TimeDistributed(y.Dense(2))]),
    "conv_lstm": ((2, 4, 1), lambda k, y: [y.ConvLSTM1D(2, 2)]),
    "conv_1d": (SEQUENCE, lambda k, y: [y.Conv1D(3, 2, padding="causal"), y.MaxPooling1D()]),
    "conv_2d": (IMAGE, lambda k, y: [y.Conv2D(3, 3, activation="relu"), y.MaxPooling2D()]),
    "conv_3d": (VOLUME, lambda k, y: [y.Conv3D(2, 2), y.AveragePooling3D(2)]),
    "conv_transpose": (IMAGE, lambda k, y: [y.Conv2DTranspose(2, 2), y.AveragePooling2D(2)]),
    "depthwise": (IMAGE, lambda k, y: [y.DepthwiseConv2D(3), y.GlobalAveragePooling2D()]),
    "separable": (IMAGE, lambda k, y: [y.SeparableConv2D(2, 3), y.GlobalMaxPooling2D()]),
    "reshaping": (
        IMAGE,
        lambda k, y: [
            *(y.Dense(2), y.ZeroPadding2D(), y.Cropping2D(2)),
            *(y.Permute((2, 1, 3)), y.Reshape((-1,)), y.RepeatVector(2)),
        ],
    ),
    "resampling": (IMAGE, lambda k, y: [y.Dense(2), y.UpSampling2D()]),
    "preprocessing": (IMAGE, lambda k, y: [y.Resizing(4, 4), y.CenterCrop(3, 3), y.Rescaling(2.0)]),
    "activations": (
        VECTOR,
        lambda k, y: [y.Dense(3), y.PReLU(), y.LeakyReLU(), y.ELU(), y.Activation("gelu")],
    ),
    "einsum_dense": (VECTOR, lambda k, y: [y.EinsumDense("ab,bc->ac", 3, bias_axes="c")]),
    "layer_norm": (VECTOR, lambda k, y: [y.LayerNormalization(), y.UnitNormalization()]),
    "group_norm": (IMAGE, lambda k, y: [y.GroupNormalization(2)]),
    "adapted_normalization": (VECTOR, lambda k, y: [adapt_normalization(k)]),
    "frozen_batch_norm": (VECTOR, lambda k, y: [freeze(y.BatchNormalization())]),
    "inference_batch_norm": (VECTOR, lambda k, y: [build_inference_batch_norm(k)]),
    "frozen_base": (VECTOR, lambda k, y: [freeze(k.Sequential([k.Input(VECTOR), y.Dense(3)]))]),
    "embedding": (
        VECTOR,
        lambda k, y: [
            y.Lambda(convert_to_ids, VECTOR),
            y.Embedding(4, 2, mask_zero=True),
            y.LSTM(2),
        ],
    ),
    "lookup": (
        VECTOR,
        lambda k, y: [
            y.Discretization([0.0, 1.0]),
            y.IntegerLookup(vocabulary=[2, 0]),
            y.Embedding(3, 2),
        ],
    ),
    "multi_head": (
        SEQUENCE,
        lambda k, y: [build_attention(k, y.MultiHeadAttention(2, 2, name="heads"))],
    ),
    "attention": (SEQUENCE, lambda k, y: [build_attention(k, y.AdditiveAttention())]),
    "merging": (VECTOR, lambda k, y: [build_merge(k, y.Multiply())]),
    "lambda": (VECTOR, lambda k, y: [y.Dense(3), y.Lambda(lambda x: tf.sin(x), (3,))]),
    "weight_regularizer": (VECTOR, lambda k, y: [y.Dense(3, kernel_regularizer="l2")]),
    "activity_regularizer": (VECTOR, lambda k, y: [y.Dense(3, activity_regularizer="l2")]),
    "add_loss": (VECTOR, lambda k, y: [y.Dense(3), build_penalized_layer(k)]),
    "constraint": (VECTOR, lambda k, y: [y.Dense(3, kernel_constraint="non_neg")]),
}
QUICK_LAYERS = {"lstm", "adapted_normalization", "inference_batch_norm", "constraint"}
# The runtime does not compile an op of each of these, in either Keras version.
UNCOMPILED_LAYERS = {"conv_3d", "reshaping", "resampling", "preprocessing", "lookup"}


@pytest.fixture
def uncompiled_reasons(monkeypatch):
    """Collects why any part of the test's rounds did not run compiled."""
    reasons, run_round = [], Rounds.run

    def run_and_explain(self, *arguments):
        result = run_round(self, *arguments)
        explanation = air.runtime.explain(self._process.next)
        reasons.extend(reason for part in explanation.parts for reason in part.reasons)
        return result

    monkeypatch.setattr(Rounds, "run", run_and_explain)
    return reasons


def assert_round_matches_fit(keras, model, x, y, *, as_function=False, build_model=None):
    initial_weights = model.get_weights()

    def build_copy():
        copy = build_model()
        copy.set_weights(initial_weights)
        return copy

    result = reference.build_experiment(build_copy if as_function else model, x, y).run(
        1, progress=False
    )
    for actual, expected in zip(model.get_weights(), initial_weights, strict=True):
        np.testing.assert_array_equal(actual, expected, "The user's instance was changed.")
    reference.fit(keras, model, x, y)
    assert isinstance(result.model, keras.Model)
    reference.assert_weights_match(result.model.get_weights(), model.get_weights())
    probabilities = tf.nn.softmax(model(x)).numpy()
    np.testing.assert_allclose(result.model(x), probabilities, atol=1e-4)
    cross_entropy = -np.log(probabilities[np.arange(len(y)), y]).mean()
    assert result.summary["test_loss"] == pytest.approx(cross_entropy, rel=1e-3)
    assert result.summary["test_accuracy"] == pytest.approx(np.mean(probabilities.argmax(1) == y))


@pytest.mark.parametrize(
    ("name", "as_function"),
    [
        pytest.param(
            name,
            as_function,
            id=f"{name}-{'function' if as_function else 'instance'}",
            marks=() if name in QUICK_LAYERS and not as_function else pytest.mark.slow,
        )
        for name in HIDDEN_LAYERS
        for as_function in (False, True)
    ],
)
def test_layer_matches_fit(keras, name, as_function, uncompiled_reasons):
    input_shape, build_layers = HIDDEN_LAYERS[name]

    def build_model():
        head = keras.layers.Flatten(), keras.layers.Dense(CLASS_COUNT)
        return keras.Sequential(
            [keras.Input(input_shape), *build_layers(keras, keras.layers), *head]
        )

    x, y = reference.generate_examples(*input_shape)
    assert_round_matches_fit(
        keras, build_model(), x, y, as_function=as_function, build_model=build_model
    )
    assert name in UNCOMPILED_LAYERS or uncompiled_reasons == []


def build_subclassed_model(keras):
    class Gain(keras.layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight(name="gain", shape=input_shape[1:], regularizer="l2")

        def call(self, x):
            return self.gain * x

    class Residual(keras.Model):
        def __init__(self, width, activation):
            super().__init__()
            self.blocks = [keras.layers.Dense(width), Gain()]
            self.head, self._activation = keras.layers.Dense(CLASS_COUNT), activation

        def call(self, x):
            for block in self.blocks:
                x += self._activation(block(x))
            return self.head(x)

    return Residual(4, tf.tanh)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_subclassed_model_matches_fit(keras, is_compiled):
    x, y = reference.generate_examples(4)
    model = build_subclassed_model(keras)
    model(x)
    model.blocks[0].trainable = False
    if is_compiled:
        reference.fit(keras, model, x, y)
    assert_round_matches_fit(keras, model, x, y)


def test_unbuilt_subclassed_model_equals_its_function(keras):
    x, y = reference.generate_examples(4)
    actual, expected = (
        reference.build_experiment(model, x, y).run(1, progress=False).model.get_weights()
        for model in (build_subclassed_model(keras), lambda: build_subclassed_model(keras))
    )
    assert [weight.shape for weight in actual] == [weight.shape for weight in expected]
    assert all(np.any(weight) for weight in actual)


@pytest.mark.parametrize("style", ["sequential", "functional", "subclassed"])
def test_model_for_sweep_worker_keeps_outputs_and_frozen_layers(keras, style):
    x, _ = reference.generate_examples(4)
    inputs, shared = keras.Input((4,)), keras.layers.Dense(4, "tanh")
    model = {
        "sequential": lambda: keras.Sequential([inputs, shared, build_subclassed_model(keras)]),
        "functional": lambda: keras.Model(
            inputs, adapt_normalization(keras)(shared(shared(inputs)))
        ),
        "subclassed": lambda: build_subclassed_model(keras),
    }[style]()
    expected = model(x)
    shared.trainable = False

    received = pickle.loads(local.pickled(model))

    np.testing.assert_allclose(received(x), expected, atol=1e-6)
    assert len(received.trainable_weights) == len(model.trainable_weights)
    assert float(tf.add_n([0.0, *received.losses])) == pytest.approx(
        float(tf.add_n([0.0, *model.losses]))
    )


def test_add_loss_function_is_not_dropped_for_sweep_worker():
    keras = air.stack.keras
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(CLASS_COUNT)])
    model.add_loss(lambda: tf.reduce_sum(model.weights[0]))
    with pytest.raises(ValueError, match=r"another process.*add_loss"):
        local.pickled(model)


def test_keras_2_layer_with_python_control_flow_matches_fit():
    keras = air.stack.keras

    class Branching(keras.layers.Layer):
        def call(self, x):
            if tf.size(x) > 0:
                x = 2 * x
            return x

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(CLASS_COUNT), Branching()])
    assert_round_matches_fit(keras, model, *reference.generate_examples(4))


def test_shared_layer_matches_fit(keras):
    shared, inputs = keras.layers.Dense(4, "tanh"), keras.Input((4,))
    model = keras.Model(inputs, keras.layers.Dense(CLASS_COUNT)(shared(shared(inputs))))
    assert_round_matches_fit(keras, model, *reference.generate_examples(4))


def test_keras_2_sequential_with_repeated_layer_and_add_loss_matches_fit():
    keras = air.stack.keras
    shared = keras.layers.Dense(4, "tanh")
    model = keras.Sequential([keras.Input((4,)), shared, shared, keras.layers.Dense(CLASS_COUNT)])
    model.add_loss(lambda: 0.3 * tf.reduce_sum(tf.square(shared.kernel)))
    assert_round_matches_fit(keras, model, *reference.generate_examples(4))


def test_unbuilt_model_keeps_weights_of_built_layers(keras):
    x, y = reference.generate_examples(4)
    pretrained = freeze(keras.layers.Dense(3))
    pretrained(x)
    layers = [adapt_normalization(keras), pretrained]
    model = keras.Sequential([*layers, keras.layers.Dense(CLASS_COUNT)])

    result = reference.build_experiment(model, x, y).run(1, progress=False)

    expected = [weight for layer in layers for weight in layer.get_weights()]
    reference.assert_weights_match(result.model.get_weights()[:-2], expected)


@pytest.mark.parametrize("algorithm_name", ["fed_sgd", "fed_avg"])
def test_one_client_matches_several_steps_of_fit(keras, algorithm_name):
    x, y = reference.generate_examples(*IMAGE)
    layers = keras.layers
    convolution = layers.Conv2D(3, 3, use_bias=False, kernel_constraint="unit_norm")
    model = keras.Sequential(
        [
            keras.Input(IMAGE),
            convolution,
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    is_local = algorithm_name == "fed_avg"
    options = {"algorithm": air.simulation.FedAvg(reference.LEARNING_RATE)} if is_local else {}
    sampling = air.simulation.Sampling(client_batch_size=len(x), client_steps=2 if is_local else 1)
    experiment = reference.build_experiment(
        model, x, y, client_count=1, sampling=sampling, **options
    )

    result = experiment.run(2 if is_local else 4, progress=False)

    reference.fit(keras, model, x, y, step_count=4)
    reference.assert_weights_match(result.model.trainable_weights, model.trainable_weights)
    # The moving statistics are measured on the training inputs.
    moving_mean = result.model.non_trainable_weights[0].numpy()
    np.testing.assert_allclose(moving_mean, np.mean(convolution(x), (0, 1, 2)), atol=1e-4)


def test_unsupported_training_features_are_rejected(keras):
    class CustomStep(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    layers, (x, y) = keras.layers, reference.generate_examples(*SEQUENCE)
    spectral = layers.SpectralNormalization(layers.Dense(3))
    for model, message in (
        (CustomStep([layers.Flatten(), layers.Dense(3)]), "overrides `train_step`"),
        (keras.Sequential([layers.GRU(3, stateful=True)]), "stateful=True"),
        (keras.Sequential([layers.Flatten(), spectral]), "updates a non-trainable weight"),
        (keras.Sequential([layers.Flatten(), layers.Dense(3, dtype="float64")]), "float32 weights"),
    ):
        with pytest.raises(ValueError, match=message):
            reference.build_experiment(model, x, y).run(1, progress=False)


def test_instance_that_cannot_be_copied_is_rejected(keras):
    class Closure(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(CLASS_COUNT)
            self.apply_head = lambda x: self.head(x) + 1

        def call(self, x):
            return self.head(x) + self.apply_head(x)

    x, y = reference.generate_examples(4)
    model = Closure()
    model(x)
    with pytest.raises(ValueError, match=r"weights of the original. Pass a function"):
        reference.build_experiment(model, x, y).run(1, progress=False)


def test_failed_build_leaves_keras_usable(keras):
    class EagerOnly(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(CLASS_COUNT)

        def call(self, x):
            return self.head(x * x.numpy().max())

    x, y = reference.generate_examples(4)
    unrelated_model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    expected = unrelated_model(x)
    with pytest.raises(AttributeError, match="numpy"):
        reference.build_experiment(EagerOnly, x, y).run(1, progress=False)
    np.testing.assert_allclose(unrelated_model.predict(x, verbose=0), expected, atol=1e-6)
