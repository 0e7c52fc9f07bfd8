"""What a device adds to the sum in the air, and what the receiver's filters make of that sum.

Each medium has a table with a row for each device, worked out once at the server. Sums hold
real tensors only, so that any inner sum factory can take them.
"""

import abc
import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tff_air.radio import signals, waveforms

_times = tf.math.multiply_no_nan


@dataclasses.dataclass(frozen=True)
class Medium(abc.ABC):
    """Carries the entries of `grid`, in `dtype`."""

    grid: signals.Grid
    dtype: tf.DType

    @property
    @abc.abstractmethod
    def channel_uses(self) -> int: ...

    @property
    @abc.abstractmethod
    def signal_shapes(self) -> list[Sequence[int]]:
        """Of what `propagate` returns."""

    @abc.abstractmethod
    def table(self, gains: tf.Tensor, amplitudes: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        """Complex [N, ...], from gains [N, M, A], amplitudes [N, M] and a combiner [M, A]."""

    @abc.abstractmethod
    def propagate(self, tensors: Sequence[tf.Tensor], row: tf.Tensor, factor: tf.Tensor) -> list:
        """A device's signal, from its row of the table as a pair. A factor of 0 is silence."""

    @abc.abstractmethod
    def detect(self, sums: Sequence[tf.Tensor], combiner: tf.Tensor) -> tf.Tensor:
        """The summed signals as a pair on the grid."""

    @abc.abstractmethod
    def filter(self, real: tf.Tensor, imaginary: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        """The same for the [A, channel uses] samples that the antennas pick up besides."""


@dataclasses.dataclass(frozen=True)
class Symbols(Medium):
    """The vector model: each symbol is multiplied by its device's gain c on its subcarrier.

    Pairing up a device's entries would cost more than all the rest. So the sum holds Σ Re(c) x and
    Σ Im(c) x tensor by tensor, and the server turns the second by a right angle.

    Attributes:
      is_real: Whether every c is, so that the second sum is not needed.
    """

    is_real: bool

    @property
    def channel_uses(self) -> int:
        return self.grid.channel_uses

    @property
    def signal_shapes(self) -> list[Sequence[int]]:
        return self.grid.folded_shapes * (1 if self.is_real else 2)

    def table(self, gains: tf.Tensor, amplitudes: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.math.conj(combiner) * gains, 2) * amplitudes

    def propagate(self, tensors: Sequence[tf.Tensor], row: tf.Tensor, factor: tf.Tensor) -> list:
        parts = tf.unstack(_times(factor, row))[: 1 if self.is_real else 2]
        return [
            _times(tensor, gains)
            for part in parts
            for tensor, gains in zip(self.grid.fold(tensors), self.grid.align(part), strict=True)
        ]

    def detect(self, sums: Sequence[tf.Tensor], combiner: tf.Tensor) -> tf.Tensor:
        count = len(self.grid.shapes)
        straight = self.grid.fill(self.grid.unfold(sums[:count]), self.dtype)
        if self.is_real:
            return straight
        real, imaginary = tf.unstack(self.grid.fill(self.grid.unfold(sums[count:]), self.dtype))
        return straight + tf.stack([-imaginary, real])

    def filter(self, real: tf.Tensor, imaginary: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        shape = [real.shape[0], *self.grid.shape[1:]]
        real, imaginary = tf.reshape(real, shape), tf.reshape(imaginary, shape)
        cosine, sine = tf.unstack(signals.as_pair(tf.transpose(combiner))[:, :, None])
        turned = real * cosine + imaginary * sine, imaginary * cosine - real * sine
        return tf.stack([tf.reduce_sum(part, 0) for part in turned])


@dataclasses.dataclass(frozen=True)
class TimeSamples(Medium):
    """Each device's waveform passes through its own echoes, and the waveforms add up."""

    waveform: waveforms.Ofdm

    @property
    def channel_uses(self) -> int:
        return self.grid.symbols * (self.grid.subcarriers + self.waveform.cyclic_prefix)

    @property
    def signal_shapes(self) -> list[Sequence[int]]:
        return [[2, self.channel_uses]]

    def table(self, gains: tf.Tensor, amplitudes: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        return tf.stack([amplitudes, tf.signal.ifft(gains[:, :, 0])], 1)

    def propagate(self, tensors: Sequence[tf.Tensor], row: tf.Tensor, factor: tf.Tensor) -> list:
        # Single precision, as the gains have. TensorFlow 2.14 compiles no other FFT.
        amplitudes, echoes = tf.unstack(signals.to_complex(tf.cast(row, tf.float32)))
        symbols = tf.cast(_times(self.grid.fill(tensors, self.dtype), factor), tf.float32)
        samples = self.waveform.modulate(signals.to_complex(symbols) * amplitudes)
        return [tf.cast(signals.as_pair(waveforms.convolve(samples, echoes)), self.dtype)]

    def detect(self, sums: Sequence[tf.Tensor], combiner: tf.Tensor) -> tf.Tensor:
        real, imaginary = tf.split(tf.cast(sums[0], tf.float32), 2)
        return tf.cast(self.filter(real, imaginary, combiner), self.dtype)

    def filter(self, real: tf.Tensor, imaginary: tf.Tensor, combiner: tf.Tensor) -> tf.Tensor:
        symbols = self.waveform.demodulate(tf.complex(real[0], imaginary[0]), self.grid.subcarriers)
        return signals.as_pair(symbols * tf.math.conj(combiner[:, 0]))
