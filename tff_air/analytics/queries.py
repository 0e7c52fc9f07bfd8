"""Asks the clients for a statistic, through any aggregator."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import tensorflow_federated as tff
from tqdm import tqdm

from tff_air import learning, privacy, radio, runtime
from tff_air.analytics import rounds as computations
from tff_air.analytics import uplinks
from tff_air.analytics.estimates import Estimate
from tff_air.analytics.statistics import Statistic
from tff_air.analytics.sums import Sums
from tff_air.radio import checks, printing

Clients: TypeAlias = Mapping[str, Any] | Iterable[Any]

DEFAULT_ROUNDS, DEFAULT_COPIES = 30, 5
MAX_ROUNDS, MAX_COPIES = 100_000, 15
_MAX_HEARD = 2**27
_BATCH_SIZES = (16, 128, 1024)
_PRIVATE_BATCH_SIZE = 128

_most_rows = functools.cache(computations.build_most_rows)
_extremes = functools.cache(computations.build_extremes)


class Query:
    """A statistic and the uplink that carries it. It runs on TFF's current runtime.

    Each call goes on with the uplink's state, so it meets new noise, and spends more of any budget.

    Args:
      statistic: Such as `Mean()`.
      aggregator: Any factory of a sum or a mean, weighted or not. By default an exact sum.
      max_rows: A client with more rows counts for this many. By default the largest client's
        number, which is asked for if the sums are not exact.
      rounds: Repeats, whose spread gives the interval. By default 30, all those of a privacy
        budget, or 1 for a secure sum. Exact sums are never repeated.
      copies: Of each entry in a round, whose median tames impulses. By default 5, or 1 where
        there can be no impulses or copies would fade apart.
      confidence: Of each interval.
      seed: Fixes the server's random factors. They need not be secret.
    """

    def __init__(
        self,
        statistic: Statistic,
        aggregator: uplinks.Aggregator | None = None,
        *,
        max_rows: int | None = None,
        rounds: int | None = None,
        copies: int | None = None,
        confidence: float = 0.95,
        seed: int | None = 0,
    ) -> None:
        if not isinstance(statistic, Statistic):
            raise TypeError(f"`statistic` must be one such as `Mean()`, found {statistic!r}.")
        for name, count, most in (
            ("max_rows", max_rows, 2**53),
            ("rounds", rounds, MAX_ROUNDS),
            ("copies", copies, MAX_COPIES),
        ):
            if count is not None:
                checks.check_count(name, count, maximum=most)
        checks.check_number("confidence", confidence, 0.5, 1 - 1e-9)
        self.aggregator = uplinks.checked(aggregator)
        self.is_exact = uplinks.is_exact(self.aggregator)
        self._asked = statistic
        self.statistic = statistic.for_exact_sums() if self.is_exact else statistic
        self._max_rows, self._rounds, self._seed = max_rows, rounds, seed
        self._confidence = None if self.is_exact else confidence
        self._private = next(uplinks.parts(self.aggregator, privacy.PrivateMeanFactory), None)
        self._signalling = None if self.is_exact else self._choose_signalling(copies)
        self._signal_type = computations.signal_type(self.statistic, self._signalling)
        self.process: Any = None
        self._state: Any = None
        self._devices = 0

    def __repr__(self) -> str:
        return printing.as_call(
            self, self._asked, self.aggregator, max_rows=self._max_rows, rounds=self._rounds
        )

    def _choose_signalling(self, copies: int | None) -> computations.Signalling:
        if uplinks.is_masked(self.aggregator):
            return computations.Signalling(copies or 1, dtype=np.float64)
        channels = list(uplinks.parts(self.aggregator, radio.Channel))
        has_impulses = not channels or any(channel.interference for channel in channels)
        bounds: dict[str, Any] = {}
        if self._private:
            promise = next(uplinks.parts(self._private, privacy.Privacy))
            if promise.adaptive_clipping:
                raise ValueError(
                    "Adaptive clipping would bias a statistic, which has its own bound."
                )
            if any(each.rate < 1 for each in uplinks.parts(self._private, privacy.PoissonSampling)):
                raise ValueError(
                    "A query asks all clients in every round, so ε can take no credit for "
                    "sampling. Give the factory the number of clients."
                )
            if (self._rounds or 0) > promise.rounds:
                raise ValueError(
                    f"`rounds` is {self._rounds:,}, and the budget is for {promise.rounds:,}."
                )
            self._rounds = self._rounds or promise.rounds
            has_impulses |= promise.alpha != 2
            bounds = {"bound": promise.clip_norm, "norm": promise.norm}
        # The median of differently faded copies is not their mean.
        is_flat = all(channel.subcarriers == 1 for channel in channels)
        usual = DEFAULT_COPIES if has_impulses and is_flat else 1
        return computations.Signalling(copies or usual, **bounds)

    def __call__(self, clients: Clients) -> Estimate:
        """The statistic of `clients`: the rows of each, in a list or by name. NaN is left out."""
        client_rows = at_each_client(self._encode_rows, clients)
        statistic, max_rows = self.statistic, float(self._max_rows or math.inf)
        missing = ["`value_range`"] * statistic.lacks_range
        missing += ["`max_rows`"] * (not self.is_exact and not self._max_rows)
        if len(client_rows) != self._devices:
            self._build(len(client_rows))
        data = _datasets(client_rows, is_private=self._carrier.is_private)
        if missing and (self._carrier.is_private or self._carrier.is_secure):
            raise ValueError(
                f"Give {' and '.join(missing)} from public knowledge. Asking the clients would "
                "reveal what the aggregator hides."
            )
        if not (self.is_exact or self._max_rows):
            max_rows = float(_most_rows()(data))
            _require_rows(max_rows > 0)
        if statistic.lacks_range:
            minus_low, high = map(float, _extremes()(data))
            _require_rows(-minus_low <= high)
            statistic = statistic.within(-minus_low, high)

        measurements: list[Any] = []
        asked: list[Sums] = []

        def ask(parameters: np.ndarray) -> Sums:
            asked.append(self._ask(parameters, max_rows, data, measurements))
            return asked[-1]

        table = statistic.answer(ask)
        return Estimate(
            table,
            *(statistic.present(table, column) for column in ("value", "low", "high")),
            name=statistic.name,
            clients=len(data),
            rows=asked[0].counts(asked[0].rows[:, None]).value.item(),
            is_exact=self.is_exact,
            confidence=self._confidence if len(asked[0].rows) > 1 else None,
            rounds=len(measurements),
            channel_uses=int(sum(uplinks.measured(measurements, "channel_uses"))),
            value_range=getattr(statistic, "value_range", None),
            max_rows=None if max_rows == math.inf else int(max_rows),
            caveats=uplinks.caveats(self.aggregator, measurements),
            privacy=self._private and self._private.plan(*self._signal_type.shape).summary(),
        )

    def _encode_rows(self, rows: Any) -> np.ndarray:
        """In a private query an infinite value is clipped, since an error would reveal it."""
        if self._private and np.asarray(rows).dtype.kind == "f":
            limit = np.finfo(np.asarray(rows).dtype).max
            rows = np.clip(rows, -limit, limit)
        return self.statistic.encode(rows)

    def _build(self, devices: int) -> None:
        """The uplink is sized for the cohort, and may remember its devices."""
        if self._devices and not self.is_exact:
            raise ValueError(
                f"This query's uplink serves {self._devices:,} clients, found {devices:,}."
            )

        def build() -> Any:
            self._carrier = uplinks.Carrier(self.aggregator, self._signal_type)
            return computations.build_round(
                self.statistic, self._carrier, self._signalling, self._seed
            )

        if self.process is None:
            self.process = build() if self.is_exact else learning.build_with_devices(build, devices)
            self._state = self.process.initialize()
        self._devices = devices

    def _ask(self, parameters: np.ndarray, max_rows: float, data: Any, measurements: list) -> Sums:
        # Secure sums of the same data over different survivors would give single clients away.
        usual = 1 if self._carrier.is_secure else DEFAULT_ROUNDS
        count = 1 if self.is_exact else self._rounds or usual
        checks.check_count("rounds times entries", count * self.statistic.size, maximum=_MAX_HEARD)
        ids = [] if self.is_exact else [list(np.arange(len(data)))]
        results = []
        for _ in _turns(count):
            output = self.process.next(self._state, parameters, np.float64(max_rows), data, *ids)
            self._state = output.state
            results.append(output.result)
            measurements.append(output.measurements)
        totals, rows, presence = (np.array([r[name] for r in results]) for name in results[0])
        if not presence.any():
            raise ValueError("No client was heard: the uplink gave up on every round.")
        _require_rows(bool(rows.any()))
        return Sums(totals, rows, presence, len(data), max_rows, self._confidence)


def estimate(
    statistic: Statistic,
    clients: Clients,
    aggregator: uplinks.Aggregator | None = None,
    **options: Any,
) -> Estimate:
    """Builds a `Query`, and asks it once."""
    return Query(statistic, aggregator, **options)(clients)


def by_name(clients: Clients) -> Mapping[Any, Any]:
    # Iterating over these gives the names of the columns, or letters.
    if isinstance(clients, pd.DataFrame | str):
        raise TypeError(
            f"`clients` must hold each client's rows, found a {type(clients).__name__}. Use "
            "`air.simulation.read_client_numbers` for files, or `dict(list(table.groupby(client)"
            "[column]))`."
        )
    return clients if isinstance(clients, Mapping) else dict(enumerate(clients))


def at_each_client(prepare: Callable[[Any], Any], clients: Clients) -> list[Any]:
    """What each client makes of its own rows. An error names the client."""
    prepared = []
    for name, rows in by_name(clients).items():
        try:
            prepared.append(prepare(rows))
        except ValueError as error:
            raise ValueError(f"Client {name}: {error}.") from None
    if not prepared:
        raise ValueError("There are no clients.")
    return prepared


def _datasets(clients: list[np.ndarray], *, is_private: bool) -> Any:
    sizes = [len(rows) for rows in clients]
    # A table needs a row, even if no client has one.
    table = runtime.ExampleTable(np.concatenate([*clients, [0.0]]))
    batch_size = next((b for b in _BATCH_SIZES if b >= np.mean(sizes) / 4), _BATCH_SIZES[-1])
    if is_private:  # One client's row count must not change another client's batches.
        batch_size = _PRIVATE_BATCH_SIZE
    cohort = table.cohort(np.arange(sum(sizes)), sizes, batch_size)
    is_ours = isinstance(tff.framework.get_context_stack().current, runtime.ExecutionContext)
    return cohort if is_ours else list(cohort)


def _turns(count: int) -> Iterator[int]:
    """Shows progress after the first round, which compiles."""
    yield 0
    yield from tqdm(range(1, count), "Asking", count, initial=1, unit="round", delay=3, leave=False)


def _require_rows(has_any: bool) -> None:
    if not has_any:
        raise ValueError("No client has any rows.")
