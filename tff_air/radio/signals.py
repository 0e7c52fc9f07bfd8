"""Complex signals, and the grid of channel uses on which a model's entries travel.

States and sums hold a complex tensor as a *pair*: its real and imaginary parts, stacked first.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf


def as_pair(signal: tf.Tensor | np.ndarray) -> tf.Tensor:
    if isinstance(signal, np.ndarray):
        return tf.constant(np.stack([signal.real, signal.imag]), tf.float32)
    return tf.stack([tf.math.real(signal), tf.math.imag(signal)])


def to_complex(pair: tf.Tensor) -> tf.Tensor:
    return tf.complex(*tf.unstack(pair, 2))


def power(signal: tf.Tensor) -> tf.Tensor:
    """|signal|²."""
    return tf.square(tf.math.real(signal)) + tf.square(tf.math.imag(signal))


def scaled(signal: tf.Tensor, factor: tf.Tensor | float) -> tf.Tensor:
    """A complex signal times a real factor."""
    return tf.complex(tf.math.real(signal) * factor, tf.math.imag(signal) * factor)


def concatenate(tensors: Sequence[tf.Tensor], dtype: tf.DType, padding: int = 0) -> tf.Tensor:
    """The tensors' entries as one vector, followed by `padding` zeros."""
    pieces = [tf.reshape(tf.cast(tensor, dtype), [-1]) for tensor in tensors]
    if padding or not pieces:
        pieces.append(tf.zeros([padding], dtype))
    return tf.concat(pieces, 0)


def split(vector: tf.Tensor, shapes: Sequence[Sequence[int]]) -> list[tf.Tensor]:
    """Undoes `concatenate`, and drops any padding."""
    sizes = [math.prod(shape) for shape in shapes]
    *pieces, _ = tf.split(vector, [*sizes, vector.shape[0] - sum(sizes)])
    return [tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]


@dataclasses.dataclass(frozen=True)
class Grid:
    """A value's entries as the pair [2, symbols, subcarriers], padded with zeros.

    The first half of the entries are the real parts, and entry k is on subcarrier k mod M.
    """

    shapes: Sequence[Sequence[int]]
    subcarriers: int = 1

    @property
    def entries(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes)

    @property
    def symbols(self) -> int:
        return -(-self.entries // (2 * self.subcarriers))

    @property
    def channel_uses(self) -> int:
        return self.symbols * self.subcarriers

    @property
    def shape(self) -> list[int]:
        return [2, self.symbols, self.subcarriers]

    def fill(self, tensors: Sequence[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
        padding = 2 * self.channel_uses - self.entries
        return tf.reshape(concatenate(tensors, dtype, padding), self.shape)

    def read(self, pair: tf.Tensor) -> list[tf.Tensor]:
        return split(tf.reshape(pair, [-1]), self.shapes)

    @property
    def folded_shapes(self) -> list[Sequence[int]]:
        """Of what `fold` returns."""
        if self.subcarriers == 1:
            return list(self.shapes)
        return [
            [-(-math.prod(shape) // self.subcarriers), self.subcarriers] for shape in self.shapes
        ]

    def fold(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Each tensor by itself, so that its entries on one subcarrier share a column."""
        if self.subcarriers == 1:
            return list(tensors)
        return [
            tf.reshape(concatenate([x], x.dtype, math.prod(shape) - x.shape.num_elements()), shape)
            for x, shape in zip(tensors, self.folded_shapes, strict=True)
        ]

    def unfold(self, folded: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(folded, self.shapes, strict=True)
        return [split(tf.reshape(x, [-1]), [shape])[0] for x, shape in pairs]

    def align(self, values: tf.Tensor) -> list[tf.Tensor]:
        """One value for each subcarrier, as each folded tensor's columns meet them."""
        if self.subcarriers == 1:
            return [values[0]] * len(self.shapes)
        return [tf.concat([values[first:], values[:first]], 0) for first in self._first_subcarriers]

    def energies(self, tensors: Sequence[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
        """The sum of squares on each subcarrier."""
        total = tf.zeros([self.subcarriers], dtype)
        for folded, first in zip(self.fold(tensors), self._first_subcarriers, strict=True):
            if self.subcarriers == 1:
                total += 2 * tf.nn.l2_loss(folded)
            else:
                total += tf.roll(tf.reduce_sum(tf.square(folded), 0), first, 0)
        return total

    @property
    def _first_subcarriers(self) -> list[int]:
        starts = np.cumsum([0, *map(math.prod, self.shapes)])[:-1]
        return (starts % self.subcarriers).tolist()
