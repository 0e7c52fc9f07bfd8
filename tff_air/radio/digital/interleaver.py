"""Deals the bits of floats out to symbols, so that no fade takes two bits of one float."""

import dataclasses
import functools
import operator

import numpy as np
import tensorflow as tf

from tff_air.radio import randomness
from tff_air.radio.digital import words
from tff_air.radio.digital.constellation import Constellation
from tff_air.radio.digital.words import WORD_BITS

BIT_MAPPINGS = ("uniform", "importance")
TOP_EXPONENT_BIT = 30
# The sign, the exponent, the fraction, and last the bit that the receiver knows to be 0.
_BY_IMPORTANCE = (31, *range(29, -1, -1), TOP_EXPONENT_BIT)


@dataclasses.dataclass(frozen=True)
class Interleaver:
    """A block interleaver for 32-bit words.

    With m bits in a symbol, each group of m neighbouring words fills 32 symbols, and gives each of
    them one bit of each word. The first symbols of all groups are sent, then the second ones, and
    so on. So the bits of a word are as many symbols apart as there are groups.

    Attributes:
      constellation: What the labels are for.
      bit_mapping: With "uniform", each of a float's 32 bits takes every position of a label equally
        often. With "importance", the sign and the exponent take the strongest positions, and the
        end of the fraction and the top exponent bit take the weakest.
    """

    constellation: Constellation = dataclasses.field(default_factory=Constellation)
    bit_mapping: str = "uniform"

    def __post_init__(self) -> None:
        if not isinstance(self.constellation, Constellation):
            raise TypeError(
                f"`constellation` must be a `Constellation`, found {self.constellation!r}."
            )
        if self.bit_mapping not in BIT_MAPPINGS:
            raise ValueError(
                f"`bit_mapping` must be {' or '.join(BIT_MAPPINGS)}, found {self.bit_mapping!r}."
            )

    def groups(self, size: int) -> int:
        """How many groups `size` words make. Zeros fill up the last."""
        return -(-size // self.constellation.bits_per_symbol)

    def interleave(self, bits: tf.Tensor) -> tf.Tensor:
        """Turns int32[size] words into int32[32, groups] labels, which are sent row by row."""
        width, size = self.constellation.bits_per_symbol, bits.shape[0]
        groups = self.groups(size)
        members = tf.reshape(tf.pad(bits, [[0, groups * width - size]]), [groups, width])
        in_word, in_label = self._places()
        return _move_bits(
            randomness.stored(tf.transpose(members)),
            tf.constant(in_word.T),
            tf.constant(in_label.T),
        )

    def deinterleave(self, labels: tf.Tensor, size: int) -> tf.Tensor:
        """The first `size` of the words that `interleave` made these labels from."""
        in_word, in_label = self._places()
        members = randomness.stored(_move_bits(labels, tf.constant(in_label), tf.constant(in_word)))
        return tf.reshape(tf.transpose(members), [-1])[:size]

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """For each symbol and word of a group: which bit of the word is which bit of the label."""
        width = self.constellation.bits_per_symbol
        symbol, member = np.indices([WORD_BITS, width], np.int32)
        in_label = (symbol + member) % width
        if self.bit_mapping == "uniform":
            return symbol, in_label
        strength = in_label % self.constellation.bits_per_axis
        rank = np.argsort(-strength, axis=0, kind="stable").argsort(axis=0)
        return np.array(_BY_IMPORTANCE, np.int32)[rank], in_label


@randomness.kernel
def _move_bits(rows: tf.Tensor, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Bit `source[i, j]` of row i becomes bit `target[i, j]` of the result's row j."""
    moved = (
        tf.bitwise.left_shift(words.field(row, start, 1), end)
        for row, start, end in zip(
            *map(tf.unstack, (rows, source[..., None], target[..., None])), strict=True
        )
    )
    return functools.reduce(operator.or_, moved)
