"""An aggregation process's random key, and the seeds that a round takes from it."""

import collections
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import radio, runtime
from tff_air.runtime.entropy import FRESH_ENTROPY_OP_NAME
from tff_air.stack import federated

# A stream's place in this list fixes its draws. Add new ones at the end.
_STREAMS = ("next_key", "fading", "interference", "thermal", "scheduling")


class KeySource:
    """Gives each process that a factory creates its first key.

    With a seed, the key depends on the seed and on the shapes aggregated. So building a process
    again repeats it, while a factory used for both sums of a `tff.aggregators.MeanFactory`
    draws them independently. A scalar value looks just like its weight, so processes for
    scalars that are created one after another are numbered.
    """

    def __init__(self, seed: int | None) -> None:
        if seed is not None:
            if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
                raise TypeError(f"`seed` must be an integer or None, found {seed!r}.")
            if seed < 0:
                raise ValueError(f"`seed` must be at least 0, found {seed}.")
        self._seed = seed
        self._scalars_in_a_row = 0

    def create(
        self, shapes: Sequence[Sequence[int]], earlier_uses: int = 0
    ) -> Callable[[], list[tf.Tensor]]:
        """A TensorFlow function for the first seeds of a process on these shapes.

        They are its key, and the seeds of the first state of its interference and of its devices.
        The last does not depend on the shapes, so that every model meets the same devices.
        The others differ for each number of `earlier_uses` in one learning process.
        """
        scalar = len(shapes) == 1 and len(shapes[0]) == 0
        self._scalars_in_a_row = self._scalars_in_a_row + 1 if scalar else 0
        layout = [number for shape in shapes for number in (len(shape), *shape)]
        layout += [earlier_uses] * bool(earlier_uses)
        own = np.random.SeedSequence(self._seed, spawn_key=[self._scalars_in_a_row, *layout])
        words = [own.generate_state(8), np.random.SeedSequence(self._seed).generate_state(4)]
        # The runtime compiles again for a new integer constant, but not for a new float.
        halves = np.concatenate(words).astype(np.float64).reshape(3, 2, 2)

        def first_seeds() -> list[tf.Tensor]:
            high, low = tf.unstack(tf.cast(tf.constant(halves), tf.int64), axis=1)
            seeds = tf.bitwise.bitwise_or(tf.bitwise.left_shift(high, 32), low)
            if self._seed is None:
                # Each `initialize()` starts another run. The raw op ignores any global seed.
                fresh = tf.raw_ops.RandomUniformInt(
                    shape=[3, 2], minval=0, maxval=tf.int32.max, name=FRESH_ENTROPY_OP_NAME
                )
                seeds = tf.bitwise.bitwise_xor(seeds, tf.cast(fresh, tf.int64))
            return tf.unstack(seeds)

        return first_seeds


def round_seeds(key: federated.Value) -> federated.Value:
    """Splits the server's key into `next_key` and a seed for each of this round's streams."""
    return federated.federated_map(_split, key)


def client_seeds(seed: federated.Value) -> federated.Value:
    """Turns a seed at the server into a different seed at each client."""
    return federated.federated_map(
        _personalise, (federated.federated_broadcast(seed), runtime.client_slots())
    )


def personalise(seed: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """A different seed for each int64 `number`."""
    return tf.bitwise.bitwise_xor(seed, number * tf.constant([0, 1], tf.int64))


# TFF traces these at their first use, and keeps the result for all later processes.
@tff.tensorflow.computation
def _split(key: tf.Tensor) -> Any:
    seeds = tf.unstack(radio.split_seed(key, len(_STREAMS)))
    return collections.OrderedDict(zip(_STREAMS, seeds, strict=True))


_personalise = tff.tensorflow.computation(personalise)
