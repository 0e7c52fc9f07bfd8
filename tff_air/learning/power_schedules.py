"""Transmit power from round to round, as a share of the link budget's limit."""

import abc
import collections
import dataclasses
import math
from typing import Any

import tensorflow as tf

from tff_air.radio import checks


class PowerSchedule(abc.ABC):
    """Sets each round's power. Subclass it to bring your own.

    Its state is an `OrderedDict` of scalars, in which `power` is a float64 in (0, 1].
    """

    @abc.abstractmethod
    def initialize(self) -> Any:
        """The first round's state."""

    @abc.abstractmethod
    def update(self, state: Any, gradient_norm: tf.Tensor, loss: tf.Tensor) -> Any:
        """The next round's state, from the norm of what was received and the clients' loss."""


@dataclasses.dataclass(frozen=True)
class FixedPower(PowerSchedule):
    """The same power in every round."""

    power: float = 0.25

    def __post_init__(self) -> None:
        checks.check_number("power", self.power, 0, 1, include_low=False)

    def initialize(self) -> Any:
        return collections.OrderedDict(power=tf.constant(self.power, tf.float64))

    def update(self, state: Any, gradient_norm: tf.Tensor, loss: tf.Tensor) -> Any:
        return state


@dataclasses.dataclass(frozen=True)
class SaddlePower(PowerSchedule):
    """Turns the power down at a saddle, so that noise pushes off it, and spends the saving later.

    A saddle is a small gradient at a loss that has fallen since the last saddle. So the optimum is
    taken for one only until the loss stops falling. Nothing is spent before it has been saved, so
    the mean power up to any round is at most `mean_power`.

    Attributes:
      mean_power: The budget. What lies between it and 1 is the room for spending.
      saddle_power: The power at a saddle, as a share of `mean_power`.
      saddle_rounds: How long the power stays down.
      gradient_threshold: A received gradient of a smaller L2 norm is small. It includes the
        noise, so this must be above the norm of the noise at `mean_power`.
      min_fall: How far the loss must have fallen.
      spending: The share of the bank that each other round spends. 1 is as fast as the limit lets.
    """

    mean_power: float = 0.25
    saddle_power: float = 0.01
    saddle_rounds: int = 10
    gradient_threshold: float = 0.03
    min_fall: float = 1e-3
    spending: float = 0.1

    def __post_init__(self) -> None:
        for name in "mean_power", "saddle_power", "spending":
            checks.check_number(name, getattr(self, name), 0, 1, include_low=False)
        checks.check_count("saddle_rounds", self.saddle_rounds)
        checks.check_number("gradient_threshold", self.gradient_threshold, 0)
        checks.check_number("min_fall", self.min_fall, 0)

    def initialize(self) -> Any:
        return collections.OrderedDict(
            power=tf.constant(self.mean_power, tf.float64),
            bank=tf.zeros([], tf.float64),
            saddle_rounds_left=tf.zeros([]),
            saddle_loss=tf.constant(math.inf),
        )

    def update(self, state: Any, gradient_norm: tf.Tensor, loss: tf.Tensor) -> Any:
        bank = state["bank"] + (float(self.mean_power) - state["power"])
        is_saddle = (
            (state["saddle_rounds_left"] <= 0)
            & (gradient_norm < float(self.gradient_threshold))
            & (loss < state["saddle_loss"] - float(self.min_fall))
        )
        left = tf.maximum(state["saddle_rounds_left"] - 1, 0)
        left = tf.where(is_saddle, float(self.saddle_rounds), left)
        low = tf.constant(self.mean_power * self.saddle_power, tf.float64)
        high = tf.minimum(float(self.mean_power) + float(self.spending) * bank, 1)
        return collections.OrderedDict(
            power=tf.where(left > 0, low, high),
            bank=bank,
            saddle_rounds_left=left,
            saddle_loss=tf.where(is_saddle, loss, state["saddle_loss"]),
        )
