"""Flags that describe the interference."""

import functools
from typing import Any

from absl import app, flags, logging

import tff_air as air
from tff_air.computations import choices, shared_flags

_DEFAULT_SCALE = 1e-3
_UNITS = ("aggregate", "relative", "watts")

_LAW = flags.DEFINE_enum(
    "interference",
    "stable",
    [
        "none",
        "stable",
        "isotropic",
        "stable_plus_gaussian",
        "impulsive",
        "autoregressive",
        "long_memory",
        "poisson",
        "replay",
    ],
    "The interference's law. A physical link has none unless an interference flag is given.",
)
_ALPHA, _SCALE = shared_flags.take("alpha"), shared_flags.take("interference_scale")
_DBM = flags.DEFINE_float(
    "interference_dbm",
    None,
    "The level on a link with a budget in watts: the power of Gaussian noise of the same scale.",
    -300,
    300,
)
_PER_USE = flags.DEFINE_boolean(
    "interference_per_channel_use",
    False,
    "For isotropic and poisson: draw the random power for each I/Q pair, not once a round.",
)
_GAUSSIAN_DB = flags.DEFINE_float(
    "gaussian_to_stable_db", 0.0, "For stable_plus_gaussian: the ratio of the scales.", -300, 300
)
_PROBABILITY = flags.DEFINE_float(
    "impulse_probability", 0.01, "For impulsive: the chance that a channel use is struck.", 0, 1
)
_IMPULSE_DB = flags.DEFINE_float(
    "impulse_to_noise_db",
    30.0,
    "For impulsive: an impulse's power over that of the Gaussian background, which has the level.",
    -300,
    300,
)
_CORRELATION = flags.DEFINE_float(
    "interference_correlation", 0.9, "For autoregressive: from one round to the next.", -1, 1
)
_HURST = flags.DEFINE_float(
    "interference_hurst", 0.8, "For long_memory: in [1/alpha, 1). Sums of n rounds grow as n^this."
)
_EXPONENT = flags.DEFINE_float(
    "interferer_path_loss_exponent", 3.0, "For poisson: in (2, 10]. The tail index is 4 over this."
)
_DENSITY = choices.positive_float(
    "interferer_density_per_m2", None, "For poisson, with a budget in watts: it sets the level."
)
_POWER = flags.DEFINE_float(
    "interferer_power_dbm", 20.0, "With a density: each interferer's transmit power."
)
_GAIN = flags.DEFINE_float(
    "interferer_gain_at_1m_db", -40.0, "With a density: the power gain of a path of 1 m."
)
_FILE = flags.DEFINE_string(
    "interference_file", None, "For replay: a WAV, CSV, .npy, .npz or .mat recording."
)
_COLUMN = flags.DEFINE_string(
    "interference_column", None, "For replay: a name, a number from 1, two of them as I,Q, or all."
)
_READER = shared_flags.take_reader_flags()
choices.require(_EXPONENT, lambda exponent: 2 < exponent <= 10, "it must lie in (2, 10]")

_FIELD = {"density_per_m2": _DENSITY, "power_dbm": _POWER, "gain_at_1m_db": _GAIN}
_ALL = [value for value in vars().copy().values() if isinstance(value, flags.FlagHolder)]


def is_described() -> bool:
    return any(flag.present for flag in _ALL)


def interference(units: str) -> Any:
    """The law that the flags describe, or None.

    Args:
      units: What the link measures interference in: "aggregate" on the paper's channel,
        "relative" where a device's mean received amplitude is 1, or "watts".
    """
    if units not in _UNITS:
        raise ValueError(f"`units` must be one of {_UNITS}, found {units!r}.")
    if _LAW.value != "replay" and shared_flags.count_table_readers() == 1:
        choices.warn_if_given(_READER.values(), "--interference=replay")
    given = [flag for flag in _ALL if flag.present]
    if _SCALE.value == 0 or _LAW.value == "none":
        switch = _SCALE if _SCALE.value == 0 else _LAW
        if unused := [f"--{f.name}" for f in given if f is not switch and f.value != "none"]:
            logging.warning("There is no interference, so no use for %s.", ", ".join(unused))
        return None
    if units != "aggregate" and not given:
        return None

    radio = air.radio

    def stable_plus_gaussian(alpha: float, ratio_db: float) -> Any:
        return radio.StableNoise(alpha, level()) + radio.StableNoise(2, level(ratio_db))

    def impulsive(probability: float, ratio_db: float) -> Any:
        return radio.ImpulsiveNoise(probability, level(ratio_db), level())

    def poisson(path_loss_exponent: float, per_channel_use: bool, **field: float) -> Any:
        if not _field_sets_level(units):
            alpha = 4 / path_loss_exponent
            return radio.IsotropicStableNoise(alpha, level(), per_channel_use=per_channel_use)
        return radio.PoissonField(
            path_loss_exponent=path_loss_exponent, per_channel_use=per_channel_use, **field
        )

    def replay(path: str = "", column: str | None = None) -> Any:
        if not path:
            raise app.UsageError("--interference=replay needs --interference_file")
        samples = air.files.read_recording(path, column, **choices.values(_READER))
        return radio.ReplayedNoise(samples, level())

    def at_level(law: Any) -> Any:
        return lambda **arguments: law(scale=level(), **arguments)

    level = functools.partial(_level, units)
    alpha, per_use = {"alpha": _ALPHA}, {"per_channel_use": _PER_USE}
    return choices.build(
        _LAW,
        {
            "stable": (at_level(radio.StableNoise), alpha),
            "isotropic": (at_level(radio.IsotropicStableNoise), alpha | per_use),
            "stable_plus_gaussian": (stable_plus_gaussian, alpha | {"ratio_db": _GAUSSIAN_DB}),
            "impulsive": (impulsive, {"probability": _PROBABILITY, "ratio_db": _IMPULSE_DB}),
            "autoregressive": (
                at_level(radio.AutoregressiveNoise),
                alpha | {"correlation": _CORRELATION},
            ),
            "long_memory": (at_level(radio.LongMemoryNoise), alpha | {"hurst": _HURST}),
            "poisson": (poisson, {"path_loss_exponent": _EXPONENT, **per_use, **_FIELD}),
            "replay": (replay, {"path": _FILE, "column": _COLUMN}),
        },
    )


def _level(units: str, above_db: float = 0.0) -> float:
    """The stable scale in the link's units, raised by `above_db`."""
    if units != "watts":
        if _DBM.value is not None:
            raise app.UsageError(
                "--interference_dbm needs a link budget in watts, and this link has no physical "
                "units: give --interference_scale"
            )
        return (_SCALE.value or _DEFAULT_SCALE) * 10 ** (above_db / 20)
    if _SCALE.value:
        raise app.UsageError(
            "--interference_scale has no physical unit, and this link has a budget in watts: give "
            "--interference_dbm"
        )
    if _DBM.value is None:
        other = f" or --{_DENSITY.name}" if _LAW.value == "poisson" else ""
        raise app.UsageError(
            f"With a link budget in watts, interference needs a level: --interference_dbm{other}"
        )
    return air.radio.stable_scale_from_dbm(_DBM.value) * 10 ** (above_db / 20)


def _field_sets_level(units: str) -> bool:
    """Whether the Poisson field is given in physical units. Refuses any other level beside it."""
    given = next((flag.name for flag in _FIELD.values() if flag.present), None)
    if given is None:
        return False
    if units != "watts":
        raise app.UsageError(
            f"--{given} needs a link budget in watts, and this link has no physical units: give "
            "--interference_scale"
        )
    for level in _SCALE, _DBM:
        if level.value is not None:
            raise app.UsageError(f"--{given} and --{level.name} both set the level: give one")
    if _DENSITY.value is None:
        raise app.UsageError(f"--{given} needs --{_DENSITY.name}")
    return True
