"""Ways to deal a data set out to clients. Each example goes to one client, and none is empty."""

import abc
import collections
import dataclasses
from typing import Any, ClassVar

import numpy as np

from tff_air.radio import checks
from tff_air.simulation import streams
from tff_air.simulation.datasets import Dataset

DEFAULT_NUM_CLIENTS = 100
_TARGET_QUANTILES = np.linspace(0.1, 0.9, 9)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Clients:
    """Who holds which examples.

    Attributes:
      dataset: The data.
      names: Each client's name.
      rows: The training rows, one client after another, shuffled within each.
      sizes: How many of `rows` each client holds.
      starts: Where in `rows` each client's begin.
    """

    dataset: Dataset
    names: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        return (
            f"Clients({len(self):,} with {self.sizes.min():,} to {self.sizes.max():,} examples "
            f"of {self.dataset.name})"
        )

    def rows_of(self, client: int) -> np.ndarray:
        return self.rows[self.starts[client] : self.starts[client] + self.sizes[client]]

    def to_dataset(self) -> Dataset:
        """Returns these clients' rows as a data set that names them, as `Natural` requires."""
        train = collections.OrderedDict(
            (name, column[self.rows]) for name, column in self.dataset.train.items()
        )
        return dataclasses.replace(
            self.dataset, train=train, clients=np.repeat(self.names, self.sizes)
        )

    def to_client_data(self) -> Any:
        """The same clients as a `tff.simulation.datasets.ClientData` of unbatched examples."""
        from tff_air.simulation.client_data import ArrayClientData  # It imports this module.

        return ArrayClientData(self)


@dataclasses.dataclass(frozen=True)
class Partition(abc.ABC):
    """A rule that gives each example to a client. Subclass it and write `assign` for your own.

    Attributes:
      num_clients: By default 100, or as many as a smaller data set allows.
      depends_on_values: A class attribute: whether `assign` reads the examples' inputs or labels.
        A private run requires `False`, or one client's values could move other clients' examples.
    """

    num_clients: int | None = None
    depends_on_values: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.num_clients is not None:
            checks.check_count("num_clients", self.num_clients)

    @abc.abstractmethod
    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ma.MaskedArray | np.ndarray:
        """The name of each training example's client. A masked example goes to none."""

    def split(self, dataset: Dataset, seed: int = 0) -> Clients:
        rng = streams.generator(seed, "partition")
        owners = self.assign(dataset, rng)
        rows = rng.permutation(np.flatnonzero(~np.ma.getmaskarray(owners)))
        names, indices, sizes = np.unique(
            np.asarray(owners)[rows], return_inverse=True, return_counts=True
        )
        rows = rows[np.argsort(indices, kind="stable")]
        return Clients(dataset, names, rows, sizes, np.cumsum(sizes) - sizes)

    def _count_clients(self, most: int, default: int = DEFAULT_NUM_CLIENTS) -> int:
        count = self.num_clients or max(1, min(default, most))
        if count > most:
            raise ValueError(
                f"`num_clients` is {count:,}, but this data is enough for at most {most:,}."
            )
        return count


@dataclasses.dataclass(frozen=True)
class Iid(Partition):
    """Examples are dealt at random, and sizes differ by at most one."""

    depends_on_values = False

    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(dataset)) % self._count_clients(len(dataset))


@dataclasses.dataclass(frozen=True)
class Unequal(Partition):
    """Examples are dealt at random, to clients of log-normal sizes.

    Attributes:
      size_sigma: The standard deviation of the logarithm of a client's share.
    """

    size_sigma: float = 1.0
    depends_on_values = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_positive("size_sigma", self.size_sigma)

    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
        count = self._count_clients(len(dataset))
        logs = rng.normal(0, self.size_sigma, count)
        shared = _deal(len(dataset) - count, np.exp(logs - logs.max()), rng)
        return rng.permutation(np.concatenate([np.arange(count), shared]))


@dataclasses.dataclass(frozen=True)
class Dirichlet(Partition):
    """Each class is shared out in proportions drawn from a symmetric Dirichlet law.

    A regression's classes are the deciles of its first target. A client that is left with nothing
    takes one example from another.

    Attributes:
      concentration: Small values put each class on few clients, and large ones approach `Iid`.
    """

    concentration: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_positive("concentration", self.concentration)

    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
        count = self._count_clients(len(dataset))
        labels = _labels(dataset)
        if dataset.classes is None:
            labels = np.digitize(labels, np.quantile(labels, _TARGET_QUANTILES))
        owners = np.empty(len(dataset), np.int64)
        owners[_sorted_by(labels, rng)] = np.concatenate(
            [
                _deal(int(size), rng.dirichlet(np.full(count, self.concentration)), rng)
                for size in np.bincount(labels)
            ]
        )
        holders, first_rows = np.unique(owners, return_index=True)
        empty = np.setdiff1d(np.arange(count), holders)
        spare_rows = np.delete(np.arange(len(owners)), first_rows)
        owners[rng.choice(spare_rows, len(empty), replace=False)] = empty
        return owners


@dataclasses.dataclass(frozen=True)
class Shards(Partition):
    """Examples are sorted by label and cut into equal shards, which are dealt at random.

    Attributes:
      shards_per_client: About how many classes a client sees.
    """

    shards_per_client: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_count("shards_per_client", self.shards_per_client)

    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
        checks.check_count("shards_per_client", self.shards_per_client, maximum=len(dataset))
        count = self._count_clients(len(dataset) // self.shards_per_client)
        shard_owners = rng.permutation(count * self.shards_per_client) % count
        shards = np.arange(len(dataset)) * len(shard_owners) // len(dataset)
        owners = np.empty(len(dataset), np.int64)
        owners[_sorted_by(_labels(dataset), rng)] = shard_owners[shards]
        return owners


@dataclasses.dataclass(frozen=True)
class Natural(Partition):
    """The clients that the data names, such as writers: all, or `num_clients` drawn at random."""

    depends_on_values = False

    def assign(self, dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
        if dataset.clients is None:
            raise ValueError(
                f"The natural partition needs data that names its clients, and {dataset.name} "
                "does not."
            )
        names, indices = np.unique(dataset.clients, return_inverse=True)
        left_out = rng.permutation(len(names)) >= self._count_clients(len(names), len(names))
        return np.ma.masked_array(dataset.clients, left_out[indices])


def default_partition(dataset: Dataset, num_clients: int | None = None) -> Partition:
    """`Natural` for data that names its clients, else `Iid`."""
    return Iid(num_clients) if dataset.clients is None else Natural(num_clients)


def _labels(dataset: Dataset) -> np.ndarray:
    return dataset.train["y"].reshape(len(dataset), -1)[:, 0]


def _sorted_by(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in the order of their labels, with ties broken at random."""
    rows = rng.permutation(len(labels))
    return rows[np.argsort(labels[rows], kind="stable")]


def _deal(total: int, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The owners of `total` examples. Each client's count is its share, rounded without bias."""
    edges = np.cumsum(shares)
    points = (np.arange(total) + rng.random()) / max(total, 1) * edges[-1]
    return np.searchsorted(edges, points)
