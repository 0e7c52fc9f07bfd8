"""A receiver that keeps interference out while training makes progress, and then lets it in."""

import collections
import dataclasses
import math
from typing import Any

import tensorflow as tf

from tff_air import radio
from tff_air.radio import checks, receivers


@dataclasses.dataclass(frozen=True)
class StallController(radio.Receiver):
    """Denoises with `receiver` until training stalls, then passes the aggregate as it came.

    It sees no loss, only its own estimates, which it adds up over windows of rounds. While the
    model travels, one window's sum points the way of the last. At a minimum it undoes the last.
    So training has stalled if the cosine between two successive sums is at most `stall_cosine`.
    After an opening, two new windows must pass before the next.

    It measures `interference_let_in`, 0 or 1, and the latest `progress_cosine`. The receiver's own
    measurements go on during an opening, and say what it would have done.

    Attributes:
      receiver: What is used while training makes progress.
      window_rounds: The length of a window.
      open_rounds: The length of an opening.
      stall_cosine: Raise it to count slow progress as a stall too.
      max_entry: Entries are clipped to this even during an opening. By default they are not.
    """

    receiver: radio.Receiver = dataclasses.field(default_factory=radio.AutoReceiver)
    window_rounds: int = 20
    open_rounds: int = 20
    stall_cosine: float = 0.0
    max_entry: float | None = None

    def __post_init__(self) -> None:
        checks.check_part(
            "receiver", self.receiver, radio.Receiver, "AutoReceiver()", optional=False
        )
        checks.check_count("window_rounds", self.window_rounds, maximum=2**29)
        checks.check_count("open_rounds", self.open_rounds)
        checks.check_number("stall_cosine", self.stall_cosine, -1, 1)
        if self.max_entry is not None:
            checks.check_number("max_entry", self.max_entry, 0, include_low=False)

    def initialize(self, size: int, dtype: tf.DType) -> Any:
        return collections.OrderedDict(
            receiver=self.receiver.initialize(size, dtype),
            window=tf.zeros([size], tf.float64),
            last_window=tf.zeros([size], tf.float64),
            cosine=tf.ones([], tf.float64),
            # Rounds since the last opening ended. During one it counts up to zero.
            clock=tf.zeros([], tf.int32),
        )

    def count_pilots(self, size: int) -> int:
        return self.receiver.count_pilots(size)

    def listen(self, state: Any, pilots: tf.Tensor) -> Any:
        return collections.OrderedDict(
            state, receiver=self.receiver.listen(state["receiver"], pilots)
        )

    def receive(self, state: Any, aggregate: tf.Tensor) -> radio.Reception:
        inner = radio.Reception(*self.receiver.receive(state["receiver"], aggregate))
        is_open, clock = state["clock"] < 0, state["clock"] + 1
        step = tf.cast(receivers.finite_part(inner.estimate), tf.float64)
        window = tf.where(is_open, tf.zeros_like(step), state["window"] + step)
        is_full = tf.equal(clock % self.window_rounds, 0)
        is_judged = is_full & (clock >= 2 * self.window_rounds)
        cosine = tf.where(is_judged, _cosine(window, state["last_window"]), state["cosine"])
        has_stalled = is_judged & (cosine <= float(self.stall_cosine))
        state = collections.OrderedDict(
            receiver=inner.state,
            window=tf.where(is_full, tf.zeros_like(window), window),
            last_window=tf.where(is_full, window, state["last_window"]),
            cosine=cosine,
            clock=tf.where(has_stalled, -self.open_rounds, clock),
        )
        let_in, _ = receivers.clip(aggregate, float(self.max_entry or math.inf))
        measurements = {
            **inner.measurements,
            "interference_let_in": tf.cast(is_open, tf.int32),
            "progress_cosine": tf.cast(cosine, tf.float32),
        }
        return radio.Reception(tf.where(is_open, let_in, inner.estimate), state, measurements)


def _cosine(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    lengths = tf.norm(first) * tf.norm(second)
    return tf.clip_by_value(tf.math.divide_no_nan(tf.reduce_sum(first * second), lengths), -1, 1)
