"""Sums and means that the channel computes, by adding up the clients' analog signals."""

import copy
from typing import Self

import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import nesting
from tff_air.aggregators.analog_uplink import AnalogUplink
from tff_air.aggregators.plain_uplink import PlainUplink
from tff_air.aggregators.process import InnerFactory, UplinkFactory
from tff_air.aggregators.uplink import Uplink
from tff_air.radio import checks
from tff_air.stack import federated


class _OverTheAir(UplinkFactory):
    _has_equal_weights = False

    def _use(self, transceiver: radio.Transceiver | None) -> None:
        checks.check_part("transceiver", transceiver, radio.Transceiver, "Transceiver()")
        self._transceiver = transceiver
        (transceiver or radio.Transceiver()).check(self._channel)

    def __repr__(self) -> str:
        return self._describe(transceiver=self._transceiver)

    def _uplink(self, value_type: federated.Type) -> Uplink:
        channel, scheduler = self._channel, self._scheduler
        if not (channel.features or channel.lasting_parts or scheduler):
            return PlainUplink(channel, value_type)
        is_weighted = isinstance(self, tff.aggregators.WeightedAggregationFactory)
        transceiver = (self._transceiver or radio.Transceiver()).resolve_defaults(
            channel, has_equal_weights=self._has_equal_weights or not is_weighted
        )
        if not transceiver.encoding.adds_up:
            nesting.refuse_inside(
                nesting.Stage.PILOTS,
                part=transceiver.encoding,
                why="its result is no signal plus noise, so the pilots would tell nothing",
            )
            nesting.refuse_inside(
                nesting.Stage.STATISTICS,
                part=transceiver.encoding,
                why="it delivers signs, and the sums' sizes are needed",
            )
        return AnalogUplink(channel, value_type, transceiver, scheduler, self._max_devices)


class OverTheAirSumFactory(_OverTheAir, tff.aggregators.UnweightedAggregationFactory):
    """Σ hₙxₙ + ξ.

    Each client multiplies its value xₙ by its gain hₙ. The inner factory adds these signals up,
    and the server adds the interference ξ to the sum. With a transceiver, hₙ is what is left of
    the fading after power control and combining, and is 0 for a device that stays silent.

    Args:
      channel: The laws of h and ξ.
      seed: An integer that fixes the draws. `None` takes fresh entropy at each `initialize()`.
      transceiver: Power control, combining and scaling. By default the paper's scheme. A sum
        with a link budget has no default, since the caller must choose how its terms are scaled.
      scheduler: Chooses among a round's clients. By default all transmit.
      max_devices: The most clients in a round, where the server plans for the whole cohort. By
        default 1,024, or what `learning.build_with_devices` was told.
      value_sum_factory: Adds up the faded signals. By default `tff.aggregators.SumFactory()`.
      diagnostics: Also measure `error_norm` and `ideal_norm`, which no real receiver could know.
        This adds up all clients' values a second time, with no channel and no inner factory.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        transceiver: radio.Transceiver | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        value_sum_factory: InnerFactory | None = None,
        diagnostics: bool = False,
    ) -> None:
        sums = {"value_sum": value_sum_factory}
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, **sums)
        self._use(transceiver)
        if channel.budget and transceiver is None:
            raise ValueError(
                "With a link budget, give a sum its `transceiver`, and choose the bound for the "
                "terms that it adds up. Inside TFF's `MeanFactory` they are weight times value."
            )
        if transceiver and not transceiver.encoding.adds_up:
            raise ValueError(f"{transceiver.encoding} gives no sum. Use one of the mean factories.")

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        return self._create(value_type)


class OverTheAirMeanFactory(_OverTheAir, tff.aggregators.WeightedAggregationFactory):
    """Σ wₙhₙxₙ / Σ wₙ + ξ, over the devices that transmit.

    The total weight reaches the server without error. Scaling all weights changes nothing.

    Args:
      weight_sum_factory: Adds up the weights, as floats. By default `tff.aggregators.SumFactory()`.
      All others: As for `OverTheAirSumFactory`.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        transceiver: radio.Transceiver | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        value_sum_factory: InnerFactory | None = None,
        weight_sum_factory: InnerFactory | None = None,
        diagnostics: bool = False,
    ) -> None:
        sums = {"value_sum": value_sum_factory, "weight_sum": weight_sum_factory}
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, **sums)
        self._use(transceiver)

    def fix_update_bound(self) -> Self:
        """Returns a copy that has the bound 1 in place of an adaptive `update_bound`."""
        factory = copy.copy(self)
        if self._channel.budget:
            factory._transceiver = (self._transceiver or radio.Transceiver()).fix_update_bound()
        return factory

    def assume_equal_weights(self) -> Self:
        """Returns a copy whose default power control saves the pass that collects the weights."""
        factory = copy.copy(self)
        factory._has_equal_weights = True
        return factory

    def create(
        self, value_type: federated.Type, weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        return self._create(value_type, weight_type)


class UnweightedOverTheAirMeanFactory(_OverTheAir, tff.aggregators.UnweightedAggregationFactory):
    """Σ hₙxₙ / N + ξ, over the N devices that transmit.

    This is equation (2) of "Edge Intelligence Over the Air: Two Faces of Interference in
    Federated Learning". The count N reaches the server without error.

    Args:
      count_sum_factory: Adds up a 1.0 from each client. By default `tff.aggregators.SumFactory()`.
      All others: As for `OverTheAirSumFactory`.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        transceiver: radio.Transceiver | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        value_sum_factory: InnerFactory | None = None,
        count_sum_factory: InnerFactory | None = None,
        diagnostics: bool = False,
    ) -> None:
        sums = {"value_sum": value_sum_factory, "count_sum": count_sum_factory}
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, **sums)
        self._use(transceiver)

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        nesting.refuse_inside(
            nesting.Stage.GROUPS,
            part="an unweighted mean",
            why="only a weight of 0 keeps a client out of another group's turn",
        )
        return self._create(value_type)
