"""Flags that choose a stream of examples: a generated one with known drift, or a recorded one."""

from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices, shared_flags

_GENERATED = "generated"

_DATASET = shared_flags.take("dataset")
_SIZES = {
    "num_clients": shared_flags.take("num_clients"),
    "examples_per_round": flags.DEFINE_integer(
        "examples_per_round", None, "For each client. By default 50, or fewer for a short file.", 1
    ),
}
_RECORDED = [
    flags.DEFINE_string("time_column", None, "Sorts a CSV: timestamp, datetime, date or time."),
    *map(shared_flags.take, ["data_dir", "label_column", "client_column"]),
    shared_flags.take("ignore_columns"),
]
_READER = shared_flags.take_reader_flags()
_WORLD = {
    "rounds": shared_flags.take("total_rounds"),
    "num_features": shared_flags.take("features"),
    "heterogeneity": flags.DEFINE_float(
        "heterogeneity", 0.3, "How far clients' means differ, in standard deviations.", 0
    ),
    "label_noise": shared_flags.take("label_noise_rate"),
}
_KIND = flags.DEFINE_enum(
    "drift",
    "real",
    ["none", "virtual", "real", "total"],
    "virtual moves a feature, real changes the labels, and total does both.",
)
_ROUNDS = flags.DEFINE_list("drift_rounds", None, "When it drifts. By default once, halfway.")
_EXTENT = {
    "width_rounds": flags.DEFINE_integer("drift_width", 1, "Its rounds: 1 is abrupt.", 1),
    "client_share": flags.DEFINE_float(
        "drift_share", 1.0, "The share of clients it touches.", 0, 1
    ),
}
_INPUTS = {
    "feature": flags.DEFINE_integer("drift_feature", 0, "The feature that moves, from 0.", 0),
    "shift": flags.DEFINE_float("drift_shift", 1.0, "How far it moves, in standard deviations."),
}
_LABELS = {
    "changed_labels": flags.DEFINE_float("drift_labels", 0.2, "The share that change.", 0, 1),
    "random_labels": flags.DEFINE_boolean(
        "drift_random_labels", False, "Flip labels at random. By default the boundary turns."
    ),
}


def stream() -> Any:
    from tff_air.simulation import recorded_streams  # Too slow to import for --help.

    has_recording = getattr(flags.FLAGS, "interference_file", None)
    if _DATASET.value.casefold() != _GENERATED:
        generating = _WORLD | _EXTENT | _INPUTS | _LABELS
        choices.warn_if_given([_KIND, _ROUNDS, *generating.values()], f"--dataset={_GENERATED}")
        options = _SIZES | {flag.name: flag for flag in _RECORDED}
        # With a replayed recording, the reader flags may be meant for that file alone.
        if not has_recording or recorded_streams.is_table(_DATASET.value):
            options |= _READER
        return choices.make((air.simulation.load_stream, options), source=_DATASET.value)
    unused = _RECORDED if has_recording else [*_RECORDED, *_READER.values()]
    choices.warn_if_given(unused, "a recorded --dataset")
    rounds = choices.numbers(_ROUNDS, int) or [_WORLD["rounds"].value // 2 + 1]

    def drifts(**options: Any) -> list[Any]:
        kind: Any = _KIND.value
        return [air.simulation.Drift(kind, each, **options) for each in sorted(rounds)]

    kinds: dict[str, choices.Choice] = {
        "none": (list, {}),
        "virtual": (drifts, _EXTENT | _INPUTS),
        "real": (drifts, _EXTENT | _LABELS),
        "total": (drifts, _EXTENT | _INPUTS | _LABELS),
    }
    make = air.simulation.DriftingStream, _SIZES | _WORLD
    return choices.make(make, drifts=choices.build(_KIND, kinds))
