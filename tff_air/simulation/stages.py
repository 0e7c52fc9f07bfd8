"""An experiment's uplink, and the order of the receiver's stages around it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow_federated as tff

from tff_air import aggregators, radio
from tff_air.aggregators import receiving as receiving_factories
from tff_air.aggregators import repeating
from tff_air.analytics import uplinks

# An aggregation factory, or a function from a channel and a seed to one.
AggregatorSource: TypeAlias = Callable[[radio.Channel, int], Any] | receiving_factories.Factory


def is_factory(value: Any) -> bool:
    factory_types = (
        tff.aggregators.WeightedAggregationFactory,
        tff.aggregators.UnweightedAggregationFactory,
    )
    return isinstance(value, factory_types)


def find_channels(aggregator: AggregatorSource) -> list[radio.Channel]:
    """Returns the channels that a factory instance holds, at any depth."""
    return list(uplinks.parts(aggregator, radio.Channel))


def check_aggregator(aggregator: AggregatorSource, channel: radio.Channel) -> None:
    """Refuses a `channel` that a factory instance would ignore."""
    if not (is_factory(aggregator) or callable(aggregator)):
        raise TypeError(
            "`aggregator` must be a TFF aggregation factory, or a function from a channel and a "
            f"seed to one, found {aggregator!r}."
        )
    if is_factory(aggregator) and channel not in [radio.Channel(), *find_channels(aggregator)]:
        raise ValueError(
            f"`aggregator` is a factory instance that does not use `channel`, {channel}. Omit "
            "`channel`, or pass a function from a channel and a seed to the factory."
        )


def create_factory(aggregator: AggregatorSource, channel: radio.Channel, seed: int) -> Any:
    """Returns a factory instance as it is, and calls a function that makes one."""
    check_aggregator(aggregator, channel)
    factory = aggregator if is_factory(aggregator) else aggregator(channel, seed)
    if not is_factory(factory):
        raise TypeError(f"`aggregator` must make a TFF aggregation factory, found {factory!r}.")
    return factory


def receiving(
    uplink: Any, repeats: int, combine: repeating.Combination, receiver: radio.Receiver | None
) -> Any:
    """The repeats are combined first, and the receiver denoises what they give."""
    if repeats > 1:
        uplink = aggregators.repeating_factory(repeats, uplink, combine)
    return uplink if receiver is None else aggregators.receiver_factory(receiver, uplink)
