"""What the server does to a noisy aggregate before it uses it, and the three ways to clip it."""

import abc
import dataclasses
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tff_air.radio import checks, ranks


class Reception(NamedTuple):
    """A receiver's estimate, its next state, and any scalars that it measured, by name."""

    estimate: tf.Tensor
    state: Any = ()
    measurements: Mapping[str, tf.Tensor] = types.MappingProxyType({})


class Receiver(abc.ABC):
    """A denoiser. Subclass it, and pass it to `tff_air.aggregators.receiver_factory`.

    An entry that arrives as NaN or infinity comes from a diverged client, since interference
    saturates. It should stay as it is: see `unless_diverged`.
    """

    def initialize(self, size: int, dtype: tf.DType) -> Any:
        """Its first state, for aggregates of `size` entries: any structure of tensors."""
        return ()

    def count_pilots(self, size: int) -> int:
        """How many zeros every client sends after its `size` entries. They cost channel uses."""
        return 0

    def listen(self, state: Any, pilots: tf.Tensor) -> Any:
        """The state after hearing a round's pilots, if it has any. `receive` comes next."""
        return state

    @abc.abstractmethod
    def receive(self, state: Any, aggregate: tf.Tensor) -> Reception:
        """Estimates the aggregate from all its entries as one vector."""


@dataclasses.dataclass(frozen=True)
class EntryClipping(Receiver):
    """Clips each entry to ±threshold, and measures `clipped_share`."""

    threshold: float

    def __post_init__(self) -> None:
        checks.check_number("threshold", self.threshold, 0, include_low=False)

    def receive(self, state: Any, aggregate: tf.Tensor) -> Reception:
        estimate, share = clip(aggregate, float(self.threshold))
        return Reception(estimate, state, {"clipped_share": share})


@dataclasses.dataclass(frozen=True)
class MedianAnchoredClipping(Receiver):
    """m + clip(y − m, ±threshold), where m is the median of the aggregate's entries.

    It measures `clipped_share`, and m as `median_entry`.
    """

    threshold: float

    def __post_init__(self) -> None:
        checks.check_number("threshold", self.threshold, 0, include_low=False)

    def receive(self, state: Any, aggregate: tf.Tensor) -> Reception:
        median = ranks.median(finite_part(aggregate))
        estimate, share = clip(aggregate, float(self.threshold), centre=median)
        return Reception(estimate, state, {"clipped_share": share, "median_entry": median})


@dataclasses.dataclass(frozen=True)
class NormClipping(Receiver):
    """y · min(1, max_norm / ‖y‖₂), and measures that factor as `receiver_gain`."""

    max_norm: float

    def __post_init__(self) -> None:
        checks.check_number("max_norm", self.max_norm, 0, include_low=False)

    def receive(self, state: Any, aggregate: tf.Tensor) -> Reception:
        # An impulse's square overflows, so lengths are taken in units of the largest entry. The
        # reciprocal of a float32 impulse underflows too.
        entries = tf.cast(finite_part(aggregate), tf.float64)
        largest = tf.reduce_max(tf.abs(entries))
        length = tf.sqrt(tf.reduce_sum(tf.square(tf.math.divide_no_nan(entries, largest))))
        gain = tf.minimum(float(self.max_norm) / length / largest, 1)
        gain = tf.where(largest > 0, gain, 1)
        estimate = unless_diverged(aggregate, tf.cast(entries * gain, aggregate.dtype))
        return Reception(estimate, state, {"receiver_gain": tf.cast(gain, aggregate.dtype)})


def clip(aggregate: tf.Tensor, threshold: Any, centre: Any = 0.0) -> tuple[tf.Tensor, tf.Tensor]:
    """The entries held within `threshold` of `centre`, and the share that lay further out."""
    threshold, centre = (tf.convert_to_tensor(x, aggregate.dtype) for x in (threshold, centre))
    low, high = centre - threshold, centre + threshold
    share = tf.reduce_mean(tf.cast((aggregate < low) | (aggregate > high), tf.float32))
    return unless_diverged(aggregate, tf.minimum(tf.maximum(aggregate, low), high)), share


def unless_diverged(aggregate: tf.Tensor, estimate: tf.Tensor) -> tf.Tensor:
    """The estimate, but the aggregate's own entries where those are NaN or infinite."""
    return tf.where(tf.math.is_finite(aggregate), estimate, aggregate)


def finite_part(vector: tf.Tensor) -> tf.Tensor:
    """Zero in place of NaN and infinity, so that they spoil no statistic."""
    return tf.where(tf.math.is_finite(vector), vector, 0)
