"""An analog scheme, put together from its parts."""

import dataclasses
import math
from typing import Self

from tff_air.files import stored_defaults
from tff_air.radio import checks
from tff_air.radio.channel import Channel
from tff_air.radio.combining import Beamforming, BlindCombining
from tff_air.radio.control import Control
from tff_air.radio.encoding import Bounded, Cotaf, Encoding, MajorityVote
from tff_air.radio.power_control import (
    ChannelInversion,
    LeastMse,
    NoChannelKnowledge,
    TruncatedInversion,
)
from tff_air.radio.waveforms import Ofdm


@dataclasses.dataclass(frozen=True)
class Transceiver:
    """How devices transmit and the receiver combines. `Transceiver()` is the paper's scheme.

    Attributes:
      control: Sets transmit amplitudes, and the receiver's combiner.
      encoding: Scales an update to the transmit power.
      weight_aware: Tell `control` each client's weight, so that light clients need not hold the
        level down. It must then wait for all clients, whose updates stay in memory meanwhile.
        With `False` it plans for equal weights. By default it is told wherever that can help.
      waveform: Simulates time samples in place of symbols.
    """

    control: Control = dataclasses.field(default_factory=NoChannelKnowledge)
    encoding: Encoding = dataclasses.field(default_factory=Bounded)
    _: dataclasses.KW_ONLY
    weight_aware: bool | None = None
    waveform: Ofdm | None = None

    def __post_init__(self) -> None:
        checks.check_part("control", self.control, Control, "LeastMse()", optional=False)
        checks.check_part("encoding", self.encoding, Encoding, "Bounded(1.0)", optional=False)
        checks.check_part("waveform", self.waveform, Ofdm, "Ofdm(cyclic_prefix=16)")

    @classmethod
    def no_knowledge(cls, update_bound: float | None = None) -> Self:
        """The paper's scheme: devices undo their phase and path loss, and arrive with |h|."""
        return cls(NoChannelKnowledge(), Bounded(update_bound))

    @classmethod
    def inversion(cls, update_bound: float | None = None) -> Self:
        """All devices invert their gain, down to the level of the weakest."""
        return cls(ChannelInversion(), Bounded(update_bound))

    @classmethod
    def truncated_inversion(cls, threshold: float = 0.1, update_bound: float | None = None) -> Self:
        """Devices invert their gain, or stay silent in a deep fade."""
        return cls(TruncatedInversion(threshold), Bounded(update_bound))

    @classmethod
    def least_mse(cls, update_bound: float | None = None) -> Self:
        """Trades the weak devices' shortfall against noise."""
        return cls(LeastMse(), Bounded(update_bound))

    @classmethod
    def cotaf(cls, threshold: float = 0.1) -> Self:
        """COTAF: truncated inversion, with the precoding that follows the updates' size."""
        return cls(TruncatedInversion(threshold), Cotaf())

    @classmethod
    def majority_vote(cls, threshold: float = 0.1, step: float | None = None) -> Self:
        """One-bit aggregation: signs, sent by truncated inversion."""
        return cls(TruncatedInversion(threshold), MajorityVote(step))

    @classmethod
    def blind(cls, update_bound: float | None = None) -> Self:
        """Many antennas make up for devices that know nothing of their fading."""
        return cls(BlindCombining(), Bounded(update_bound))

    @classmethod
    def beamforming(cls, max_mse: float = math.inf, update_bound: float | None = None) -> Self:
        """Zero forcing behind a designed beam and surface, for the clients' real weights."""
        return cls(Beamforming(max_mse), Bounded(update_bound), weight_aware=True)

    @classmethod
    def beamforming_least_mse(
        cls, max_mse: float = math.inf, update_bound: float | None = None
    ) -> Self:
        """The same beam, followed by least-MSE power control."""
        return cls(Beamforming(max_mse, LeastMse()), Bounded(update_bound), weight_aware=True)

    def fix_update_bound(self, default: float = 1.0) -> Self:
        """Returns this scheme with `default` in place of an adaptive `update_bound`."""
        if not self.encoding.is_adaptive:
            return self
        return dataclasses.replace(self, encoding=Bounded(default))

    def resolve_defaults(self, channel: Channel, *, has_equal_weights: bool = False) -> Self:
        """Returns this scheme with any overridden defaults, and a boolean `weight_aware`."""
        encoding = stored_defaults.apply_overrides(self.encoding)
        weight_aware = stored_defaults.apply_overrides(self).weight_aware
        if weight_aware is None:
            # These rules set their level from the mean gains, which differ only in a cell.
            has_fixed_level = type(self.control) in (NoChannelKnowledge, TruncatedInversion)
            weight_aware = not (has_equal_weights or (has_fixed_level and channel.cell is None))
        return dataclasses.replace(self, encoding=encoding, weight_aware=weight_aware)

    def check(self, channel: Channel) -> None:
        """Refuses a channel on which some part would have no meaning."""
        scheme = dataclasses.replace(self.fix_update_bound(), weight_aware=bool(self.weight_aware))
        if channel.budget is None and scheme != Transceiver(
            encoding=Bounded(1.0), weight_aware=False
        ):
            raise ValueError(
                f"{self} manages transmit power, so the channel needs a `budget`, such as "
                "`radio.LinkBudget(snr_db=10)`."
            )
        self.control.check(channel)
        if self.waveform:
            self.waveform.check(channel)
