"""AirPCA: principal components by gradient descent over the air, with online power control."""

import collections
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, radio
from tff_air.aggregators.process import zipped
from tff_air.aggregators.uplink import apply
from tff_air.learning import full_gradients
from tff_air.learning.power_schedules import PowerSchedule, SaddlePower
from tff_air.radio import checks
from tff_air.stack import federated


def reconstruction_errors(components: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """‖x − WWᵀx‖² for each row of `x`."""
    return tf.reduce_sum(tf.square(x - tf.matmul(x @ components, components, transpose_b=True)), 1)


def build_air_pca(
    initial_components: npt.ArrayLike,
    channel: radio.Channel,
    *,
    learning_rate: float = 0.2,
    power: PowerSchedule | None = None,
    transceiver: radio.Transceiver | None = None,
    scheduler: radio.Scheduler | None = None,
    seed: int | None = None,
) -> tff.templates.IterativeProcess:
    """Builds a process that minimises the mean of ‖x − WWᵀx‖² over all clients' examples.

    The server broadcasts W and the round's power p. Each client clips its mean gradient to the
    transceiver's bound, and sends √p times that. The server divides what it hears by √p, so noise
    and interference grow as 1/√p while the energy falls as p. The loss, one number from each
    client, reaches the server without error, as the weights do.

    `next(state, client_data)` takes a data set of centred float32[batch, features] for each client.
    It gives the `state`, which holds W as `components`, and `metrics`: the `loss` before the step,
    the received `gradient_norm`, the state of the power schedule, and the uplink's usage.

    Args:
      initial_components: W, as [features, components].
      channel: It needs a link budget.
      learning_rate: Below 1 / (4 × the largest eigenvalue). The default suits a total variance
        of 1.
      power: By default `SaddlePower()`.
      transceiver: With a `Bounded` encoding. By default truncated inversion.
      scheduler: Chooses who transmits. By default all do.
      seed: Fixes the channel's draws. `None` takes fresh entropy.
    """
    initial = np.asarray(initial_components, np.float32)
    if initial.ndim != 2 or not 0 < initial.shape[1] <= initial.shape[0]:
        raise ValueError(
            "`initial_components` must be [features, components], with no more components than "
            f"features, found the shape {initial.shape}."
        )
    if not np.isfinite(initial).all():
        raise ValueError("`initial_components` must be finite.")
    checks.check_number("learning_rate", learning_rate, 0, include_low=False)
    schedule = SaddlePower() if power is None else power
    if not isinstance(schedule, PowerSchedule):
        raise TypeError(f"`power` must be a schedule, such as `FixedPower(0.25)`, found {power!r}.")
    transceiver = (transceiver or radio.Transceiver.truncated_inversion()).fix_update_bound()
    bound = full_gradients.update_bound(channel, transceiver)
    uplink = aggregators.OverTheAirMeanFactory(
        channel, seed, transceiver=transceiver, scheduler=scheduler
    ).create(federated.TensorType(np.float32, initial.shape), federated.TensorType(np.float32))

    def transmit(components: tf.Tensor, amplitude: tf.Tensor, data: tf.data.Dataset) -> Any:
        total, loss, count = full_gradients.local_sums(reconstruction_errors, components, data)
        gradient = tf.math.divide_no_nan(total, count)
        norm = tf.norm(gradient)
        # The uplink's own clip comes after the scaling, too late to keep the power below p.
        message = gradient * (amplitude * bound / tf.maximum(norm, bound))
        return message, count, (loss, count, tf.cast(norm > bound, tf.int32))

    def step(components: Any, control: Any, amplitude: Any, heard: Any, sums: Any, air: Any) -> Any:
        gradient, loss = heard / amplitude, tf.math.divide_no_nan(sums[0], sums[1])
        norm = tf.norm(gradient)
        metrics = collections.OrderedDict(loss=loss, gradient_norm=norm, **control, **air["usage"])
        metrics["clipped_devices"] = sums[2]
        components -= float(learning_rate) * gradient
        return components, schedule.update(control, norm, loss), metrics

    @tff.tensorflow.computation
    def own_state() -> Any:
        return tf.constant(initial), schedule.initialize()

    @federated.federated_computation
    def initialize() -> Any:
        components, control = federated.federated_eval(own_state, federated.SERVER)
        return zipped(components=components, power=control, uplink=uplink.initialize())

    data_type = federated.SequenceType(federated.TensorType(np.float32, [None, len(initial)]))

    @federated.federated_computation(
        initialize.type_signature.result, federated.FederatedType(data_type, federated.CLIENTS)
    )
    def next_pca_round(state: Any, client_data: Any) -> Any:
        amplitude = apply(lambda power: tf.cast(tf.sqrt(power), tf.float32), state.power.power)
        told = map(federated.federated_broadcast, (state.components, amplitude))
        message, weight, counts = apply(transmit, *told, client_data)
        air = uplink.next(state.uplink, message, weight)
        sums = federated.federated_sum(counts)
        components, control, metrics = apply(
            step, state.components, state.power, amplitude, air.result, sums, air.measurements
        )
        return tff.learning.templates.LearningProcessOutput(
            zipped(components=components, power=control, uplink=air.state), metrics
        )

    return tff.templates.IterativeProcess(initialize, next_pca_round)
