"""Stateful random ops become stateless ones, keyed by the call, the client and the draw."""

import dataclasses

import numpy as np
import tensorflow as tf

from tff_air.runtime.entropy import FRESH_ENTROPY_OP_NAME
from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, rule
from tff_air.runtime.tracing.values import NotCompilableError, Value, as_tensor

_PHILOX = np.array(1, np.int32)
_COUNTER_BASED = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
_PLAIN_ONLY = (
    "RandomGamma",
    "RandomPoissonV2",
    "Multinomial",
    "RandomShuffle",
    "ParameterizedTruncatedNormal",
)


@rule("ClientSlot", plain=True)
def _slot(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    return [tf.cast(tracer.client, tf.int64)]


def _next_seed(tracer: Tracer, own_seeds: Value) -> tf.Tensor:
    """Two int64s that no other draw of this or another call has."""
    draw = as_tensor(tracer.state[tracer.draws])
    tracer.state[tracer.draws] = draw + 1
    client = 0 if tracer.client is None else tf.cast(tracer.client, tf.int64)
    first, second = tf.unstack(as_tensor(own_seeds))
    key = tf.bitwise.bitwise_xor(tracer.key, first * 0x5851F42D4C957F2D + second)
    return tf.stack([key, client * 2**36 + draw])


def _left_to_tensorflow(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    """On the server, an op with a seed of its own draws what it draws on TFF's runtime."""
    assert node.value is not None
    if tracer.key is not None and not keeps_own_stream(node, tracer.client is not None):
        return None
    seeds = {
        name: tf.compat.v1.AttrValue(i=seed)
        for name, seed in zip(("seed", "seed2"), node.value.tolist(), strict=True)
    }
    return tracer.emit(dataclasses.replace(node, attrs=node.attrs | seeds), inputs)


def keeps_own_stream(node: Node, at_clients: bool) -> bool:
    if not node.stateful or node.value is None or at_clients:
        return False
    # TensorFlow seeds an op from the operating system when both of its seeds are zero.
    return bool(node.value.any()) or FRESH_ENTROPY_OP_NAME in node.name


@rule(*_COUNTER_BASED, plain=True)
def _counter_based(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    if (results := _left_to_tensorflow(tracer, node, inputs)) is not None:
        return results
    key, stream = tf.unstack(tf.bitcast(_next_seed(tracer, tracer.value_of(node)), tf.uint64))
    # The op counts up from the low word, so streams that differ in the high one never meet.
    counter = tf.stack([tf.zeros_like(stream), stream])
    operands = [inputs[0], key[None], counter, _PHILOX, *inputs[1:]]
    op, dtype = _COUNTER_BASED[node.op], node.dtypes[0]
    attrs = {"dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum)}
    return tracer.apply(Node(op, node.name, [], attrs, [dtype]), operands)


@rule(*_PLAIN_ONLY, plain=True)
def _seed_based(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value]:
    if tracer.compiled:
        raise NotCompilableError(f"XLA cannot run the op `{node.op}`")
    if (results := _left_to_tensorflow(tracer, node, inputs)) is not None:
        return results
    seed, (first, *rest) = _next_seed(tracer, node.value), map(as_tensor, inputs)
    dtype = node.dtypes[0]
    match node.op:
        case "Multinomial":
            return [tf.random.stateless_categorical(first, rest[0], seed, dtype)]
        case "RandomShuffle":
            return [tf.random.experimental.stateless_shuffle(first, seed, alg="philox")]
        case "ParameterizedTruncatedNormal":
            # Its parameters run along the first axis, and the stateless op's along the last.
            across = tf.concat([[-1], tf.ones([tf.size(first) - 1], tf.int32)], 0)
            rest = [tf.reshape(each, across) for each in rest]
            return [tf.random.stateless_parameterized_truncated_normal(first, seed, *rest)]
    shape = tf.concat([first, tf.shape(rest[0], first.dtype)], 0)
    if node.op == "RandomGamma":
        return [tf.raw_ops.StatelessRandomGammaV2(shape=shape, seed=seed, alpha=rest[0])]
    return [tf.random.stateless_poisson(shape, seed, rest[0], dtype)]


@rule("ShuffleDataset", "ShuffleDatasetV3", compiled=False, plain=True)
def _shuffle(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    seeds = inputs[2:4]
    if tracer.key is None or not all(isinstance(s, np.ndarray) and s == 0 for s in seeds):
        return None
    keyed = tf.unstack(_next_seed(tracer, np.zeros(2, np.int64)))
    return tracer.emit(node, [*inputs[:2], *keyed, *inputs[4:]])
