"""Reads the results directories and sweeps of version 1, and keeps their names.

Version 1 had fixed defaults where later ones adapt. Its settings held no fingerprints, and its
`settings.json` has no `defaults_version`. A directory keeps its defaults for good, and gains
fingerprints when it is first resumed.
"""

import dataclasses
import functools
import hashlib
import json
import logging
import os
import shutil
import sys
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_air import files
from tff_air.simulation import descriptions, fingerprints, input_files

DEFAULTS_VERSION = 2
# What stands in for `None` in a directory of each `defaults_version`, by class and field.
DEFAULTS: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "Bounded": {"update_bound": 1.0},
        "Transceiver": {"weight_aware": False},
        "Approximate": {"bound": 1.0},
        "Hybrid": {"bound": 1.0},
        "Sharing": {"min_survivors": 2},
    },
    2: {},
}
# Some settings hold the `repr` of a component.
_PRINTED_DEFAULTS = {
    "update_bound=None": "update_bound=1.0",
    "weight_aware=None": "weight_aware=False",
    "min_survivors=None": "min_survivors=2",
    "bound=None, clamp=": "bound=1.0, clamp=",
}
# A file in a run's directory whose checkpoint may be that of another experiment.
UNVERIFIED_MARKER = "unverified_checkpoint"
_MIGRATED_RUNS = "migrated_runs.json"


def fill_version_1_defaults(settings: Any, *, mark_explicit: bool = False) -> Any:
    """Returns described settings with the default of version 1 in place of each adaptive one.

    With `mark_explicit`, a value that already equals that default becomes distinct from it.
    """
    if isinstance(settings, str):
        for adaptive, fixed in _PRINTED_DEFAULTS.items():
            settings = settings.replace(fixed, f"{fixed}!") if mark_explicit else settings
            settings = settings.replace(adaptive, fixed)
        return settings
    fill = functools.partial(fill_version_1_defaults, mark_explicit=mark_explicit)
    if isinstance(settings, list):
        return list(map(fill, settings))
    if not isinstance(settings, dict):
        return settings
    filled = {key: fill(member) for key, member in settings.items()}
    for name, default in DEFAULTS[1].get(str(settings.get("kind")), {}).items():
        if settings.get(name, "") is None:
            filled[name] = default
        elif mark_explicit and settings.get(name) == default:
            filled[name] = f"{default}!"
    return filled


def convert_to_version_1(settings: Any) -> Any:
    """Returns described settings as version 1 wrote them for the same program."""
    return fill_version_1_defaults(descriptions.remove_fingerprints(settings))


def compute_name_digest(settings: Any) -> str:
    """Returns the digest in a default directory name, which version 1 gave to the same program.

    It differs only where version 1 gave one name to settings that differ. Code does not count.
    """
    named = descriptions.remove_fingerprints(settings, keep_attributes=True)
    return descriptions.digest(fill_version_1_defaults(named, mark_explicit=True))


def find_version_1_directory(path: Path, settings: Any, digest_length: int = 8) -> Path:
    """Returns `path`, whose name ends in a digest of `settings`, or version 1's name for it."""
    digest = descriptions.digest(convert_to_version_1(settings))[:digest_length]
    stored = path.with_name(path.name[:-digest_length] + digest)
    try:
        record = json.loads((stored / "settings.json").read_bytes())
    except (OSError, ValueError):
        return path
    if path.exists() or record.get("defaults_version", 1) != 1:
        return path
    # Version 1 gave one name to components that differ in code. The first to resume it keeps it.
    own, recorded = map(descriptions.find_fingerprints, (settings, record))
    return stored if "defaults_version" not in record or set(own) <= set(recorded) else path


class Version1Sweep:
    """The runs that version 1 stored in a sweep's directory.

    Version 1 named a run by a weaker fingerprint. The first run of ours that has that fingerprint
    takes the name over, so that a later change in its code or files makes a new run.

    That fingerprint held bytecode, which another Python version cannot reproduce. There, a run gets
    a copy of the checkpoint with its labels, which `Experiment.run` then accepts or refuses.
    """

    def __init__(self, directory: Path, digest_length: int, *, is_version_1: bool) -> None:
        self._path, self._digest_length = directory / _MIGRATED_RUNS, digest_length
        self._migrated = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._hasher = _Version1Hasher()
        self.has_matched = False
        self._unclaimed: dict[str, str] = {}
        self._names_by_labels: dict[str, str] = {}
        self._copies: dict[Path, Path] = {}
        if not is_version_1:
            return
        record = json.loads((directory / "settings.json").read_bytes())
        grid = record["invocation"]["runs"]
        # A run that has not begun is in the grid, and has no directory.
        names = {*grid, *(path.name for path in directory.glob("runs/[!.]*") if path.is_dir())}
        names -= set(self._migrated.values())
        self._unclaimed = {name[-digest_length:]: name for name in names}
        is_same_python = record["versions"]["python"].startswith("{}.{}.".format(*sys.version_info))
        if not (is_same_python or "defaults_version" in record):
            self._names_by_labels = {descriptions.digest(x): name for name, x in grid.items()}

    def find_run(self, path: Path, job: Any, point: Any, salt: list[str]) -> Path:
        """Returns the directory of the run that we name `path`. Version 1 may have begun it."""
        digest = path.name[-self._digest_length :]
        if digest not in self._migrated and self._unclaimed:
            values = {name: self._hasher.compute_digest(x) for name, x in point.arguments.items()}
            identity = [descriptions.digest(values), self._identify_job(job, point.arguments)]
            stored_digest = descriptions.digest(identity + salt)[: self._digest_length]
            predecessor = self._names_by_labels.get(descriptions.digest(point.labels))
            if name := self._unclaimed.pop(stored_digest, None):
                self._migrated[digest] = name
            elif predecessor and self._hasher.has_hashed_code:
                self._migrated[digest] = path.name
                self._copies[path] = path.with_name(predecessor)
        self.has_matched |= digest in self._migrated
        return path.with_name(self._migrated.get(digest, path.name))

    def save(self) -> None:
        """Copies the checkpoints, and records the names that have been taken over."""
        for path, predecessor in self._copies.items():
            if (predecessor / "checkpoint.npz").exists():
                path.mkdir(exist_ok=True)
                (path / UNVERIFIED_MARKER).touch()
                for name in "settings.json", "checkpoint.npz":
                    shutil.copy(predecessor / name, path)
        if self._migrated:
            files.write_json(self._path, self._migrated)

    def _identify_job(self, job: Any, arguments: Any) -> Any:
        kind = type(job).__name__
        if kind == "CommandJob":
            texts = [os.path.expanduser(text) for text in arguments.values() if text]
            directories = ["", *filter(os.path.isdir, texts)]
            paths = (os.path.join(directory, text) for directory in directories for text in texts)
            checksums = set(filter(None, map(input_files.compute_file_checksum, paths)))
            return [job.module.rpartition(".")[2], sorted(checksums)]
        if kind not in ("ExperimentJob", "FunctionJob"):
            return job.identity(arguments)
        version, total_rounds = job.identity(arguments)
        subject = job.experiment if kind == "ExperimentJob" else job.function
        return [version if job.has_version else self._hasher.compute_digest(subject), total_rounds]


class _Version1Hasher:
    """Computes the fingerprints in the run names of version 1. It must never change."""

    def __init__(self) -> None:
        # Each entry keeps its object alive, so that no other gets the same id.
        self._seen: dict[int, tuple[Any, str]] = {}
        self.has_hashed_code = False

    def compute_digest(self, value: Any) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            self._seen[id(value)] = value, descriptions.digest(self._get_content(value))
        return self._seen[id(value)][1]

    def _get_content(self, value: Any) -> Any:
        self.has_hashed_code |= isinstance(value, types.CodeType)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if isinstance(value, Set):
            return sorted(map(self.compute_digest, value))
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]
        return [type(value).__qualname__, *map(self.compute_digest, _get_members(value))]


def _get_members(value: Any) -> Iterator[Any]:
    """The values that make this one what it is."""
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, types.FunctionType):
        yield from _get_function_members(value)
    elif isinstance(value, type):
        yield value.__qualname__
        if not fingerprints.is_library(value.__module__):
            yield value.__bases__
            yield {n: m for n, m in vars(value).items() if callable(m) or not n.startswith("_")}
    else:
        yield type(value)
        yield from _get_state(value)


def _get_function_members(function: Any) -> Iterator[Any]:
    yield function.__qualname__
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if fingerprints.is_library(function.__globals__.get("__name__", "")):
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted(set(_find_names(function.__code__)))
    read = {name: function.__globals__[name] for name in names if name in function.__globals__}
    yield read
    for module in read.values():
        if isinstance(module, types.ModuleType) and not fingerprints.is_library(module.__name__):
            yield {name: vars(module)[name] for name in names if name in vars(module)}


def _find_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _find_names(constant)


def _get_state(value: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(value):
        fixed = DEFAULTS[1].get(type(value).__name__, {})
        for name in descriptions.get_field_names(value):
            member = getattr(value, name, None)
            yield fixed.get(name) if member is None else member
    elif hasattr(value, "get_config"):
        yield convert_to_version_1(descriptions.describe_keras(value))
        yield value.get_weights() if getattr(value, "built", False) else None
    elif isinstance(value, property):
        yield value.fget
    elif hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif isinstance(value, pd.DataFrame):
        yield from value.items()
    elif isinstance(value, np.ndarray):
        yield value.tolist()
    elif hasattr(value, "__array__"):
        yield np.asarray(value)
    elif isinstance(value, np.random.Generator):
        yield value.bit_generator.state
    elif isinstance(value, logging.Logger):
        yield value.name
    else:
        slots = {name: getattr(value, name, None) for name in _find_slots(type(value))}
        yield getattr(value, "__dict__", {}) | slots or fingerprints.text_of(value)


def _find_slots(kind: type) -> list[str]:
    bases = (base for base in kind.__mro__ if not fingerprints.is_library(base.__module__))
    return [name for base in bases for name in vars(base).get("__slots__", ())]
