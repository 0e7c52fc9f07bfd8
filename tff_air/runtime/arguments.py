"""Takes a call's Python argument apart into the values of its leaves, with TFF's own rules."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from tensorflow_federated.python.core.impl.compiler import array
from tensorflow_federated.python.core.impl.executors import value_serialization
from tensorflow_federated.python.core.impl.utils import tensorflow_utils

from tff_air.runtime import buffers
from tff_air.runtime.cohort import Cohort
from tff_air.runtime.steps import leaf_types
from tff_air.stack import federated

# Appends the values of the leaves of one part of the argument, and its numbers of clients.
_Reader = Callable[[Any, list[Any], set[int]], None]


class ArgumentReader:
    """Reads arguments of one type. The type is looked at once, and not in every round."""

    def __init__(self, type_spec: federated.Type | None) -> None:
        self._read = _reader(type_spec)

    def __call__(self, argument: Any) -> tuple[list[Any], int | None]:
        """The leaves' values, and the number of clients if the argument tells it."""
        values: list[Any] = []
        counts: set[int] = set()
        self._read(argument, values, counts)
        if len(counts) > 1:
            found = " vs ".join(map(str, sorted(counts)))
            raise ValueError(f"Conflicting cardinalities for CLIENTS: {found}.")
        tensors = [buffers.tensor(v) if isinstance(v, np.ndarray) else v for v in values]
        return tensors, counts.pop() if counts else None


def _reader(type_spec: federated.Type | None) -> _Reader:
    if isinstance(type_spec, federated.TensorType):
        return lambda value, values, _: values.append(_array(value, type_spec))
    if isinstance(type_spec, federated.SequenceType):
        check = _ElementCheck(type_spec)
        return lambda value, values, _: values.append(check.dataset(value))
    if isinstance(type_spec, federated.StructType):
        return _struct_reader(type_spec)
    if isinstance(type_spec, federated.FederatedType):
        return _reader(type_spec.member) if type_spec.all_equal else _clients_reader(type_spec)
    return lambda *_: None  # a computation, which is part of the plan


def _struct_reader(type_spec: federated.StructType) -> _Reader:
    readers, members = [*map(_reader, type_spec)], members_of(type_spec)

    def read(value: Any, values: list[Any], counts: set[int]) -> None:
        for reader, member in zip(readers, members(value), strict=True):
            reader(member, values, counts)

    return read


def members_of(type_spec: federated.StructType) -> Callable[[Any], Sequence[Any]]:
    """Gives the members of any container that TFF takes for a struct, in the order of the type."""
    names = tuple(name for name, _ in tff.structure.iter_elements(type_spec))

    def members(value: Any) -> Sequence[Any]:
        if type(value) in (list, tuple) or getattr(type(value), "_fields", None) == names:
            found = value
        else:
            items = list(value.items()) if isinstance(value, dict) else _items(value)
            named = dict(items)
            by_name = None not in named and named.keys() == set(names)
            found = [named[name] for name in names] if by_name else [v for _, v in _items(value)]
        if len(found) != len(names):
            raise TypeError(f"Expected {len(names)} values for {type_spec}, found {len(found)}.")
        return found

    return members


def _items(container: Any) -> list[tuple[str | None, Any]]:
    return tff.structure.to_elements(tff.structure.from_container(container))


def _clients_reader(type_spec: federated.FederatedType) -> _Reader:
    read_client, check = _reader(type_spec.member), _ElementCheck(type_spec.member)
    width = len(list(leaf_types(type_spec.member)))
    is_numeric = (
        isinstance(type_spec.member, federated.TensorType) and type_spec.member.dtype.kind != "U"
    )

    def read(clients: Any, values: list[Any], counts: set[int]) -> None:
        if isinstance(clients, Cohort):
            check(clients.table.element_spec)
            values.append(clients)
        elif isinstance(clients, np.ndarray) and clients.ndim and is_numeric:
            for client in clients[:1]:
                _array(client, type_spec.member)
            values.append(list(clients.astype(type_spec.member.dtype, copy=False)))
        elif isinstance(clients, list | tuple):
            flat: list[Any] = []
            for client in clients:
                read_client(client, flat, counts)
            values.extend(flat[place::width] for place in range(width))
        else:
            raise TypeError(
                f"A value of type {type_spec} must be a list with an entry for each client, "
                f"found {type(clients)}."
            )
        counts.add(len(clients))

    return read


class _ElementCheck:
    """Checks data sets against a type, and remembers the last kind that passed."""

    def __init__(self, type_spec: federated.Type) -> None:
        self._type, self._passed = type_spec, object()

    def __call__(self, element_spec: Any) -> None:
        if element_spec is self._passed or element_spec == self._passed:
            return
        found = federated.SequenceType(tff.types.tensorflow_to_type(element_spec))
        value_serialization._check_container_compat_with_tf_nest(found.element)
        if not self._type.is_assignable_from(found):
            raise TypeError(f"Expected a data set of type {self._type}, found {found}.")
        self._passed = element_spec

    def dataset(self, value: Any) -> tf.data.Dataset:
        if isinstance(value, list):
            value = tensorflow_utils.make_data_set_from_elements(None, value, self._type.element)
        if not isinstance(value, tf.data.Dataset):
            raise TypeError(f"Expected a data set of type {self._type}, found {type(value)}.")
        self(value.element_spec)
        return value


def _array(value: Any, type_spec: federated.TensorType) -> np.ndarray:
    dtype = type_spec.dtype.type
    if not (isinstance(value, np.ndarray | np.generic) and value.dtype.type is dtype):
        is_nested = isinstance(value, list | tuple)
        value = tf.nest.map_structure(_to_numpy, value) if is_nested else _to_numpy(value)
        for entry in tf.nest.flatten(value) if is_nested else [value]:
            if not array.is_compatible_dtype(entry, dtype):
                found = getattr(entry, "dtype", type(entry))
                raise TypeError(f"Expected a value of type {type_spec}, found one of {found}.")
    result = np.asarray(value, object if dtype is np.str_ else dtype)
    if result.shape != type_spec.shape and not array.is_compatible_shape(result, type_spec.shape):
        raise TypeError(f"Expected a value of type {type_spec}, found the shape {result.shape}.")
    return result


def _to_numpy(value: Any) -> Any:
    return value.numpy() if isinstance(value, tf.Tensor | tf.Variable) else value
