"""Receivers with many antennas, and reflecting surfaces."""

import dataclasses
import math

import tensorflow as tf

from tff_air.radio import beam_design, checks, signals
from tff_air.radio.channel import Channel, Paths
from tff_air.radio.control import ChannelKnowledge, Control, Design, PowerControl
from tff_air.radio.power_control import ChannelInversion

_MAX_BEAM_LINKS = 2**19  # each takes about 4 kB in the search


@dataclasses.dataclass(frozen=True)
class BlindCombining(Control):
    """Devices know no fading. Each antenna is multiplied by the conjugate of its summed channel.

    The mean of N devices' symbols gₙ is unbiased, with the variance (Σ|gₙ|² + σ²/σₕ²) / (A N)
    on A antennas in Rayleigh fading.
    """

    @property
    def limits_each_round(self) -> bool:
        return True

    def design(self, knowledge: ChannelKnowledge) -> Design:
        assert knowledge.channel is not None
        mean_amplitudes = tf.sqrt(knowledge.mean_powers)
        level = knowledge.weakest(mean_amplitudes)
        evening = tf.where(knowledge.weights > 0, level / mean_amplitudes, 0.0)
        summed = tf.reduce_sum(signals.scaled(knowledge.paths.direct, evening[..., None]), 0)
        gain = knowledge.channel.antennas * (1 - knowledge.channel.estimation_error)
        scale = tf.math.reciprocal_no_nan(tf.square(level) * gain)
        return Design(
            tf.complex(evening * knowledge.weights, 0.0), signals.scaled(summed, scale[:, None])
        )


@dataclasses.dataclass(frozen=True)
class Beamforming(Control):
    """The combiner m, and any surface's phases, make the weakest device as strong as they can.

    That minimises the zero-forcing error of the sum, (σ²/P) maxₖ φₖ²‖m‖² / |mᴴhₖ|², where φ are
    the weights. The problem is not convex: the result is the best of several local searches.

    Attributes:
      max_mse: Select as many devices as keep that error at or below this. By default all.
      power_control: Acts on the gains mᴴhₖ.
    """

    max_mse: float = math.inf
    power_control: PowerControl = dataclasses.field(default_factory=ChannelInversion)

    def __post_init__(self) -> None:
        if self.max_mse != math.inf:
            checks.check_number("max_mse", self.max_mse, 0, include_low=False)
        rule = self.power_control
        checks.check_part("power_control", rule, PowerControl, "LeastMse()", optional=False)
        if rule.uses_statistics:
            raise ValueError(
                f"{rule} relies on the law of the fading, which a beamformer changes. Use "
                "`radio.ChannelInversion` or `radio.LeastMse`."
            )

    @property
    def aligns_phases(self) -> bool:
        return True

    @property
    def limits_each_round(self) -> bool:
        return self.power_control.limits_each_round

    def check(self, channel: Channel) -> None:
        """Any channel will do."""

    def design(self, knowledge: ChannelKnowledge) -> Design:
        paths, weights = knowledge.paths, knowledge.weights[:, 0]
        rows, subcarriers = knowledge.weights.shape
        if rows * subcarriers > _MAX_BEAM_LINKS:
            raise ValueError(
                f"Beams are designed for up to {_MAX_BEAM_LINKS:,} rows times subcarriers, found "
                f"{rows:,} x {subcarriers:,}. A round has a row for each of `max_devices`."
            )
        inverse = tf.math.reciprocal_no_nan(weights)
        surface = {}
        if paths.to_surface is not None:
            panel = knowledge.channel and knowledge.channel.surface
            surface = {
                "to_surface": signals.scaled(paths.to_surface, inverse[:, None]),
                "from_surface": paths.from_surface,
                "phase_bits": panel and panel.phase_bits,
            }
        beam = beam_design.design_beam(
            signals.scaled(paths.direct, inverse[:, None, None]),
            weights > 0,
            knowledge.noise_power / self.max_mse,
            **surface,
        )
        combined = tf.math.conj(beam.combiner) * paths.through(beam.phases)
        behind = dataclasses.replace(
            knowledge,
            paths=Paths(tf.reduce_sum(combined, 2, keepdims=True)),
            weights=tf.where(beam.selected, knowledge.weights, 0.0),
            channel=None,
        )
        amplitudes, scale, _ = self.power_control.design(behind)
        amplitudes = signals.scaled(amplitudes, tf.cast(beam.selected, tf.float32))
        return Design(amplitudes, beam.combiner * scale, beam.phases)
