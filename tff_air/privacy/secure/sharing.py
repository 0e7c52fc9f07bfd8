"""Who shares secrets with whom, when a round can be recovered, and the bytes that this takes.

A round's members stand in a ring, in random order. A member's secrets are held by itself and by
its nearest neighbours on both sides, and it agrees on a mask with each of those.
"""

import collections
import dataclasses
from typing import NamedTuple

import tensorflow as tf

from tff_air.radio import checks, modular_code

PUBLIC_KEY_BYTES, SECRET_BYTES, TAG_BYTES = 32, 16, 16
SEALED_SHARES_BYTES = 2 * SECRET_BYTES + TAG_BYTES
_DEFAULT_MIN_SURVIVORS = 3
_NEIGHBOURS_PER_DOUBLING = 4


class Quorum(NamedTuple):
    """How many hold a share of each secret, and how many shares give it away."""

    holders: tf.Tensor
    threshold: tf.Tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sharing:
    """How secrets are shared, so that the masks of dropouts can be removed.

    Attributes:
      neighbours: Of each member, an even number. By default 4⌈log₂ N⌉ for N members. With N − 1
        or more, everybody shares with everybody.
      threshold: A secret takes more than this share of its holders, from 0.5 to 1. At 1 it takes
        them all.
      min_survivors: No sum over fewer devices is released. By default 3, because at 2 each device
        can compute the value of the other from the sum.
    """

    neighbours: int | None = None
    threshold: float = 0.5
    min_survivors: int | None = None

    def __post_init__(self) -> None:
        if self.neighbours is not None:
            checks.check_count("neighbours", self.neighbours, 2, modular_code.MAX_DEVICES)
            if self.neighbours % 2:
                raise ValueError(f"`neighbours` must be even, found {self.neighbours}.")
        checks.check_number("threshold", self.threshold, 0.5, 1)
        checks.check_count("min_survivors", self.required_survivors, minimum=2)

    @property
    def required_survivors(self) -> int:
        """`min_survivors`, or its default."""
        return _DEFAULT_MIN_SURVIVORS if self.min_survivors is None else self.min_survivors

    def quorum(self, members: tf.Tensor) -> Quorum:
        """For an int32 number of members."""
        powers = tf.constant([2**n for n in range(modular_code.MAX_DEVICES.bit_length())])
        doublings = tf.reduce_sum(tf.cast(members > powers, tf.int32))
        holders = tf.minimum((self.neighbours or _NEIGHBOURS_PER_DOUBLING * doublings) + 1, members)
        share = tf.cast(holders, tf.float64) * float(self.threshold)
        threshold = tf.cast(tf.floor(share + 1e-9), tf.int32) + 1
        # A gap that no mask spans could cut the survivors in two, and reveal each part's sum. A
        # member beside such a gap keeps at most half of its neighbours, and itself.
        least = tf.where(holders < members, holders // 2 + 2, 0)
        return Quorum(holders, tf.minimum(tf.maximum(threshold, least), holders))

    def is_recoverable(self, survives: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        """Whether enough holders of every secret are left.

        Args:
          survives: bool[rows, ...], in ring order, and false beyond the members.
          members: How many rows are in the ring.
        """
        holders, threshold = self.quorum(members)
        alive = tf.cast(survives, tf.int32)
        before, total = tf.cumsum(alive, exclusive=True), tf.reduce_sum(alive, 0)
        ring = tf.maximum(members, 1)

        def alive_before(place: tf.Tensor) -> tf.Tensor:
            laps = tf.reshape(place // ring, [-1] + [1] * total.shape.rank)
            return tf.gather(before, place % ring) + laps * total

        first = tf.range(alive.shape[0]) - holders // 2
        fewest = tf.reduce_min(alive_before(first + holders) - alive_before(first), 0)
        return (fewest >= threshold) & (total >= self.required_survivors)


def traffic(
    members: tf.Tensor, holders: tf.Tensor, asked: tf.Tensor, repeats: tf.Tensor, blocks: int
) -> collections.OrderedDict:
    """The bytes of a round's messages, up and down.

    Args:
      members: Those that exchange keys and shares.
      holders: Of each secret.
      asked: The survivors that are asked for their shares, and answer.
      repeats: How often the server asks for damaged blocks.
      blocks: How many there are in all.
    """
    members, holders, asked, repeats = (
        tf.cast(count, tf.int64) for count in (members, holders, asked, repeats)
    )
    return collections.OrderedDict(
        key_bytes=members * holders * (2 * PUBLIC_KEY_BYTES),
        share_bytes=members * (holders - 1) * (2 * SEALED_SHARES_BYTES),
        request_bytes=repeats * -(-blocks // 8),
        recovery_bytes=asked * ((holders + 7) // 8 + holders * SECRET_BYTES),
    )
