"""Seeded random federated computations, against TFF's runtime."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

local = tff.tensorflow.computation
VECTOR = tff.TensorType(np.float32, [3])
BATCHES = tff.SequenceType(tff.TensorType(np.float32, [None, 3]))


@tf.function
def looped(x, y):
    for _ in tf.range(1 + tf.cast(x[0] > y[0], tf.int32)):
        x = tf.tanh(x + y) if y[1] > 0 else x / 2
    return x


MIXES = [
    lambda x, y: x - 0.7 * y,
    lambda x, y: tf.sin(x) * tf.tanh(y),
    lambda x, y: tf.maximum(x, y[::-1]),
    lambda x, y: tf.nn.softmax(tf.Variable(tf.ones(3)).assign_add(x)) + y,
    lambda x, y: looped(x, y),
    lambda x, y: y + tf.reduce_sum(x[x > 0]),
]
# From a batch to a batch, and from a batch to a vector. Some treat examples apart, some do not.
BATCH_MAPS = [
    lambda b: tf.tanh(b @ tf.ones([3, 3])) - b,
    lambda b: b - tf.reduce_mean(b, 0),
    lambda b: tf.reshape(tf.nn.relu(tf.reshape(b, [-1])), tf.shape(b)),
    lambda b: tf.transpose(tf.nn.softmax(tf.transpose(b))),
    lambda b: tf.concat([b[:, 1:], b[:, :1]], 1) / tf.cast(tf.shape(b)[0], tf.float32),
    lambda b: tf.concat([b, b / 2], 0),
    lambda b: tf.cumsum(b, reverse=True),
    lambda b: b[1:],
    lambda b: b[:2],
    lambda b: tf.tile(b, [2, 1]) * tf.cast(tf.range(2 * tf.shape(b)[0]), tf.float32)[:, None],
    lambda b: tf.nn.softmax(b @ tf.transpose(b)) @ b,
    lambda b: tf.gather(b, tf.argsort(b), batch_dims=1),
    lambda b: tf.reshape(tf.transpose(b), [-1, 3]),
    lambda b: tf.where(b[:, :1] > 0, b, tf.ones_like(b)),
]
BATCH_SUMMARIES = [
    lambda b: tf.reduce_sum(b, 0),
    lambda b: tf.maximum(tf.reduce_max(b, 0), -9.0),
    lambda b: tf.reduce_prod(tf.cos(b), 0),
    lambda b: tf.matmul(b, b, transpose_a=True)[1] / 9,
    lambda b: tf.concat([tf.zeros([1, 3]), b], 0)[-1],
    lambda b: tf.ones(3) * tf.cast(tf.reduce_all(b[:, 0] > -1), tf.float32),
]


def over_batches(transform, summarise):
    def step(total, batch):
        return total / 2 + summarise(transform(batch))

    return local(lambda start, batches: batches.reduce(start, step), VECTOR, BATCHES)


def generate(rng):
    def pick(options):
        return options[rng.integers(len(options))]

    @tff.federated_computation(
        tff.FederatedType(VECTOR, tff.SERVER),
        tff.FederatedType(VECTOR, tff.CLIENTS),
        tff.FederatedType(BATCHES, tff.CLIENTS),
    )
    def computation(state, value, data):
        servers, clients = [state], [value]

        def mixed(pool):
            return tff.federated_map(local(pick(MIXES), VECTOR, VECTOR), (pool[-1], pick(pool)))

        def trained():
            train = over_batches(pick(BATCH_MAPS), pick(BATCH_SUMMARIES))
            return tff.federated_map(train, (clients[-1], data))

        def weighted_mean(x):
            weight = tff.federated_map(local(lambda v: 1 + v[0] ** 2, VECTOR), pick(clients))
            return tff.federated_mean(x, weight)

        def aggregated(x):
            add = local(lambda a, b: a + b, VECTOR, VECTOR)
            zero = local(lambda: tf.zeros(3))()
            return tff.federated_aggregate(x, zero, add, add, local(lambda v: tf.tanh(v), VECTOR))

        reductions = [tff.federated_sum, tff.federated_min, weighted_mean, aggregated]
        moves = [
            lambda: clients.append(mixed(clients)),
            lambda: clients.append(trained()),
            lambda: clients.append(tff.federated_broadcast(servers[-1])),
            lambda: servers.append(mixed(servers)),
            lambda: servers.append(pick(reductions)(clients[-1])),
        ]
        for _ in range(12):
            pick(moves)()
        return servers[-1], tff.federated_mean(mixed(clients)), pick(clients)

    return computation


def batches(rng, size):
    return tf.data.Dataset.from_tensor_slices(rng.normal(size=(size, 3)).astype(np.float32)).batch(
        4
    )


@pytest.mark.parametrize(
    "seed", [seed if seed < 4 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(40)]
)
def test_generated_computation(seed, agrees):
    rng = np.random.default_rng(seed)
    computation, sizes = generate(rng), rng.integers(0, 11, rng.integers(1, 6))
    state, *values = rng.normal(size=(1 + len(sizes), 3)).astype(np.float32)
    data = [batches(rng, size) for size in sizes]
    agrees(computation, state, values, data, compiled=None, tolerance=1e-4)


@pytest.mark.parametrize("number", range(len(BATCH_MAPS)))
def test_padding_never_reaches_a_result(number, agrees):
    rng = np.random.default_rng(number)
    summaries = BATCH_SUMMARIES[:4]
    train = over_batches(BATCH_MAPS[number], lambda b: sum(each(b) for each in summaries))
    agrees(train, np.zeros(3, np.float32), batches(rng, 11), compiled=None, tolerance=1e-4)
