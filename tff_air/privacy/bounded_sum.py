"""A sum over the air to which no client adds more than it sent, and which tells nothing else."""

import collections
import math
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import values
from tff_air.aggregators.planned_uplink import PlannedUplink, own_row
from tff_air.aggregators.process import UplinkFactory
from tff_air.aggregators.uplink import AddUp, Outcome, add_noise, apply
from tff_air.privacy import bounding
from tff_air.radio import checks, randomness, signals, stable, superposition
from tff_air.radio.network import Network, Roll
from tff_air.runtime import entropy
from tff_air.stack import federated


class FixedLevelSumFactory(UplinkFactory, tff.aggregators.UnweightedAggregationFactory):
    """The uplink of the private presets, whose accountants know of any phase error.

    `is_clipped` says that the values are within the control's bound, so no norm need be taken.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None,
        control: radio.FixedLevel,
        max_devices: int | None = None,
        *,
        is_clipped: bool = False,
    ) -> None:
        super().__init__(channel, seed, None, max_devices, False, value_sum=None)
        control.check(channel)
        self._control, self._is_clipped = control, is_clipped

    def __repr__(self) -> str:
        return self._describe(control=self._control)

    def _uplink(self, value_type: federated.Type) -> "_BoundedUplink":
        return _BoundedUplink(
            self._channel,
            value_type,
            self._control,
            self._max_devices,
            is_clipped=self._is_clipped,
            is_seeded=self._seed is not None,
        )

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        return self._create(value_type)


class BoundedSumFactory(FixedLevelSumFactory):
    """Σ gₙxₙ + ξ, with every gₙ from 0 to 1 and with noise that does not depend on the cohort.

    As the `record_aggregation_factory` of TFF's `DifferentiallyPrivateFactory`, it keeps the
    query's `dp_event` true. Its `usage` holds the air time alone: energy and counts of devices
    would leave the clients without noise. A value that is not finite counts as zero.

    Args:
      channel: With one antenna, and gains and phases that the devices know exactly.
      seed: An integer that fixes the draws. `None` takes fresh entropy at each `initialize()`.
      control: With a link budget, a value above its `update_bound` is clipped.
      max_devices: As for `aggregators.OverTheAirSumFactory`.
    """

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None = None,
        *,
        control: radio.FixedLevel | None = None,
        max_devices: int | None = None,
    ) -> None:
        checks.check_part("control", control, radio.FixedLevel, "FixedLevel(update_bound=1)")
        super().__init__(channel, seed, control or radio.FixedLevel(), max_devices)
        if channel.phase_error_radians:
            raise ValueError(
                "A phase error mixes a record's entries, which a query may bound and hide "
                "differently, so its event would not hold. `PrivateMeanFactory` accounts for it."
            )


def noise_scales(
    channel: radio.Channel, control: radio.FixedLevel, channel_uses: int
) -> tuple[float, float]:
    """In the sum's units: the stable scale of thermal noise, and the interference law's unit."""
    if channel.budget is None:
        return 0.0, 1.0
    gain = control.noise_gain(channel, channel_uses)
    return gain * math.sqrt(channel.budget.noise_power) / 2, gain * channel.budget.interference_gain


class _BoundedUplink(PlannedUplink):
    def __init__(
        self,
        channel: radio.Channel,
        value_type: federated.Type,
        control: radio.FixedLevel,
        max_devices: int | None,
        *,
        is_clipped: bool,
        is_seeded: bool,
    ) -> None:
        super().__init__(channel, value_type, Network(channel, None), max_devices)
        self._control, self._is_clipped, self._is_seeded = control, is_clipped, is_seeded
        self._grid = grid = signals.Grid(self.shapes, channel.subcarriers)
        self._medium = superposition.Symbols(grid, self.dtype, channel.is_known_exactly)
        self.interference_size = 2 * grid.channel_uses
        dtype, shapes = self.dtype.as_numpy_dtype, self._medium.signal_shapes
        self.signal_type = federated.to_type([federated.TensorType(dtype, s) for s in shapes])

    def initial_devices(self, seed: tf.Tensor) -> Any:
        self._mark_private_noise()
        return super().initial_devices(seed)

    def _mark_private_noise(self) -> None:
        # A seed for the channel does not make the noise of an enclosing query a simulation.
        if not self._is_seeded:
            entropy.mark_private_noise(is_simulation=False)

    def run_round(
        self, state: Any, seeds: Any, value: federated.Value, weight: federated.Value, add_up: AddUp
    ) -> Outcome:
        places, roll = self.call_roll()
        table, devices = apply(self._plan, state.devices, roll, seeds)
        signal = apply(self._transmit, value, federated.federated_broadcast(table), places)
        total, _ = add_up(signal, weight)
        result, usage, interference = apply(self._receive, total, state.interference, seeds)
        return Outcome(result, usage, devices, interference)

    def _plan(self, state: Any, roll: Roll, seeds: Any) -> Any:
        drawn, _, state = self.network.start_round(
            state, roll, seeds["fading"], seeds["scheduling"]
        )
        gains = self._control.gains(drawn)
        return tf.stack([tf.math.real(gains), tf.math.imag(gains)], 1), state

    def _transmit(self, value: Any, table: tf.Tensor, place: tf.Tensor) -> Any:
        tensors = [tf.cast(tensor, self.dtype) for tensor in values.flatten(value)]
        if self._is_clipped:
            factor = tf.ones([])
        elif self.channel.budget:
            factor, _ = bounding.clip_factor(tensors, float(self._control.update_bound))
        else:
            # TensorFlow Privacy's clipping passes NaN on, which no noise would hide in the sum.
            is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in tensors])
            factor = tf.cast(is_finite, tf.float32)
        row = tf.cast(own_row(table, place), self.dtype)
        return self._medium.propagate(tensors, row, tf.cast(factor, self.dtype))

    def _receive(self, total: Any, state: Any, seeds: Any) -> Any:
        self._mark_private_noise()
        grid, uses = self._grid, self._grid.channel_uses
        thermal_scale, unit = noise_scales(self.channel, self._control, uses)
        noise, state = self.draw_interference(state, seeds["interference"])
        if noise is not None:
            noise = stable.saturate(tf.reshape(randomness.stored(noise), [uses, 2]) * unit)
        if self.channel.budget:
            thermal = stable.sample_gaussian_pairs(
                uses, seeds["thermal"], thermal_scale, self.dtype
            )
            noise = thermal if noise is None else noise + thermal
        if noise is not None:
            noise = tf.reshape(tf.transpose(noise), grid.shape)
        signal = self._medium.detect(values.flatten(total), None)
        usage = self.usage(uses, tf.zeros([]), tf.zeros([]))
        public = collections.OrderedDict(
            (k, usage[k]) for k in ("channel_uses", "air_time_seconds")
        )
        return self.deliver(grid.read(add_noise(signal, noise, self.dtype))), public, state
