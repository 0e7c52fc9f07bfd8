"""The execution context."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.runtime import entropy
from tff_air.runtime.plans import Plan, has_functions
from tff_air.stack import federated

Seed = int | Sequence[int] | None


class ExecutionContext(tff.framework.SyncContext):
    """Runs TFF computations in this process, compiled with XLA.

    Args:
      seed: Decides all stateful randomness: dropout, `tf.random` ops and unseeded shuffles.
        None takes fresh entropy. So does a computation with an unseeded private mechanism, such
        as `tff.aggregators.DifferentiallyPrivateFactory`, whatever the seed.
      default_num_clients: The number of clients where no argument tells it.
      seed_private_noise: Whether `seed` also determines the stateful draws of such a computation.
        Its runs are then simulations, with no privacy.
    """

    def __init__(
        self, seed: Seed = None, default_num_clients: int = 0, *, seed_private_noise: bool = False
    ) -> None:
        if not isinstance(default_num_clients, int | np.integer) or default_num_clients < 0:
            raise ValueError(
                f"`default_num_clients` must be a count, found {default_num_clients!r}."
            )
        self._default_num_clients: int = default_num_clients
        self._seed_private_noise: bool = seed_private_noise
        self._plans: dict[int, Plan] = {}
        self._private_plans: weakref.WeakSet[Plan] = weakref.WeakSet()
        self._lock: contextlib.AbstractContextManager = threading.RLock()
        self.reseed(seed)

    def __repr__(self) -> str:
        return f"ExecutionContext({len(self._plans)} computations planned)"

    def reseed(self, seed: Seed) -> None:
        """Restarts the random stream. With `(seed, round)`, a round needs no earlier one."""
        try:
            self._rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise ValueError(
                f"`seed` must be None, or one or more integers from 0 up, found {seed!r}."
            ) from None

    def plan(self, computation: federated.Computation) -> Plan:
        # By identity: a computation's own hash serialises all of it.
        if id(computation) not in self._plans:
            self._plans[id(computation)] = self._build_plan(computation)
            weakref.finalize(computation, _forget, weakref.ref(self), id(computation))
        return self._plans[id(computation)]

    def invoke(self, comp: federated.Computation, arg: Any) -> Any:
        with self._lock, _eager():
            takes_functions = has_functions(comp.type_signature.parameter)
            plan = self._build_plan(comp, arg) if takes_functions else self.plan(comp)
            rng = np.random.default_rng() if plan in self._private_plans else self._rng
            return plan.run(arg, self._default_num_clients, rng)

    def _build_plan(self, computation: federated.Computation, argument: Any = None) -> Plan:
        plan = Plan(computation, argument)
        computations = [computation, *_find_computations(argument)]
        if not self._seed_private_noise and any(map(entropy.has_private_noise, computations)):
            self._private_plans.add(plan)
        return plan


def _find_computations(argument: Any) -> Iterator[federated.Computation]:
    for member in tf.nest.flatten(argument):
        if isinstance(member, tff.structure.Struct):
            yield from _find_computations(list(member))
        elif isinstance(member, federated.Computation):
            yield member


def _eager() -> contextlib.AbstractContextManager:
    return (
        contextlib.nullcontext()
        if tf.executing_eagerly()
        else tf.__internal__.eager_context.eager_mode()
    )


def _forget(context: weakref.ref[ExecutionContext], identity: int) -> None:
    if (alive := context()) is not None:
        del alive._plans[identity]


def set_execution_context(
    seed: Seed = None, default_num_clients: int = 0, *, seed_private_noise: bool = False
) -> ExecutionContext:
    """Runs all later TFF computations on this runtime. See `ExecutionContext` for the arguments."""
    context = ExecutionContext(seed, default_num_clients, seed_private_noise=seed_private_noise)
    tff.framework.set_default_context(context)
    return context


@contextlib.contextmanager
def execution_context(
    seed: Seed = None, default_num_clients: int = 0, *, seed_private_noise: bool = False
) -> Iterator[ExecutionContext]:
    """Runs TFF computations on this runtime inside a `with` block."""
    context = ExecutionContext(seed, default_num_clients, seed_private_noise=seed_private_noise)
    with tff.framework.get_context_stack().install(context):
        yield context
