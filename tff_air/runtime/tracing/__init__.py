"""Turns the TensorFlow programs inside a computation into one trace, for XLA or plain TensorFlow.

`Tracer` replays the ops. The other modules register rules for the ops that need more than that.
"""

from tff_air.runtime.tracing import (  # noqa: F401
    basics,
    batch_norm,
    checks,
    control_flow,
    convolution,
    edge_cases,
    extrema,
    lists,
    outer_products,
    padding,
    philox,
    pooling,
    randomness,
    reductions,
    resources,
    sequences,
)
from tff_air.runtime.tracing.tracer import Tracer

__all__ = ["Tracer"]
