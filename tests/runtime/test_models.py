"""One round of FedAvg on many kinds of model, with unequal clients, against TFF's runtime."""

import collections

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air

keras = tf.keras
layers = keras.layers
SIZES = (11, 4, 0, 1, 8)  # in batches of 4: short, full, empty, a lone example, two full


def image(*middle):
    return [layers.Reshape((6, 6, 2)), *middle, layers.Flatten()]


def words(*middle, mask_zero=False):
    as_words = layers.Lambda(lambda x: tf.cast(x[:, :5] * 7, tf.int32))
    return [as_words, layers.Embedding(7, 4, mask_zero=mask_zero), *middle]


class SelfAttention(layers.MultiHeadAttention):
    def call(self, x):
        return super().call(x, x)


COMPILED = {
    "dense": lambda: [layers.Dense(5, "tanh", kernel_regularizer="l2"), layers.Dense(4, "gelu")],
    "convolution": lambda: image(
        layers.Conv2D(3, 3, activation="relu"), layers.MaxPool2D(), layers.Conv2D(2, 2)
    ),
    "batch_norm": lambda: [
        *image(layers.Conv2D(3, 3), layers.BatchNormalization()),
        layers.BatchNormalization(),
    ],
    "lstm": lambda: words(layers.LSTM(3)),
}
MORE_COMPILED = {
    "strided": lambda: image(
        layers.Conv2D(3, (3, 2), strides=2, padding="same"),
        layers.Conv2D(2, 2, padding="same", dilation_rate=2),
        layers.MaxPool2D(2, 1, padding="same"),
        layers.AveragePooling2D(),
    ),
    "depthwise": lambda: image(layers.DepthwiseConv2D(2), layers.GlobalAveragePooling2D()),
    "transposed": lambda: image(layers.Conv2DTranspose(2, 2, strides=2)),
    "convolution_1d": lambda: words(layers.Conv1D(3, 2), layers.GlobalMaxPool1D()),
    "layer_norm": lambda: [layers.Dense(6), layers.LayerNormalization()],
    "group_norm": lambda: image(layers.Conv2D(4, 3), layers.GroupNormalization(2)),
    "embedding": lambda: words(layers.GlobalAveragePooling1D()),
    "gru": lambda: words(layers.GRU(3, return_sequences=True), layers.Dense(2), layers.Flatten()),
    "masked_lstm": lambda: words(layers.Bidirectional(layers.LSTM(3)), mask_zero=True),
    "attention": lambda: words(SelfAttention(2, 2), layers.Flatten()),
}


def clients(sizes=SIZES):
    rng = np.random.default_rng(0)
    return [
        tf.data.Dataset.from_tensor_slices(
            collections.OrderedDict(
                x=rng.random((size, 72), np.float32), y=rng.integers(3, size=size, dtype=np.int32)
            )
        ).batch(4)
        for size in sizes
    ]


def fed_avg(middle, **options):
    def model_fn():
        return tff.learning.models.from_keras_model(
            keras.Sequential([layers.Input([72]), *middle(), layers.Dense(3)]),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            clients([1])[0].element_spec,
            metrics=[keras.metrics.SparseCategoricalAccuracy()],
        )

    keras.utils.set_random_seed(0)
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, tff.learning.optimizers.build_sgdm(0.05, momentum=0.5), **options
    )
    with air.runtime.execution_context():
        return process, process.initialize()


@pytest.fixture(autouse=True)
def no_global_seed_afterwards():
    yield
    tf.random.set_seed(None)


@pytest.mark.filterwarnings("ignore:Batch Normalization")
@pytest.mark.parametrize(
    "name", [*COMPILED, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_COMPILED)]
)
def test_model_is_compiled_and_trains_as_on_tffs_runtime(name, agrees):
    process, state = fed_avg((COMPILED | MORE_COMPILED)[name])
    agrees(process.next, state, clients(), tolerance=1e-4)


def test_the_iterator_loop(agrees):
    iterator = tff.learning.LoopImplementation.DATASET_ITERATOR
    process, state = fed_avg(COMPILED["dense"], loop_implementation=iterator)
    agrees(process.next, state, clients())


def test_an_op_that_mixes_examples_sends_only_short_batches_to_plain_tensorflow(agrees):
    process, state = fed_avg(lambda: [layers.Dense(3), layers.Lambda(lambda x: x - x[::-1] / 2)])
    agrees(process.next, state, clients(), compiled=False)
    agrees(process.next, state, clients([4, 8]))


@pytest.mark.slow
def test_a_lookup_table_runs_as_plain_tensorflow(agrees):
    def middle():
        as_ids = layers.Lambda(lambda x: tf.cast(x[:, :2] * 9, tf.int64))
        return [
            as_ids,
            layers.IntegerLookup(vocabulary=[2, 5, 7]),
            layers.Embedding(4, 2),
            layers.Flatten(),
        ]

    process, state = fed_avg(middle)
    agrees(process.next, state, clients(), compiled=False)


def test_dropout_differs_by_round_and_repeats_under_a_seed():
    process, state = fed_avg(lambda: [layers.Dense(16), layers.Dropout(0.5)])

    def losses(seed):
        with air.runtime.execution_context(seed):
            rounds = [process.next(state, clients()) for _ in range(2)]
            assert air.runtime.explain(process.next).compiled
        return [each.metrics["client_work"]["train"]["loss"] for each in rounds]

    first = losses(seed=1)
    assert losses(seed=1) == first
    assert len({*first, *losses(seed=2)}) == 4


def test_a_bad_label_raises_as_it_does_in_plain_tensorflow(air_runtime):
    process, state = fed_avg(COMPILED["dense"])
    data = [each.map(lambda batch: {**batch, "y": batch["y"] + 3}) for each in clients()]
    with pytest.raises(tf.errors.InvalidArgumentError, match="label value"):
        process.next(state, data)
