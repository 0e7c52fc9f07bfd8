"""Step sizes that change from round to round. None of them knows how long the run is."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.radio import checks


class Schedule(abc.ABC):
    """A factor on the learning rate. Subclass it, as a dataclass, to bring your own."""

    @abc.abstractmethod
    def factor(self, done: tf.Tensor) -> tf.Tensor:
        """For round k, given the k − 1 rounds that are done, as a float64."""

    def rate_fn(self, learning_rate: float) -> Callable[[Any], tf.Tensor]:
        """Maps the rounds that are done to a float32 rate, as TFF's scheduling builders expect."""

        @tf.autograph.experimental.do_not_convert
        def rate(done: Any) -> tf.Tensor:
            factor = self.factor(tf.cast(done, tf.float64))
            return tf.cast(float(learning_rate) * factor, tf.float32)

        return rate

    def apply(self, optimizer: Any) -> tff.learning.optimizers.Optimizer:
        """`optimizer`, with its learning rate times the factor. Each of its steps is a round."""
        if not (hasattr(optimizer, "initialize") and hasattr(optimizer, "next")):
            raise TypeError(
                "`optimizer` must be a TFF optimizer, such as "
                "`tff.learning.optimizers.build_sgdm(0.1)` or `learning.FedAdam()`, found "
                f"{optimizer!r}. TFF's builders do not take Keras optimizers."
            )
        with tf.Graph().as_default():
            rate = optimizer.initialize(()).get(tff.learning.optimizers.LEARNING_RATE_KEY)
            rate = checks.known_value(rate, otherwise=math.nan)
        if rate is None or math.isnan(rate):
            raise TypeError(
                f"A schedule needs a fixed `learning_rate` in the state of {optimizer}."
            )
        return tff.learning.optimizers.schedule_learning_rate(optimizer, self.rate_fn(rate))


@dataclasses.dataclass(frozen=True)
class _OverRounds(Schedule):
    rounds: float

    def __post_init__(self) -> None:
        checks.check_number("rounds", self.rounds, 0, include_low=False)

    def _elapsed(self, done: tf.Tensor) -> tf.Tensor:
        return done / float(self.rounds)


@dataclasses.dataclass(frozen=True)
class InverseTime(_OverRounds):
    """1 / (1 + (k − 1) / rounds). By default the paper's θ/k, with the learning rate as θ."""

    rounds: float = 1

    def factor(self, done: tf.Tensor) -> tf.Tensor:
        return 1 / (1 + self._elapsed(done))


@dataclasses.dataclass(frozen=True)
class InverseSqrt(_OverRounds):
    """1 / √(1 + (k − 1) / rounds). By default 1/√k."""

    rounds: float = 1

    def factor(self, done: tf.Tensor) -> tf.Tensor:
        return tf.math.rsqrt(1 + self._elapsed(done))


@dataclasses.dataclass(frozen=True)
class Exponential(_OverRounds):
    """Falls smoothly from 1, by the factor `decay` in every `rounds` rounds."""

    decay: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number("decay", self.decay, 0, 1, include_low=False)

    def factor(self, done: tf.Tensor) -> tf.Tensor:
        return tf.exp(math.log(self.decay) * self._elapsed(done))


@dataclasses.dataclass(frozen=True)
class Cosine(_OverRounds):
    """Falls along half a cosine from 1 to `floor` in `rounds` rounds, and then stays there."""

    floor: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number("floor", self.floor, 0, 1)

    def factor(self, done: tf.Tensor) -> tf.Tensor:
        left = (1 + tf.cos(math.pi * tf.minimum(self._elapsed(done), 1))) / 2
        return float(self.floor) + (1 - float(self.floor)) * left


@dataclasses.dataclass(frozen=True)
class WarmUp(_OverRounds):
    """Rises as k / rounds to 1. The round in which it gets there is the first one of `then`."""

    then: Schedule | None = None

    def __post_init__(self) -> None:
        checks.check_number("rounds", self.rounds, 1)
        check_schedule("then", self.then)

    def factor(self, done: tf.Tensor) -> tf.Tensor:
        rise = tf.minimum(self._elapsed(done + 1), 1)
        if self.then is None:
            return rise
        return rise * self.then.factor(tf.maximum(done + 1 - float(self.rounds), 0))


def check_schedule(name: str, schedule: Any) -> None:
    if not isinstance(schedule, Schedule | None):
        raise TypeError(
            f"`{name}` must be None or a `learning.Schedule`, such as `learning.InverseSqrt()`, "
            f"found {schedule!r}."
        )
