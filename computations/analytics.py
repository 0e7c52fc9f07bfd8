"""Computes a federated statistic, with one file for each client.

    tff-air analytics --statistic=mean --data='DIR/*.csv' --column=temperature
    tff-air analytics --statistic=quantiles --data=DIR --column=temperature --fading=rayleigh
    tff-air analytics --statistic=fraction --threshold=70 --data=DIR --column=temperature \\
        --target_epsilon=2 --max_rows=365
    tff-air analytics --statistic=frequent_words --data=plays.txt --words_file=known.txt

The channel is ideal unless flags say otherwise. A fading flag adds fading alone, and an
interference flag interference alone. In noise, each number comes with an interval, from
--total_rounds repeats: by default 30, 10 if private, and 1 if masked.
"""

import functools
from collections.abc import Callable
from typing import Any

from absl import app, flags

import tff_air as air
from tff_air.computations import (
    channel_flags,
    choices,
    launch,
    run_flags,
    scheme_flags,
    shared_flags,
    statistic_flags,
    transceiver_flags,
    uplink_flags,
)

_PRIVATE_ROUNDS = 10
_EPSILON, _DELTA = shared_flags.take("target_epsilon"), shared_flags.take("target_delta")

_OPTIONS = {
    "max_rows": flags.DEFINE_integer(
        "max_rows",
        None,
        "A client with more rows counts for this many. By default the largest client's number.",
        lower_bound=1,
    ),
    "rounds": shared_flags.take("total_rounds"),
    "copies": flags.DEFINE_integer(
        "copies", None, "Of an entry in a round. By default 5 in interference, and else 1.", 1
    ),
    "confidence": shared_flags.take("confidence"),
}

DEFAULTS = {
    "fading": "none",
    "total_rounds": 30,
    # A statistic is a few numbers, so it can afford to send them well.
    "digital_scheme": "coded",
    "modular_bits": 44,
    "modular_max_weight": 1,
}


def _given_rounds() -> int | None:
    return _OPTIONS["rounds"].value if _OPTIONS["rounds"].present else None


def _require_public_bounds(statistic: Any, reason: str) -> None:
    missing = ["--value_range"] * getattr(statistic, "lacks_range", False)
    missing += ["--max_rows"] * (_OPTIONS["max_rows"].value is None)
    if missing:
        raise app.UsageError(
            f"{reason} needs {' and '.join(missing)}, from public knowledge: asking the clients "
            "would give away what it hides"
        )


def _uplink(statistic: Any) -> tuple[Any, Callable[[int], Any]]:
    """The channel, and what makes the aggregator for a number of clients."""
    if _DELTA.present:
        raise app.UsageError(f"--{_DELTA.name} needs --{_EPSILON.name}")
    scheme, seed = scheme_flags.scheme(), run_flags.SEED.value
    channel = channel_flags.described_channel(uplink_flags.needs_budget(scheme))
    make = scheme_flags.aggregator()
    if scheme == "modular" and isinstance(statistic, air.analytics.FrequentWords):
        masking = {name: make.keywords[name] for name in ("scheme", "sharing", "scheduler")}
        bound = air.analytics.sketches.FIELD_SIZE
        make = functools.partial(air.privacy.MaskedIntegerSumFactory, upper_bound=bound, **masking)
    elif scheme == "modular":
        _require_public_bounds(statistic, "A masked sum")
    return channel, lambda _: make(channel, seed)


def _private_uplink(statistic: Any) -> tuple[Any, Callable[[int], Any]]:
    scheme_flags.refuse_under_privacy()
    threshold = transceiver_flags.THRESHOLD
    if isinstance(statistic, air.analytics.Statistic):
        _require_public_bounds(statistic, "Privacy")
    channel, rounds = (
        channel_flags.described_channel(needs_budget=False),
        _given_rounds() or _PRIVATE_ROUNDS,
    )
    # Gaussian noise gives no pure privacy, and Cauchy noise does.
    pure: dict[str, Any] = {} if _DELTA.value else {"norm": 1, "alpha": 1.0}
    promise = air.privacy.Privacy(
        _EPSILON.value, _DELTA.value, rounds, inversion_threshold=threshold.value, **pure
    )
    seed = run_flags.given_seed()
    return channel, functools.partial(air.privacy.PrivateMeanFactory, channel, promise, seed=seed)


def main(argv: list[str]) -> None:
    del argv
    statistic_flags.check()
    statistic = statistic_flags.statistic()
    channel, make = (_uplink if _EPSILON.value is None else _private_uplink)(statistic)
    clients = statistic_flags.clients()
    aggregator = make(len(clients))
    options = choices.values(_OPTIONS) | {"rounds": _given_rounds()}
    if isinstance(statistic, air.analytics.FrequentWords):
        air.analytics.heavy_hitters.check_aggregator(aggregator)
        choices.warn_if_given(_OPTIONS.values(), "another --statistic")
        options = {}
    else:
        options["seed"] = run_flags.SEED.value
        if air.analytics.uplinks.is_exact(aggregator):
            repeats = [_OPTIONS[name] for name in ("rounds", "copies", "confidence")]
            choices.warn_if_given(repeats, "a noisy channel")
    settings = [statistic, repr(clients), repr(aggregator), options]
    study, arguments = air.studies.run_analytics, (statistic, clients, aggregator)
    run_flags.run_study(
        "analytics", study, *arguments, settings=settings, about=[clients, channel], **options
    )


if __name__ == "__main__":
    launch.run(main)
