"""FedJAX: a FederatedAlgorithm in the style of its federated_averaging, on the jit backend."""

import functools

import fedjax
import jax
import jax.numpy as jnp
import numpy as np
import workloads as wl
from jax.tree_util import tree_map
from peer_jax import initial_params, loss, received


def grad(params, batch):
    return jax.grad(loss)(params, batch["x"], batch["y"])


def fedsgd_clients():
    """A client has one batch, so its one step turns the weights into their gradient."""
    return fedjax.for_each_client(lambda params, _: params, grad, lambda _, gradient: gradient)


def fedavg_clients():
    sgd = fedjax.optimizers.sgd(wl.CLIENT_LR)
    return fedjax.for_each_client(
        client_init=lambda params, _: (sgd.init(params), params),
        client_step=lambda state, batch: sgd.apply(grad(state[1], batch), *state),
        client_final=lambda params, state: tree_map(jnp.subtract, params, state[1]),
    )


@functools.partial(jax.jit, donate_argnums=0)
def accumulate(total, h, update):
    """One call in place of FedJAX's tree_weight and tree_add."""
    return tree_map(lambda t, u: t + h * u, total, update)


def over_the_air(w):
    fedjax.set_for_each_client_backend("jit")
    for_each_client = fedsgd_clients() if w.algorithm == "fedsgd" else fedavg_clients()
    sgd = fedjax.optimizers.sgd(w.server_lr)
    rng = np.random.default_rng(1)

    def init(params):
        return params, sgd.init(params), jax.random.key(1)

    @jax.jit
    def server_update(state, total):
        params, opt_state, key = state
        key, noise_key = jax.random.split(key)
        opt_state, params = sgd.apply(received(noise_key, total, w.clients), opt_state, params)
        return params, opt_state, key

    def apply(state, clients):
        h = wl.fading(rng, w.clients).astype(np.float32)
        total = tree_map(jnp.zeros_like, state[0])
        for n, update in for_each_client(state[0], clients):
            total = accumulate(total, h[n], update)
        return server_update(state, total), {}

    return fedjax.FederatedAlgorithm(init, apply)


def main():
    args = wl.make_parser(__doc__).parse_args()
    w = wl.WORKLOADS[args.workload]
    train, probe = wl.load(args.data, w)
    clients = [
        (
            n,
            jax.block_until_ready(
                jax.device_put([{"x": x, "y": y} for x, y in zip(xs, ys, strict=True)])
            ),
            None,
        )
        for n, (xs, ys) in enumerate(zip(*train, strict=True))
    ]
    algorithm = over_the_air(w)
    state = algorithm.init(initial_params(w.model))

    def run_round():
        nonlocal state
        state, _ = jax.block_until_ready(algorithm.apply(state, clients))

    evaluate = jax.jit(loss)
    before = float(evaluate(state[0], *probe))
    ticks = wl.time_rounds(run_round, args.rounds)
    wl.report("fedjax", args.workload, ticks, before, evaluate(state[0], *probe))


if __name__ == "__main__":
    main()
