"""Square QAM with a Gray map, and its maximum-likelihood detector."""

import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf

from tff_air.radio import randomness

MODULATIONS = {"qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8}


def gray(level: tf.Tensor) -> tf.Tensor:
    """The reflected Gray code. It is linear: gray(a) ^ gray(b) = gray(a ^ b)."""
    return level ^ tf.bitwise.right_shift(level, 1)


def as_symbols(values: tf.Tensor | np.ndarray | complex) -> tf.Tensor:
    return tf.cast(
        values if tf.is_tensor(values) else np.asarray(values, np.complex64), tf.complex64
    )


@dataclasses.dataclass(frozen=True)
class Constellation:
    """QAM at a mean symbol energy of 1.

    A label is an int32 of `bits_per_symbol` bits. Its upper half is the Gray code of the in-phase
    level, counted from the most negative, and its lower half that of the quadrature level. In each
    half the leading bit is the strongest, and the last the weakest.

    Attributes:
      modulation: "qpsk", "16qam", "64qam" or "256qam".
    """

    modulation: str = "qpsk"

    def __post_init__(self) -> None:
        if self.modulation not in tuple(MODULATIONS):
            raise ValueError(
                f"`modulation` must be one of {', '.join(MODULATIONS)}, found {self.modulation!r}."
            )

    @property
    def bits_per_symbol(self) -> int:
        return MODULATIONS[self.modulation]

    @property
    def bits_per_axis(self) -> int:
        return self.bits_per_symbol // 2

    @property
    def levels(self) -> int:
        """How many amplitudes each axis has."""
        return 1 << self.bits_per_axis

    @property
    def spacing(self) -> float:
        """The distance between neighbouring points."""
        return math.sqrt(6 / (self.levels**2 - 1))

    @functools.cached_property
    def points(self) -> np.ndarray:
        """The complex point of each label."""
        with randomness.eagerly():
            return self.modulate(tf.range(self.levels**2)).numpy()

    def modulate(self, labels: tf.Tensor) -> tf.Tensor:
        """Maps int32 labels to complex64 symbols."""
        labels = tf.cast(labels, tf.int32)
        halves = tf.bitwise.right_shift(labels, self.bits_per_axis), labels & (self.levels - 1)
        return tf.complex(*map(self._amplitude, halves))

    def detect(self, received: tf.Tensor, gains: tf.Tensor | complex = 1) -> tf.Tensor:
        """The labels of the points s that minimise |received − gains · s|."""
        received, gains = (as_symbols(x) for x in (received, gains))
        # In real arithmetic, since XLA does not vectorise complex numbers on a CPU.
        (i, q), (a, b) = ((tf.math.real(x), tf.math.imag(x)) for x in (received, gains))
        step = tf.maximum((a * a + b * b) * self.spacing, np.finfo(np.float32).tiny)
        upper, lower = (self._nearest(x / step) for x in (i * a + q * b, q * a - i * b))
        return tf.bitwise.left_shift(upper, self.bits_per_axis) | lower

    def _amplitude(self, code: tf.Tensor) -> tf.Tensor:
        level = code
        for shift in range(1, self.bits_per_axis):
            level ^= tf.bitwise.right_shift(code, shift)
        return (tf.cast(level, tf.float32) - (self.levels - 1) / 2) * self.spacing

    def _nearest(self, steps_from_centre: tf.Tensor) -> tf.Tensor:
        level = steps_from_centre + self.levels / 2
        # An impulse that overflows can give NaN, which this comparison also turns into a level.
        return gray(tf.cast(tf.where(level > 0, tf.minimum(level, self.levels - 1), 0), tf.int32))
