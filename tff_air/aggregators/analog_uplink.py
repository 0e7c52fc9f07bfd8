"""An analog transceiver, on federated values."""

import collections
from typing import Any

import tensorflow as tf

from tff_air import radio
from tff_air.aggregators import values
from tff_air.aggregators.planned_uplink import PlannedUplink, own_row
from tff_air.aggregators.uplink import AddUp, Outcome, add_noise, apply
from tff_air.radio.analog import AnalogLink
from tff_air.radio.network import Network, Roll
from tff_air.stack import federated


class AnalogUplink(PlannedUplink):
    """Takes the steps of an `AnalogLink` at the server and at the clients."""

    def __init__(
        self,
        channel: radio.Channel,
        value_type: federated.Type,
        transceiver: radio.Transceiver,
        scheduler: radio.Scheduler | None,
        max_devices: int | None,
    ) -> None:
        super().__init__(channel, value_type, Network(channel, scheduler), max_devices)
        self._transceiver = transceiver
        self._link = AnalogLink(channel, transceiver, self.shapes, self.dtype)
        self.interference_size = self._link.interference_size
        dtype, shapes = self.dtype.as_numpy_dtype, self._link.medium.signal_shapes
        self.signal_type = federated.to_type([federated.TensorType(dtype, s) for s in shapes])
        self.weight_type = federated.TensorType(dtype, [channel.subcarriers])

    def run_round(
        self, state: Any, seeds: Any, value: federated.Value, weight: federated.Value, add_up: AddUp
    ) -> Outcome:
        places, roll = self.call_roll()
        weights = federated.federated_value(self.dtype.as_numpy_dtype(1), federated.SERVER)
        if self._transceiver.weight_aware:
            weights = federated.federated_sum(apply(self._listed, weight, places))
        table, combiner, devices = apply(self._plan, state.devices, roll, seeds, weights)
        signal, heard_weight, reach, counts = apply(
            self._transmit, value, weight, federated.federated_broadcast(table), places
        )
        result, usage, interference = apply(
            self._receive,
            *add_up(signal, heard_weight),
            combiner,
            federated.federated_max(reach),
            federated.federated_sum(counts),
            state.interference,
            seeds,
        )
        return Outcome(result, usage, devices, interference)

    def _listed(self, weight: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.equal(tf.range(self.rows), place), tf.abs(weight), 0)

    def _plan(self, state: Any, roll: Roll, seeds: Any, weights: tf.Tensor) -> Any:
        realization, scheduled, state = self.network.start_round(
            state, roll, seeds["fading"], seeds["scheduling"]
        )
        planned = tf.cast(scheduled, self.dtype) * weights
        planned = tf.cast(tf.math.divide_no_nan(planned, tf.reduce_max(planned)), tf.float32)
        return *self._link.plan(realization, planned), state

    def _transmit(self, value: Any, weight: tf.Tensor, table: Any, place: tf.Tensor) -> Any:
        return self._link.transmit(values.flatten(value), weight, own_row(table, place))

    def _receive(
        self,
        total: Any,
        divisor: tf.Tensor,
        combiner: tf.Tensor,
        reach: tf.Tensor,
        counts: Any,
        state: Any,
        seeds: Any,
    ) -> Any:
        link, encoding, reach = self._link, self._transceiver.encoding, tf.maximum(reach, 0)
        interference, state = self.draw_interference(state, seeds["interference"])
        signal, noise = link.receive(
            values.flatten(total), divisor, combiner, reach, interference, seeds["thermal"]
        )
        tensors = link.grid.read(add_noise(signal, noise, self.dtype))
        received = [encoding.decode(tensor, link.grid.entries) for tensor in tensors]
        uses, others = link.medium.channel_uses, collections.OrderedDict()
        energy = tf.cast(counts["active"], tf.float64) * float(uses)
        if self.channel.budget:
            energy = link.full_power_uses(counts["energy"], reach)
            others["clipped_devices"] = counts["clipped"]
        others.update(self._measure_receiver(combiner, reach, divisor))
        usage = self.usage(uses, energy, counts["active"], **others)
        return self.deliver(received), usage, state

    def _measure_receiver(
        self, combiner: tf.Tensor, reach: tf.Tensor, divisor: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """What a subclass adds to the usage."""
        return {}
