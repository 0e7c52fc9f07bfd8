"""Sums and means that are masked, added up in the air, rounded and unmasked."""

import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import nesting
from tff_air.aggregators.process import UplinkFactory
from tff_air.aggregators.uplink import Uplink
from tff_air.privacy.secure import encodings, rounds
from tff_air.privacy.secure.sharing import Sharing
from tff_air.privacy.secure.uplink import MaskedUplink
from tff_air.radio import checks
from tff_air.radio.network import Network
from tff_air.stack import federated


class _Masked(UplinkFactory):
    def _use(
        self,
        encoding: encodings.Encoding,
        scheme: radio.ModularScheme | None,
        sharing: Sharing | None,
    ) -> None:
        self._encoding = encoding
        self._scheme, self._sharing = rounds.checked_settings(self._channel, scheme, sharing)
        if self._scheduler and self._scheduler.most_devices < self._sharing.required_survivors:
            raise ValueError(
                f"No masked sum over fewer than {self._sharing.required_survivors} devices is "
                f"released, so under {self._scheduler} every round would be abandoned."
            )

    def __repr__(self) -> str:
        return self._describe(**vars(self._encoding), scheme=self._scheme, sharing=self._sharing)

    def _uplink(self, value_type: federated.Type) -> Uplink:
        nesting.refuse_inside(
            nesting.Stage.REPEATS,
            part="a masked uplink",
            why="two sums over different survivors give away those that differ. It repeats its "
            "own damaged blocks",
        )
        nesting.refuse_inside(
            nesting.Stage.GROUPS,
            part="a masked uplink",
            why="the server would see each group's weight and mean, which may be one client's",
        )
        network = Network(self._channel, self._scheduler)
        return MaskedUplink(
            network, value_type, self._encoding, self._scheme, self._sharing, self._max_devices
        )


class MaskedIntegerSumFactory(_Masked, tff.aggregators.UnweightedAggregationFactory):
    """The exact sum of int32 or int64 values, over the devices that survive a round.

    It is a compiled model of `MaskingProtocol`, with no cryptography of its own. An abandoned round
    gives zeros, with `summed_devices` 0 and `abandoned_rounds` 1 in its usage. `create` refuses
    settings that would give wrong sums, or hardly any.

    Args:
      channel: One with a link budget, one antenna and one carrier.
      seed: An integer that fixes the draws. `None` takes fresh entropy at each `initialize()`.
      upper_bound, lower_bound: Of each entry, and public. A value beyond them is an error.
      scheme: The inversion, the digits, the checksum and the repeats.
      sharing: The neighbours and the threshold.
      scheduler: Chooses the members of a round. By default all are.
      max_devices: The most clients in a round, which sets the modulus. By default 1,024, or what
        `learning.build_with_devices` was told.
      diagnostics: Also measure `error_norm` and `ideal_norm`, which no real server could know.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        upper_bound: int,
        lower_bound: int = 0,
        scheme: radio.ModularScheme | None = None,
        sharing: Sharing | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        diagnostics: bool = False,
    ) -> None:
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, value_sum=None)
        self._use(encodings.Integers(lower_bound, upper_bound), scheme, sharing)

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        return self._create(value_type)


class MaskedSumFactory(_Masked, tff.aggregators.UnweightedAggregationFactory):
    """Σ xₙ over the devices that survive a round, for floats in a public range.

    Args:
      bound: Entries are clipped to ± this. `clipped_devices` counts those that had any.
      bits: Entries are rounded to the nearest multiple of 2 · bound / 2^bits.
      All others: As for `MaskedIntegerSumFactory`.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        bound: float,
        bits: int = 16,
        scheme: radio.ModularScheme | None = None,
        sharing: Sharing | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        diagnostics: bool = False,
    ) -> None:
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, value_sum=None)
        self._use(encodings.FixedPoint(bound, bits), scheme, sharing)

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        return self._create(value_type)


class MaskedMeanFactory(_Masked, tff.aggregators.WeightedAggregationFactory):
    """Σ wₙxₙ / Σ wₙ over the devices that survive a round. The weights are masked too.

    Args:
      bound, bits: As for `MaskedSumFactory`, for a client of weight 1. A heavier one's steps are
        finer in proportion, and a lighter one's coarser.
      max_weight: A public integer. A weight above it, or below 0, is an error.
      All others: As for `MaskedIntegerSumFactory`.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        bound: float = 1.0,
        bits: int = 16,
        max_weight: int = 4096,
        scheme: radio.ModularScheme | None = None,
        sharing: Sharing | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
        diagnostics: bool = False,
    ) -> None:
        sums = {"value_sum": None, "weight_sum": None}
        super().__init__(channel, seed, scheduler, max_devices, diagnostics, **sums)
        checks.check_count("max_weight", max_weight)
        self._use(encodings.FixedPoint(bound, bits, max_weight), scheme, sharing)

    def create(
        self, value_type: federated.Type, weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        return self._create(value_type, weight_type)
