"""Settings as JSON, and the differences between two sets of them."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tff_air.simulation import fingerprints

# The metadata of a field that is newer than stored runs. Settings omit it while it has its default.
OMIT_DEFAULT = {"omit_default": True}
# The keys of what a description holds besides names and fields.
FINGERPRINT, ATTRIBUTES, NAME = "$fingerprint", "$attributes", "$name"

_MAX_LISTED_VALUES = 16
_MAX_SHOWN_CHARACTERS = 40


def describe(value: Any) -> Any:
    """A JSON value that is the same in every process. A user's code has a fingerprint in it."""
    if isinstance(value, np.generic | np.ndarray):
        if value.size > _MAX_LISTED_VALUES:
            return f"sha256:{hashlib.sha256(value.tobytes()).hexdigest()}"
        return describe(value.tolist())
    if isinstance(value, complex) or (isinstance(value, float) and not np.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): describe(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [describe(member) for member in value]
    if isinstance(value, functools.partial):
        positional = {ATTRIBUTES: describe(value.args)} if value.args else {}
        return {"kind": describe(value.func), **describe(value.keywords), **positional}
    if hasattr(value, "__name__"):
        if fingerprints.is_user_code(value):
            return {NAME: value.__name__, FINGERPRINT: fingerprints.fingerprint(value)}
        return value.__name__
    kind = type(value)
    described: dict[str, Any] = {"kind": kind.__name__}
    if dataclasses.is_dataclass(value):
        described |= {name: describe(getattr(value, name)) for name in get_field_names(value)}
        is_complete = not fingerprints.is_user_code(kind)
    else:
        # An aggregation factory is the only component of ours that may not be a dataclass.
        is_complete = kind.__module__.startswith("tff_air.") and not hasattr(kind, "create")
        attributes = {} if is_complete else fingerprints.get_attributes(value)
        scalars = {k: v for k, v in attributes.items() if isinstance(v, str | int | float)}
        described |= {ATTRIBUTES: describe(scalars)} if scalars else {}
    return described if is_complete else described | {FINGERPRINT: fingerprints.fingerprint(value)}


def get_field_names(instance: Any) -> list[str]:
    """Returns the fields of a dataclass that its settings hold. See `OMIT_DEFAULT`."""
    return [
        field.name
        for field in dataclasses.fields(instance)
        if not (field.metadata.get("omit_default") and fingerprints.is_at_default(instance, field))
    ]


def remove_fingerprints(settings: Any, *, keep_attributes: bool = False) -> Any:
    """Returns described settings with only names and fields, and optionally attributes."""
    remove = functools.partial(remove_fingerprints, keep_attributes=keep_attributes)
    if isinstance(settings, list):
        return list(map(remove, settings))
    if not isinstance(settings, dict):
        return settings
    if NAME in settings:
        return settings[NAME]
    removed = {FINGERPRINT} if keep_attributes else {FINGERPRINT, ATTRIBUTES}
    return {key: remove(member) for key, member in settings.items() if key not in removed}


def find_fingerprints(settings: Any) -> list[str]:
    """Returns all the fingerprints in described settings, in order."""
    if isinstance(settings, dict):
        own = [settings[FINGERPRINT]] if FINGERPRINT in settings else []
        return own + find_fingerprints(list(settings.values()))
    members = settings if isinstance(settings, list) else ()
    return [found for member in members for found in find_fingerprints(member)]


def describe_keras(part: Any) -> Any:
    """The configuration of a Keras layer or loss, less what changes from one build to the next."""

    def stable(config: Any) -> Any:
        if not isinstance(config, Mapping):
            return config
        # Names are numbered as layers are made, and a function is bytecode with its file's name.
        changing = ("name", "function", "module", "shared_object_id", "build_config")
        return {key: stable(value) for key, value in config.items() if key not in changing}

    if isinstance(part, str) or hasattr(part, "__name__"):
        return describe(part)
    described = {"kind": type(part).__name__}
    if hasattr(part, "layers"):
        return described | {"layers": [describe_keras(layer) for layer in part.layers]}
    try:
        return described | describe(stable(part.get_config()))
    except (NotImplementedError, AttributeError):
        return described


def digest(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    """Phrases such as `channel.interference.alpha was 1.5 and is now 1.1`."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and _get_kind(old) == _get_kind(new):
        prefix = f"{name}." if name else ""
        changes = [
            change
            for key in old | new
            if key != FINGERPRINT
            for change in differences(
                old.get(key), new.get(key), name if key in (ATTRIBUTES, NAME) else f"{prefix}{key}"
            )
        ]
        if not changes and old.get(FINGERPRINT) != new.get(FINGERPRINT):
            component = name or "the model or the loss"
            changes = [f"in {component}, the code has changed, or a value or file that it uses"]
        yield from changes
    elif old != new:
        yield f"{name} was {_brief(old)} and is now {_brief(new)}"


def _get_kind(described: dict[str, Any]) -> Any:
    return remove_fingerprints(described.get("kind"))


def _brief(value: Any) -> str:
    value = remove_fingerprints(value)
    text = str(value.get("kind", value) if isinstance(value, dict) else value)
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}..."
