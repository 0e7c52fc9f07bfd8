"""Uplinks whose server plans each round for the whole cohort."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air import radio, runtime
from tff_air.aggregators import population
from tff_air.aggregators.uplink import Uplink, apply
from tff_air.radio.network import Network, Roll
from tff_air.stack import federated

DEFAULT_MAX_DEVICES = 1024
_FEWEST_ROWS = 16


class PlannedUplink(Uplink, abc.ABC):
    """The server lists the cohort, and sends back a table in which each client finds its row.

    The table stands for what the air and the control channel do. It is no part of any result.
    """

    def __init__(
        self,
        channel: radio.Channel,
        value_type: federated.Type,
        network: Network,
        max_devices: int | None,
    ) -> None:
        super().__init__(channel, value_type)
        self.network, self._population = network, population.current()
        if self._population is None and network.lasting_parts:
            raise ValueError(
                f"{network.lasting_parts[0]} remembers devices from round to round, and a TFF "
                "client has no identity. Build the process with `air.learning.build_with_devices`."
            )
        largest = self._population.max_cohort if self._population else DEFAULT_MAX_DEVICES
        # A power of two, so that similar cohorts share compiled code.
        self.rows = max(1 << ((max_devices or largest) - 1).bit_length(), _FEWEST_ROWS)

    def initial_devices(self, seed: tf.Tensor) -> Any:
        return self.network.initialize(self._population.size if self._population else 0, seed)

    def call_roll(self) -> tuple[federated.Value, federated.Value]:
        """Each client's row, and the `Roll` at the server."""
        known = self._population if self.network.lasting_parts else None
        ids = known.ids if known else federated.federated_value(np.int64(0), federated.CLIENTS)
        too_many = f"The round has more than {self.rows} clients. Give a larger `max_devices`."
        places, devices, count = runtime.roll_call(ids, self.rows, too_many)

        def as_roll(devices: tf.Tensor, count: tf.Tensor) -> Roll:
            if known:
                message = f"Device ids must be from 0 to {known.size - 1}."
                is_valid = tf.reduce_all((devices >= 0) & (devices < known.size))
                with tf.control_dependencies([tf.debugging.Assert(is_valid, [message])]):
                    devices = tf.identity(devices)
            return Roll(tf.cast(devices, tf.int32), tf.range(self.rows) < count)

        return places, apply(as_roll, devices, count)


def own_row(table: Any, place: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda column: tf.gather(column, place), table)
