"""A training set-up in which the network learns its few examples by heart."""

import collections
import dataclasses
from typing import Any

from tff_air import radio
from tff_air.radio import checks
from tff_air.simulation import algorithms, cohorts, partitions, streams
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.experiment import Experiment


@dataclasses.dataclass(frozen=True)
class Overfitting:
    """Full-batch FedSGD on the `mlp`, under Rayleigh fading. No noise comes from batches.

    Attributes:
      examples: The size of the training set. Each seed draws its own from the data.
      clients: They hold equal shares.
      learning_rate: The server's.
      rounds: How long a run is.
    """

    examples: int = 500
    clients: int = 20
    learning_rate: float = 0.2
    rounds: int = 300

    def __post_init__(self) -> None:
        checks.check_count("clients", self.clients)
        checks.check_count("examples", self.examples, minimum=self.clients)
        checks.check_positive("learning_rate", self.learning_rate)
        checks.check_count("rounds", self.rounds)

    def check(self, dataset: Dataset) -> None:
        if not dataset.classes:
            raise ValueError(f"Accuracy needs data with classes, found {dataset}.")
        if len(dataset) < self.examples:
            raise ValueError(f"{self.examples:,} training examples are needed, found {dataset}.")

    def describe(self, dataset: Dataset) -> dict[str, Any]:
        fixed = {"model": "mlp", "algorithm": "full-batch FedSGD", "fading": "Rayleigh"}
        return {"dataset": dataset.name, **fixed, **dataclasses.asdict(self)}

    def experiment(
        self, dataset: Dataset, seed: int, alpha: float, scale: float, **options: Any
    ) -> Experiment:
        rows = streams.generator(seed, "subset").choice(len(dataset), self.examples, replace=False)
        train = collections.OrderedDict((name, x[rows]) for name, x in dataset.train.items())
        return Experiment(
            dataclasses.replace(dataset, train=train, clients=None, input_scaling=None),
            channel=radio.Channel(radio.Rayleigh(), radio.StableNoise(alpha, scale)),
            algorithm=algorithms.FedSgd(self.learning_rate),
            partition=partitions.Iid(num_clients=self.clients),
            sampling=cohorts.Sampling(client_batch_size=self.examples),
            seed=seed,
            **options,
        )
