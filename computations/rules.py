"""Learns explainable fuzzy rules from one table for each client, and tests them.

    tff-air rules --train='DIR/*.csv' --test=FILE --target=COLUMN
    tff-air rules --train=DIR --test=FILE --target=COLUMN --fading=rayleigh --alpha=1.5
    tff-air rules --train=DIR --test=FILE --target=COLUMN --rule_method=one_round

It compares the federated rules with those that each client learns alone, with those of the pooled
rows, and with linear regression. The channel is ideal unless flags say otherwise.
"""

import functools

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, launch, rule_flags, run_flags, shared_flags

_FILES = [
    flags.DEFINE_string(
        "train", None, "A folder or a quoted pattern, with a table for each client."
    ),
    flags.DEFINE_string("test", None, "The table to test on."),
    flags.DEFINE_string("target", None, "The column to predict."),
]
_READING = shared_flags.take_all("ignore_columns") | shared_flags.take_reader_flags()
_METHOD = flags.DEFINE_enum(
    "rule_method",
    "summed",
    ["summed", "one_round"],
    "summed grows shared rules from sums, through any uplink. one_round is the Fed-XAI baseline: "
    "clients learn rules alone, and the server merges them by support and confidence.",
)
_CLUSTERS = flags.DEFINE_integer(
    "rule_clusters", 30, "For one_round: of fuzzy c-means on each client.", 1, 1000
)

DEFAULTS = rule_flags.DEFAULTS


def main(argv: list[str]) -> None:
    del argv
    if missing := [f"--{flag.name}" for flag in _FILES if not flag.value]:
        raise app.UsageError(
            f"Give {' and '.join(missing)}, as in --train='DIR/*.csv' --test=FILE --target=COLUMN"
        )
    sources, seed = [str(flag.value) for flag in _FILES], run_flags.SEED.value
    data = choices.make((functools.partial(air.simulation.read_client_tables, *sources), _READING))
    print(data, flush=True)
    learner = choices.build(
        _METHOD,
        {
            "summed": (air.rules.RuleLearner, rule_flags.SUMMED),
            "one_round": (
                functools.partial(air.rules.OneRoundLearner, seed=seed),
                {"num_clusters": _CLUSTERS},
            ),
        },
    )
    aggregator = rule_flags.aggregator()
    settings = [sources, data.feature_names, data.checksum(), learner, repr(aggregator), seed]
    study = air.studies.compare_rules, data, learner, aggregator
    run_flags.run_study("rules", *study, settings=settings, seed=seed)


if __name__ == "__main__":
    launch.run(main)
