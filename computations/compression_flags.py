"""Flags that shorten what clients send."""

from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices

_COMPRESSION = flags.DEFINE_enum(
    "compression",
    "none",
    ["none", "pruning", "random_mask", "top_k"],
    "How to choose the few entries of an update that all clients send.",
)
_FRACTION = flags.DEFINE_float("kept_fraction", 0.1, "The share of the entries that is sent.")
_EXPLORATION = flags.DEFINE_float(
    "top_k_exploration", 0.2, "The share of the sent entries that sweeps through all in turn."
)
_PASSES = flags.DEFINE_integer(
    "pruning_survey_passes", 3, "How often each entry is heard before pruning.", lower_bound=1
)
_BITS = flags.DEFINE_integer(
    "quantization_bits",
    None,
    "Round each sent entry to this many bits. It saves channel uses on the digital uplink only.",
    lower_bound=2,
    upper_bound=16,
)
_BLOCK = flags.DEFINE_integer(
    "quantization_block_size", 512, "How many quantised entries share a scale.", lower_bound=1
)
_FEEDBACK = flags.DEFINE_bool(
    "error_feedback", False, "Each device keeps what it left out, and adds it to its next update."
)
choices.require(_FRACTION, lambda fraction: 0 < fraction <= 1, "it must lie in (0, 1]")
choices.require(_EXPLORATION, lambda share: 0 <= share <= 1, "it must lie in [0, 1]")


def compression() -> Any:
    """What `Experiment` takes as its `compression`."""
    parts, common = air.aggregators, {"fraction": _FRACTION}
    sparse = choices.build(
        _COMPRESSION,
        {
            "none": (lambda error_feedback: None, {}),
            "top_k": (parts.TopK, common | {"exploration": _EXPLORATION}),
            "random_mask": (parts.RandomMask, common),
            "pruning": (parts.Pruning, common | {"survey_passes": _PASSES}),
        },
        error_feedback=_FEEDBACK.value,
    )
    if _BITS.value is not None:
        feedback = _FEEDBACK.value and sparse is None
        return parts.Quantization(_BITS.value, _BLOCK.value, after=sparse, error_feedback=feedback)
    choices.warn_if_given([_BLOCK], "--quantization_bits")
    if sparse is None and _FEEDBACK.value:
        choices.warn_if_given([_FEEDBACK], "--compression or --quantization_bits")
    return sparse
