"""The statistics: what each client tallies, and what the server makes of the sums."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import tensorflow as tf

from tff_air.analytics.sums import Band, Sums
from tff_air.radio import checks

# Broadcasts a statistic's parameters, and gives what came back.
Ask: TypeAlias = Callable[[np.ndarray], Sums]
Range: TypeAlias = tuple[float, float]

MAX_BINS, MAX_WORDS = 2**14, 2**17


class Statistic(abc.ABC):
    """A function of sums over rows. Subclass it to bring your own."""

    name: ClassVar[str]

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The entries in a tally."""

    @property
    def num_parameters(self) -> int:
        """The numbers that the server broadcasts."""
        return 1

    @abc.abstractmethod
    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        """At a client: float64[size] for a batch. A row adds at most 1 to its L1 norm."""

    @abc.abstractmethod
    def answer(self, ask: Ask) -> pd.DataFrame:
        """At the server: a table whose columns include `value`, `low` and `high`."""

    def encode(self, rows: Any) -> np.ndarray:
        """At a client: its rows as float64, without the missing ones."""
        try:
            # NumPy would turn dates into numbers, and drop imaginary parts and masks.
            if (dtype := np.asarray(rows).dtype).kind in "Mmc":
                raise TypeError(f"found {dtype}")
            if np.ma.isMaskedArray(rows):
                rows = np.ma.filled(rows.astype(np.float64), np.nan)
            values = np.asarray(rows, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"a {self.name} needs numbers ({error})") from None
        if values.ndim > 1:
            raise ValueError(f"a row must be one number, found the shape {values.shape}")
        if np.isinf(values).any():
            raise ValueError("a value is infinite")
        return values[~np.isnan(values)]

    def present(self, table: pd.DataFrame, column: str) -> Any:
        """A column of the table as users want it: a number, a list or a dictionary."""
        return table[column].tolist()

    @property
    def lacks_range(self) -> bool:
        return False

    def within(self, low: float, high: float) -> Self:
        """The statistic for values that were found to lie in this range."""
        return self

    def for_exact_sums(self) -> "Statistic":
        """The same statistic, by a method that would not stand any noise."""
        return self


class _Scalar(Statistic):
    size = 1

    def present(self, table: pd.DataFrame, column: str) -> float:
        return table[column].item()


class Ranged(Statistic):
    """A statistic that needs the range of the values, given or found."""

    value_range: Range | None

    def __post_init__(self) -> None:
        if self.value_range is not None:
            bounds = np.asarray(self.value_range, np.float64)
            if bounds.shape != (2,) or not 0 < float(bounds[1]) - float(bounds[0]) < math.inf:
                raise ValueError(
                    "`value_range` must be two finite numbers, the lesser first, found "
                    f"{self.value_range!r}."
                )
            object.__setattr__(self, "value_range", tuple(bounds.tolist()))

    @property
    def lacks_range(self) -> bool:
        return self.value_range is None

    @property
    def _range(self) -> Range:
        return self.value_range or (-math.inf, math.inf)

    def within(self, low: float, high: float) -> Self:
        # Values that are all the same still need a range with room for distinct edges.
        margin = 0.0 if low < high else max(0.5, abs(low) * 1e-9)
        return dataclasses.replace(self, value_range=(low - margin, high + margin))  # type: ignore[type-var]


class Binned(Ranged):
    """A statistic whose tally counts the rows between edges that the server broadcasts."""

    @property
    def num_parameters(self) -> int:
        return self.size - 1

    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        return _count_between(rows, parameters)


@dataclasses.dataclass(frozen=True)
class Mean(Ranged, _Scalar):
    """The mean over all rows of all clients.

    Attributes:
      value_range: Values are clipped to it. Exact sums need none.
    """

    value_range: Range | None = None
    name, num_parameters = "mean", 2

    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        centred = (rows - parameters[0]) / parameters[1]
        return tf.reduce_sum(tf.clip_by_value(centred, -1, 1))[None]

    def answer(self, ask: Ask) -> pd.DataFrame:
        low, high = self._range
        centre, half = low / 2 + high / 2, (high - low) / 2
        return table_of(ask(np.array([centre, half])).per_row(-1, 1).mapped(half, centre))

    def for_exact_sums(self) -> Statistic:
        return _ExactMean(self.value_range)


class _ExactMean(Mean):
    """Adds up the values' leading 24 bits apart from the rest. Like values then sum exactly."""

    size, lacks_range = 2, False

    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        rows = tf.clip_by_value(rows, parameters[0], parameters[1])
        bits = tf.bitwise.bitwise_and(tf.bitcast(rows, tf.int64), tf.constant(-(2**29), tf.int64))
        leading = tf.bitcast(bits, tf.float64)
        return tf.stack([tf.reduce_sum(leading), tf.reduce_sum(rows - leading)])

    def answer(self, ask: Ask) -> pd.DataFrame:
        sums = ask(np.array(self._range))
        if not np.isfinite(sums.totals).all():
            raise ValueError("The sum of the values is too large for double precision.")
        whole = dataclasses.replace(sums, totals=sums.totals.sum(axis=1, keepdims=True))
        return table_of(whole.per_row())


@dataclasses.dataclass(frozen=True)
class FractionOver(_Scalar):
    """The share of all rows that are above `threshold`, which the server broadcasts."""

    threshold: float
    name = "fraction"

    def __post_init__(self) -> None:
        checks.check_number("threshold", self.threshold, -math.inf)

    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        # Sending ±1 in place of 0 or 1 halves the noise.
        return tf.reduce_sum(2 * tf.cast(rows > parameters[0], tf.float64) - 1)[None]

    def answer(self, ask: Ask) -> pd.DataFrame:
        sums = ask(np.array([self.threshold], np.float64))
        over = (sums.totals + sums.rows[:, None]) / 2
        return table_of(dataclasses.replace(sums, totals=over).shares())


@dataclasses.dataclass(frozen=True)
class Histogram(Binned):
    """How many rows lie in each of some equal bins, as in `numpy.histogram`.

    Its table also has a first and a last row for what lies outside the range.
    """

    bins: int = 20
    value_range: Range | None = None
    name = "histogram"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_count("bins", self.bins, maximum=MAX_BINS)

    @property
    def size(self) -> int:
        return self.bins + 2

    def answer(self, ask: Ask) -> pd.DataFrame:
        edges = np.linspace(*self._range, self.bins + 1)
        # The last bin holds its upper edge. TensorFlow takes a subnormal number for zero.
        beyond = np.nextafter(edges[-1], np.inf) if edges[-1] else np.finfo(np.float64).tiny
        sums = ask(np.append(edges[:-1], beyond))
        labels = {"start": np.append(-np.inf, edges), "end": np.append(edges, np.inf)}
        return table_of(sums.counts(), sums.shares(), **labels)

    def present(self, table: pd.DataFrame, column: str) -> list[float]:
        return table[column].tolist()[1:-1]

    def within(self, low: float, high: float) -> Any:
        return _WholeHistogram(self.bins, super().within(low, high).value_range)


class _WholeHistogram(Histogram):
    """Its range was found, so whatever is heard outside it is noise."""

    def answer(self, ask: Ask) -> pd.DataFrame:
        table = super().answer(ask)
        table.loc[table.index[[0, -1]], "value":] = 0.0  # type: ignore[misc]
        return table


@dataclasses.dataclass(frozen=True)
class WordCounts(Statistic):
    """How often each of `words` occurs. A client's rows are its words, which must match exactly."""

    words: Sequence[str]
    name = "word_counts"

    def __post_init__(self) -> None:
        object.__setattr__(self, "words", tuple(dict.fromkeys(checked_words(self.words))))
        checks.check_count("len(words)", len(self.words), maximum=MAX_WORDS)

    @property
    def size(self) -> int:
        return len(self.words)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def encode(self, rows: Any) -> np.ndarray:
        places, other = self._places, self.size
        return np.array([places.get(word, other) for word in client_words(rows)], np.float64)

    def tally(self, rows: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        return _count_places(tf.cast(rows, tf.int32), self.size + 1)[:-1]

    def answer(self, ask: Ask) -> pd.DataFrame:
        sums = ask(np.zeros(1))
        return table_of(sums.counts(), sums.shares(), word=self.words)

    def present(self, table: pd.DataFrame, column: str) -> dict[str, float]:
        return dict(zip(table["word"], table[column].tolist(), strict=True))


def checked_words(words: Iterable[str]) -> list[str]:
    if isinstance(words, str | bytes):
        raise ValueError("expected a list of words, found one string: split it first")
    words = list(words)
    for kind in set(map(type, words)):
        if not issubclass(kind, str):
            raise ValueError(f"a word must be a string, found one of {kind.__name__}")
    return words


def client_words(rows: Iterable[str]) -> list[str]:
    if isinstance(rows, Mapping):
        raise ValueError("expected a list of words, found a dictionary, whose counts would be lost")
    return checked_words(rows)


def _count_between(rows: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
    """Counts the rows before the first of the sorted `edges`, and from each one to the next."""
    size = edges.shape[0]
    places = tf.zeros_like(rows, tf.int32)
    for step in 2 ** np.arange(size.bit_length())[::-1]:
        further = tf.minimum(places + int(step), size)
        places = tf.where(tf.gather(edges, further - 1) <= rows, further, places)
    return _count_places(places, size + 1)


def _count_places(places: tf.Tensor, size: int) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(places, tf.float64), places, size)


def table_of(band: Band, shares: Band | None = None, **labels: Any) -> pd.DataFrame:
    columns = dict(zip(("share", "share_low", "share_high"), shares or (), strict=False))
    return pd.DataFrame(labels | band._asdict() | columns)
