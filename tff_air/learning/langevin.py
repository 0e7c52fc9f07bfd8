"""Wireless Langevin sampling: the channel's noise is the sampler's."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, radio
from tff_air.aggregators.process import zipped
from tff_air.aggregators.uplink import apply
from tff_air.learning import full_gradients, sampling_noise
from tff_air.learning.example_gradients import clipped_sum
from tff_air.learning.private_sampling import PrivateLink, SamplingPlan
from tff_air.privacy import Privacy
from tff_air.radio import checks, printing, signals
from tff_air.stack import federated


class LangevinProcess(tff.templates.IterativeProcess):
    """A chain. If it is private, `plan` holds its guarantee and its power."""

    plan: SamplingPlan | None = None

    def __repr__(self) -> str:
        return printing.as_call(self, plan=self.plan)


def build_wireless_langevin(
    negative_log_likelihoods: full_gradients.Losses,
    initial_parameters: Any,
    batch_type: Any,
    channel: radio.Channel | None,
    *,
    step_size: float,
    prior_std: float = 1.0,
    transceiver: radio.Transceiver | None = None,
    clip_impulses: float | None = None,
    keep_step: bool = False,
    privacy: Privacy | None = None,
    seed: int | None = None,
) -> LangevinProcess:
    """Builds a process whose parameters are a Markov chain on their posterior.

    A round is θ ← θ − η (θ / prior_std² + Σₙ ∇fₙ(θ) + ξ), with fₙ the negative log-likelihood of
    all of client n's data. Devices turn their power down until the channel's ηξ has the variance
    2η. The server adds no noise. It scales the sum up for devices that were silent.

    `next(state, client_data)` takes the data sets of all clients. It gives the `state`, which holds
    θ as `parameters`, and `metrics`: the mean `loss` before the step, the `step_size` taken, the
    `noise_ratio` of the channel's variance to the one that η needs, and the uplink's usage.

    Args:
      negative_log_likelihoods: A TensorFlow function of θ and a batch, with a value for each
        example.
      initial_parameters: An array, or a tuple or `OrderedDict` of arrays. They become float32.
      batch_type: The TFF type of a batch.
      channel: With a link budget. `None` is the baseline: an ideal link, and a server that draws
        the noise.
      step_size: η. A direction of precision λ gets the variance 1 / (λ (1 − ηλ/2)).
      prior_std: Of the Gaussian prior on each parameter, whose mean is 0.
      transceiver: With a `Bounded` encoding whose bound covers every ∇fₙ, since clipping moves the
        posterior. A channel needs one.
      clip_impulses: Clip each received entry at this many scales of the noise, and match the
        variance that is left. The target is the posterior as η → 0. α < 2 needs it.
      keep_step: Where even full power leaves a `noise_ratio` r > 1, the step is η / r, so that the
        target stays the posterior. This keeps η, and the target is the posterior to the power 1/r.
      privacy: `Privacy.for_free(ε, δ, rounds, clip_norm=γ)` protects each example, whose gradient
        is clipped to γ. Power goes further down only if the budget needs it, and a further round
        is refused. The metrics gain `epsilon`, `is_free`, `is_simulation` and `power_fraction`, and
        lose all that clients would report. The state's `uplink` holds the key, and is secret.
      seed: Fixes the noise, which makes a private chain a simulation. `None` takes fresh entropy.
    """
    checks.check_number("step_size", step_size, 0, include_low=False)
    checks.check_number("prior_std", prior_std, 0, include_low=False)
    initial = tf.nest.map_structure(lambda x: np.asarray(x, np.float32), initial_parameters)
    arrays = tf.nest.flatten(initial)
    if not (sum(x.size for x in arrays) and all(np.isfinite(x).all() for x in arrays)):
        raise ValueError("`initial_parameters` must hold some numbers, and all must be finite.")
    if channel is None:
        if privacy is not None:
            raise ValueError("`privacy` comes from a channel's noise, so it needs a `channel`.")
        link: Any = _IdealLink(step_size, seed)
    elif transceiver is None:
        raise ValueError(
            "Give a `transceiver` whose bound covers a client's gradient, such as "
            "`radio.Transceiver.truncated_inversion(update_bound=100)`."
        )
    else:
        parts = channel, transceiver.fix_update_bound(), arrays, step_size, clip_impulses, seed
        link = _AirLink(*parts) if privacy is None else PrivateLink(privacy, *parts)
    first = tff.tensorflow.computation(lambda: tf.nest.map_structure(tf.constant, initial))
    uplink = link.factory.create(first.type_signature.result)

    def step(parameters: Any, gradient: Any, ratio: tf.Tensor, usage: Any) -> Any:
        slowing = 1.0 if keep_step else tf.maximum(ratio, 1.0)
        # A round in which the receiver heard nothing brings neither data nor noise.
        size = tf.where(ratio > 0, float(step_size) / slowing, 0.0)
        parameters = tf.nest.map_structure(
            lambda x, g: x - size * (x / float(prior_std) ** 2 + g), parameters, gradient
        )
        return parameters, collections.OrderedDict(step_size=size, noise_ratio=ratio, **usage)

    def work(parameters: Any, data: tf.data.Dataset) -> Any:
        gradient, *sums = full_gradients.local_sums(negative_log_likelihoods, parameters, data)
        return gradient, (*sums, 1.0)

    def serve(parameters: Any, heard: Any, sums: Any, air: Any) -> Any:
        loss, examples, devices = sums
        parameters, metrics = step(parameters, *link.read(heard, devices, air["usage"]))
        mean_loss = tf.math.divide_no_nan(loss, examples)
        return parameters, collections.OrderedDict(loss=mean_loss, **metrics)

    def open_round(state: Any, client_data: Any) -> Any:
        gradient, counts = apply(work, federated.federated_broadcast(state.parameters), client_data)
        air = uplink.next(state.uplink, gradient)
        parameters, metrics = apply(
            serve, state.parameters, air.result, federated.federated_sum(counts), air.measurements
        )
        return zipped(parameters=parameters, uplink=air.state), metrics

    def work_privately(parameters: Any, data: tf.data.Dataset) -> Any:
        return clipped_sum(negative_log_likelihoods, link.plan.privacy.clip_norm, parameters, data)

    def serve_privately(parameters: Any, heard: Any, rounds: tf.Tensor, air: Any) -> Any:
        return *step(parameters, *link.read(heard, air["usage"], rounds)), rounds + 1

    def private_round(state: Any, client_data: Any) -> Any:
        sent = apply(link.within_budget, state.parameters, state.rounds)
        gradient = apply(work_privately, federated.federated_broadcast(sent), client_data)
        air = uplink.next(state.uplink, gradient)
        parameters, metrics, rounds = apply(
            serve_privately, sent, air.result, state.rounds, air.measurements
        )
        return zipped(parameters=parameters, uplink=air.state, rounds=rounds), metrics

    @federated.federated_computation
    def initialize() -> Any:
        parameters = federated.federated_eval(first, federated.SERVER)
        count = {"rounds": federated.federated_value(0, federated.SERVER)} if privacy else {}
        return zipped(parameters=parameters, uplink=uplink.initialize(), **count)

    data_type = federated.FederatedType(federated.SequenceType(batch_type), federated.CLIENTS)

    @federated.federated_computation(initialize.type_signature.result, data_type)
    def next_langevin_round(state: Any, client_data: Any) -> Any:
        run = private_round if privacy else open_round
        return tff.learning.templates.LearningProcessOutput(*run(state, client_data))

    process = LangevinProcess(initialize, next_langevin_round)
    process.plan = link.plan if privacy else None
    return process


class _IdealLink:
    """The exact sum, to which the server adds Gaussian noise of the variance 2/η."""

    def __init__(self, step_size: float, seed: int | None) -> None:
        noise = radio.StableNoise(2, step_size**-0.5)
        self.factory = aggregators.OverTheAirSumFactory(radio.Channel(interference=noise), seed)

    def read(self, heard: Any, devices: tf.Tensor, usage: Any) -> tuple[Any, tf.Tensor, Any]:
        return heard, tf.ones([]), {}


class _AirLink:
    """The mean over the air, at the power that leaves the variance 2/η in the sum."""

    def __init__(
        self,
        channel: radio.Channel,
        transceiver: radio.Transceiver,
        arrays: list[np.ndarray],
        step_size: float,
        clip_impulses: float | None,
        seed: int | None,
    ) -> None:
        bound = full_gradients.update_bound(channel, transceiver)
        self._noise = sampling_noise.unit_noise(channel, clip_impulses)
        is_mixed = transceiver.waveform or not isinstance(transceiver.control, radio.PowerControl)
        if clip_impulses is not None and is_mixed:
            raise ValueError(
                "A combiner or a waveform mixes impulses, so `clip_impulses` needs a "
                f"`radio.PowerControl` and no waveform, found {transceiver}."
            )
        self._needed_gain = self._noise.needed_gain(step_size)
        uses = signals.Grid([x.shape for x in arrays], 1).channel_uses
        control = sampling_noise.BackedOff(
            transceiver.control, self._needed_gain * math.sqrt(uses) / bound
        )
        self.factory = sampling_noise.NoiseGainMeanFactory(
            channel, seed, transceiver=dataclasses.replace(transceiver, control=control)
        )

    def read(self, heard: Any, devices: tf.Tensor, usage: Any) -> tuple[Any, tf.Tensor, Any]:
        """The sum over all devices, its variance over 2/η, and what the round cost."""
        gain = usage.pop("noise_gain")
        total = tf.nest.map_structure(lambda x: self._noise.clipped(x, gain) * devices, heard)
        ratio = tf.square(gain * devices / self._needed_gain)
        return total, ratio, usage
