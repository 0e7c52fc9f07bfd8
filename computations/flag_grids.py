"""Reads a command line in which a flag may have several values."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from absl import app, flags

# The value that leaves a flag out.
UNSET = "unset"
_MAX_RANGE = 100_000

# Each flag's values: what the table shows, and what the command gets. None leaves the flag out.
Axes = dict[str, list[tuple[Any, str | None]]]


def read_flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the text of each flag, in any of absl's spellings."""
    known, remaining = flags.FLAGS, iter(words)
    for word in remaining:
        name, has_value, text = word.lstrip("-").partition("=")
        if not (word.startswith("-") and name):
            raise app.UsageError(f"Unexpected argument {word!r}: flags are written --name=a,b,c")
        if name not in known:
            name, text = name.removeprefix("no"), "false"
            if has_value or name not in known or not known[name].boolean:
                known(["", word])  # raises, with the names that are close
        elif not has_value:
            text = "true" if known[name].boolean else next(remaining, "--")
            if text.startswith("--"):
                raise app.UsageError(f"Missing value for flag {word}")
        yield name, text


def read_axes(given: Sequence[tuple[str, str]]) -> Axes:
    """A flag's values are separated by commas, or given by repeating the flag."""
    axes: Axes = {}
    for name, text in given:
        flag = flags.FLAGS[name]
        axes.setdefault(name, []).extend(_value(flag, each) for each in _split(flag, text))
    return axes


def as_grid(axes: Axes, together: Sequence[str]) -> list[dict[str, dict[Any, str | None]]]:
    """Grids for `air.simulation.sweep`, in which the flags `together` change in step."""
    lengths = {len(axes.get(name, ())) for name in together}
    if 0 in lengths or len(lengths) > 1:
        found = ", ".join(f"--{name} has {len(axes.get(name, ()))}" for name in together)
        raise app.UsageError(f"--together needs flags with equally many values, but {found}")
    return [
        {name: dict([axis[step]] if name in together else axis) for name, axis in axes.items()}
        for step in range(max(lengths, default=1))
    ]


def _value(flag: flags.Flag, text: str) -> tuple[Any, str | None]:
    if text == UNSET:
        return UNSET, None
    try:
        parsed = flag.parser.parse(text)
    except (TypeError, ValueError) as error:
        raise app.UsageError(f"flag --{flag.name}={text}: {error}") from error
    # So 1e-3 and 0.001 are one run.
    return (parsed, str(parsed)) if isinstance(parsed, int | float) else (text, text)


def _split(flag: flags.Flag, text: str) -> Iterator[str]:
    is_list = isinstance(flag.parser, flags.BaseListParser)
    if is_list or text in getattr(flag.parser, "enum_values", ()):
        yield text
        return
    for value in re.split(r"(?<!\\),", text):
        ends = re.fullmatch(r"(-?\d+)\.\.(-?\d+)", value)
        if ends and flag.flag_type() in ("int", "float"):
            first, last = map(int, ends.groups())
            if not 0 <= last - first < _MAX_RANGE:
                raise app.UsageError(
                    f"--{flag.name}={value} must count up, through at most {_MAX_RANGE:,} values"
                )
            yield from map(str, range(first, last + 1))
        elif text and not value:
            raise app.UsageError(f"--{flag.name}={text} has an empty value: write a comma as \\,")
        else:
            yield value.replace("\\,", ",")
