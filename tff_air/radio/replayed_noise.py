"""Interference that is played from a recording."""

import dataclasses

import numpy as np
import tensorflow as tf

from tff_air.radio import checks, estimation, randomness, stable
from tff_air.radio.interference import InterferenceWithMemory, State

# The recording is a constant in TensorFlow's graph, and TFF copies a graph several times.
MAX_REALS = 2**25


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ReplayedNoise(InterferenceWithMemory):
    """Plays a recording: each round goes on where the last stopped, and the end wraps around.

    The seed chooses where the first round starts.

    Attributes:
      samples: A vector, real or complex. A complex sample is one channel use: I, then Q.
      scale: By default the samples are played as they are. Otherwise their offset is removed, and
        they are multiplied so that `estimate_stable` would find this scale.
    """

    samples: np.ndarray
    scale: float | None = None

    def __post_init__(self) -> None:
        samples = estimation.as_samples(self.samples)
        if samples.size == 0 or samples.size not in samples.shape:
            raise ValueError(f"`samples` must be one vector, found the shape {samples.shape}.")
        samples = samples.flatten()
        samples.flags.writeable = False
        object.__setattr__(self, "samples", samples)
        if samples.view(np.float64).size > MAX_REALS:
            raise ValueError(
                f"`samples` may hold {MAX_REALS:,} real numbers, found "
                f"{samples.view(np.float64).size:,}. Play a part of the recording."
            )
        if self.scale is not None:
            checks.check_number("scale", self.scale, 0)
            fit = estimation.estimate_stable(samples)
            samples = (samples - fit.location) * (float(self.scale) / fit.scale)
        vars(self)["_reals"] = samples.view(np.float64)

    def __repr__(self) -> str:
        kind = "complex" if np.iscomplexobj(self.samples) else "real"
        return f"ReplayedNoise({len(self.samples):,} {kind} samples, scale={self.scale})"

    def initialize(self, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32) -> State:
        """The index of the next sample."""
        word, _ = randomness.random_words([], seed)
        return tf.cast(tf.bitwise.right_shift(word, 1), tf.int64) % len(self.samples)

    def draw(
        self, state: State, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32
    ) -> tuple[tf.Tensor, State]:
        dtype, reals = stable.as_float_dtype(dtype), vars(self)["_reals"]
        width = len(reals) // len(self.samples)
        recording = tf.constant(np.clip(reals, dtype.min, dtype.max).astype(dtype.as_numpy_dtype))
        # A slice would make XLA compile anew for each start.
        samples = tf.gather(
            recording, (state * width + tf.range(size, dtype=tf.int64)) % len(reals)
        )
        played = (size + width - 1) // width
        return samples, (state + played) % len(self.samples)
