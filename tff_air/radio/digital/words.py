"""Arithmetic on 32-bit words, in forms that XLA vectorises on a CPU."""

import functools
import math
import operator
from collections.abc import Sequence

import tensorflow as tf

from tff_air.radio import randomness, stable

WORD_BITS = 32

_ROUNDS = 13
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
_KEY_PARITY = 0x1BD11BDA


def field(word: tf.Tensor, start: int | tf.Tensor, width: int) -> tf.Tensor:
    """`width` bits of an int32, from bit `start` upwards."""
    return tf.bitwise.right_shift(word, start) & (2**width - 1)


def count_ones(words: tf.Tensor) -> tf.Tensor:
    """How many bits of an int32 tensor are set, as an int64 scalar."""
    masks = (0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF)
    for step, mask in enumerate(masks):
        words = (words & mask) + (tf.bitwise.right_shift(words, 2**step) & mask)
    return tf.reduce_sum(tf.cast(words, tf.int64))


def draw(shape: Sequence[int], seed: tf.Tensor) -> list[tf.Tensor]:
    """Four int32 tensors of random bits, from Threefry-4x32-13 (Salmon and others, SC 2011).

    The 64-bit words of `randomness.threefry` halve the vector width of the whole loop that they
    are fused into. That loop is nearly all of a digital round's time.
    """
    *leading, columns = shape or [1]
    row = tf.reshape(tf.range(math.prod(leading)), [*leading, 1])
    keys = [
        tf.cast(half, tf.uint32)
        for key in tf.unstack(tf.cast(seed, tf.uint64), 2)
        for half in (key, tf.bitwise.right_shift(key, WORD_BITS))
    ]
    keys.append(functools.reduce(operator.xor, keys) ^ _KEY_PARITY)
    counter = [tf.cast(index, tf.uint32) for index in (tf.range(columns), row, 0, 0)]
    state = list(map(operator.add, counter, keys))
    for step in range(_ROUNDS):
        pairs = ((0, 3), (2, 1)) if step % 2 else ((0, 1), (2, 3))
        for (i, j), turn in zip(pairs, _ROTATIONS[step % len(_ROTATIONS)], strict=True):
            state[i] += state[j]
            wrapped = tf.bitwise.right_shift(state[j], WORD_BITS - turn)
            state[j] = (tf.bitwise.left_shift(state[j], turn) | wrapped) ^ state[i]
        if step % 4 == 3:
            injection = step // 4 + 1
            state = [word + keys[(injection + i) % 5] for i, word in enumerate(state)]
            state[3] += injection
    return [tf.reshape(tf.cast(word, tf.int32), shape) for word in state]


@randomness.kernel
def random_word(shape: tuple[int, ...], seed: tf.Tensor) -> tf.Tensor:
    return draw(shape, seed)[0]


def uniform(word: tf.Tensor, start: int = 0) -> tf.Tensor:
    """A float32 in (0, 1] from bits `start` to 30. Near 0 it keeps every one of them."""
    width = WORD_BITS - 1 - start
    return (tf.cast(field(word, start, width), tf.float32) + 0.5) * 2.0**-width


def gaussian_radius(word: tf.Tensor) -> tf.Tensor:
    """The modulus of a CN(0, 1) draw."""
    return tf.sqrt(tf.abs(tf.math.log(uniform(word))))


def direction(right_angles: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The cosine and the sine of an angle in the first quadrant."""
    return stable.quarter_sine(1 - right_angles), stable.quarter_sine(right_angles)


def phasor(word: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The cosine and the sine of a uniform angle."""
    cosine, sine = direction(uniform(word, start=1))
    return tf.where(word < 0, -cosine, cosine), tf.where(tf.equal(word & 1, 1), -sine, sine)
