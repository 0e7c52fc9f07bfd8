"""Flags that choose a part, and the flags that belong to one choice alone."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from absl import app, flags, logging

flags.disclaim_key_flags()

# A part's constructor, and the flag for each of its arguments.
Choice = tuple[Callable[..., Any], Mapping[str, flags.FlagHolder]]


def positive_float(name: str, default: float | None, description: str) -> flags.FlagHolder:
    flag = flags.DEFINE_float(name, default, description)
    require(flag, lambda value: 0 < value < math.inf, "it must be positive and finite")
    return flag


def require(flag: flags.FlagHolder, rule: Callable[[Any], bool], message: str) -> None:
    """Checks a flag as it is parsed, before anything slow is imported."""
    flags.register_validator(flag.name, lambda value: value is None or rule(value), message)


def require_some_of(flag: flags.FlagHolder, known: Collection[str]) -> None:
    require(
        flag,
        lambda names: 0 < len(names) == len(set(known).intersection(names)),
        f"it must list some of {', '.join(known)}, each once",
    )


def numbers(flag: flags.FlagHolder, kind: Callable[[str], Any] = float) -> list[Any]:
    """The values of a list flag, each once."""
    try:
        return list(dict.fromkeys(map(kind, flag.value or [])))
    except ValueError as error:
        whole = "whole " * (kind is int)
        raise app.UsageError(f"--{flag.name} must list {whole}numbers: {error}") from error


def values(options: Mapping[str, flags.FlagHolder]) -> dict[str, Any]:
    return {name: flag.value for name, flag in options.items()}


def build(chooser: flags.FlagHolder, choices: Mapping[Any, Choice], **common: Any) -> Any:
    """Makes the chosen part. Says so if a flag was given that only another choice reads."""
    warn_of_others(choices, [chooser.value], lambda name: f"--{chooser.name}={name}")
    return make(choices[chooser.value], **common)


def make(choice: Choice, **common: Any) -> Any:
    constructor, arguments = choice
    given = {name: flag.value for name, flag in arguments.items() if flag.value is not None}
    return constructor(**common, **given)


def warn_of_others(
    choices: Mapping[Any, Choice], chosen: Iterable[Any], spelling: Callable[[Any], str]
) -> None:
    """Warns of flags that only other choices read. `spelling` says how one would choose those."""
    seen = {flag.name for name in chosen for flag in choices[name][1].values()}
    for name, (_, arguments) in choices.items():
        unseen = [flag for flag in arguments.values() if flag.name not in seen]
        warn_if_given(unseen, spelling(name))
        seen.update(flag.name for flag in unseen)


def warn_if_given(unused: Iterable[flags.FlagHolder | flags.Flag], needed: str) -> None:
    for flag in unused:
        if flag.present:
            logging.warning("--%s has no effect without %s.", flag.name, needed)
