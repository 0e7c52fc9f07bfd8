"""Flags of the studies that set their own transmit power: the link, the seeds and the rounds."""

from collections.abc import Callable
from typing import Any

from absl import app, flags

from tff_air.computations import (
    channel_flags,
    choices,
    partition_flags,
    run_flags,
    seed_list_flags,
    transceiver_flags,
)

# The other schemes rescale what they send, which would undo the power that was set.
_SCHEMES = {
    name: choice
    for name, choice in transceiver_flags.CHOICES.items()
    if "update_bound" in choice[1]
}
_TRANSCEIVER = transceiver_flags.chooser()
DEFAULTS = {"transceiver": "truncated_inversion", "update_bound": 1.0}


def run(study: Callable[..., Any], name: str, data: Any, **options: Any) -> None:
    """Calls a study with what these flags describe, and shows what it found."""
    choices.warn_if_given([flags.FLAGS["vote_step"]], "a command that can vote, such as train")
    if _TRANSCEIVER.value not in _SCHEMES:
        raise app.UsageError(
            f"--transceiver={_TRANSCEIVER.value} would undo the power that this command sets: "
            f"take one of {', '.join(_SCHEMES)}"
        )
    options |= {
        "channel": channel_flags.channel(needs_budget=True),
        "transceiver": choices.build(_TRANSCEIVER, _SCHEMES),
        "partition": partition_flags.partition(data),
        "seeds": seed_list_flags.seeds(),
    }
    run_flags.run_study(name, study, data, settings=[data.describe(), options], **options)
