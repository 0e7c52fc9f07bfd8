"""Predicts a mobile link's quality for video some seconds ahead, with federated fuzzy rules.

    tff-air quality --traces=5G-production-dataset.zip
    tff-air quality --traces=DIR --horizon_seconds=10 --quality_measure=cqi
    tff-air quality

No video is rated: the throughput, or the channel quality indicator, stands in for its quality.
Each trace is a client and is held out whole. The rules are compared with persistence, a linear
model and an MLP. The channel is ideal unless flags say otherwise.
"""

from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices, launch, rule_flags, run_flags, shared_flags

_GENERATED = 20

_TRACES = flags.DEFINE_string(
    "traces",
    None,
    "A folder, a quoted pattern or a zip archive of CSV files in the UCC 5G format. If unset, "
    f"{_GENERATED} generated drives.",
)
_READER = shared_flags.take_reader_flags()
_FORECAST = {
    "window_seconds": flags.DEFINE_integer(
        "window_seconds", 10, "The past that a prediction is made from.", 4, 3600
    ),
    "horizon_seconds": flags.DEFINE_integer("horizon_seconds", 5, "How far ahead.", 3, 3600),
    "measure": flags.DEFINE_enum(
        "quality_measure", "throughput", ["throughput", "cqi"], "What stands in for video quality."
    ),
}
_FOLDS = flags.DEFINE_integer("folds", 5, "Groups of traces that are held out in turn.", 2, 1000)

DEFAULTS = rule_flags.DEFAULTS


def main(argv: list[str]) -> None:
    del argv
    seed, simulation = run_flags.SEED.value, air.simulation
    if _TRACES.value is None:
        print("These traces are generated. Give --traces for measured ones.", flush=True)
        traces = [simulation.generate_trace(seed * _GENERATED + n) for n in range(_GENERATED)]
    else:
        traces = simulation.read_traces(_TRACES.value, **choices.values(_READER))
    forecast = choices.make((simulation.quality.Forecast, _FORECAST))
    learner, aggregator = rule_flags.learner(), rule_flags.aggregator()
    options: dict[str, Any] = {"folds": _FOLDS.value, "seed": seed}
    settings = [
        [trace.checksum() for trace in traces],
        forecast,
        learner,
        repr(aggregator),
        options,
    ]
    study = air.studies.predict_quality, traces, forecast, learner, aggregator
    run_flags.run_study("quality", *study, settings=settings, **options)


if __name__ == "__main__":
    launch.run(main)
