"""Devices that break the protocol: in what they send, how strongly, and when."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.aggregators import grouping, population, values
from tff_air.aggregators.over_the_air import OverTheAirMeanFactory
from tff_air.aggregators.process import build_process
from tff_air.aggregators.uplink import apply
from tff_air.radio import checks
from tff_air.stack import federated


@dataclasses.dataclass(frozen=True)
class Adversary:
    """Some devices, and what they do. By default they do as they should.

    Attributes:
      devices: Their ids.
      norm: They scale their update to this L2 norm. At a link's update bound, that is full power.
      factor: They then multiply it by this. −1 flips its sign.
      amplifier_gain_db: How much stronger their amplifier is than the others'. It acts after a
        link's update bound, which stands for the limit of an ordinary amplifier.
      weight: They claim this weight, even where a stage outside has set theirs to 0. So inside a
        `GroupedMeanFactory` they transmit in every group's turn.
    """

    devices: Sequence[int]
    _: dataclasses.KW_ONLY
    norm: float | None = None
    factor: float = 1.0
    amplifier_gain_db: float = 0.0
    weight: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "devices", tuple(self.devices))
        for device in self.devices:
            checks.check_count("devices", device, minimum=0)
        checks.check_number("factor", self.factor, -1e12, 1e12)
        checks.check_number("amplifier_gain_db", self.amplifier_gain_db, -200, 200)
        for name in "norm", "weight":
            if (given := getattr(self, name)) is not None:
                checks.check_number(name, given, 0, include_low=False)


def attacked_factory(
    adversaries: Sequence[Adversary],
    make_uplink: Callable[..., tff.aggregators.WeightedAggregationFactory],
) -> tff.aggregators.WeightedAggregationFactory:
    """An uplink on which these devices misbehave. It needs `learning.build_with_devices`.

        attacked_factory(adversaries, functools.partial(OverTheAirMeanFactory, channel, seed))

    Stages around it act before the adversaries do, so no clip at the client restrains them. The
    state and the measurements are the uplink's, whose energy leaves out the amplifiers' gain.
    The `update_bound` of an `OverTheAirMeanFactory` is fixed here, and by default 1.

    Args:
      adversaries: No device may be in two of them.
      make_uplink: Makes a weighted factory. If any amplifier has a gain, it must take the argument
        `value_sum_factory`, which adds up the signals as they arrive.
    """
    adversaries = tuple(adversaries)
    if not all(isinstance(adversary, Adversary) for adversary in adversaries):
        raise TypeError(f"`adversaries` must be a list of `Adversary`, found {adversaries!r}.")
    devices = [device for adversary in adversaries for device in adversary.devices]
    if len(set(devices)) < len(devices):
        raise ValueError(f"`adversaries` must name each device once, found {sorted(devices)}.")
    is_boosted = any(adversary.amplifier_gain_db for adversary in adversaries)
    uplink = make_uplink(**{"value_sum_factory": _Amplifying(adversaries)} if is_boosted else {})
    grouping.check_weighted(uplink)
    if isinstance(uplink, OverTheAirMeanFactory):
        # An adaptive bound would follow an adversary's norm, and so not limit its amplifier.
        uplink = uplink.fix_update_bound()
    return _Tampering(adversaries, uplink)


def _traits(adversaries: Sequence[Adversary], *names: str) -> tuple[Any, np.ndarray]:
    """The clients' ids, and a row of these attributes for each device, with 0 for `None`."""
    known = population.current()
    if known is None:
        raise ValueError(
            "Adversaries are certain devices, and a TFF client has no identity. Build the process "
            "with `air.learning.build_with_devices`."
        )
    table = np.empty([known.size, len(names)])
    for adversary in Adversary(range(known.size)), *adversaries:
        if (last := max(adversary.devices, default=0)) >= known.size:
            raise ValueError(f"Device ids are from 0 to {known.size - 1}, found adversary {last}.")
        table[list(adversary.devices)] = [getattr(adversary, name) or 0 for name in names]
    return known.ids, table


@dataclasses.dataclass(frozen=True)
class _Tampering(tff.aggregators.WeightedAggregationFactory):
    adversaries: Sequence[Adversary]
    inner_factory: Any

    def create(
        self, value_type: federated.Type, weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        inner = self.inner_factory.create(value_type, weight_type)
        ids, table = _traits(self.adversaries, "norm", "factor", "weight")

        def tamper(value: Any, weight: tf.Tensor, device: tf.Tensor) -> Any:
            norm, factor, claimed = tf.unstack(tf.gather(table, device))
            tensors = values.flatten(value)
            squares = sum(
                2 * tf.cast(tf.nn.l2_loss(x), tf.float64) for x in values.widened(tensors)
            )
            factor *= tf.where(norm > 0, tf.math.divide_no_nan(norm, tf.sqrt(squares)), 1)
            pairs = zip(values.scaled(tensors, factor), tensors, strict=True)
            sent = values.pack(value_type, [tf.cast(x, like.dtype) for x, like in pairs])
            return sent, tf.where(claimed > 0, tf.cast(claimed, weight.dtype), weight)

        return build_process(
            inner.initialize,
            lambda state, value, weight: inner.next(state, *apply(tamper, value, weight, ids)),
            value_type,
            weight_type,
        )


@dataclasses.dataclass(frozen=True)
class _Amplifying(tff.aggregators.UnweightedAggregationFactory):
    adversaries: Sequence[Adversary]

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        inner = tff.aggregators.SumFactory().create(value_type)
        ids, gains_db = _traits(self.adversaries, "amplifier_gain_db")

        def amplify(signal: Any, device: tf.Tensor) -> Any:
            gain = tf.gather(10 ** (gains_db[:, 0] / 20), device)
            return values.pack(value_type, values.scaled(values.flatten(signal), gain))

        return build_process(
            inner.initialize,
            lambda state, signal: inner.next(state, apply(amplify, signal, ids)),
            value_type,
        )
