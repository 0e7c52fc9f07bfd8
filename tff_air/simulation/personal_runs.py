"""One global run, the personal models that go with it, and their spread of accuracy."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_federated as tff
from tqdm import tqdm

from tff_air import learning, runtime
from tff_air.learning.constraints import apply_constraints
from tff_air.radio import checks
from tff_air.simulation import models, outcomes, partitions, streams
from tff_air.simulation.cohorts import CohortSampler, Sampling
from tff_air.simulation.experiment import Experiment
from tff_air.simulation.held_out import HoldingOut
from tff_air.simulation.loop import MAX_ROUNDS
from tff_air.simulation.personal_methods import METHODS, Ditto, LocalOnly, PersonalMethod

GLOBAL = "global"
MAX_PERSONAL_BYTES = 8 * 2**30
# The last pass goes over all devices, and holds the models of only this many at a time.
_GROUP = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Personalised:
    """What `Personalisation.run` found.

    Attributes:
      spreads: Of the `global` model, and of each method by its label.
      result: The global run.
    """

    spreads: dict[str, learning.AccuracySpread]
    result: outcomes.Result

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.3f}".format)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, with the summary of its spread."""
        return pd.DataFrame({label: each.summary for label, each in self.spreads.items()}).T


@dataclasses.dataclass(frozen=True, eq=False)
class Personalisation:
    """Trains the global model once, and compares methods on each client's held-out examples.

    Attributes:
      experiment: The global training, with any uplink. It never sees the held-out examples. Any
        label noise spares them, and any robust loss serves the personal models too.
      methods: By label.
      held_out_share: Of each client's examples.
    """

    experiment: Experiment
    methods: Mapping[str, PersonalMethod] = dataclasses.field(default_factory=lambda: METHODS)
    held_out_share: float = 0.2

    def __post_init__(self) -> None:
        experiment = self.experiment
        if not experiment.dataset.classes:
            raise ValueError(f"Accuracy needs data with classes, found {experiment.dataset}.")
        if experiment.privacy and experiment.privacy_seed is None:
            raise ValueError(
                "The spread is made of exact sums, which the run's ε does not cover. Give it a "
                "`privacy_seed`, which makes it a simulation, or give "
                "`learning.build_personal_evaluation` a private aggregator."
            )
        for label, method in self.methods.items():
            if not isinstance(method, PersonalMethod):
                raise TypeError(f"A method must be such as `FineTuning()`, found {method!r}.")
            if label == GLOBAL:
                raise ValueError(f"The label {GLOBAL!r} is that of the global model.")
        if not self.held_out.sizes.any():
            raise ValueError("Every client has just one example, so none can hold any out.")
        if (devices := self.training.new_sampler().num_devices) != len(self.held_out):
            raise ValueError(
                f"Each device is tested on examples of its own, but {devices:,} would share those "
                f"of {len(self.held_out):,} clients. Leave the population's size out."
            )

    @functools.cached_property
    def training(self) -> Experiment:
        """The experiment without the held-out examples."""
        return dataclasses.replace(self.experiment, partition=self._partition)

    @functools.cached_property
    def held_out(self) -> partitions.Clients:
        return self._partition.parts(self.experiment.dataset, self.experiment.seed)[1]

    @property
    def _partition(self) -> HoldingOut:
        whole = self.experiment.partition or partitions.default_partition(self.experiment.dataset)
        return HoldingOut(partition=whole, share=self.held_out_share)

    def run(self, total_rounds: int, *, progress: bool = True) -> Personalised:
        checks.check_count("total_rounds", total_rounds, maximum=MAX_ROUNDS)
        devices = _Devices(self, total_rounds)
        result = self.training.run(total_rounds, progress=progress, on_weights=devices.follow)
        with runtime.execution_context(streams.derive_seed(self.experiment.seed, "personal")):
            # The exported model has batch normalization's statistics, which the state lacks.
            return Personalised(
                devices.report(models.read_model_weights(result.model), progress), result
            )


class _Devices:
    """The devices' side of a run. Only the sums in `report` would reach a server."""

    def __init__(self, setup: Personalisation, total_rounds: int) -> None:
        experiment, self._methods, self._held_out = setup.training, setup.methods, setup.held_out
        self._table = runtime.ExampleTable(_labelled_as_in_the_run(experiment).dataset.train)
        self._sampler = experiment.new_sampler(experiment.privacy_seed)
        evaluator = experiment.new_evaluator()
        self._untrained = self._broadcast = models.read_model_weights(evaluator.model)
        self._stores = {
            label: learning.PersonalModels()
            for label, method in self._methods.items()
            if isinstance(method, Ditto)
        }
        self._check_memory(total_rounds * self._sampler.max_clients)
        self._last_passes = {
            label: CohortSampler(
                experiment.clients,
                Sampling(
                    min(_GROUP, len(self._held_out)),
                    self._sampler.batch_size,
                    client_epochs=method.epochs,
                ),
                streams.derive_seed(experiment.seed, "personal batches"),
            )
            for label, method in self._methods.items()
        }
        model_fn = experiment.build_model_fn(evaluator, self._table.element_spec)
        self._evaluation = learning.build_personal_evaluation(model_fn)
        self._train: dict[str, Callable[..., list[Any]]] = {
            label: learning.build_personal_training(
                model_fn,
                apply_constraints(
                    tff.learning.optimizers.build_sgdm(float(method.learning_rate)), model_fn
                ),
                method.proximal_strength if isinstance(method, Ditto) else 0.0,
            )
            for label, method in self._methods.items()
        }

    def _check_memory(self, visits: int) -> None:
        count = min(visits, len(self._held_out)) * len(self._stores)
        needed = count * sum(tensor.nbytes for tensor in tf.nest.flatten(self._untrained))
        if needed > MAX_PERSONAL_BYTES:
            raise ValueError(
                f"Ditto's {count:,} personal models would take {needed / 2**30:.1f} GiB, and the "
                f"limit is {MAX_PERSONAL_BYTES / 2**30:g}. Take fewer clients or a smaller model."
            )

    def follow(self, round_number: int, weights_after: Any) -> None:
        """Ditto's part of a round: the same cohort and batches, and the weights that it heard."""
        heard, self._broadcast = self._broadcast, weights_after
        if not self._stores:
            return
        ids = self._sampler.draw_clients(round_number)
        data = self._table.cohort(*self._sampler.draw(round_number, ids), self._sampler.batch_size)
        for label, store in self._stores.items():
            store.keep(ids, self._train[label](heard, store.of(ids, heard), data))

    def report(self, weights: Any, progress: bool) -> dict[str, learning.AccuracySpread]:
        held_out, state = self._held_out, self._evaluation.initialize()
        sums: dict[str, list[Any]] = {label: [] for label in (GLOBAL, *self._methods)}
        groups = np.array_split(np.arange(len(held_out)), -(-len(held_out) // _GROUP))
        for ids in tqdm(groups, "Personalising", unit="group", disable=not progress):
            rows = np.concatenate([held_out.rows_of(client) for client in ids])
            tests = self._table.cohort(rows, held_out.sizes[ids], self._sampler.batch_size)
            for label, found in sums.items():
                own = [weights] * len(ids) if label == GLOBAL else self._finish(label, ids, weights)
                found.append(self._evaluation.next(state, weights, own, tests).result)
        return {label: learning.AccuracySpread.from_reports(*sums[label]) for label in sums}

    def _finish(self, label: str, ids: np.ndarray, weights: Any) -> list[Any]:
        start = self._untrained if isinstance(self._methods[label], LocalOnly) else weights
        own = self._stores.get(label, learning.PersonalModels()).of(ids, start)
        data = self._table.cohort(*self._last_passes[label].draw(1, ids), self._sampler.batch_size)
        return self._train[label](start, own, data)


def _labelled_as_in_the_run(experiment: Experiment) -> partitions.Clients:
    """A private run draws its wrong labels from its own key, and not from `seed`."""
    if experiment.label_noise is None or experiment.privacy_seed is None:
        return experiment.clients
    clean = dataclasses.replace(experiment.clients, dataset=experiment.dataset)
    return experiment.label_noise.corrupt(clean, experiment.privacy_seed)
