"""Sums of 16-bit floats accumulate in float32."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air

each_dtype = pytest.mark.parametrize("dtype", [np.float16, tf.bfloat16.as_numpy_dtype])


@each_dtype
def test_sum_over_clients(air_runtime, dtype):
    add_up = tff.federated_computation(
        lambda values: tff.federated_sum(values), tff.FederatedType(dtype, tff.CLIENTS)
    )
    result = add_up([dtype(1)] * 8192)
    assert (np.asarray(result).dtype, float(result)) == (dtype, 8192)


def test_means_over_clients(air_runtime):
    dtype = np.float16  # TFF has no mean of bfloat16.

    @tff.federated_computation(*[tff.FederatedType(dtype, tff.CLIENTS)] * 2)
    def reduce(values, weights):
        return tff.federated_mean(weights), tff.federated_mean(values, weights)

    # The sum of the weights is above the largest float16.
    results = reduce([dtype(1)] * 8192, [dtype(512)] * 8192)
    assert [np.asarray(result).dtype for result in results] == [dtype] * 2
    assert list(map(float, results)) == [512, 1]


@each_dtype
def test_sum_over_a_sequence(air_runtime, dtype):
    add_up = tff.federated_computation(
        lambda sequence: tff.sequence_sum(sequence), tff.SequenceType(dtype)
    )
    result = add_up(tf.data.Dataset.from_tensor_slices(np.ones(4096, dtype)))
    assert (np.asarray(result).dtype, float(result)) == (dtype, 4096)


@each_dtype
def test_sum_over_the_air(air_runtime, dtype):
    factory = air.aggregators.OverTheAirSumFactory(air.radio.Channel(), 0, diagnostics=True)
    process = factory.create(tff.TensorType(dtype))
    output = process.next(process.initialize(), [dtype(1)] * 8192)
    assert float(output.result) == output.measurements["diagnostics"]["ideal_norm"] == 8192
