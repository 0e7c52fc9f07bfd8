"""Stateless random bits that are the same eagerly, under XLA and on TFF's runtime.

The generator is Threefry-2x64-20 (Salmon, Moraes, Dror and Shaw, SC 2011), keyed by the seed.
TensorFlow's own generators will not do: they are single ops that XLA cannot fuse with the
arithmetic after them, and that `tf.vectorized_map` runs once for each client.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tff_air.radio import checks

Seed: TypeAlias = Sequence[int] | np.ndarray | tf.Tensor
Shape: TypeAlias = Sequence[int] | tf.TensorShape | tf.Tensor

_ROUNDS = 20
_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_KEY_PARITY = 0x1BD11BDAA9FC1A22
# The counter's second word keeps the seeds derived from a seed apart from its samples.
_SAMPLES, _SEEDS = 0, 1


def kernel(sampler: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Compiles a sampler, which fuses the generator's many small ops into one loop.

    TFF's own runtime has no XLA, and runs them op by op.
    """
    compiled = tf.function(sampler, jit_compile=True, autograph=False)

    @functools.wraps(sampler)
    def call(*arguments: Any) -> tf.Tensor:
        if tf.executing_eagerly():
            return compiled(*arguments)
        specs = [tf.TensorSpec(a.shape, a.dtype) if tf.is_tensor(a) else a for a in arguments]
        # A trace made inside one of TFF's graphs would keep that graph alive for ever.
        with eagerly():
            concrete = compiled.get_concrete_function(*specs)
        return concrete(*arguments)

    vars(call)["compiled"] = compiled
    return call


def eagerly() -> contextlib.AbstractContextManager:
    """Leaves any graph that is being built, also one that `tf.init_scope` would stay in."""
    return tf.__internal__.eager_context.eager_mode()


def as_seed(seed: Seed) -> tf.Tensor:
    """Checks that `seed` is two integers, and returns them as an int64 tensor."""
    tensor = _integer_vector(seed, length=2)
    if tensor is None:
        raise ValueError(f"`seed` must be two 64-bit integers, found {seed!r}.")
    return tensor


def as_shape(shape: Shape) -> tf.Tensor:
    """Checks that `shape` is a list of sizes, and returns it as an int64 tensor."""
    tensor = _integer_vector(shape, length=None)
    if tensor is None or np.any(checks.known_value(tensor, otherwise=0) < 0):
        raise ValueError(f"`shape` must be a list of sizes, such as [1000], found {shape!r}.")
    return tensor


def _integer_vector(value: Seed | Shape, length: int | None) -> tf.Tensor | None:
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=tf.int64)
    except (TypeError, ValueError):
        return None
    fits = tensor.dtype.is_integer and tensor.shape.is_compatible_with([length])
    return tf.cast(tensor, tf.int64) if fits else None


def split_seed(seed: Seed, count: int) -> tf.Tensor:
    """Derives `count` unrelated seeds, as int64[count, 2]. More of them leave the first alone."""
    words = threefry(as_seed(seed), tf.constant(np.arange(count), tf.uint64), _SEEDS)
    return tf.cast(tf.stack(words, axis=-1), tf.int64)


def random_words(shape: Shape, seed: Seed) -> tuple[tf.Tensor, tf.Tensor]:
    """Two uint64 tensors of random bits. An entry depends on the seed and its flat index only."""
    shape = as_shape(shape)
    return words_at(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), seed)


def words_at(index: tf.Tensor, seed: Seed) -> tuple[tf.Tensor, tf.Tensor]:
    """The entries of `random_words` at these flat indices, at no cost for the others."""
    return threefry(as_seed(seed), tf.cast(index, tf.uint64), _SAMPLES)


def threefry(seed: tf.Tensor, index: tf.Tensor, domain: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Enciphers the counters `(index, domain)` with the key `seed`."""
    bitwise = tf.bitwise
    keys = tf.unstack(tf.cast(seed, tf.uint64), 2)
    keys.append(bitwise.bitwise_xor(bitwise.bitwise_xor(*keys), _KEY_PARITY))
    shifts = [(tf.constant(r, tf.uint64), tf.constant(64 - r, tf.uint64)) for r in _ROTATIONS]
    first, second = index + keys[0], keys[1] + domain
    for step in range(_ROUNDS):
        left, right = shifts[step % len(shifts)]
        first += second
        rotated = bitwise.bitwise_or(
            bitwise.left_shift(second, left), bitwise.right_shift(second, right)
        )
        second = bitwise.bitwise_xor(rotated, first)
        if step % 4 == 3:
            injection = step // 4 + 1
            first += keys[injection % 3]
            second += keys[(injection + 1) % 3] + injection
    return first, second


def uniform(word: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """A uniform draw in (0, 1] from a word's top 62 bits, so it reaches down to 2⁻⁶³."""
    # Two int32 halves, because CPUs without AVX-512 convert wider integers one at a time.
    high = tf.cast(tf.bitwise.right_shift(word, 33), tf.int32)
    low = tf.bitwise.bitwise_and(tf.cast(tf.bitwise.right_shift(word, 2), tf.int32), 2**31 - 1)
    return tf.cast(high, dtype) * 2.0**-31 + (tf.cast(low, dtype) + 0.5) * 2.0**-62


def complement(word: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`1 - uniform(word)`, with full precision where that is small."""
    return uniform(tf.bitwise.invert(word), dtype)


def exponential(word: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """An Exp(1) draw, precise at both ends: from 2⁻⁶³ to 63 ln 2."""
    draw, rest = uniform(word, dtype), complement(word, dtype)
    if dtype == tf.float64:
        return tf.math.log1p(rest / draw)
    # In float32 a short series does as well as log1p, in far less time.
    series = rest * tf.math.polyval([1 / 4, 1 / 3, 1 / 2, 1.0], rest)
    return tf.where(rest < 1 / 32, series, -tf.math.log(draw))


def polar_gaussian(
    radius_word: tf.Tensor, phase_word: tf.Tensor, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    """The modulus and the phase of a CN(0, 1) draw."""
    return tf.sqrt(exponential(radius_word, dtype)), uniform(phase_word, dtype) * (2 * math.pi)


def from_polar(modulus: tf.Tensor | float, phase: tf.Tensor) -> tf.Tensor:
    return tf.complex(modulus * tf.cos(phase), modulus * tf.sin(phase))


def sample_uniform(shape: Shape, seed: Seed) -> tf.Tensor:
    """Independent float32 draws from (0, 1]."""
    return tf.reshape(_uniforms(as_shape(shape), as_seed(seed)), shape)


def sample_complex_normal(shape: Shape, seed: Seed) -> tf.Tensor:
    """Independent complex64 draws from CN(0, 1)."""
    return tf.reshape(_complex_normals(as_shape(shape), as_seed(seed)), shape)


@kernel
def _uniforms(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return uniform(random_words(shape, seed)[0], tf.float32)


@kernel
def _complex_normals(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return from_polar(*polar_gaussian(*random_words(shape, seed), tf.float32))


def stored(tensor: tf.Tensor) -> tf.Tensor:
    """`tensor`, which XLA now has to compute once and keep, and not again for each reader.

    It passes through a loop that never runs, though XLA cannot prove so.
    """
    return tensor if tf.executing_eagerly() else _through_a_loop(tensor)


@kernel
def _through_a_loop(tensor: tf.Tensor) -> tf.Tensor:
    def never(tensor: tf.Tensor) -> tf.Tensor:
        first = tf.cast(tensor[(0,) * tensor.shape.rank], tf.float32)
        return tf.abs(first) < -1

    return tf.while_loop(never, lambda tensor: [-tensor], [tensor])[0]
