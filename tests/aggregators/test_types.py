"""What the factories accept, what they return, and what they refuse."""

import collections
import math

import attrs
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, radio

CHANNEL = radio.Channel(radio.Rayleigh(), radio.StableNoise(1.5, 1e-3))
SCALAR = tff.TensorType(np.float32)
PAIR = tff.TensorType(np.float64, [2])
HALF = tff.TensorType(np.float16, [1, 1])
Layer = collections.namedtuple("Layer", ["kernel", "bias"])


@attrs.define
class Block:
    weights: object
    gate: object


def test_signatures():
    mean = aggregators.OverTheAirMeanFactory(CHANNEL).create(PAIR, SCALAR)
    state = "<key=int64[2],devices=<>,interference=<>,value_sum=<>,weight_sum=<>>@SERVER"
    usage = "channel_uses=int64,air_time_seconds=float64,energy_joules=float64,active_devices=int32"
    assert str(mean.next.type_signature) == (
        f"(<state={state},value={{float64[2]}}@CLIENTS,weight={{float32}}@CLIENTS> -> "
        f"<state={state},result=float64[2]@SERVER,"
        f"measurements=<value_sum=<>,weight_sum=<>,usage=<{usage}>>@SERVER>)"
    )
    assert mean.is_weighted
    assert not aggregators.OverTheAirSumFactory(CHANNEL).create(PAIR).is_weighted
    assert not aggregators.UnweightedOverTheAirMeanFactory(CHANNEL).create(PAIR).is_weighted


STRUCTURES = {
    "unsorted": lambda a, b, c: collections.OrderedDict(z=a, a=[b, (c,)]),
    "classes": lambda a, b, c: {"z": Block(Layer(a, b), c), "empty": ((), []), "a": a},
    "nothing": lambda a, b, c: (),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_any_structure_keeps_its_containers_order_and_dtypes(any_runtime, name):
    build = STRUCTURES[name]
    value_type = tff.to_type(build(SCALAR, PAIR, HALF))
    value = build(np.float32(1), np.array([2.0, 3.0]), np.array([[4]], np.float16))
    channel = radio.Channel(interference=radio.StableNoise(1.5, 0))
    process = aggregators.UnweightedOverTheAirMeanFactory(channel, diagnostics=True).create(
        value_type
    )
    assert process.next.type_signature.result.result.member == value_type

    output = process.next(process.initialize(), [value, value])
    tf.nest.assert_same_structure(output.result, value)
    for found, sent in zip(tf.nest.flatten(output.result), tf.nest.flatten(value), strict=True):
        np.testing.assert_array_equal(found, sent, strict=True)
    assert output.measurements["diagnostics"]["error_norm"] == 0


@pytest.mark.parametrize(
    "value_type",
    [
        tff.StructType([SCALAR, PAIR]),
        tff.StructType([("z", SCALAR), ("a", PAIR)]),
        tff.StructWithPythonType([("z", SCALAR), ("a", PAIR)], dict),
    ],
    ids=["unnamed", "named", "unsorted dict"],
)
def test_types_written_by_hand(any_runtime, value_type):
    process = aggregators.OverTheAirSumFactory(radio.Channel()).create(value_type)
    assert process.next.type_signature.result.result.member.is_equivalent_to(value_type)
    result = process.next(process.initialize(), [(1.0, [2.0, 3.0])] * 2).result
    members = result if isinstance(result, tuple | list) else tff.structure.from_container(result)
    assert sorted(np.ravel(member).tolist() for member in members) == [[2], [4, 6]]


def test_tensors_with_no_entries(any_runtime):
    process = aggregators.OverTheAirSumFactory(CHANNEL).create(tff.TensorType(np.float32, [0, 3]))
    assert process.next(process.initialize(), [np.zeros([0, 3], "f4")]).result.shape == (0, 3)


@pytest.mark.parametrize(
    "value_type",
    [
        *(tff.TensorType(dtype) for dtype in (np.int32, np.bool_, np.complex64, np.str_)),
        tff.to_type([SCALAR, tff.TensorType(np.int64)]),
        tff.TensorType(np.float32, [None, 3]),
        tff.TensorType(np.float32, None),
        tff.SequenceType(SCALAR),
        tff.FederatedType(SCALAR, tff.CLIENTS),
        np.float32,
    ],
    ids=str,
)
def test_other_values_are_refused(value_type):
    with pytest.raises(TypeError, match="`value_type` must"):
        aggregators.OverTheAirSumFactory(CHANNEL).create(value_type)


@pytest.mark.parametrize(
    "weight_type", [PAIR, tff.TensorType(np.bool_), tff.to_type([SCALAR]), np.float32], ids=str
)
def test_other_weights_are_refused(weight_type):
    with pytest.raises(TypeError, match="`weight_type` must"):
        aggregators.OverTheAirMeanFactory(CHANNEL).create(PAIR, weight_type)


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("channel", radio.Rayleigh(), TypeError),
        *(("seed", bad, TypeError) for bad in (1.5, math.nan, "0", True)),
        ("seed", -1, ValueError),
        ("value_sum_factory", tff.aggregators.MeanFactory(), TypeError),
        ("weight_sum_factory", tff.aggregators.SumFactory, TypeError),
    ],
)
def test_bad_arguments_are_named(argument, value, error):
    with pytest.raises(error, match=f"`{argument}` must"):
        aggregators.OverTheAirMeanFactory(**{"channel": CHANNEL, argument: value})
