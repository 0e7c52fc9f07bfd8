"""Applies Keras's weight constraints, which TFF's optimizers ignore."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.stack.keras_introspection import Constraint


@dataclasses.dataclass(frozen=True, eq=False)
class _Constrained(tff.learning.optimizers.Optimizer):
    optimizer: tff.learning.optimizers.Optimizer
    constraints: Sequence[Constraint | None]

    def initialize(self, specs: Any) -> Any:
        return self.optimizer.initialize(specs)

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        state, weights = self.optimizer.next(state, weights, gradients)
        pairs = zip(tf.nest.flatten(weights), self.constraints, strict=True)
        projected = [constraint(weight) if constraint else weight for weight, constraint in pairs]
        return state, tf.nest.pack_sequence_as(weights, projected)

    def get_hparams(self, state: Any) -> Any:
        return self.optimizer.get_hparams(state)

    def set_hparams(self, state: Any, hparams: Any) -> Any:
        return self.optimizer.set_hparams(state, hparams)


def apply_constraints(
    optimizer: tff.learning.optimizers.Optimizer, model_fn: object
) -> tff.learning.optimizers.Optimizer:
    """Returns an optimizer that applies the constraints of a `KerasModelFn` after each step."""
    constraints = getattr(model_fn, "constraints", ())
    return _Constrained(optimizer, constraints) if any(constraints) else optimizer
