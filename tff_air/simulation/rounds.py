"""Runs single rounds of a TFF learning process on array-backed clients."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air import learning, runtime
from tff_air.aggregators.uplink import COSTS
from tff_air.simulation.cohorts import CohortSampler

_STEP_SAMPLE = 256


class Rounds:
    """Round `r` is a pure function of the state and `r`, dropout included.

    Of a private round, only what the uplink itself measures is told.
    """

    def __init__(
        self,
        process: learning.DeviceProcess,
        table: runtime.ExampleTable,
        sampler: CohortSampler,
        context: Any,
        seed: int,
        *,
        is_private: bool = False,
    ) -> None:
        self._process, self._table, self._sampler = process, table, sampler
        self._context, self._seed, self._is_private = context, seed, is_private

    def initial_state(self, weights: Any) -> Any:
        self._context.reseed((self._seed, 0))
        state = self._process.initialize()
        # `set_model_weights` would do the same, at the price of one more compilation.
        tensors = [variable.numpy() for variable in tf.nest.flatten(weights)]
        weights = tf.nest.pack_sequence_as(state.global_model_weights, tensors)
        return state._replace(global_model_weights=weights)

    def run(self, state: Any, round_number: int) -> tuple[Any, dict[str, Any]]:
        """The next state, and the round's metrics."""
        cohort, turnout = self._sampler.gather(round_number)
        rows, sizes = self._sampler.draw(round_number, cohort)
        self._context.reseed((self._seed, round_number))
        output = self._process.next(
            state, self._table.cohort(rows, sizes, self._sampler.batch_size), cohort
        )
        uplink = output.metrics["aggregator"]
        skipped = {"non_finite_update": int(output.metrics["finalizer"]["update_non_finite"])}
        if self._is_private:
            return output.state, skipped | as_columns(uplink, taken={"round", *skipped})
        dropped = int(uplink["non_finite_clients"])
        # FedAvg leaves dropped clients out of its loss, and reports the mean of nothing as zero.
        loss = output.metrics["client_work"]["train"]["loss"] if dropped < len(sizes) else math.nan
        metrics = {
            "train_loss": np.float32(loss),
            "clients": len(sizes),
            "examples": len(rows),
            "non_finite_clients": dropped,
            **skipped,
        }
        metrics |= as_columns(uplink["uplink"], taken={"round", *metrics, *turnout})
        if turnout and metrics["abandoned"]:
            told = {name: metrics[name] for name in COSTS if name in metrics}
            told |= {"clients": len(sizes), "non_finite_update": 0, "abandoned": 1, **turnout}
            # The channel moves on, or the same fades would abandon every later round too.
            return state._replace(aggregator=output.state.aggregator), dict.fromkeys(metrics) | told
        return output.state, metrics | turnout


def as_columns(measurements: Any, taken: Collection[str] = ()) -> dict[str, Any]:
    """The numbers among an uplink's measurements, by name, or by path where a name is in use."""
    columns: dict[str, Any] = {}
    for path, value in _scalars(measurements, ("uplink",)):
        columns["/".join(path) if path[-1] in taken or path[-1] in columns else path[-1]] = value
    return columns


def sample_step(before: Any, after: Any) -> np.ndarray:
    """Evenly spaced entries of the change in each weight tensor between two states."""
    samples = []
    for old, new in zip(*(s.global_model_weights.trainable for s in (before, after)), strict=True):
        change = np.nan_to_num(np.subtract(new, old, dtype=np.float64), posinf=0, neginf=0).ravel()
        samples.append(change[:: change.size // _STEP_SAMPLE + 1])
    return np.concatenate(samples)


def _scalars(measurements: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The numbers among nested measurements, with their keys."""
    if isinstance(measurements, Mapping):
        for key, member in measurements.items():
            yield from _scalars(member, (*path, key))
    elif not isinstance(measurements, tuple | list):
        value = np.asarray(measurements)
        if value.ndim == 0 and value.dtype.kind in "biuf":
            yield path, value[()] if value.dtype.kind == "f" else int(value)
