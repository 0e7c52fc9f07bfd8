"""Flags that describe the link budget and the cell."""

import math
from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices

_DEFAULT_SNR_DB = 10.0

SNR = flags.DEFINE_float(
    "snr_db",
    None,
    "A device's mean received Es/N₀, at the edge if there is a cell. inf is no thermal noise. "
    f"By default a cell decides it, or else it is {_DEFAULT_SNR_DB:g} for schemes that need one.",
)
_WATTS = choices.positive_float("power_watts", 0.1, "The limit on mean transmit power.")
_DBM = flags.DEFINE_float("power_dbm", None, "The same in dBm.", -100, 100)
flags.register_multi_flags_validator(
    [_WATTS.name, _DBM.name],
    lambda _: not (_WATTS.present and _DBM.present),
    "they set the same power, so give only one",
)
_POWER = {
    "power_watts": _WATTS,
    "peak_power_watts": choices.positive_float(
        "peak_power_watts", None, "The limit on transmit power in any one round."
    ),
    "bandwidth_hz": choices.positive_float("bandwidth_hz", 1e6, "Channel uses a second."),
}
_NOISE = {
    "noise_dbm": flags.DEFINE_float(
        "noise_dbm", None, "Thermal noise over the band. By default −174 dBm/Hz and the figure."
    ),
    "noise_figure_db": flags.DEFINE_float("noise_figure_db", None, "By default 7."),
}
_CELL = {
    "radius_m": choices.positive_float(
        "cell_radius_m", 100.0, "This flag or one of the next five places the devices in a cell."
    ),
    "min_distance_m": choices.positive_float("min_distance_m", 10.0, "No device is nearer."),
    "path_loss_exponent": flags.DEFINE_float(
        "path_loss_exponent", 3.0, "Power falls with distance to this power.", 0, 8
    ),
    "gain_at_1m_db": flags.DEFINE_float("gain_at_1m_db", -40.0, "The gain of a path of 1 m."),
    "shadowing_db": flags.DEFINE_float(
        "shadowing_db", 0.0, "The standard deviation of a device's shadowing.", lower_bound=0
    ),
    "redraw": flags.DEFINE_boolean("redraw_positions", False, "Place devices anew in each round."),
}
choices.require(SNR, lambda db: abs(db) <= 250 or db == math.inf, "it must be within ±250, or inf")


def budget(is_needed: bool) -> Any:
    """The link budget, or None if none is needed and no flag describes one."""
    has_cell = any(flag.present for flag in (*_CELL.values(), *_NOISE.values()))
    if not (is_needed or has_cell or any(f.present for f in (SNR, _DBM, *_POWER.values()))):
        return None

    def make(**arguments: Any) -> Any:
        if _DBM.value is not None:
            arguments["power_watts"] = air.radio.dbm_to_watts(_DBM.value)
        cell = choices.make((air.radio.Cell, _CELL)) if has_cell else None
        snr_db = _DEFAULT_SNR_DB if SNR.value is None and cell is None else SNR.value
        return air.radio.LinkBudget(snr_db, cell=cell, **arguments)

    return choices.make((make, _POWER | _NOISE))
