"""Flags that describe how the digital uplink sends a client's bits."""

from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices

MODULATIONS = ["qpsk", "16qam", "64qam", "256qam"]

_MODULATION = flags.DEFINE_enum(
    "modulation",
    "qpsk",
    MODULATIONS,
    "The digital uplink's constellation.",
)
_COHERENCE = flags.DEFINE_integer(
    "coherence_symbols", 1, "How many symbols in a row share one fade.", lower_bound=1
)
_BOUND = flags.DEFINE_float(
    "gradient_bound",
    None,
    "The approximate scheme clips each entry to this size, and reports it. If unset, 1, doubled "
    "until it covers the client's largest entry.",
)
_CLAMP = flags.DEFINE_bool("clamp_received", False, "The receiver also clips to --gradient_bound.")
_BIT_MAPPING = flags.DEFINE_enum(
    "bit_mapping",
    "uniform",
    ["uniform", "importance"],
    "importance gives the sign and the exponent the strong positions of a symbol.",
)
_SCRAMBLE = flags.DEFINE_bool(
    "scramble", True, "Scramble uncoded bits, so that the symbols' energy is the same for any data."
)
_MAX_ATTEMPTS = flags.DEFINE_integer(
    "max_attempts", 16, "A client gives up when a coded frame fails this often.", lower_bound=1
)
_THRESHOLD = flags.DEFINE_float(
    "hybrid_threshold_db", 10.0, "The mean SNR below which a hybrid client uses the code."
)
choices.require(_BOUND, lambda bound: 1e-30 <= bound <= 1e30, "it must lie in [1e-30, 1e30]")
choices.require(_THRESHOLD, lambda db: abs(db) <= 300, "it must lie in [-300, 300]")

_UNPROTECTED: dict[str, Any] = {"scramble": _SCRAMBLE}
_APPROXIMATE: dict[str, Any] = {
    **_UNPROTECTED,
    "bound": _BOUND,
    "clamp": _CLAMP,
    "bit_mapping": _BIT_MAPPING,
}
_CODED: dict[str, Any] = {"max_attempts": _MAX_ATTEMPTS}


def _scheme(name: str, own_flags: dict[str, flags.FlagHolder]) -> choices.Choice:
    def make(**settings: Any) -> Any:
        return getattr(air.radio.digital, name.capitalize())(**settings)

    return make, {"modulation": _MODULATION, "coherence_symbols": _COHERENCE, **own_flags}


CHOICES = {
    name: _scheme(name, own_flags)
    for name, own_flags in {
        "approximate": _APPROXIMATE,
        "unprotected": _UNPROTECTED,
        "coded": _CODED,
        "hybrid": {**_APPROXIMATE, **_CODED, "threshold_db": _THRESHOLD},
    }.items()
}
