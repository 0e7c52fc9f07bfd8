"""Flags that set the parts of the named analog schemes."""

import dataclasses
import functools
from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices, shared_flags

_BOUND = {
    "update_bound": choices.positive_float(
        "update_bound",
        None,
        "The L2 norm of an update at full power. A larger one is clipped. If unset, each round "
        "takes the least that clips nothing.",
    )
}
THRESHOLD = shared_flags.take("inversion_threshold")
_THRESHOLD = {"threshold": THRESHOLD}
_STEP = choices.positive_float(
    "vote_step", None, "For majority_vote: the size of each entry. By default, for a norm of 1."
)
_MAX_MSE = choices.positive_float(
    "max_mse", None, "For beamforming: select as many devices as keep the sum's error below this."
)
_OPTIONS = {
    "weight_aware": flags.DEFINE_boolean(
        "weight_aware",
        None,
        "Plan for the clients' real weights. If unset, wherever that can help.",
    ),
    "prefix": flags.DEFINE_integer(
        "ofdm_cyclic_prefix", None, "Simulate OFDM's time samples, with this prefix.", lower_bound=0
    ),
}


def _preset(name: str, own_flags: dict[str, flags.FlagHolder]) -> choices.Choice:
    def make(weight_aware: bool | None = None, prefix: int | None = None, **settings: Any) -> Any:
        preset = getattr(air.radio.Transceiver, name)(**settings)
        return dataclasses.replace(
            preset,
            weight_aware=preset.weight_aware if weight_aware is None else weight_aware,
            waveform=None if prefix is None else air.radio.Ofdm(prefix),
        )

    return make, own_flags | _OPTIONS


CHOICES = {
    name: _preset(name, own_flags)
    for name, own_flags in {
        "no_knowledge": _BOUND,
        "inversion": _BOUND,
        "truncated_inversion": _BOUND | _THRESHOLD,
        "least_mse": _BOUND,
        "cotaf": _THRESHOLD,
        "majority_vote": {**_THRESHOLD, "step": _STEP},
        "blind": _BOUND,
        "beamforming": {**_BOUND, "max_mse": _MAX_MSE},
        "beamforming_least_mse": {**_BOUND, "max_mse": _MAX_MSE},
    }.items()
}


@functools.cache
def chooser() -> flags.FlagHolder:
    """--transceiver, for a command that sends by just one."""
    return flags.DEFINE_enum(
        "transceiver",
        None,
        list(CHOICES),
        "The analog scheme. If unset, the paper's no_knowledge, or beamforming if there are "
        "several antennas or a surface.",
    )
