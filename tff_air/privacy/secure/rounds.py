"""What the protocol and its compiled model have in common: the link, and a round's cohort."""

import collections
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_air import radio
from tff_air.files import stored_defaults
from tff_air.privacy.secure import soundness
from tff_air.privacy.secure.sharing import Sharing
from tff_air.radio import checks, modular, randomness
from tff_air.radio.network import Network, Roll

MAX_ENTRIES = 2**26


class Cohort(NamedTuple):
    """A round's devices.

    Attributes:
      ring: The int32 rows of the members in ring order, followed by the other rows.
      members: How many were scheduled, and so exchange keys.
      plan: Which of them transmit, and how they arrive.
    """

    ring: tf.Tensor
    members: tf.Tensor
    plan: modular.Plan


def checked_settings(
    channel: radio.Channel, scheme: radio.ModularScheme | None, sharing: Sharing | None
) -> tuple[radio.ModularScheme, Sharing]:
    """The scheme and the sharing, or their defaults. Refuses a channel that they do not fit."""
    checks.check_part("channel", channel, radio.Channel, "Channel()", optional=False)
    checks.check_part("scheme", scheme, radio.ModularScheme, "ModularScheme()")
    if not isinstance(sharing, Sharing | None):
        raise TypeError(f"`sharing` must be None or a `privacy.Sharing`, found {sharing!r}.")
    scheme = scheme or radio.ModularScheme()
    scheme.check(channel)
    return scheme, stored_defaults.apply_overrides(sharing or Sharing())


def check_integer_range(lower_bound: int, upper_bound: int) -> None:
    limit = 2**61
    checks.check_count("lower_bound", lower_bound, -limit, limit)
    checks.check_count("upper_bound", upper_bound, lower_bound + 1, limit)


def check_sum_fits(dtype: np.dtype, devices: int, bounds: tuple[int, int]) -> None:
    limits, (least, most) = np.iinfo(dtype), (devices * int(bound) for bound in bounds)
    if least < limits.min or most > limits.max:
        raise ValueError(
            f"The sum of {devices:,} devices may be from {least:,} to {most:,}, which {dtype} "
            "cannot hold. Use a wider dtype, narrower bounds or a smaller `max_devices`."
        )


class MaskedLink:
    """Sums of `entries` integers from `low` to `high`, over at most `capacity` devices."""

    def __init__(
        self,
        network: Network,
        scheme: radio.ModularScheme,
        sharing: Sharing,
        entries: int,
        capacity: int,
        bounds: tuple[int, int],
    ) -> None:
        low, high = map(int, bounds)
        if entries > MAX_ENTRIES:
            raise ValueError(
                f"A masked sum has at most {MAX_ENTRIES:,} entries, found {entries:,}."
            )
        self.network, self.scheme, self.sharing = network, scheme, sharing
        self.entries, self._capacity, self._low = entries, capacity, low
        self.code = scheme.code(entries, capacity, high - low)
        self.air = modular.ModularLink(network.channel, scheme, self.code, entries)
        if not scheme.allow_unsound:
            with randomness.eagerly():
                soundness.check(self.air, sharing, capacity)

    def start(self, state: Any, roll: Roll, seeds: Any) -> tuple[Cohort, Any]:
        """Draws the channel and the ring. Also gives the devices' next state."""
        realization, scheduled, state = self.network.start_round(
            state, roll, seeds["fading"], seeds["scheduling"]
        )
        ring_seed, dropout_seed = tf.unstack(randomness.split_seed(seeds["interference"], 2))
        members = tf.reduce_sum(tf.cast(scheduled, tf.int32))
        message = "The round has more clients than the modulus holds. Give a larger `max_devices`."
        fits = tf.cast(members, tf.float32) <= float(self._capacity)
        with tf.control_dependencies([tf.debugging.Assert(fits, [message])]):
            members = tf.identity(members)
        lots = tf.where(scheduled, randomness.sample_uniform(scheduled.shape, ring_seed), 0.0)
        plan = self.air.plan(realization, scheduled[:, None], dropout_seed)
        plan = modular.Plan(*(each[..., 0] for each in plan))
        return Cohort(tf.math.top_k(lots, lots.shape[0]).indices, members, plan), state

    def unwrap(self, residues: tf.Tensor, summed: tf.Tensor) -> tf.Tensor:
        """The sums over `summed` devices that leave these int64 residues, as a vector."""
        least = tf.cast(summed, tf.int64) * self._low
        above = tf.bitwise.bitwise_and(residues - least, 2**self.code.word_bits - 1)
        return tf.reshape(above + least, [-1])[: self.entries]

    def outcome(
        self, cohort: Cohort, summed: tf.Tensor, blocks_sent: tf.Tensor
    ) -> collections.OrderedDict:
        """What became of a round that released the sum over `summed` devices, or none at 0."""
        return collections.OrderedDict(
            summed_devices=summed,
            lost_devices=cohort.members - summed,
            abandoned_rounds=tf.cast(tf.equal(summed, 0), tf.int32),
            repeated_blocks=tf.maximum(blocks_sent - self.air.blocks, 0),
            spreading=tf.cast(cohort.plan.spreading, tf.int32),
        )
