"""Flags of the controller that lets interference in when training stalls."""

from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices

_OPTIONS = {
    "window_rounds": flags.DEFINE_integer(
        "stall_window_rounds", 20, "The controller compares sums over so many rounds.", 1
    ),
    "open_rounds": flags.DEFINE_integer(
        "stall_open_rounds", 20, "How long the controller lets interference in.", 1
    ),
    "stall_cosine": flags.DEFINE_float(
        "stall_cosine", 0.0, "Training has stalled if two sums agree no better than this.", -1, 1
    ),
    "max_entry": choices.positive_float(
        "stall_max_entry", None, "The largest entry that the controller lets in. By default any."
    ),
}


def controller(receiver: Any) -> Any:
    return choices.make((air.learning.StallController, _OPTIONS), receiver=receiver)


def warn_if_given(needed: str) -> None:
    choices.warn_if_given(_OPTIONS.values(), needed)
