"""What a private run keeps to itself, and the ways out of the data that it refuses."""

import collections
import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tff_air import aggregators, privacy, stack
from tff_air.privacy.sampling import Secret
from tff_air.radio import checks
from tff_air.simulation import descriptions, partitions
from tff_air.simulation.checkpoints import Checkpoint
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.held_out import HoldingOut
from tff_air.simulation.label_noise import LabelNoise
from tff_air.simulation.results import METRICS, SETTINGS, ResultsFolder

if TYPE_CHECKING:
    from tff_air.simulation.experiment import Experiment

_CHECKPOINT = "checkpoint.npz"
# The name and the number of training examples of each public data set of `load_dataset`.
_PUBLIC_DATASETS = {
    ("digits", 1438),
    ("mnist", 60_000),
    ("fashion_mnist", 60_000),
    ("mnist_writers", 60_000),
}
_PARTITION_ADVICE = (
    "To fix the clients of this partition first, train on `partition.split(dataset).to_dataset()` "
    "with no `partition`."
)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Ties a budget to one set of draws, so that a round that is repeated releases nothing new.

    Attributes:
      key: The seed of the noise, the cohorts and all else that the accountant takes to be unknown.
      data: A digest of the data. It would tell anybody who can guess the data that they are right.
      rounds: What the budget was spread over.
      published_rounds: The last round that an earlier invocation published. Resuming rewrites
        `metrics.csv` from the checkpoint, which may be of an earlier round.
    """

    key: int
    data: str
    rounds: int
    published_rounds: int = 0

    @classmethod
    def open(
        cls,
        promise: privacy.Privacy,
        seed: int | None,
        dataset: Dataset,
        folder: ResultsFolder | None,
        checkpoint: Checkpoint | None,
    ) -> Self:
        """The ledger of the run in the folder, or a new one."""
        data = descriptions.digest(descriptions.describe(dataset.describe()))
        if not (folder and checkpoint):
            if folder and seed is None and (folder.path / METRICS).exists():
                raise folder.refusal(
                    "holds a private run whose checkpoint is gone. With new noise, its rounds "
                    "would spend the budget a second time"
                )
            return cls(Secret.fresh() if seed is None else seed, data, promise.rounds)
        kept = checkpoint.ledger
        if kept["rounds"] != promise.rounds:
            raise folder.refusal(
                f"holds a private run whose budget was spread over {kept['rounds']} rounds. It "
                f"cannot go past that budget, or be planned again for {promise.rounds} rounds"
            )
        if kept["data"] != data:
            raise folder.refusal("holds a private run on other data")
        key = Secret(str(kept["key"])) if seed is None else seed
        if seed is not None or checkpoint.round_number == promise.rounds:
            return cls(key, data, promise.rounds)
        ledger = cls(key, data, promise.rounds, _count_published_rounds(folder, checkpoint))
        if ledger.published_rounds > checkpoint.round_number:
            _check_software(folder, checkpoint, ledger.published_rounds)
        # Stored before any further round is published, since the next checkpoint may never be.
        dataclasses.replace(checkpoint, ledger=ledger.to_arrays()).save(folder.path / _CHECKPOINT)
        return ledger

    @property
    def is_secret(self) -> bool:
        return isinstance(self.key, Secret)

    def to_arrays(self) -> dict[str, np.ndarray]:
        members = {"key": str(int(self.key)), "data": self.data, "rounds": self.rounds}
        members |= {"published_rounds": self.published_rounds, "source": _hash_source_code()}
        return {name: np.array(member) for name, member in members.items()}


def _count_published_rounds(folder: ResultsFolder, checkpoint: Checkpoint) -> int:
    """Returns an upper bound on the number of rounds that the stored run has published."""
    try:
        row_count = len((folder.path / METRICS).read_bytes().splitlines()) - 1
    except FileNotFoundError:
        return int(checkpoint.ledger["rounds"])
    return max(row_count, int(checkpoint.ledger.get("published_rounds", 0)))


def _check_software(folder: ResultsFolder, checkpoint: Checkpoint, published_rounds: int) -> None:
    """Raises unless the rounds after the checkpoint would be recomputed by the same software.

    Two different results with the same noise reveal their difference without any noise.
    """
    stored_versions = json.loads((folder.path / SETTINGS).read_bytes())["versions"]
    changes = list(descriptions.differences(stored_versions, stack.versions()))
    if str(checkpoint.ledger.get("source")) != _hash_source_code():
        changes.append("the source code of tff_air differs")
    if changes:
        raise ValueError(
            f"{folder.path} holds a private run whose checkpoint is of round "
            f"{checkpoint.round_number}, and which may have published rounds up to "
            f"{published_rounds}. Other software ({'; '.join(changes)}) would publish those rounds "
            f"again with the same noise, which ε does not cover. Run it to round "
            f"{published_rounds} with the versions that wrote it, then resume it with any version."
        )


@functools.cache
def _hash_source_code() -> str:
    """Returns a digest of this package, whose version number is the same for many commits."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def public_description(dataset: Dataset) -> dict[str, Any]:
    """What is known of the data without any client's rows."""
    described = dataset.describe()
    del described["sha256"], described["train_examples"]
    return described | {"name": dataset.name}


def check_data(dataset: Dataset) -> None:
    """Refuses data of which more than the noisy sums would reach the model or the metrics."""
    for exposure in dataset.exposures:
        raise ValueError(f"A private run cannot use {dataset.name}: {exposure}")
    if dataset.classes and len(np.unique(dataset.test["y"])) < len(dataset.classes):
        raise ValueError(
            f"A private run cannot use {dataset.name}: some class occurs in the clients' rows "
            "alone, and the model's outputs would give that away. Every class needs a test example."
        )


def _is_public(dataset: Dataset) -> bool:
    return (dataset.name, len(dataset)) in _PUBLIC_DATASETS


def check_value_independence(partition: partitions.Partition, dataset: Dataset) -> None:
    """Raises if a private example's label or inputs could move other examples between clients."""
    if partition.depends_on_values and not _is_public(dataset):
        raise ValueError(
            f"A private run cannot use the partition {partition} on {dataset.name}: one client's "
            "labels or inputs would change which examples the others hold. Use `Iid` or `Unequal`, "
            f"or data that names its clients. {_PARTITION_ADVICE}"
        )


def _check_partition(partition: partitions.Partition, dataset: Dataset, *, is_seeded: bool) -> None:
    """Raises if one client's examples could reach another client, or decide what that one holds."""
    if isinstance(partition, HoldingOut):
        if not is_seeded:
            raise ValueError(
                "A private run cannot use the partition `HoldingOut`: one client's size changes "
                f"which examples the others hold out. {_PARTITION_ADVICE}"
            )
        _check_partition(partition.partition, dataset, is_seeded=is_seeded)
    elif type(partition) is partitions.Natural:
        if _is_public(dataset) or dataset.clients is None:
            return
        if (partition.num_clients or np.inf) < len(np.unique(dataset.clients)):
            raise ValueError(
                "A private run needs all clients that the data names, found a natural partition "
                f"with `num_clients={partition.num_clients}`: one client's presence would change "
                "which others are selected. Use `clients_per_round` for smaller cohorts."
            )
    elif dataset.clients is not None:
        raise ValueError(
            f"{dataset.name} names its clients, which are the units of privacy, and the partition "
            f"{partition} would spread one of them over several updates. A private run needs the "
            f"natural partition, which is the default. {_PARTITION_ADVICE}"
        )
    else:
        check_value_independence(partition, dataset)


def _check_label_noise(label_noise: LabelNoise, clients: partitions.Clients) -> None:
    """Raises if relabelling the first client changes the noisy labels of any other client."""
    dataset, first_rows = clients.dataset, clients.rows_of(0)
    # Synthetic labels, so that the result of this check does not depend on the private ones.
    labels = np.arange(len(dataset), dtype=np.int32) % dataset.num_outputs
    neighbour_labels = labels.copy()
    neighbour_labels[first_rows] = (labels[first_rows] + 1) % dataset.num_outputs
    other_labels = []
    for y in labels, neighbour_labels:
        relabelled = dataclasses.replace(dataset, train=collections.OrderedDict(dataset.train, y=y))
        noisy = label_noise.corrupt(dataclasses.replace(clients, dataset=relabelled))
        other_labels.append(np.delete(noisy.dataset.train["y"], first_rows))
    if not np.array_equal(other_labels[0], other_labels[1]):
        raise ValueError(
            f"A private run cannot use `label_noise={label_noise!r}`: one client's labels change "
            "the labels of other clients."
        )


def check_experiment(experiment: "Experiment", promise: privacy.Privacy) -> None:
    """Refuses the parts that ε would not cover."""
    privacy.plans.check_setting(promise, experiment.channel, sampling=1)
    check_data(experiment.dataset)
    if experiment.partition is not None:
        is_seeded = experiment.privacy_seed is not None
        _check_partition(experiment.partition, experiment.dataset, is_seeded=is_seeded)
    if experiment.label_noise is not None:
        _check_label_noise(experiment.label_noise, experiment.clients)
    if experiment.privacy_seed is not None:
        checks.check_count("privacy_seed", experiment.privacy_seed, minimum=0, maximum=2**63 - 1)
    if experiment.aggregator is not aggregators.OverTheAirMeanFactory:
        raise ValueError(
            "A private run has its own uplink, whose received gains are bounded, so it takes no "
            "`aggregator`."
        )
    population = experiment.population
    if population and population.min_cohort > 1:
        raise ValueError(
            "Whether a round is abandoned would depend on one client, with no noise. A private run "
            f"needs a `min_cohort` of 1, found {population.min_cohort}."
        )
    if population and (population.size or 0) > len(experiment.clients):
        raise ValueError(
            "Devices that share a client's examples would each send an update from them. A private "
            f"run needs one device for each of the {len(experiment.clients):,} clients, found "
            f"{population.size:,}."
        )
    if experiment.repeats > 1:
        raise ValueError(
            "Each repeat would release the same updates again with new noise, which ε does not "
            f"cover. A private run needs `repeats` of 1, found {experiment.repeats}."
        )
    if not isinstance(experiment.compression, aggregators.Compression | None):
        raise TypeError(
            "A private run needs an `aggregators.Compression`, whose clients send nothing around "
            f"the uplink, found {experiment.compression!r}."
        )
