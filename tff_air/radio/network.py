"""A population of devices on a channel: what lasts of them, and who gets a turn."""

import collections
import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from tff_air.radio import signals
from tff_air.radio.channel import MAX_GAINS, Channel, Realization
from tff_air.radio.scheduling import Candidates, Scheduler


class Roll(NamedTuple):
    """A round's cohort, padded to a fixed number of rows."""

    devices: tf.Tensor  # int32 ids, which are all 0 where none are known
    present: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Network:
    """What the analog and the digital uplink have in common."""

    channel: Channel
    scheduler: Scheduler | None

    @property
    def lasting_parts(self) -> list[Any]:
        """The parts that remember devices, and so need their ids."""
        return self.channel.lasting_parts + [self.scheduler] * self._keeps_ages

    @property
    def _keeps_ages(self) -> bool:
        return self.scheduler is not None and self.scheduler.has_memory

    def initialize(self, num_devices: int, seed: tf.Tensor) -> Any:
        if self._keeps_ages and num_devices > MAX_GAINS:
            raise ValueError(f"Ages are kept for {MAX_GAINS:,} devices, found {num_devices:,}.")
        return collections.OrderedDict(
            channel=self.channel.initialize(num_devices, seed),
            ages=tf.zeros([num_devices], tf.int32) if self._keeps_ages else (),
        )

    def start_round(
        self, state: Any, roll: Roll, channel_seed: tf.Tensor, scheduling_seed: tf.Tensor
    ) -> tuple[Realization, tf.Tensor, Any]:
        """The round's channel, which rows are scheduled, and the next state."""
        realization, channel_state = self.channel.draw(state["channel"], roll.devices, channel_seed)
        scheduled, ages = roll.present, state["ages"]
        if self.scheduler is not None:
            candidates = Candidates(
                roll.present,
                tf.reduce_mean(signals.power(realization.known.direct), [1, 2]),
                tf.gather(ages, roll.devices) if self._keeps_ages else None,
            )
            scheduled &= self.scheduler.select(candidates, scheduling_seed)
        if self._keeps_ages:
            # An unused turn counts too, or devices in a lasting fade would hold them all.
            ceilings = tf.where(scheduled, 0, tf.int32.max)
            ages = tf.tensor_scatter_nd_min(ages + 1, roll.devices[:, None], ceilings)
        return realization, scheduled, collections.OrderedDict(channel=channel_state, ages=ages)
