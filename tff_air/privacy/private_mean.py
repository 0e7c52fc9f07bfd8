"""DP model averaging over the air, as a preset of TFF's `DifferentiallyPrivateFactory`."""

import collections
import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import planned_uplink, population, values
from tff_air.aggregators.uplink import add_noise
from tff_air.privacy import bounding, plans
from tff_air.privacy.bounded_sum import FixedLevelSumFactory
from tff_air.privacy.mechanism import Mechanism
from tff_air.privacy.sampling import PoissonSampling, is_simulation
from tff_air.privacy.settings import Privacy
from tff_air.privacy.stable_query import StableSumQuery
from tff_air.stack import federated


class PrivateMeanFactory(tff.aggregators.UnweightedAggregationFactory):
    """Σ gₙ clip(xₙ) / m + ξ + ζ, with 0 ≤ gₙ ≤ 1 and a fixed m, even in an empty round.

    Clients clip, then invert their fading to a public level, so gₙ is 1, or 0 in a deep fade. m is
    the expected number of devices that are heard, ξ the channel's noise, and ζ what the server has
    to add to it. The state is TFF's `DPAggregatorState`, and holds the secret keys.

    The measurements hold `epsilon`, as spent so far, the next `clip_norm`, `is_simulation` and the
    air time. A round beyond `privacy.rounds` fails before any client transmits.

    Args:
      channel: With one antenna, and gains that the devices know exactly.
      privacy: The budget, and how to meet it.
      sampling: The `PoissonSampling` whose `draw` gives every cohort. If cohorts are chosen in any
        other way, give their usual size: ε then takes no credit for sampling.
      seed: `None` takes fresh entropy. An integer makes the run a simulation, with no privacy.
    """

    def __init__(
        self,
        channel: radio.Channel,
        privacy: Privacy,
        sampling: PoissonSampling | float,
        seed: int | None = None,
    ) -> None:
        plans.check_setting(privacy, channel, sampling)
        self._channel, self._privacy, self._sampling, self._seed = channel, privacy, sampling, seed
        self.plans: dict[int, plans.Plan] = {}

    def __repr__(self) -> str:
        parts = self._channel, self._privacy, self._sampling
        return f"PrivateMeanFactory({', '.join(map(repr, parts))}, seed={self._seed!r})"

    @property
    def is_simulation(self) -> bool:
        """Whether a known `seed` determines the noise."""
        return is_simulation(self._seed)

    def plan(self, entries: int) -> plans.Plan:
        """The noise, power and guarantee for updates of this size. `plans` keeps each one."""
        if entries not in self.plans:
            self.plans[entries] = plans.Plan.meeting(
                self._privacy,
                self._channel,
                self._sampling,
                entries,
                is_simulation=self.is_simulation,
            )
        return self.plans[entries]

    def create(self, value_type: federated.Type) -> tff.templates.AggregationProcess:
        if population.count_use(self):
            raise ValueError(
                "A private factory's ε covers one release in a round, and this process uses it "
                "for two, as Mime does for its updates and its gradients."
            )
        plan = self.plan(sum(spec.shape.num_elements() for spec in values.tensor_specs(value_type)))
        if isinstance(self._sampling, PoissonSampling):
            most = self._sampling.max_clients
        else:
            most = max(planned_uplink.DEFAULT_MAX_DEVICES, 2 * math.ceil(self._sampling))
        uplink = FixedLevelSumFactory(
            self._channel, self._seed, plan.control, most, is_clipped=True
        )
        query = _PlannedQuery(plan, value_type, self._seed)
        return tff.aggregators.DifferentiallyPrivateFactory(query, uplink).create(value_type)


class _PlannedQuery(StableSumQuery):
    """A record is a client's part in the mean, scaled as if the clip norm were still the first."""

    def __init__(self, plan: plans.Plan, value_type: federated.Type, seed: int | None) -> None:
        privacy = plan.privacy
        super().__init__(privacy.clip_norm, plan.added_noise, norm=privacy.norm, seed=seed)
        self._plan, self._value_type, self._adaptive = plan, value_type, privacy.adaptive_clipping
        self._specs = values.tensor_specs(value_type)
        share = self._adaptive.count_share if self._adaptive else 0
        self._count_size = plan.control.update_bound * share ** (1 / privacy.norm)

    @property
    def mechanism(self) -> Mechanism:
        return self._plan.mechanism

    def initial_global_state(self) -> Any:
        return collections.OrderedDict(
            super().initial_global_state(), rounds=tf.zeros([], tf.int32)
        )

    def initial_sample_state(self, template: Any = None) -> Any:
        zeros = [tf.zeros(spec.shape, values.working_dtype(spec.dtype)) for spec in self._specs]
        return zeros + [tf.zeros([])] * bool(self._adaptive)

    def derive_sample_params(self, global_state: Any) -> tf.Tensor:
        has_budget = global_state["rounds"] < self._plan.privacy.rounds
        refusal = "The privacy budget is spent: all the rounds that it was planned for are done."
        with tf.control_dependencies([tf.debugging.Assert(has_budget, [refusal])]):
            return tf.identity(global_state["clip_norm"])

    def preprocess_record(self, params: tf.Tensor, record: Any) -> Any:
        tensors = values.widened(values.flatten(record))
        factor, is_within = bounding.clip_factor(tensors, params, self.norm)
        sent = values.scaled(tensors, factor * (self.clip_norm / self._plan.divisor / params))
        if self._adaptive:
            sent.append(tf.where(is_within, self._count_size, -self._count_size))
        return sent

    def get_noised_result(self, sample_state: Any, global_state: Any) -> tuple[Any, Any, Any]:
        tensors, state, event = super().get_noised_result(list(sample_state), global_state)
        state["rounds"] += 1
        if adaptive := self._adaptive:
            balance = tensors.pop() / (self._count_size * self._plan.divisor)
            # An impulse moves the clip norm no further than a unanimous cohort would.
            unclipped = (1 + tf.clip_by_value(balance, -1, 1)) / 2
            tensors = values.scaled(tensors, state["clip_norm"] / self.clip_norm)
            step = tf.exp(float(adaptive.learning_rate) * (float(adaptive.quantile) - unclipped))
            state["clip_norm"] = tf.clip_by_value(
                state["clip_norm"] * step, bounding.MIN_CLIP_NORM, bounding.MAX_CLIP_NORM
            )
        pairs = zip(tensors, self._specs, strict=True)
        result = values.pack(self._value_type, [add_noise(x, None, s.dtype) for x, s in pairs])
        return result, state, event

    def derive_metrics(self, global_state: Any) -> Any:
        spent = tf.constant(np.concatenate([[0.0], self._plan.epsilons]))
        return collections.OrderedDict(
            epsilon=tf.gather(spent, global_state["rounds"]),
            clip_norm=global_state["clip_norm"],
            is_simulation=tf.constant(float(self._plan.is_simulation)) > 0,
        )


def withhold_metrics(finalizers: Any, unfinalized_type: Any = None) -> federated.Computation:
    """A `metrics_aggregator` for TFF's builders, under which no loss or count leaves a client."""

    @federated.federated_computation
    def nothing(client_metrics: federated.Value) -> federated.Value:
        return federated.federated_value(collections.OrderedDict(), federated.SERVER)

    return nothing
