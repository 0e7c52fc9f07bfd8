"""Hand-written JAX: a whole round in one jit, with vmap or scan over the clients."""

import jax
import jax.numpy as jnp
import workloads as wl
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import tree_map

# Clients per vmap, scanning over the groups: 1 is a plain scan, all clients a plain vmap.
FASTEST_GROUP = {"sgd_full": 100, "sgd_mini": 100, "sgd_1000": 100, "avg_mlp": 1, "avg_cnn": 1}


def initial_params(model):
    """The shared initial weights, with outputs last."""
    return [
        (jnp.asarray(w.T if w.ndim == 2 else w.transpose(2, 3, 1, 0)), jnp.asarray(b))
        for w, b in wl.initial_layers(model)
    ]


def conv(x, w):
    """A valid NHWC convolution as one product of image rows with a banded matrix.

    On a CPU this is faster than lax.conv_general_dilated, and much faster under scan or vmap.
    """
    n, size, _, channels = x.shape
    k, out = len(w), size - len(w) + 1
    band = jnp.stack(
        [jnp.pad(w, ((0, 0), (j, out - 1 - j), (0, 0), (0, 0))) for j in range(out)], 3
    )
    x = x.reshape(n, size, size * channels)
    rows = jnp.concatenate([x[:, i : i + out] for i in range(k)], -1)
    return (rows.reshape(n * out, -1) @ band.reshape(k * size * channels, -1)).reshape(
        n, out, out, -1
    )


def max_pool(x):
    n, height, width, channels = x.shape
    return x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))


def loss(params, x, y):
    if params[0][0].ndim == 4:
        x = x.reshape(-1, 28, 28, 1)
        for w, b in params[:2]:
            x = jax.nn.relu(max_pool(conv(x, w)) + b)  # bias and ReLU commute with the maximum
        x, params = x.transpose(0, 3, 1, 2).reshape(len(x), -1), params[2:]
    for w, b in params[:-1]:
        x = jax.nn.relu(x @ w + b)
    w, b = params[-1]
    return -(jax.nn.log_softmax(x @ w + b) * jax.nn.one_hot(y, 10)).sum(1).mean()


def received(key, total, clients):
    """What the server gets, given the sum of the faded updates."""
    flat, unravel = ravel_pytree(total)
    k1, k2 = jax.random.split(key)
    u, e = jax.random.uniform(k1, flat.shape), jax.random.exponential(k2, flat.shape)
    return unravel(flat / clients + wl.chambers_mallows_stuck(jnp, u, e))


def make_round(w, group):
    def client_update(params, xs, ys):
        if w.algorithm == "fedsgd":
            return jax.grad(loss)(params, xs[0], ys[0])

        def step(local, batch):
            return tree_map(
                lambda p, g: p - wl.CLIENT_LR * g, local, jax.grad(loss)(local, *batch)
            ), None

        return tree_map(jnp.subtract, params, lax.scan(step, params, (xs, ys))[0])

    def run_round(params, key, x, y):  # x and y are indexed [group, client, step, example]
        def add_group(total, inputs):
            h, xs, ys = inputs
            if group == 1:
                return tree_map(
                    lambda t, u: t + h[0] * u, total, client_update(params, xs[0], ys[0])
                ), None
            updates = jax.vmap(client_update, (None, 0, 0))(params, xs, ys)
            return tree_map(lambda t, u: t + jnp.tensordot(h, u, 1), total, updates), None

        key, fading_key, noise_key = jax.random.split(key, 3)
        h = jax.random.rayleigh(fading_key, wl.RAYLEIGH_SCALE, x.shape[:2])
        total, _ = lax.scan(add_group, tree_map(jnp.zeros_like, params), (h, x, y))
        return tree_map(
            lambda p, r: p - w.server_lr * r, params, received(noise_key, total, w.clients)
        ), key

    return jax.jit(run_round, donate_argnums=0)


def main():
    parser = wl.make_parser(__doc__)
    parser.add_argument("--group", type=int, help="clients per vmap (default: the fastest found)")
    args = parser.parse_args()
    w = wl.WORKLOADS[args.workload]
    group = FASTEST_GROUP[args.workload] if args.group is None else args.group
    if group < 1 or w.clients % group:
        parser.error(f"--group must divide {w.clients}")
    train, probe = wl.load(args.data, w)
    x, y = jax.block_until_ready([jnp.asarray(a.reshape(-1, group, *a.shape[1:])) for a in train])
    params, key = initial_params(w.model), jax.random.key(1)
    compiled = make_round(w, group)

    def run_round():
        nonlocal params, key
        params, key = jax.block_until_ready(compiled(params, key, x, y))

    evaluate = jax.jit(loss)
    before = float(evaluate(params, *probe))
    ticks = wl.time_rounds(run_round, args.rounds)
    wl.report("jax", args.workload, ticks, before, evaluate(params, *probe))


if __name__ == "__main__":
    main()
