"""A receiver that learns the noise from silent pilots, and sets its own clipping threshold."""

import collections
import dataclasses
import math
from typing import Any

import tensorflow as tf

from tff_air.radio import checks, magnitudes, receivers
from tff_air.radio.magnitudes import LEVELS

_FEWEST_PILOTS, _MOST_PILOTS, _ENTRIES_PER_PILOT = 128, 2048, 50
# The noise that may pass: this many times the least possible, plus this many times the signal.
_NOISE_ALLOWANCE, _SIGNAL_ALLOWANCE = 1.5, 10.0
# A threshold lets at least this share of the noise through, so the gain is at most 4.
_LEAST_SHARE = 0.25
_STANDARD_ERRORS = 4.0


@dataclasses.dataclass(frozen=True)
class AutoReceiver(receivers.Receiver):
    """Clips each entry at a threshold T that it chooses anew each round, and restores the gain.

    Clipping passes a weak signal with the gain G = P(|ξ| < T), so after dividing by G the noise
    has the power V(T) = E min(ξ², T²) / G². The receiver takes the largest T with

        V(T) ≤ 1.5 min V + 10 S,

    where S is the signal's power. It learns the law of ξ from pilots: entries in which all clients
    are silent. S is what the other entries have beyond that. No stable law is assumed, and until
    a pilot differs from zero the aggregate is left exactly as it is.

    It measures `noise_alpha` and `noise_scale`, the stable law that fits the recent pilots, and
    `clip_threshold`, `clipped_share` and `receiver_gain`.

    Attributes:
      pilots: Silent real entries in a round. By default 2% of the aggregate's, from 128 to 2,048.
      memory_rounds: A round's weight falls by 1 / memory_rounds of itself in each later round.
    """

    pilots: int | None = None
    memory_rounds: float = 10.0

    def __post_init__(self) -> None:
        if self.pilots is not None:
            checks.check_count("pilots", self.pilots, minimum=64, maximum=2**24)
        checks.check_number("memory_rounds", self.memory_rounds, 1)

    def count_pilots(self, size: int) -> int:
        # An even number fills whole channel uses.
        usual = 2 * math.ceil(size / _ENTRIES_PER_PILOT / 2)
        return self.pilots or min(max(usual, _FEWEST_PILOTS), _MOST_PILOTS)

    def initialize(self, size: int, dtype: tf.DType) -> Any:
        empty = tf.zeros([magnitudes.BINS], tf.float64)
        return collections.OrderedDict(
            entries=empty,
            pilots=empty,
            latest_pilots=empty,
            latest_signs=tf.zeros([self.count_pilots(size)], dtype),
            sign_agreement=tf.zeros([], tf.float64),
        )

    def listen(self, state: Any, pilots: tf.Tensor) -> Any:
        counts, signs = magnitudes.histogram(pilots), tf.sign(receivers.finite_part(pilots))
        agreement = tf.cast(tf.reduce_sum(signs * state["latest_signs"]), tf.float64)
        return collections.OrderedDict(
            state,
            pilots=self._remember(state["pilots"], counts),
            latest_pilots=counts,
            latest_signs=signs,
            sign_agreement=self._remember(state["sign_agreement"], agreement),
        )

    def receive(self, state: Any, aggregate: tf.Tensor) -> receivers.Reception:
        entries = self._remember(state["entries"], magnitudes.histogram(aggregate))
        state = collections.OrderedDict(state, entries=entries)
        threshold, gain = (tf.cast(x, aggregate.dtype) for x in _choose(state, aggregate.shape[0]))
        clipped, share = receivers.clip(aggregate, threshold)
        alpha, scale = magnitudes.fit_stable(state["pilots"])
        measurements = {
            "noise_alpha": tf.cast(alpha, tf.float32),
            "noise_scale": tf.cast(scale, aggregate.dtype),
            "clip_threshold": threshold,
            "clipped_share": share,
            "receiver_gain": gain,
        }
        estimate = receivers.unless_diverged(aggregate, clipped * gain)
        return receivers.Reception(estimate, state, measurements)

    def _remember(self, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        return old * (1 - 1 / self.memory_rounds) + new


def _choose(state: Any, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The round's threshold and gain."""
    pilot_count, entry_count = _independent_samples(state, size)
    share = magnitudes.share_within(state["pilots"])
    noise = magnitudes.clipped_moment(state["pilots"], 2)
    signal = _signal_power(state, noise, pilot_count, entry_count)

    # One more pilot is taken for an impulse, to stand for the tail that is too rare to be seen.
    passed = (noise + LEVELS**2 / pilot_count) / tf.square(share)
    passed = tf.where(share >= _LEAST_SHARE, passed, math.inf)
    allowed = _NOISE_ALLOWANCE * tf.reduce_min(passed) + _SIGNAL_ALLOWANCE * signal
    level = tf.reduce_max(tf.where(passed <= allowed, tf.range(magnitudes.BINS), 0))

    # 1 / G in a usual round. A quieter round needs less, and a louder one is worth less.
    share_now = tf.gather(magnitudes.share_within(state["latest_pilots"]), level)
    gain = share_now / tf.square(tf.maximum(share_now, tf.gather(share, level)))
    is_noisy = tf.reduce_sum(state["pilots"][1:]) > 0
    return tf.where(is_noisy, tf.gather(LEVELS, level), math.inf), tf.where(is_noisy, gain, 1)


def _independent_samples(state: Any, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """What the remembered pilots and entries are worth, when noise lasts from round to round."""
    count, per_round = tf.reduce_sum(state["pilots"]), state["latest_signs"].shape[0]
    correlation = tf.abs(tf.math.divide_no_nan(state["sign_agreement"], count))
    rounds = tf.maximum(count / per_round * (1 - correlation) / (1 + correlation), 1)
    return rounds * per_round, rounds * size


def _signal_power(
    state: Any, noise: tf.Tensor, pilot_count: tf.Tensor, entry_count: tf.Tensor
) -> tf.Tensor:
    """A lower confidence bound on S, from the level at which the entries stand out most."""
    variance = tf.maximum(magnitudes.clipped_moment(state["pilots"], 4) - tf.square(noise), 0)
    scatter = _STANDARD_ERRORS * tf.sqrt(variance * (1 / pilot_count + 1 / entry_count))
    # As in Bernstein's inequality: impulses that struck the entries may have missed the pilots.
    rare = LEVELS**2 * (_STANDARD_ERRORS**2 / pilot_count + 2 / entry_count)
    excess = magnitudes.clipped_moment(state["entries"], 2) - noise - scatter - rare
    return tf.maximum(tf.reduce_max(excess), 0)
