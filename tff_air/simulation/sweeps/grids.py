"""The points of a grid, and the names of their folders."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tff_air.simulation import descriptions
from tff_air.simulation.fingerprints import fingerprint, text_of
from tff_air.simulation.sweeps.quantiles import STATISTICS, TROUBLES

# Each setting's values, or its values by label. Several such mappings are joined.
Grid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

MAX_RUNS = 100_000
# The tables' own columns.
RESERVED = ("run", "status", "error", "round", "metric", "runs", *TROUBLES, *STATISTICS)
_MAX_READABLE_CHARACTERS = 60


@dataclasses.dataclass(frozen=True)
class Point:
    """One run of a sweep.

    Attributes:
      arguments: The value of each setting.
      labels: What the table shows for each: a number, a truth value or text.
      identity: The same for the same arguments.
    """

    arguments: dict[str, Any]
    labels: dict[str, Any]
    identity: str


def expand(grid: Grid) -> list[Point]:
    """Every combination of values, once each, in the grid's order."""
    parts = [grid] if isinstance(grid, Mapping) else list(grid)
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        raise TypeError(f"`grid` must map names to values, or list such mappings, found {grid!r}.")
    axes = [{name: _axis(name, values) for name, values in part.items()} for part in parts]
    check_size(sum(math.prod(map(len, part.values())) for part in axes))
    points: dict[str, Point] = {}
    for part in _with_fingerprints(axes):
        for combination in itertools.product(*part.values()):
            labels, arguments, prints = (
                {name: entry[place] for name, entry in zip(part, combination, strict=True)}
                for place in range(3)
            )
            identity = descriptions.digest(prints)
            points.setdefault(identity, Point(arguments, labels, identity))
    return list(points.values())


def check_size(num_runs: int) -> None:
    if num_runs > MAX_RUNS:
        raise ValueError(f"A sweep has at most {MAX_RUNS:,} runs, and this grid has more.")


def varying(labels: Sequence[Mapping[str, Any]]) -> list[str]:
    """The settings that are not the same in all runs."""
    names = dict.fromkeys(name for run in labels for name in run)
    return [name for name in names if len({run.get(name) for run in labels}) > 1]


def slug(text: str) -> str:
    """The text as a short part of a file's name that is safe on any system."""
    return re.sub(r"[^a-z0-9_.=,+-]+", "_", text.lower())[:_MAX_READABLE_CHARACTERS].strip("._-=+")


def _axis(name: str, values: Any) -> list[tuple[Any, Any]]:
    if not isinstance(name, str) or name in RESERVED:
        raise ValueError(f"A setting's name must be text other than {RESERVED}, found {name!r}.")
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(values, Mapping):
        pairs = values.items()
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        pairs = [(values, values)]
    else:
        plain = (value.item() if isinstance(value, np.generic) else value for value in values)
        pairs = ((value, value) for value in plain)
    axis = [(_label(label), value) for label, value in itertools.islice(pairs, MAX_RUNS + 1)]
    if not axis:
        raise ValueError(f"The setting `{name}` has no values.")
    return axis


def _label(value: Any) -> Any:
    if isinstance(value, str | int | float | np.generic | os.PathLike):
        return descriptions.describe(value)
    return getattr(value, "__name__", None) or text_of(value)


def _with_fingerprints(
    parts: list[dict[str, list[tuple[Any, Any]]]],
) -> Iterator[dict[str, list[tuple[Any, Any, str]]]]:
    meanings: dict[tuple[str, Any], str] = {}

    def entry(name: str, label: Any, value: Any) -> tuple[Any, Any, str]:
        # A job knows which of its arguments name files.
        found = fingerprint(value, read_files=not isinstance(value, str | os.PathLike))
        # Their runs would end up in one median.
        if meanings.setdefault((name, label), found) != found:
            raise ValueError(
                f"Two different values of `{name}` both read {label!r}. Give them as a mapping "
                "from labels to values."
            )
        return label, value, found

    for part in parts:
        yield {name: [entry(name, *pair) for pair in axis] for name, axis in part.items()}
