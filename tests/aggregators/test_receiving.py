import collections

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, radio

VALUE_TYPE = tff.to_type(
    collections.OrderedDict(z=tff.TensorType(np.float32, [2]), a=tff.TensorType(np.float16))
)
VALUES = [collections.OrderedDict(z=[x, 2 * x], a=np.float16(3 * x)) for x in (1.0, 3.0)]


class Accumulating(radio.Receiver):
    def initialize(self, size, dtype):
        return tf.zeros([size], dtype)

    def receive(self, state, aggregate):
        return state + tf.reverse(aggregate, [0]), state + aggregate


@pytest.mark.parametrize(
    ("inner", "weights", "mean"),
    [
        (aggregators.OverTheAirMeanFactory(radio.Channel()), [[3.0, 1.0]], 1.5),
        (tff.aggregators.UnweightedMeanFactory(), [], 2),
    ],
    ids=["weighted", "unweighted"],
)
def test_a_receiver_sees_one_vector_and_keeps_its_state(any_runtime, inner, weights, mean):
    factory = aggregators.receiver_factory(Accumulating(), inner)
    assert isinstance(factory, tff.aggregators.WeightedAggregationFactory) == bool(weights)
    process = factory.create(VALUE_TYPE, *[tff.TensorType(np.float32)] * len(weights))
    state = process.next(process.initialize(), VALUES, *weights).state
    result = process.next(state, VALUES, *weights).result
    np.testing.assert_array_equal(state["receiver"], [mean, 2 * mean, 3 * mean])
    np.testing.assert_equal(dict(result), {"z": [4 * mean] * 2, "a": 4 * mean})
    assert result["a"].dtype == np.float16


def test_mistakes_are_named():
    class Short(radio.Receiver):
        def receive(self, state, aggregate):
            return aggregate[1:], state

    with pytest.raises(ValueError, match="must return the shape"):
        aggregators.receiver_factory(Short(), tff.aggregators.SumFactory()).create(VALUE_TYPE)
    with pytest.raises(TypeError, match="`inner_factory`"):
        aggregators.receiver_factory(Short(), radio.Channel())
    with pytest.raises(TypeError, match="`receiver`"):
        aggregators.receiver_factory(tff.aggregators.SumFactory(), Short())
