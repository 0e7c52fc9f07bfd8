"""A round of the analog uplink, in the three steps that the server and the clients take.

Device n sends aₙ wₙ xₙ √U / (φₙ R): its update xₙ on U channel uses, where aₙ is its amplitude,
wₙ its weight, and φₙ the weight that the control planned for. R is the cohort's largest
wₙ Fₙ / φₙ, with Fₙ the norm that is sent at full power, so that nobody exceeds the power |aₙ|².
With an adaptive bound and a limit on each round's power, R is the least at which nobody exceeds
that limit: the largest |aₙ| wₙ ‖xₙ‖ / φₙ.
R is common to all and is undone at the receiver. So the signals are added up without it, in the
same pass over the clients that finds it, and it scales the noise instead.
"""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_air.radio import randomness, signals, stable, superposition
from tff_air.radio.channel import Channel, Realization
from tff_air.radio.control import ChannelKnowledge
from tff_air.radio.transceiver import Transceiver

MAX_NOISE_SAMPLES = 2**29
# Far above any signal, and low enough that combining antennas cannot overflow.
_LARGEST_NOISE = 1e18


class Transmission(NamedTuple):
    """One device's part in a round.

    Attributes:
      signal: What it adds to the sum.
      weight: [M]. Its weight on the subcarriers that it uses, and 0 on the others.
      reach: Its candidate for R.
      counts: What it adds to the round's `energy` (times R²), `active` and `clipped` devices.
    """

    signal: list[tf.Tensor]
    weight: tf.Tensor
    reach: tf.Tensor
    counts: Any


class AnalogLink:
    """A transceiver on a channel, for tensors of these shapes, summed in `dtype`."""

    def __init__(
        self,
        channel: Channel,
        transceiver: Transceiver,
        shapes: Sequence[Sequence[int]],
        dtype: tf.DType = tf.float32,
    ) -> None:
        self._channel, self._transceiver, self._dtype = channel, transceiver, dtype
        self.grid = grid = signals.Grid(shapes, channel.subcarriers)
        self.medium: superposition.Medium
        if transceiver.waveform:
            self.medium = superposition.TimeSamples(grid, dtype, transceiver.waveform)
        else:
            is_real = transceiver.control.aligns_phases and channel.is_known_exactly
            self.medium = superposition.Symbols(grid, dtype, is_real)
        self.interference_size = 2 * channel.antennas * self.medium.channel_uses
        if channel.interference and self.interference_size > MAX_NOISE_SAMPLES:
            raise ValueError(
                f"{channel.antennas} antennas would hear {self.interference_size:,} samples of "
                f"interference in a round, and the limit is {MAX_NOISE_SAMPLES:,}."
            )

    def plan(self, realization: Realization, weights: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """At the server: a table with a row for each device, and the combiner as a pair.

        Args:
          realization: The round's channel.
          weights: [N]. Each row's φ, which is 0 unless it is scheduled.
        """
        budget, subcarriers = self._channel.budget, self._channel.subcarriers
        knowledge = ChannelKnowledge(
            realization.known,
            tf.tile(weights[:, None], [1, subcarriers]),
            realization.mean_powers[:, None],
            budget.noise_power if budget else 0.0,
            budget.peak_power if budget else math.inf,
            self._channel,
        )
        design = self._transceiver.control.design(knowledge)
        is_scheduled = knowledge.weights > 0
        amplitudes = tf.where(is_scheduled, design.amplitudes, tf.zeros([], tf.complex64))
        # The limit holds for any rule. Its amplifier would saturate, too.
        headroom = tf.minimum(tf.sqrt(knowledge.peak_power / signals.power(amplitudes)), 1.0)
        inverse = tf.math.reciprocal_no_nan(weights)
        amplitudes = signals.scaled(amplitudes, headroom * inverse[:, None])
        powers = signals.power(amplitudes)
        is_used = tf.reduce_any(tf.not_equal(powers, 0), 0)[:, None]
        combiner = tf.where(is_used, design.combiner, tf.zeros([], tf.complex64))
        paths = self.medium.table(realization.true.through(design.phases), amplitudes, combiner)
        rows = collections.OrderedDict(
            path=tf.stack([tf.math.real(paths), tf.math.imag(paths)], 1),
            power=powers,
            inverse_weight=inverse,
        )
        return rows, signals.as_pair(combiner)

    def transmit(self, tensors: Sequence[tf.Tensor], weight: tf.Tensor, row: Any) -> Transmission:
        """At a client. One whose weight or amplitude is 0 is silent, even if its value is NaN."""
        path, power, inverse_weight = (tf.cast(each, self._dtype) for each in row.values())
        encoding, zero = self._transceiver.encoding, tf.zeros([], self._dtype)
        is_sent = tf.not_equal(power, 0) & tf.not_equal(weight, 0)
        is_active = tf.reduce_any(is_sent)
        message = [encoding.encode(tf.cast(tensor, self._dtype)) for tensor in tensors]
        factor, reach, energy, is_clipped = weight, zero, zero, tf.constant(False)
        if self._channel.budget:
            energies = self.grid.energies(message, self._dtype)
            norm = tf.sqrt(tf.reduce_sum(energies))
            full_power_norm = zero + encoding.full_power_norm(norm, self.grid.entries)
            is_clipped = norm > full_power_norm
            factor = tf.where(is_clipped, weight * full_power_norm / norm, weight)
            # An infinite update must not be clipped to nothing.
            factor = tf.where(tf.math.is_finite(norm), factor, zero + math.nan)
            reach = tf.abs(weight) * full_power_norm * inverse_weight
            energy = tf.square(factor) * tf.reduce_sum(power * energies)
            if encoding.is_adaptive and self._transceiver.control.limits_each_round:
                reach = tf.sqrt(energy)
        factor, reach, energy = (tf.where(is_active, x, zero) for x in (factor, reach, energy))
        counts = collections.OrderedDict(
            energy=energy,
            active=tf.cast(is_active, tf.int32),
            clipped=tf.cast(is_active & is_clipped, tf.int32),
        )
        signal = self.medium.propagate(message, path, factor)
        return Transmission(signal, tf.where(is_sent, weight, zero), reach, counts)

    def receive(
        self,
        sums: Sequence[tf.Tensor],
        total_weights: tf.Tensor,
        combiner: tf.Tensor,
        reach: tf.Tensor,
        interference: tf.Tensor | None,
        seed: randomness.Seed,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """At the server: the aggregate without noise, and its noise, each as a pair on the grid.

        Args:
          sums: Of the devices' signals.
          total_weights: [M], or a scalar. What to divide by.
          combiner: From `plan`.
          reach: R.
          interference: `interference_size` samples.
          seed: For thermal noise.
        """
        budget, combiner = self._channel.budget, signals.to_complex(combiner)
        signal = tf.math.divide_no_nan(self.medium.detect(sums, combiner), total_weights)
        if budget is None:
            if interference is None:
                return signal, tf.zeros_like(signal)
            return signal, tf.transpose(tf.reshape(interference, [*signal.shape[1:], 2]), [2, 0, 1])

        # The filters are orthonormal, so white noise stays white behind them, scaled by ‖m‖.
        thermal = stable.sample_gaussian_pairs(
            self.grid.channel_uses, seed, budget.noise_power**0.5 / 2
        )
        length = tf.sqrt(tf.reduce_sum(signals.power(combiner), 1))
        noise = tf.reshape(thermal, self.grid.shape) * length
        if interference is not None:
            samples = (
                tf.cast(randomness.stored(interference), tf.float32) * budget.interference_gain
            )
            samples = tf.clip_by_value(samples, -_LARGEST_NOISE, _LARGEST_NOISE)
            shape = [self._channel.antennas, self.medium.channel_uses, 2]
            real, imaginary = tf.unstack(tf.reshape(samples, shape), axis=2)
            noise += self.medium.filter(real, imaginary, combiner)
        scale = reach / math.sqrt(max(self.grid.channel_uses, 1))
        return signal, tf.cast(noise, self._dtype) * tf.math.divide_no_nan(scale, total_weights)

    def full_power_uses(self, energy: tf.Tensor, reach: tf.Tensor) -> tf.Tensor:
        """The cohort's transmit energy, counted in channel uses at full power."""
        return tf.math.divide_no_nan(energy, tf.square(reach)) * float(self.medium.channel_uses)
