"""What a transceiver knows of a round's channel, and what it decides."""

import abc
import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from tff_air.radio import signals
from tff_air.radio.channel import Channel, Paths


@dataclasses.dataclass(frozen=True)
class ChannelKnowledge:
    """A round as the transceiver sees it, for N rows of devices and M subcarriers.

    Powers are relative to the link budget: a device's limit is 1, and so is the mean power gain
    of the reference device.

    Attributes:
      paths: The estimated complex gains.
      weights: [N, M]. The strength, at most 1, with which each device should arrive. It is 0 for
        padding and for devices that are not scheduled.
      mean_powers: [N, 1]. Each device's path loss and shadowing.
      noise_power: Thermal noise in a complex channel use.
      peak_power: No squared amplitude may exceed this. It is at least 1, and may be infinite.
      channel: The laws behind the gains. `None` behind a beamformer, which changes them.
    """

    paths: Paths
    weights: tf.Tensor
    mean_powers: tf.Tensor
    noise_power: float
    peak_power: float
    channel: Channel | None

    @property
    def magnitudes(self) -> tf.Tensor:
        """[N, M]. |ĥ| on a single antenna."""
        return tf.sqrt(signals.power(self.paths.direct[:, :, 0]))

    def weakest(self, values: tf.Tensor) -> tf.Tensor:
        """[M]. The least of values / weights over the scheduled devices, or 0 if there are none."""
        ratios = tf.math.divide_no_nan(values, self.weights)
        least = tf.reduce_min(tf.where(self.weights > 0, ratios, math.inf), 0)
        return tf.where(least < math.inf, least, 0.0)


class Design(NamedTuple):
    """A round's settings. Device n should arrive as mᴴhₙ · amplitudeₙ = weightₙ.

    Attributes:
      amplitudes: complex64[N, M]. Multiplies a device's symbols, whose mean power is at most 1.
        A device is silent, and left out of a mean, on a subcarrier where it is 0.
      combiner: complex64[M, A]. The receiver forms mᴴy, and scales it no further.
      phases: complex64[L], for a surface.
    """

    amplitudes: tf.Tensor
    combiner: tf.Tensor
    phases: tf.Tensor | None = None


class Control(abc.ABC):
    """Sets all transmitters and the receiver for a round. For one antenna, see `PowerControl`."""

    @property
    def aligns_phases(self) -> bool:
        """Whether, given exact knowledge, every device arrives with a phase of zero."""
        return False

    @property
    def limits_each_round(self) -> bool:
        """Whether the power limit applies to each round, and not to the mean over the fading."""
        return False

    def check(self, channel: Channel) -> None:
        """Raises a `ValueError` if it cannot make use of this channel."""
        if channel.surface:
            raise ValueError(f"{self} does not set a surface's phases. Use `radio.Beamforming`.")

    @abc.abstractmethod
    def design(self, knowledge: ChannelKnowledge) -> Design: ...


class PowerControl(Control):
    """A rule for one antenna. Each device undoes the phase that it knows of."""

    @property
    def aligns_phases(self) -> bool:
        return True

    @property
    def uses_statistics(self) -> bool:
        """Whether it relies on the law of the gains, so that it cannot follow a beamformer."""
        return False

    def check(self, channel: Channel) -> None:
        super().check(channel)
        if channel.antennas > 1:
            raise ValueError(
                f"{self} is for one antenna, found {channel.antennas}. Use `radio.Beamforming` or "
                "`radio.BlindCombining`."
            )

    @abc.abstractmethod
    def control(self, knowledge: ChannelKnowledge) -> tuple[tf.Tensor, tf.Tensor]:
        """Real amplitudes [N, M], and the level [M] that the receiver divides by.

        A device arrives undistorted if magnitude · amplitude = level · weight.
        """

    def design(self, knowledge: ChannelKnowledge) -> Design:
        amplitudes, level = self.control(knowledge)
        gains, magnitudes = knowledge.paths.direct[:, :, 0], knowledge.magnitudes
        undone = signals.scaled(tf.math.conj(gains), tf.math.reciprocal_no_nan(magnitudes))
        # A blocked device has no phase to undo, and may well transmit.
        undone = tf.where(magnitudes > 0, undone, tf.ones([], tf.complex64))
        inverse = tf.math.divide_no_nan(tf.ones([knowledge.weights.shape[1]]), level)
        return Design(signals.scaled(undone, amplitudes), tf.complex(inverse, 0.0)[:, None])
