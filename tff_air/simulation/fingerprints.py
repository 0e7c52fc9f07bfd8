"""Tells whether a component, a function or a value is the one that a stored run used.

A fingerprint covers a user's code, the variables that it reads, the attributes of objects, and the
content of the files that they name. A library's code counts by name, and a field of ours that is
at its default does not count, so that an upgrade changes no fingerprint.
"""

import collections
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import io
import json
import logging
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_air.simulation import code_digests, input_files

# The methods that `dataclasses` generates, which differ between Python versions.
_GENERATED_METHODS = frozenset(
    f"__{name}__"
    for name in (
        *("init", "repr", "eq", "hash", "lt", "le", "gt", "ge", "replace"),
        *("setattr", "delattr", "getstate", "setstate"),
    )
)
_METHOD_TYPES = (types.FunctionType, staticmethod, classmethod)


def fingerprint(value: Any, *, read_files: bool = True) -> str:
    """Returns a digest that is the same in every process.

    Args:
      value: Any object.
      read_files: Whether a string or a path that names a file stands for the file's content too.
    """
    try:
        return _Hasher(read_files).compute_digest(value)
    except RecursionError:
        raise ValueError(
            f"{text_of(value)} refers to too many nested objects to detect a change in it. Create "
            "them inside the function, or pass `version` to a sweep."
        ) from None


def is_user_code(value: Any) -> bool:
    """Whether a function, a class or a module is defined outside Python and installed packages."""
    if isinstance(value, types.ModuleType):
        return not is_library(value.__name__)
    if isinstance(value, types.BuiltinFunctionType | np.ufunc):
        return False
    return not is_library(getattr(value, "__module__", None) or "")


def is_library(module: str) -> bool:
    """Whether the module is ours, Python's, or lies where packages are installed."""
    package = module.partition(".")[0]
    imported = sys.modules.get(package)
    # A namespace package has no file.
    path = getattr(imported, "__file__", None) or str(getattr(imported, "__path__", ""))
    installed = "/site-packages/" in path or "/dist-packages/" in path
    return package != "__main__" and (installed or package in {*sys.stdlib_module_names, "tff_air"})


def is_at_default(instance: Any, field: dataclasses.Field) -> bool:
    value, make = getattr(instance, field.name, None), field.default_factory
    default = field.default if make is dataclasses.MISSING else make()
    if type(value) is not type(default):
        return False
    return value is default or fingerprint(value) == fingerprint(default)


def get_attributes(instance: Any) -> dict[str, Any]:
    """Returns an object's attributes, without the values of cached properties."""
    if hasattr(type(instance), "get_constructor_arguments") and not is_user_code(type(instance)):
        return instance.get_constructor_arguments()
    names = list(getattr(instance, "__dict__", ()))
    for base in filter(is_user_code, type(instance).__mro__):
        names += [n for n, m in vars(base).items() if isinstance(m, types.MemberDescriptorType)]
    return {
        name: getattr(instance, name, None)
        for name in sorted(names, key=str)
        if not isinstance(getattr(type(instance), name, None), functools.cached_property)
    }


def text_of(value: Any) -> str:
    """Its `repr`, without the addresses that differ from one process to the next."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


class _Hasher:
    def __init__(self, read_files: bool) -> None:
        self._read_files = read_files
        # Each entry keeps its object alive, so that no other gets the same id.
        self._digests: dict[int, tuple[Any, str]] = {}

    def compute_digest(self, value: Any) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            content = json.dumps(self._get_content(value)).encode()
            self._digests[id(value)] = value, hashlib.sha256(content).hexdigest()
        return self._digests[id(value)][1]

    def _get_content(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str | Path):
            checksum = input_files.compute_file_checksum(value) if self._read_files else None
            return [os.fspath(value), checksum]
        if value is None or isinstance(value, bytes | int | float | complex):
            return repr(value)
        if isinstance(value, Set):
            return sorted(map(self.compute_digest, value))
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, types.CodeType):
            paths = sorted(_find_file_constants(value)) if self._read_files else []
            return [code_digests.compute_code_digest(value), *map(self.compute_digest, paths)]
        return list(map(self.compute_digest, _get_members(value)))


def _get_members(value: Any) -> Iterator[Any]:
    """Yields the values that determine the behaviour of `value`."""
    if isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, type):
        yield from _get_class_members(value)
    elif isinstance(value, types.FunctionType):
        yield from _get_function_members(value)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    else:
        yield type(value)
        yield from _get_state(value)


def _get_class_members(kind: type) -> Iterator[Any]:
    yield kind.__name__
    # TFF defines some factories inside a function, with their parameters in closures.
    if not (is_user_code(kind) or "<locals>" in kind.__qualname__):
        return
    yield kind.__bases__
    generated = _GENERATED_METHODS if dataclasses.is_dataclass(kind) else ()
    for name, member in sorted(vars(kind).items()):
        if name in generated or name.startswith(("_abc_", "__annotate")):
            continue
        if not name.endswith("__") or isinstance(member, _METHOD_TYPES):
            yield name, member


def _get_function_members(function: Any) -> Iterator[Any]:
    code = function.__code__
    yield function.__name__
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    yield cells
    if is_library(function.__globals__.get("__name__", "")):
        return
    yield from (code, function.__defaults__, function.__kwdefaults__)
    names = _find_operands(code, "LOAD_GLOBAL", "LOAD_NAME")
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    yield variables
    # A module stands for those of its attributes that the code mentions.
    mentioned = sorted(_find_names(code))
    imported = map(_import_user_module, _find_operands(code, "IMPORT_NAME"))
    modules = [*variables.values(), *cells, *imported]
    visited = set()
    for module in modules:
        if isinstance(module, types.ModuleType) and is_user_code(module) and module not in visited:
            visited.add(module)
            attributes = {name: vars(module)[name] for name in mentioned if name in vars(module)}
            modules.extend(attributes.values())
            yield attributes


def _find_names(code: types.CodeType) -> set[str]:
    return {name for each in code_digests.walk_code(code) for name in each.co_names}


def _find_operands(code: types.CodeType, *opnames: str) -> list[str]:
    instructions = (x for each in code_digests.walk_code(code) for x in dis.get_instructions(each))
    return sorted({each.argval for each in instructions if each.opname in opnames})


def _import_user_module(name: str) -> types.ModuleType | None:
    """Imports a user's module, so that the result does not depend on what has run before."""
    package = name.partition(".")[0]
    if not package or is_library(package):
        return None
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        if spec is None or "-packages/" in f"{spec.origin}{spec.submodule_search_locations}":
            return None
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _find_file_constants(code: types.CodeType) -> set[str]:
    constants = (value for each in code_digests.walk_code(code) for value in each.co_consts)
    return {value for value in constants if isinstance(value, str) and os.path.isfile(value)}


def _get_state(value: Any) -> Iterator[Any]:
    is_ours = type(value).__module__.startswith("tff_air.")
    if isinstance(value, list | tuple | collections.deque):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, sorted(value.keywords.items()))
    elif is_ours and type(value).__name__ == "Dataset":
        yield value.describe()
    elif is_ours and dataclasses.is_dataclass(value):
        fields = (field for field in dataclasses.fields(value) if not is_at_default(value, field))
        yield sorted((field.name, getattr(value, field.name, None)) for field in fields)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, enum.Enum):
        yield value.name, value.value
    elif isinstance(value, logging.Logger | io.IOBase):
        pass
    elif hasattr(value, "get_config") and not dataclasses.is_dataclass(value):
        yield from _get_keras_members(value)
    elif hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif type(value).__name__ == "ConcreteComputation":
        yield _serialize_computation(value)
    elif isinstance(value, pd.DataFrame):
        yield from value.items()
    elif isinstance(value, np.ndarray):
        yield value.tolist()
    elif type(value).__name__ in ("SymbolicTensor", "KerasTensor"):
        yield str(value.shape), str(value.dtype)
    elif hasattr(value, "__array__"):
        yield np.asarray(value)
    elif isinstance(value, np.random.Generator):
        yield value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        yield value.get_state()
    elif isinstance(value, np.ufunc):
        yield value.__name__
    else:
        yield get_attributes(value) or (None if is_user_code(type(value)) else text_of(value))


def _get_keras_members(component: Any) -> Iterator[Any]:
    from tff_air.simulation import descriptions  # It imports this module.

    yield descriptions.describe_keras(component)
    yield component.get_weights() if getattr(component, "built", False) else None
    yield list(getattr(component, "layers", ()))
    # Keras's own attributes include generated names, so only those of the user's code count.
    mentioned = {
        name
        for base in filter(is_user_code, type(component).__mro__)
        for method in vars(base).values()
        if isinstance(method, types.FunctionType)
        for name in _find_names(inspect.unwrap(method).__code__)
    } - {"name", "built"}
    yield {
        name: member
        for name, member in get_attributes(component).items()
        if name in mentioned
        or (callable(member) and not name.startswith("_") and is_user_code(member))
    }


def _serialize_computation(computation: Any) -> str:
    """Returns a TFF computation as text, without the counters in its function names."""
    import tensorflow_federated as tff

    text = str(tff.framework.serialize_computation(computation))
    return re.sub(r"(__inference_\w*|_(?:true|false|body|cond))_\d+", r"\1", text)
