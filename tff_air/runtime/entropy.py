"""Identifies the random draws that the execution context's seed must not determine."""

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.stack import federated

# A stateful random op with this name takes fresh entropy under any context seed.
FRESH_ENTROPY_OP_NAME = "tff_air_fresh_entropy"

_PRIVATE_MARKER, _SIMULATION_MARKER = "tff_air_private_noise", "tff_air_simulated_noise"
# Members of the state of `tff.aggregators.DifferentiallyPrivateFactory`, and of the
# `GaussianDpEvent` that a query returns to `tff.aggregators.PrivateQuantileEstimationProcess`.
_DP_MEMBER_NAMES = ("dp_event", "noise_multiplier")


def mark_private_noise(*, is_simulation: bool) -> None:
    """Marks the TensorFlow computation that is being traced as part of a private mechanism.

    Args:
      is_simulation: Whether the mechanism was given a seed, so that its runs must be reproducible.
    """
    if not tf.executing_eagerly():
        tf.no_op(name=_SIMULATION_MARKER if is_simulation else _PRIVATE_MARKER)


def has_private_noise(computation: federated.Computation) -> bool:
    """Returns whether `computation` contains an unseeded private mechanism, at any depth.

    All of its stateful draws must then be secret. TensorFlow Privacy's queries sample their noise
    with stateful ops, and the dropout masks and shuffles of a client depend on its index in the
    cohort, which another client's absence changes.
    """
    # Op names and type member names are both stored verbatim in the serialized computation.
    serialized = tff.framework.ConcreteComputation.get_proto(computation).SerializeToString()
    if _PRIVATE_MARKER.encode() in serialized:
        return True
    if _SIMULATION_MARKER.encode() in serialized:
        return False
    return any(name.encode() in serialized for name in _DP_MEMBER_NAMES)
