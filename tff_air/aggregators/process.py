"""The aggregation process that all the factories build around their uplink."""

import abc
import collections
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_air import radio
from tff_air.aggregators import population, streams, values
from tff_air.aggregators.uplink import Uplink, apply
from tff_air.radio import checks
from tff_air.stack import federated

InnerFactory: TypeAlias = tff.aggregators.UnweightedAggregationFactory

MAX_DEVICES = 2**20


class UplinkFactory(abc.ABC):
    """Sums the signals with the first of `sum_factories`, and divides by the second's sum."""

    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        factory = super().__new__(cls)
        factory._constructor_call = args, kwargs
        return factory

    def get_constructor_arguments(self) -> dict[str, Any]:
        """Returns the arguments that the caller gave, by name. They identify a stored run."""
        args, kwargs = self._constructor_call
        return dict(inspect.signature(self.__init__).bind(*args, **kwargs).arguments)  # type: ignore[misc]

    def __init__(
        self,
        channel: radio.Channel,
        seed: int | None,
        scheduler: radio.Scheduler | None,
        max_devices: int | None,
        diagnostics: bool,
        **sum_factories: InnerFactory | None,
    ) -> None:
        if not isinstance(channel, radio.Channel):
            raise TypeError(f"`channel` must be a `radio.Channel`, found {channel!r}.")
        checks.check_part("scheduler", scheduler, radio.Scheduler, "RandomScheduler(10)")
        if max_devices is not None:
            checks.check_count("max_devices", max_devices, maximum=MAX_DEVICES)
        self._sum_factories = {}
        for name, factory in sum_factories.items():
            if not isinstance(factory, tff.aggregators.UnweightedAggregationFactory | None):
                raise TypeError(
                    f"`{name}_factory` must be a `tff.aggregators.UnweightedAggregationFactory`, "
                    f"found {factory!r}."
                )
            self._sum_factories[name] = factory or tff.aggregators.SumFactory()
        self._channel, self._scheduler, self._max_devices = channel, scheduler, max_devices
        self._seed, self._keys = seed, streams.KeySource(seed)
        self._diagnostics = diagnostics

    @abc.abstractmethod
    def _uplink(self, value_type: federated.Type) -> Uplink: ...

    def _describe(self, **parts: Any) -> str:
        parts = {"seed": self._seed, **parts, "scheduler": self._scheduler}
        given = [f"{name}={part}" for name, part in parts.items() if part or name == "seed"]
        return f"{type(self).__name__}({self._channel}, {', '.join(given)})"

    def _create(
        self, value_type: federated.Type, *weight_type: federated.Type
    ) -> tff.templates.AggregationProcess:
        for each in weight_type:
            values.check_weight_type(each)
        link = self._uplink(value_type)
        one = link.dtype.as_numpy_dtype(1)
        earlier_uses = population.count_use((self._keys, str(link.shapes)))
        first_keys = self._keys.create(link.shapes, earlier_uses)
        summed_types = link.signal_type, link.weight_type
        inner = {
            name: factory.create(summed)
            for (name, factory), summed in zip(self._sum_factories.items(), summed_types)  # noqa: B905
        }

        @tff.tensorflow.computation
        def own_state() -> Any:
            key, interference_seed, devices_seed = first_keys()
            return (
                key,
                link.initial_devices(devices_seed),
                link.initial_interference(interference_seed),
            )

        @federated.federated_computation
        def initialize() -> Any:
            key, devices, interference = federated.federated_eval(own_state, federated.SERVER)
            states = {name: process.initialize() for name, process in inner.items()}
            return zipped(key=key, devices=devices, interference=interference, **states)

        def run_round(state: Any, value: Any, weight: Any = None) -> Any:
            outputs = {}

            def add_up(*terms: federated.Value) -> tuple[federated.Value, federated.Value]:
                for (name, process), term in zip(inner.items(), terms, strict=False):
                    outputs[name] = process.next(state[name], term)
                total, *divisor = (output.result for output in outputs.values())
                return total, (divisor or [federated.federated_value(one, federated.SERVER)])[0]

            seeds = streams.round_seeds(state.key)
            if weight is None:
                weight = federated.federated_value(one, federated.CLIENTS)
            elif weight.type_signature.member.dtype != one.dtype:
                weight = apply(lambda weight: tf.cast(weight, link.dtype), weight)
            outcome = link.run_round(state, seeds, value, weight, add_up)
            measurements = {name: output.measurements for name, output in outputs.items()}
            measurements["usage"] = outcome.usage
            if self._diagnostics:
                measurements["diagnostics"] = diagnose(
                    outcome.result, value, weight, len(inner) > 1
                )
            next_state = zipped(
                key=seeds.next_key,
                devices=outcome.devices,
                interference=outcome.interference,
                **{name: output.state for name, output in outputs.items()},
            )
            return tff.templates.MeasuredProcessOutput(
                next_state, outcome.result, zipped(**measurements)
            )

        return build_process(initialize, run_round, value_type, *weight_type)


def build_process(
    initialize: federated.Computation, run_round: Callable[..., Any], *input_types: federated.Type
) -> tff.templates.AggregationProcess:
    """The process of `run_round(state, value)`, which also takes a weight if there is its type."""
    next_fn = federated.federated_computation(
        (lambda state, value, weight: run_round(state, value, weight))
        if len(input_types) > 1
        else (lambda state, value: run_round(state, value)),
        initialize.type_signature.result,
        *(federated.FederatedType(each, federated.CLIENTS) for each in input_types),
    )
    return tff.templates.AggregationProcess(initialize, next_fn)


def refuse_private(inner: tff.templates.AggregationProcess, wrapper: str, why: str) -> None:
    """For wrappers under which the ε that a private inner process reports would be too small."""

    def is_private(state_type: federated.Type) -> bool:
        is_struct = isinstance(state_type, federated.StructType)
        members = tff.structure.to_elements(state_type) if is_struct else []
        return any(name == "dp_event" or is_private(member) for name, member in members)

    if is_private(inner.initialize.type_signature.result.member):
        raise ValueError(
            f"{wrapper} cannot go around a private factory: {why}, and ε does not cover that."
        )


def diagnose(
    received: federated.Value, value: federated.Value, weight: federated.Value, is_mean: bool
) -> federated.Value:
    """The Euclidean norms of the error and of the aggregate of all clients without a channel."""

    def weigh(value: Any, weight: tf.Tensor) -> Any:
        return values.scaled(values.flatten(value), weight), weight

    def compare(received: Any, sums: Any) -> Any:
        ideal = values.divided(*sums) if is_mean else sums[0]
        ideal = [tf.cast(x, tf.float64) for x in ideal]
        pairs = zip(values.flatten(received), ideal, strict=True)
        errors = [tf.cast(x, tf.float64) - y for x, y in pairs]
        return collections.OrderedDict(error_norm=_norm(errors), ideal_norm=_norm(ideal))

    return apply(compare, received, federated.federated_sum(apply(weigh, value, weight)))


def _norm(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(sum((tf.reduce_sum(tf.square(x)) for x in tensors), tf.zeros([], tf.float64)))


def zipped(**members: Any) -> federated.Value:
    """Federated values of one placement as one value, under these names."""
    return federated.federated_zip(collections.OrderedDict(members))
