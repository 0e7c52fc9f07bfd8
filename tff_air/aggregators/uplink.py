"""What every uplink does for the aggregation process around it."""

import abc
import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import values
from tff_air.stack import federated

# Takes the clients' signals and weights. Gives the sum of the first, and what to divide it by.
AddUp: TypeAlias = Callable[
    [federated.Value, federated.Value], tuple[federated.Value, federated.Value]
]

# The entries of `usage` that are spent even if the round's result is discarded.
COSTS = (
    *("channel_uses", "air_time_seconds", "energy_joules"),
    *("key_bytes", "share_bytes", "request_bytes", "recovery_bytes"),
)
# Without a link budget, air time and energy are counted as for this one.
_NOMINAL_BUDGET = radio.LinkBudget(snr_db=0)


class Outcome(NamedTuple):
    """A round's aggregate, its `usage`, and the next `devices` and `interference` states."""

    result: federated.Value
    usage: federated.Value
    devices: federated.Value
    interference: federated.Value


class Uplink(abc.ABC):
    """A channel applied to one type of value.

    Attributes:
      shapes: The shapes of the value's tensors.
      dtype: The dtype of weights, gains and interference.
      signal_type: What clients add up. By default the value, with half precision widened.
      weight_type: The weight that they add up beside it. By default a scalar.
      interference_size: The samples that the server draws in a round.
    """

    def __init__(self, channel: radio.Channel, value_type: federated.Type) -> None:
        self.channel, self.value_type = channel, value_type
        specs = values.tensor_specs(value_type)
        self._dtypes = [spec.dtype for spec in specs]
        self.shapes = [spec.shape.as_list() for spec in specs]
        self.dtype = values.working_dtype(*self._dtypes)
        self.signal_type = values.widened_type(value_type)
        self.weight_type = federated.TensorType(self.dtype.as_numpy_dtype)
        self.interference_size = 0

    def initial_devices(self, seed: tf.Tensor) -> Any:
        """The simulated devices' first state, in TensorFlow."""
        return ()

    def initial_interference(self, seed: tf.Tensor) -> Any:
        """The interference's first state, in TensorFlow."""
        if not (self.channel.interference and self.interference_size):
            return ()
        return self.channel.interference.initialize(self.interference_size, seed, self.dtype)

    @abc.abstractmethod
    def run_round(
        self, state: Any, seeds: Any, value: federated.Value, weight: federated.Value, add_up: AddUp
    ) -> Outcome:
        """Called inside a federated computation, with `weight` in `dtype`."""

    def draw_interference(self, state: Any, seed: tf.Tensor) -> tuple[tf.Tensor | None, Any]:
        if not (self.channel.interference and self.interference_size):
            return None, state
        return self.channel.interference.draw(state, self.interference_size, seed, self.dtype)

    def deliver(self, signal: Sequence[tf.Tensor], noise: Sequence[Any] | None = None) -> Any:
        """signal + noise, in the value's own type."""
        noise = [None] * len(signal) if noise is None else noise
        return values.pack(self.value_type, list(map(add_noise, signal, noise, self._dtypes)))

    def usage(
        self, channel_uses: Any, full_power_uses: tf.Tensor, active: tf.Tensor, **others: tf.Tensor
    ) -> Any:
        """What a round cost, given the channel uses at full power that equal its energy."""
        budget = self.channel.budget or _NOMINAL_BUDGET
        seconds = 1 / budget.bandwidth_hz
        channel_uses = tf.convert_to_tensor(channel_uses, tf.int64)
        return collections.OrderedDict(
            channel_uses=channel_uses,
            air_time_seconds=tf.cast(channel_uses, tf.float64) / float(budget.bandwidth_hz),
            energy_joules=tf.cast(full_power_uses, tf.float64) * (budget.power_watts * seconds),
            active_devices=active,
            **others,
        )


def apply(function: Callable[..., Any], *arguments: federated.Value) -> federated.Value:
    """Maps a TensorFlow function over federated values of one placement."""
    types = [argument.type_signature.member for argument in arguments]
    return federated.federated_map(
        tff.tensorflow.computation(function, *types),
        arguments if len(arguments) > 1 else arguments[0],
    )


def add_noise(signal: tf.Tensor, noise: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """signal + noise, saturated to `dtype`. A signal that was not finite stays so."""
    if noise is None and signal.dtype == dtype:
        return signal
    received = signal if noise is None else tf.cast(signal, noise.dtype) + noise
    saturated = tf.clip_by_value(received, -float(dtype.max), float(dtype.max))
    is_sound = tf.math.is_finite(signal) & ~tf.math.is_nan(received)
    return tf.cast(tf.where(is_sound, saturated, received), dtype)
