"""Rounds a vector to a few bits an entry."""

import dataclasses

import tensorflow as tf

from tff_air.radio import checks, signals


@dataclasses.dataclass(frozen=True)
class Quantizer:
    """Gives each block 2^bits − 1 evenly spaced levels, from −s through 0 to s.

    The scale s is the largest magnitude in the block. An entry's code is the number of its level,
    counted from the middle.
    """

    bits: int
    block_size: int

    def __post_init__(self) -> None:
        checks.check_count("bits", self.bits, minimum=2, maximum=16)
        checks.check_count("block_size", self.block_size)

    @property
    def largest_code(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def encode(
        self, vector: tf.Tensor, draws: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The codes, as whole floats, and each block's scale. A non-finite entry counts as 0.

        Args:
          vector: What to round.
          draws: One from (0, 1] for each entry, which makes the rounding unbiased. Without them
            an entry goes to the nearest level.
        """
        blocks = self._blocks(tf.where(tf.math.is_finite(vector), vector, 0))
        scales = tf.reduce_max(tf.abs(blocks), 1, keepdims=True)
        exact = tf.reshape(tf.math.divide_no_nan(blocks, scales), [-1])[: vector.shape[0]]
        exact *= self.largest_code
        if draws is None:
            return tf.round(exact), scales
        below = tf.floor(exact)
        return below + tf.cast(tf.cast(draws, exact.dtype) <= exact - below, exact.dtype), scales

    def decode(self, codes: tf.Tensor, scales: tf.Tensor, original: tf.Tensor) -> tf.Tensor:
        """The levels. What was not finite in `original` stays so, and divergence is not hidden."""
        levels = tf.reshape(self._blocks(codes) / self.largest_code * scales, [-1])
        return tf.where(tf.math.is_finite(original), levels[: codes.shape[0]], original)

    def _blocks(self, vector: tf.Tensor) -> tf.Tensor:
        size = min(self.block_size, vector.shape[0])
        padded = signals.concatenate([vector], vector.dtype, -vector.shape[0] % size)
        return tf.reshape(padded, [-1, size])
