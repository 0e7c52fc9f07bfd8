"""TFF's own learning algorithms, as settings."""

import abc
import collections
import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_air import learning
from tff_air.learning import clipping, schedules
from tff_air.learning.constraints import apply_constraints
from tff_air.radio import checks
from tff_air.stack import federated

Aggregator: TypeAlias = tff.aggregators.WeightedAggregationFactory
LearningProcess: TypeAlias = tff.learning.templates.LearningProcess
TffModelFn = Callable[[], tff.learning.models.VariableModel]


class Algorithm(abc.ABC):
    """Builds a learning process around an uplink. Subclass it to use another builder."""

    @abc.abstractmethod
    def build(self, model_fn: TffModelFn, aggregator: Aggregator) -> LearningProcess:
        """A process that is composed as TFF's are: distributor, client work, finalizer."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Optimizing(Algorithm):
    """The settings that `FedSgd` and `FedAvg` share."""

    server_optimizer: learning.ServerOptimizer | None = None
    server_schedule: learning.Schedule | None = None
    client_clip_norm: float | None = None

    def _settle(self, server_learning_rate: float | None, default: float) -> None:
        schedules.check_schedule("server_schedule", self.server_schedule)
        if self.client_clip_norm is not None:
            checks.check_positive("client_clip_norm", self.client_clip_norm)
        if self.server_optimizer is None:
            rate = default if server_learning_rate is None else server_learning_rate
            checks.check_positive("server_learning_rate", rate)
            object.__setattr__(self, "server_learning_rate", rate)
        elif not isinstance(self.server_optimizer, learning.ServerOptimizer):
            raise TypeError(
                "`server_optimizer` must be None or a `learning.ServerOptimizer`, such as "
                f"`learning.FedAdam()`, found {self.server_optimizer!r}."
            )
        elif server_learning_rate is not None:
            raise ValueError(
                f"{self.server_optimizer} has its own `learning_rate`, so `server_learning_rate` "
                f"must be None, found {server_learning_rate}."
            )

    def _server(self, server_learning_rate: Any) -> tff.learning.optimizers.Optimizer:
        optimizer = self.server_optimizer
        if optimizer is None:
            optimizer = tff.learning.optimizers.build_sgdm(float(server_learning_rate))
        return self.server_schedule.apply(optimizer) if self.server_schedule else optimizer


@dataclasses.dataclass(frozen=True)
class FedSgd(_Optimizing):
    """Each client sends its mean gradient, and the server takes one step.

    Attributes:
      server_learning_rate: Of plain SGD, and by default 0.1.
      server_optimizer: Takes the place of plain SGD, with its own learning rate.
      server_schedule: Multiplies either rate, round by round.
      client_clip_norm: The largest L2 norm of the gradient that a client sends.
    """

    server_learning_rate: float | None = None

    def __post_init__(self) -> None:
        self._settle(self.server_learning_rate, default=0.1)

    def build(self, model_fn: TffModelFn, aggregator: Aggregator) -> LearningProcess:
        if self.client_clip_norm:
            aggregator = clipping.ClippingFirst(self.client_clip_norm, aggregator)
        server = apply_constraints(self._server(self.server_learning_rate), model_fn)
        return tff.learning.algorithms.build_fed_sgd(model_fn, server, model_aggregator=aggregator)


@dataclasses.dataclass(frozen=True)
class FedAvg(_Optimizing):
    """Each client takes a step on each of its batches, and sends the change in its weights.

    Attributes:
      client_learning_rate: Of the local steps.
      server_learning_rate: Of plain SGD, and by default 1.
      server_optimizer, server_schedule: As for `FedSgd`.
      client_schedule: Multiplies the local rate, round by round.
      client_clip_norm: The largest L2 norm of the gradient of a local step.
    """

    client_learning_rate: float = 0.1
    server_learning_rate: float | None = None
    client_schedule: learning.Schedule | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        checks.check_positive("client_learning_rate", self.client_learning_rate)
        schedules.check_schedule("client_schedule", self.client_schedule)
        self._settle(self.server_learning_rate, default=1.0)

    def build(self, model_fn: TffModelFn, aggregator: Aggregator) -> LearningProcess:
        builders, rate = tff.learning.algorithms, float(self.client_learning_rate)
        server = apply_constraints(self._server(self.server_learning_rate), model_fn)

        def build_client(learning_rate: float | tf.Tensor) -> tff.learning.optimizers.Optimizer:
            return apply_constraints(self._client(learning_rate), model_fn)

        if self.client_schedule is None:
            return builders.build_weighted_fed_avg(
                model_fn, build_client(rate), server, model_aggregator=aggregator
            )
        return builders.build_weighted_fed_avg_with_optimizer_schedule(
            model_fn,
            self.client_schedule.rate_fn(rate),
            build_client,
            server,
            model_aggregator=aggregator,
        )

    def _client(self, learning_rate: float | tf.Tensor) -> tff.learning.optimizers.Optimizer:
        sgd = tff.learning.optimizers.build_sgdm(learning_rate)
        return learning.Clipped(sgd, self.client_clip_norm) if self.client_clip_norm else sgd


@dataclasses.dataclass(frozen=True)
class CountingNonFinite(Aggregator):
    """Wraps an uplink, and measures `non_finite_clients`.

    TFF's clients replace a non-finite update by zeros of weight zero, and tell nobody. No other
    client has that weight, because every client of ours has examples.
    """

    uplink: Aggregator

    def create(
        self, value_type: federated.Type, weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        inner = self.uplink.create(value_type, weight_type)

        @tff.tensorflow.computation(weight_type)
        def is_zero(weight: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.equal(weight, 0), tf.int32)

        @federated.federated_computation(*inner.next.type_signature.parameter)
        def run_round(state: Any, value: Any, weight: Any) -> Any:
            output = inner.next(state, value, weight)
            count = federated.federated_sum(federated.federated_map(is_zero, weight))
            measurements = collections.OrderedDict(
                non_finite_clients=count, uplink=output.measurements
            )
            return tff.templates.MeasuredProcessOutput(
                output.state, output.result, federated.federated_zip(measurements)
            )

        return tff.templates.AggregationProcess(inner.initialize, run_round)
