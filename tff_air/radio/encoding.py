"""How an update becomes analog symbols of at most unit mean power, and back."""

import abc
import dataclasses
import math

import tensorflow as tf

from tff_air.radio import checks


class Encoding(abc.ABC):
    """Maps a client's entries to the reals that it sends. Subclass it to bring your own."""

    @property
    def adds_up(self) -> bool:
        """Whether `decode` makes sense of a sum, and not only of a mean."""
        return True

    @property
    def is_adaptive(self) -> bool:
        """Whether each round's scale is the largest that the devices' power limits allow."""
        return False

    def encode(self, tensor: tf.Tensor) -> tf.Tensor:
        """At a client, for each of its tensors."""
        return tensor

    @abc.abstractmethod
    def full_power_norm(self, norm: tf.Tensor, entries: int) -> tf.Tensor | float:
        """The L2 norm that is sent at full power. A message with a larger `norm` is clipped."""

    def decode(self, tensor: tf.Tensor, entries: int) -> tf.Tensor:
        """At the server, for each tensor of the aggregate."""
        return tensor


@dataclasses.dataclass(frozen=True)
class Bounded(Encoding):
    """Scales by a bound on an update's L2 norm that all devices share.

    Attributes:
      update_bound: A fixed, public bound. A larger update is clipped. By default each round takes
        the least bound at which no device is clipped or exceeds its power limit. That scalar
        reaches all devices and the receiver without error.
    """

    update_bound: float | None = None

    def __post_init__(self) -> None:
        if self.update_bound is not None:
            checks.check_number("update_bound", self.update_bound, 0, include_low=False)

    @property
    def is_adaptive(self) -> bool:
        return self.update_bound is None

    def full_power_norm(self, norm: tf.Tensor, entries: int) -> tf.Tensor | float:
        return norm if self.update_bound is None else float(self.update_bound)


@dataclasses.dataclass(frozen=True)
class Cotaf(Encoding):
    """COTAF's precoding: the round's largest update is sent at full power, so none is clipped.

    The noise then shrinks with the updates. The largest norm reaches everybody without error.
    """

    def full_power_norm(self, norm: tf.Tensor, entries: int) -> tf.Tensor:
        return norm


@dataclasses.dataclass(frozen=True)
class MajorityVote(Encoding):
    """Clients send each entry's sign, and the server takes the sign of what it hears.

    A client abstains on an entry that is exactly zero, and its vote counts with its weight.

    Attributes:
      step: The size of each entry of the result. By default 1/√entries, for a norm of 1.
    """

    step: float | None = None

    def __post_init__(self) -> None:
        if self.step is not None:
            checks.check_number("step", self.step, 0, include_low=False)

    @property
    def adds_up(self) -> bool:
        return False

    def encode(self, tensor: tf.Tensor) -> tf.Tensor:
        return tf.sign(tensor)

    def full_power_norm(self, norm: tf.Tensor, entries: int) -> tf.Tensor:
        # Never below the norm, so that rounding cannot count as clipping.
        return tf.maximum(norm, math.sqrt(entries))

    def decode(self, tensor: tf.Tensor, entries: int) -> tf.Tensor:
        return tf.sign(tensor) * (self.step or 1 / math.sqrt(entries))
