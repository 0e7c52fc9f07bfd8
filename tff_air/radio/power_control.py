"""The standard power rules for one antenna."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tff_air.radio import checks
from tff_air.radio.channel import Channel
from tff_air.radio.control import ChannelKnowledge, PowerControl


@dataclasses.dataclass(frozen=True)
class NoChannelKnowledge(PowerControl):
    """The paper's scheme: a device evens out its path loss, and arrives with its fading |h|."""

    @property
    def limits_each_round(self) -> bool:
        return True

    @property
    def uses_statistics(self) -> bool:
        return True

    def control(self, knowledge: ChannelKnowledge) -> tuple[tf.Tensor, tf.Tensor]:
        assert knowledge.channel is not None
        mean_amplitudes = tf.sqrt(knowledge.mean_powers)
        received = knowledge.weakest(mean_amplitudes)
        # Gains come at unit power. This level gives them their law's own scale again.
        level = received * knowledge.channel.law.power**-0.5
        return received * knowledge.weights / mean_amplitudes, level


@dataclasses.dataclass(frozen=True)
class ChannelInversion(PowerControl):
    """Zero forcing: all arrive alike, at the level that the weakest reaches at full power."""

    @property
    def limits_each_round(self) -> bool:
        return True

    def control(self, knowledge: ChannelKnowledge) -> tuple[tf.Tensor, tf.Tensor]:
        level = _weakest_reachable(knowledge)
        return tf.math.divide_no_nan(level * knowledge.weights, knowledge.magnitudes), level


@dataclasses.dataclass(frozen=True)
class TruncatedInversion(PowerControl):
    """A device inverts its fading where |ĥ|² ≥ threshold, and is silent elsewhere.

    The level is the highest at which every device keeps to the mean and the peak power limit.
    In Rayleigh fading with no peak limit, its square is the weakest mean gain / E₁(threshold).

    Attributes:
      threshold: For the fading alone, at unit mean power and without path loss.
    """

    threshold: float = 0.1

    def __post_init__(self) -> None:
        checks.check_number("threshold", self.threshold, 1e-4)

    @property
    def uses_statistics(self) -> bool:
        return True

    def check(self, channel: Channel) -> None:
        super().check(channel)
        if not np.any(channel.estimated_powers() >= self.cutoff):
            raise ValueError(f"No gain of {channel.fading} reaches the threshold of {self}.")

    @property
    def cutoff(self) -> float:
        # Rounding must not decide for an unfaded gain of 1 at a threshold of 1.
        return self.threshold * (1 - 1e-6)

    def received_power(self, channel: Channel, peak_power: float) -> float:
        """The squared level that a device of unit mean gain can hold."""
        powers = channel.estimated_powers()
        costs = np.where(powers >= self.cutoff, 1 / np.maximum(powers, self.cutoff), 0)
        return float(min(1 / costs.mean(axis=0).max(), peak_power * self.cutoff))

    def control(self, knowledge: ChannelKnowledge) -> tuple[tf.Tensor, tf.Tensor]:
        assert knowledge.channel is not None
        received_power = self.received_power(knowledge.channel, knowledge.peak_power)
        level = knowledge.weakest(tf.sqrt(knowledge.mean_powers)) * math.sqrt(received_power)
        magnitudes = knowledge.magnitudes
        sends = tf.square(magnitudes) >= knowledge.mean_powers * self.cutoff
        return tf.where(sends, level * knowledge.weights / magnitudes, 0.0), level


@dataclasses.dataclass(frozen=True)
class LeastMse(PowerControl):
    """Weak devices send at full power and the rest invert, at the level of least error.

    With Gₖ = |ĥₖ|² and equal weights, the squared level n minimises
    Σ (min(1, √(Gₖ/n)) − 1)² + σ²/n. Weak devices arrive too faint, so the result is biased.

    Attributes:
      noise_power: σ², over the reference device's power. By default the thermal noise alone, since
        stable interference has no power unless α = 2.
    """

    noise_power: float | None = None

    def __post_init__(self) -> None:
        if self.noise_power is not None:
            checks.check_number("noise_power", self.noise_power, 0)

    @property
    def limits_each_round(self) -> bool:
        return True

    def control(self, knowledge: ChannelKnowledge) -> tuple[tf.Tensor, tf.Tensor]:
        noise_power = knowledge.noise_power if self.noise_power is None else self.noise_power
        weights, floor = knowledge.weights, _weakest_reachable(knowledge)
        magnitudes = tf.where(weights > 0, knowledge.magnitudes, 0.0)

        def best_level(level: tf.Tensor) -> tf.Tensor:
            """For the devices that would be at full power at `level`."""
            at_full_power = tf.where(magnitudes <= level * weights * (1 + 1e-6), magnitudes, 0.0)
            best = tf.math.divide_no_nan(
                float(noise_power) + tf.reduce_sum(tf.square(at_full_power), 0),
                tf.reduce_sum(weights * at_full_power, 0),
            )
            return tf.minimum(tf.maximum(best, floor), level)

        # Each step takes devices off full power, and the first that takes none is the optimum.
        start = tf.fill(floor.shape, math.inf)
        _, level = tf.while_loop(
            lambda before, level: tf.reduce_any(level < before),
            lambda _, level: (level, best_level(level)),
            (start, best_level(tf.fill(floor.shape, 1e30))),
        )
        return tf.minimum(tf.math.divide_no_nan(level * weights, magnitudes), 1.0), level


def _weakest_reachable(knowledge: ChannelKnowledge) -> tf.Tensor:
    """The level that all reach at full power, leaving out those with no channel at all."""
    magnitudes = knowledge.magnitudes
    return knowledge.weakest(tf.where(magnitudes > 0, magnitudes, math.inf))
