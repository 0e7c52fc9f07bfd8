"""Who takes part in a round, and with which examples: a pure function of (seed, round)."""

import dataclasses
import math

import numpy as np

from tff_air.privacy import PoissonSampling
from tff_air.radio import checks, printing
from tff_air.simulation import streams
from tff_air.simulation.partitions import Clients
from tff_air.simulation.populations import Population, Timeline

MAX_EXAMPLES_PER_ROUND = 20_000_000
_STRIDE_BITS = 9
_PRIVATE_FLOOR = 2**26  # public, and above any one client's example count


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How much work a round holds.

    A client goes through its examples pass after pass, each in a new order, and a round takes up
    where the round before it would have stopped. TFF weights a client by the examples it took.

    Attributes:
      clients_per_round: Clients drawn uniformly, without replacement. By default all. In a
        private run it is the mean size of a Poisson sample, and in a population the goal.
      client_batch_size: Examples in a batch.
      client_steps: Batches that a client takes in a round; 1 by default. A client with less than
        a batch makes this many passes instead.
      client_epochs: Whole passes that a client makes in a round, in place of `client_steps`.
    """

    clients_per_round: int | None = None
    client_batch_size: int = 32
    client_steps: int | None = None
    client_epochs: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                checks.check_count(name, value)
        if self.client_steps and self.client_epochs:
            raise ValueError("Set `client_steps` or `client_epochs`, not both.")
        if not self.client_epochs:
            object.__setattr__(self, "client_steps", self.client_steps or 1)


class CohortSampler:
    """Draws cohorts in time proportional to their examples, whatever the population.

    With a `population`, a cohort is the devices that report in time. Otherwise, with the `key` of
    a private run, each client takes part by a secret coin of its own.

    With a `key`, no client's size affects the batch size, another client's example count or an
    error: each client takes at most `MAX_EXAMPLES_PER_ROUND / max_clients` examples in a round.

    Attributes:
      num_devices: Device ids run from 0 to one less than this.
      max_clients: The largest cohort.
      private_sampling: What a private run's accountant may assume.
    """

    def __init__(
        self,
        clients: Clients,
        sampling: Sampling,
        seed: int,
        key: int | None = None,
        population: Population | None = None,
    ) -> None:
        self._clients, self._seed, self._key = clients, seed, key
        self.num_devices = (population and population.size) or len(clients)
        if self.num_devices < len(clients):
            raise ValueError(
                f"The population of {self.num_devices:,} is smaller than the data's "
                f"{len(clients):,} clients."
            )
        self.max_clients = self.clients_per_round = sampling.clients_per_round or len(clients)
        checks.check_count("clients_per_round", self.clients_per_round, maximum=self.num_devices)
        self._poisson = PoissonSampling(self.num_devices, self.clients_per_round)
        self.private_sampling: PoissonSampling | int = self._poisson
        self._timeline = None
        if population:
            sized = dataclasses.replace(population, size=self.num_devices)
            self._timeline = Timeline(sized, self.clients_per_round, seed)
            # Availability and speed are no secret coins.
            self.private_sampling = self.clients_per_round
        elif key is not None:
            self.max_clients = self._poisson.max_clients
        largest = int(clients.sizes.max())
        example_limit = (
            largest if key is None else max(MAX_EXAMPLES_PER_ROUND // self.max_clients, 1)
        )
        self.batch_size = min(sampling.client_batch_size, example_limit)
        if sampling.client_epochs:
            self._takes = sampling.client_epochs * clients.sizes
        else:
            self._takes = (sampling.client_steps or 1) * np.minimum(self.batch_size, clients.sizes)
        if key is not None:
            self._takes = np.minimum(self._takes, example_limit)
        most = np.sort(self._takes)[-self.max_clients :].mean(dtype=float) * self.max_clients
        if most > MAX_EXAMPLES_PER_ROUND:
            raise ValueError(
                f"A round would hold {most:,.0f} examples, and the limit is "
                f"{MAX_EXAMPLES_PER_ROUND:,}. Take fewer clients, steps or epochs."
            )
        self._salts = streams.generator(seed, "batches").integers(
            2**64, size=len(clients), dtype=np.uint64
        )
        self._rows, floor = clients.rows, largest
        if key is not None:
            # Otherwise one client's number of examples would decide the others' batches.
            owners = np.repeat(np.arange(len(clients)), clients.sizes)
            draws = streams.generator(key, "order").random(len(owners))
            self._rows, floor = clients.rows[np.lexsort([draws, owners])], _PRIVATE_FLOOR
        self._strides = _primes_above(floor, 2**_STRIDE_BITS)

    def __repr__(self) -> str:
        return printing.as_call(
            self,
            num_devices=self.num_devices,
            clients_per_round=self.clients_per_round,
            batch_size=self.batch_size,
        )

    def gather(self, round_number: int) -> tuple[np.ndarray, dict[str, float]]:
        """The ids of a round's devices and, in a population, how the round went."""
        if self._timeline:
            turnout = self._timeline.turnout(round_number)
            return turnout.devices, turnout.counts()
        return self.draw_clients(round_number), {}

    def draw_clients(self, round_number: int) -> np.ndarray:
        if self._timeline:
            return self.gather(round_number)[0]
        if self._key is not None:
            return self._poisson.draw(streams.generator(self._key, "cohort", round_number))
        if self.clients_per_round == len(self._clients):
            return np.arange(self.clients_per_round)
        rng = streams.generator(self._seed, "cohort", round_number)
        return rng.choice(len(self._clients), self.clients_per_round, replace=False)

    def draw(
        self, round_number: int, devices: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a round (counted from 1), and how many of them each client takes."""
        devices = self.draw_clients(round_number) if devices is None else devices
        # Consecutive devices share a client's examples, and each takes them in its own order.
        cohort, rank = np.divmod(devices * len(self._clients), self.num_devices)
        salts = self._salts[cohort] + rank.astype(np.uint64)
        takes, sizes = self._takes[cohort], self._clients.sizes[cohort]
        begin = (round_number - 1) * takes

        # Cut each client's stretch into runs, one for each pass that it touches.
        first_pass = begin // sizes
        run_counts = (begin + takes - 1) // sizes - first_pass + 1
        owner = np.repeat(np.arange(len(cohort)), run_counts)
        passes = first_pass[owner] + _count_within(run_counts)
        size, begin = sizes[owner], begin[owner] - passes * sizes[owner]
        start = np.maximum(begin, 0)
        lengths = np.minimum(begin + takes[owner], size) - start

        # i → (stride · i + shift) mod size is a permutation, as the stride is a larger prime. It
        # reorders rows that are already shuffled, and needs no state and no work for other rows.
        keys = streams.hashed(salts[owner], passes)
        stride = self._strides[keys % len(self._strides)]
        shift = (keys >> _STRIDE_BITS) % size + stride * start
        places = _count_within(lengths) * np.repeat(stride, lengths) + np.repeat(shift, lengths)
        places %= np.repeat(size, lengths)
        places += np.repeat(self._clients.starts[cohort], takes)
        return self._rows[places], takes


def _count_within(lengths: np.ndarray) -> np.ndarray:
    """(2, 3) gives (0, 1, 0, 1, 2)."""
    ends = np.cumsum(lengths)
    return np.arange(lengths.sum()) - np.repeat(ends - lengths, lengths)


def _primes_above(floor: int, count: int) -> np.ndarray:
    # Below 2³¹ primes lie 22 apart on average, so this window holds enough of them.
    candidates = np.arange(floor + 1, floor + 1 + 32 * count)
    for divisor in range(2, math.isqrt(candidates[-1]) + 1):
        candidates = candidates[(candidates % divisor != 0) | (candidates == divisor)]
    return candidates[:count]
