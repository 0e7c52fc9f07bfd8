"""Withholds an aggregate that too few clients have gone into."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.aggregators import receiving, turns, values
from tff_air.aggregators.process import build_process, refuse_private
from tff_air.aggregators.uplink import COSTS, apply
from tff_air.radio import checks
from tff_air.stack import federated


def minimum_cohort_factory(minimum: int, inner_factory: receiving.Factory) -> receiving.Factory:
    """Gives zeros in place of the result and the inner measurements if too few clients are heard.

    A client of weight zero does not count, and nor does a device that the inner uplink's `usage`
    shows to have been silent or lost. The measurements hold `abandoned`, which is 0 or 1, and
    `inner`, whose `usage` keeps the channel uses, air time, energy and bytes that were spent. The
    new factory is weighted if the inner one is. A private inner factory is refused, since whether
    a round is abandoned would tell its count with no noise.
    """
    checks.check_count("minimum", minimum)
    return receiving.like(inner_factory, _WeightedMinimum, _UnweightedMinimum)(
        minimum, inner_factory
    )


def _mark_costs(value_type: federated.Type, path: tuple[str | None, ...] = ()) -> Iterator[bool]:
    """Yields, for each tensor of `value_type`, whether it is a cost under `usage`."""
    if isinstance(value_type, federated.StructType):
        for name, member_type in tff.structure.iter_elements(value_type):
            yield from _mark_costs(member_type, (*path, name))
    else:
        yield "usage" in path and path[-1] in COSTS


@dataclasses.dataclass(frozen=True)
class _Minimum:
    minimum: int
    inner_factory: Any

    def create(
        self, value_type: federated.Type, *weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        inner = self.inner_factory.create(value_type, *weight_type)
        refuse_private(inner, "A minimum cohort", "whether a round is abandoned tells a count")
        measured_type = inner.next.type_signature.result.measurements.member

        def withhold(result: Any, measurements: Any, count: tf.Tensor) -> Any:
            is_enough = tf.reduce_min([count, *turns.heard_devices(measurements)]) >= self.minimum

            def kept(value: Any, its_type: federated.Type) -> Any:
                tensors = [
                    x if is_cost else tf.where(is_enough, x, tf.zeros_like(x))
                    for x, is_cost in zip(values.flatten(value), _mark_costs(its_type), strict=True)
                ]
                return values.pack(its_type, tensors)

            return kept(result, value_type), collections.OrderedDict(
                abandoned=tf.cast(~is_enough, tf.int32), inner=kept(measurements, measured_type)
            )

        def run_round(state: Any, value: federated.Value, *weight: federated.Value) -> Any:
            output = inner.next(state, value, *weight)
            counts = federated.federated_value(1, federated.CLIENTS)
            if weight:
                counts = apply(lambda weight: tf.cast(tf.not_equal(weight, 0), tf.int32), *weight)
            count = federated.federated_sum(counts)
            result, measurements = apply(withhold, output.result, output.measurements, count)
            return tff.templates.MeasuredProcessOutput(output.state, result, measurements)

        return build_process(inner.initialize, run_round, value_type, *weight_type)


class _WeightedMinimum(_Minimum, tff.aggregators.WeightedAggregationFactory):
    pass


class _UnweightedMinimum(_Minimum, tff.aggregators.UnweightedAggregationFactory):
    pass
