"""The defaults that a resumed run was stored with, for the fields that are left at `None`.

They are held in a context, so that they also reach a component that a user's function constructs.
"""

import contextlib
import contextvars
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

# For each class name, the value of each field that is left at `None`.
Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]
Component = TypeVar("Component")

_OVERRIDES: contextvars.ContextVar[Overrides | None] = contextvars.ContextVar(
    "default_overrides", default=None
)


@contextlib.contextmanager
def override_defaults(overrides: Overrides) -> Iterator[None]:
    """Sets the overrides for every aggregation process that is created in this context."""
    token = _OVERRIDES.set(overrides)
    try:
        yield
    finally:
        _OVERRIDES.reset(token)


def apply_overrides(component: Component) -> Component:
    """Returns `component`, with the current overrides in its fields that are `None`."""
    changes = {
        name: value
        for base in type(component).__mro__
        for name, value in (_OVERRIDES.get() or {}).get(base.__name__, {}).items()
        if base.__module__.startswith("tff_air.") and getattr(component, name) is None
    }
    if not changes:
        return component
    settings = ", ".join(f"{name}={value}" for name, value in changes.items())
    warnings.warn(
        f"This run resumes with the default that it was stored with: {settings}. A new results "
        "directory gets the current default.",
        stacklevel=2,
    )
    return dataclasses.replace(component, **changes)  # type: ignore[type-var]
