"""The paper's equation, in which each client draws its own gain and nobody plans anything."""

from typing import Any

import tensorflow as tf

from tff_air import radio
from tff_air.aggregators import streams, values
from tff_air.aggregators.uplink import AddUp, Outcome, Uplink, apply
from tff_air.radio import signals
from tff_air.stack import federated


class PlainUplink(Uplink):
    """Σ wₙhₙxₙ / Σ wₙ + ξ in one pass, for any number of clients."""

    def __init__(self, channel: radio.Channel, value_type: federated.Type) -> None:
        super().__init__(channel, value_type)
        self._grid = signals.Grid(self.shapes)
        self.interference_size = self._grid.entries

    def run_round(
        self, state: Any, seeds: Any, value: federated.Value, weight: federated.Value, add_up: AddUp
    ) -> Outcome:
        amplitude = weight
        if self.channel.fading is not None:
            amplitude = apply(self._fade, weight, streams.client_seeds(seeds.fading))
        signal, is_active = apply(self._transmit, value, amplitude, weight)
        result, usage, interference = apply(
            self._receive,
            *add_up(signal, weight),
            federated.federated_sum(is_active),
            state.interference,
            seeds.interference,
        )
        return Outcome(result, usage, state.devices, interference)

    def _fade(self, weight: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return weight * tf.cast(self.channel.draw_gains([], seed), self.dtype)

    def _transmit(self, value: Any, amplitude: tf.Tensor, weight: tf.Tensor) -> Any:
        signal = values.pack(self.value_type, values.scaled(values.flatten(value), amplitude))
        return signal, tf.cast(tf.not_equal(weight, 0), tf.int32)

    def _receive(
        self, total: Any, divisor: tf.Tensor, active: tf.Tensor, state: Any, seed: tf.Tensor
    ) -> Any:
        noise, state = self.draw_interference(state, seed)
        result = self.deliver(
            values.divided(values.flatten(total), divisor),
            None if noise is None else signals.split(noise, self.shapes),
        )
        uses = self._grid.channel_uses
        return result, self.usage(uses, tf.cast(active, tf.int64) * uses, active), state
