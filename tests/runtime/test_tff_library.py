"""Every builder in `tff.learning.algorithms` and every factory in `tff.aggregators`."""

import collections
import inspect

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
import tensorflow_privacy

import tff_air as air

keras, algorithms, aggregators = tf.keras, tff.learning.algorithms, tff.aggregators
sgd = tff.learning.optimizers.build_sgdm
SPEC = collections.OrderedDict(
    x=tf.TensorSpec([None, 3], tf.float32), y=tf.TensorSpec([None, 1], tf.float32)
)


@pytest.fixture(scope="module")
def secure_oracle():
    return tff.backends.test.create_sync_test_cpp_execution_context()


def network():
    return keras.Sequential(
        [keras.Input([3]), keras.layers.Dense(2, "tanh"), keras.layers.Dense(1)]
    )


def model_fn():
    loss, metrics = keras.losses.MeanSquaredError(), [keras.metrics.MeanAbsoluteError()]
    return tff.learning.models.from_keras_model(network(), loss, SPEC, metrics=metrics)


def functional_model():
    return tff.learning.models.functional_model_from_keras(
        network, keras.losses.MeanSquaredError(), SPEC
    )


def fixed_network():
    """Local variables are drawn anew on each client, so they must not be random."""
    start = keras.initializers.Constant(0.3)
    dense = [keras.layers.Dense(n, "tanh", kernel_initializer=start) for n in (2, 1)]
    model = keras.Sequential([keras.Input([3]), *dense])
    return tff.learning.models.ReconstructionModel.from_keras_model_and_layers(
        model, global_layers=model.layers[:1], local_layers=model.layers[1:], input_spec=SPEC
    )


def examples(size):
    rng = np.random.default_rng(size)
    x, y = rng.random((size, 3), np.float32), rng.random((size, 1), np.float32)
    return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=y))


def batches():
    return [examples(size).batch(3) for size in (7, 3, 2)]


def schedule(round_number):
    return 0.1 / (1 + tf.cast(round_number, tf.float32))


MIME = {"model_fn": model_fn, "base_optimizer": sgd(0.1, momentum=0.9)}
RECONSTRUCTION = {"model_fn": fixed_network, "loss_fn": keras.losses.MeanSquaredError}
BUILDERS = {
    "build_fed_eval": lambda build: build(model_fn),
    "build_fed_kmeans": lambda build: build(2, (3,), random_seed=(1, 2)),
    "build_fed_recon": lambda build: build(**RECONSTRUCTION),
    "build_fed_recon_eval": lambda build: build(**RECONSTRUCTION),
    "build_fed_sgd": lambda build: build(functional_model()),
    "build_mime_lite_with_optimizer_schedule": lambda build: build(
        **MIME, learning_rate_fn=schedule
    ),
    "build_unweighted_fed_avg": lambda build: build(
        functional_model(), tff.learning.optimizers.build_adam(0.01)
    ),
    "build_unweighted_fed_prox": lambda build: build(model_fn, 0.5, sgd(0.1)),
    "build_unweighted_mime_lite": lambda build: build(**MIME),
    "build_weighted_fed_avg": lambda build: build(
        model_fn,
        sgd(0.1),
        tff.learning.optimizers.build_yogi(0.1),
        model_aggregator=tff.learning.robust_aggregator(),
    ),
    "build_weighted_fed_avg_with_optimizer_schedule": lambda build: build(model_fn, schedule, sgd),
    "build_weighted_fed_prox": lambda build: build(functional_model(), 0.5, sgd(0.1)),
    "build_weighted_mime_lite": lambda build: build(**MIME),
}
QUICK = {"build_fed_sgd", "build_weighted_fed_avg", "clipping_factory", "SecureSumFactory"}


def cases(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def test_no_builder_is_left_out():
    found = {name for name in dir(algorithms) if name.startswith("build_")}
    assert found == {*BUILDERS, "build_personalization_eval_computation"}


@pytest.mark.parametrize("name", cases(BUILDERS))
def test_builder(name, agrees):
    process = BUILDERS[name](getattr(algorithms, name))
    data = batches()
    if name == "build_fed_kmeans":
        data = [examples(size).map(lambda example: example["x"]) for size in (7, 3, 2)]
    state = agrees(process.initialize, compiled=False)
    for _ in range(2):
        state = agrees(process.next, state, data, compiled=None if "recon" in name else True).state
    agrees(process.get_model_weights, state)


@pytest.mark.slow
def test_personalization(agrees):
    def loss_of(model, data):
        losses = data.batch(3).reduce(
            0.0, lambda total, batch: total + model.forward_pass(batch).loss
        )
        return collections.OrderedDict(loss=losses)

    def strategy():
        @tf.function
        def personalize(model, train, test):
            model.trainable_variables[-1].assign_add([loss_of(model, train)["loss"]])
            return loss_of(model, test)

        return personalize

    evaluate = algorithms.build_personalization_eval_computation(
        model_fn, collections.OrderedDict(shifted=strategy), tf.function(loss_of)
    )
    weights = tff.learning.models.ModelWeights.from_model(model_fn()).convert_variables_to_arrays()
    # The sample is in random order, so one client it is.
    data = [collections.OrderedDict(train_data=examples(7), test_data=examples(3))]
    agrees(evaluate, weights, data, compiled=None)


def quantile():
    return aggregators.PrivateQuantileEstimationProcess.no_noise(1.0, 0.5, 0.2)


def noiseless_query():
    return tensorflow_privacy.GaussianSumQuery(l2_norm_clip=2.0, stddev=0.0)


SUM, MEAN = aggregators.SumFactory, aggregators.MeanFactory
FACTORIES = {
    "DeterministicDiscretizationFactory": lambda make: make(0.25, SUM()),
    "DifferentiallyPrivateFactory": lambda make: make(noiseless_query()),
    "DiscreteFourierTransformFactory": lambda make: make(),
    "EncodedSumFactory": lambda make: make.quantize_above_threshold(8, 1000),
    "HadamardTransformFactory": lambda make: make(),
    "MeanFactory": lambda make: make(no_nan_division=True),
    "SecureModularSumFactory": lambda make: make(7, symmetric_range=True),
    "SecureSumFactory": lambda make: make(quantile()),
    "SumFactory": lambda make: make(),
    "UnweightedMeanFactory": lambda make: make(),
    "UnweightedReservoirSamplingFactory": lambda make: make(1),
    "add_measurements": lambda make: make(
        SUM(),
        client_measurement_fn=lambda value: collections.OrderedDict(n=tff.federated_max(value)),
    ),
    "as_weighted_aggregator": lambda make: make(SUM()),
    "clipping_factory": lambda make: make(quantile(), MEAN()),
    "concat_factory": lambda make: make(SUM()),
    "zeroing_factory": lambda make: make(quantile(), MEAN()),
    "StochasticDiscretizationFactory": lambda make: make(0.25, SUM()),
}
FACTORIES = {name: make for name, make in FACTORIES.items() if hasattr(aggregators, name)}


def test_no_factory_is_left_out():
    found = {
        name
        for name in dir(aggregators)
        if name.lower().endswith("factory")
        and callable(member := getattr(aggregators, name))
        and not inspect.isabstract(member)
    }
    assert found - {"AggregationFactory"} <= FACTORIES.keys()


@pytest.mark.parametrize("name", cases(FACTORIES))
def test_factory(name, agrees, secure_oracle):
    factory = FACTORIES[name](getattr(aggregators, name))
    dtype = np.int32 if name == "SecureModularSumFactory" else np.float32
    value_type = tff.to_type((tff.TensorType(dtype, [2, 3]), tff.TensorType(dtype, [4])))
    rng = np.random.default_rng(0)
    # On the grid of the discretising factories, so that random rounding has nothing to do.
    values = [
        tuple((rng.integers(-12, 13, each.shape) / 4).astype(dtype) for each in value_type)
        for _ in range(1 if "Sampling" in name else 4)
    ]
    if isinstance(factory, aggregators.WeightedAggregationFactory):
        process = factory.create(value_type, tff.TensorType(np.float32))
        arguments = values, [1.0, 2.0, 0.0, 4.0]
    else:
        process, arguments = factory.create(value_type), (values,)
    with air.runtime.execution_context(seed=0):
        state = process.initialize()
    for _ in range(2):
        output = agrees(process.next, state, *arguments, compiled=None, oracle=secure_oracle)
        state = output.state
