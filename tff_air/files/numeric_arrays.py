"""Numeric arrays, real or complex, as NumPy and MATLAB save them. Nothing is unpickled."""

import io
import math
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from tff_air.files import arrays, contents
from tff_air.files.contents import FilePath

SUFFIXES = (".npy", ".npz", ".mat")
_MAX_LISTED_ARRAYS = 12


def read_array(path: FilePath, name: str | None = None) -> np.ndarray:
    """Reads one numeric array, in its stored shape, from `.npy`, `.npz` or MATLAB's `.mat`.

    Args:
      path: The file.
      name: Which array. A field of a MATLAB struct is `struct.field`. The elements of a cell or
        struct array are stacked along leading axes, or if their shapes differ are `cell{1}`,
        `cell{2}`, ... It is needed only if the file has several arrays of more than one number.
    """
    found = read_numeric_arrays(path, [] if name is None else [name])
    if name is None:
        if len(found := without_scalars(found)) == 1:
            return next(iter(found.values()))
        raise ValueError(f"{path} holds several arrays, so name one: {_listing(found)}.")
    if name not in found:
        raise ValueError(f"{path} has no numeric array `{name}`. It has: {_listing(found)}.")
    return found[name]


def read_numeric_arrays(
    path: FilePath, requested_names: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """Returns a file's numeric arrays by name. There is at least one, and none is empty.

    Raises:
      ValueError: If one of `requested_names` is a variable but not a numeric array, or if there
        are no such names and the data may be in a MATLAB object, which SciPy cannot decode.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the name of an array file must end in .npy, .npz or .mat.")
    contents.check_size(path, os.path.getsize(path))
    read = {".npy": _read_npy, ".npz": arrays.read_arrays, ".mat": _read_mat}[suffix]
    variables = read(path)
    found = {}
    for name, value in (leaf for item in variables.items() for leaf in _flatten_variable(*item)):
        if isinstance(value, matlab.MatlabOpaque):
            if not requested_names:
                raise ValueError(
                    f"{path}: `{name}` is a MATLAB object, such as a table or a string, which "
                    "cannot be read. Save its data as an array, or name the array to read."
                )
            continue
        if sparse.issparse(value):
            contents.check_size(path, 8 * math.prod(value.shape))
            value = value.toarray()
        if _is_numeric(value):
            found[name] = value.astype(value.dtype.newbyteorder("="), copy=False)
    for name in requested_names:
        if name in variables and name not in found:
            raise ValueError(
                f"{path}: `{name}` is not one array of numbers. The file has: {_listing(found)}."
            )
    if not found:
        raise ValueError(f"{path} holds no array of numbers.")
    return found


def without_scalars(found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Leaves out single numbers, such as a sample rate, unless there is nothing else."""
    return {name: array for name, array in found.items() if array.size > 1} or dict(found)


def _read_npy(path: FilePath) -> dict[str, np.ndarray]:
    try:
        # A map refuses Python objects, and a header that promises more than the file holds.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except arrays.NPY_ERRORS as error:
        raise ValueError(
            f"{path} is not a whole .npy file of numbers ({arrays.format_error(error)}). Python "
            "objects are never loaded: save it with `.astype(float)` or `.astype(complex)`."
        ) from error
    return {name: array[name] for name in array.dtype.names or ()} or {"array": array}


def _read_mat(path: FilePath) -> dict[str, Any]:
    file = io.BytesIO(contents.read_bytes(path))
    try:
        if matlab.matfile_version(file)[0] == 2:
            raise ValueError("it has version 7.3")
        sizes = [math.prod(shape) for _, shape, kind in matlab.whosmat(file) if kind != "sparse"]
        contents.check_size(path, 8 * sum(sizes))
        loaded = matlab.loadmat(file, struct_as_record=False)
    except Exception as error:  # SciPy's parser fails with arbitrary types on corrupt input.
        raise ValueError(
            f"Cannot read {path} as a MATLAB file: {arrays.format_error(error)}. Save it with "
            "`save(..., '-v7')`."
        ) from error
    return {name: value for name, value in loaded.items() if not name.startswith("__")}


def _flatten_variable(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the values inside structs, cells and record arrays, each with its path."""
    if isinstance(value, matlab.mat_struct):
        for field, member in vars(value).items():
            yield from _flatten_variable(f"{name}.{field}", member)
    elif not isinstance(value, np.ndarray) or isinstance(value, matlab.MatlabOpaque):
        yield name, value
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _flatten_variable(f"{name}.{field}", value[field])
    elif value.dtype == object:
        yield from _flatten_container(name, value)
    else:
        yield name, value


def _flatten_container(name: str, container: np.ndarray) -> Iterator[tuple[str, Any]]:
    """Stacks the elements of a cell or struct array where they agree, and else numbers them."""
    # MATLAB numbers elements in column-major order.
    elements = [dict(_flatten_variable("", element)) for element in container.ravel("F")]
    container_shape = container.squeeze().shape
    for suffix in dict.fromkeys(suffix for element in elements for suffix in element):
        values: list[Any] = [element.get(suffix) for element in elements]
        if len(values) == 1:
            yield name + suffix, values[0]
        elif all(_is_numeric(value) and value.shape == values[0].shape for value in values):
            indices = np.arange(len(values)).reshape(container_shape, order="F")
            yield name + suffix, np.stack(values)[indices]
        else:
            for number, value in enumerate(values, 1):
                yield f"{name}{{{number}}}{suffix}", value


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and value.dtype.kind in "iufc"


def _listing(found: Mapping[str, np.ndarray]) -> str:
    entries = [f"{name} {list(array.shape)}" for name, array in found.items()]
    # The first element of each container suffices to show how the others are named.
    if len(entries) > _MAX_LISTED_ARRAYS:
        first_entries = {entry.partition("{")[0]: entry for entry in reversed(entries)}
        entries = [*list(reversed(first_entries.values()))[:_MAX_LISTED_ARRAYS], "..."]
    return ", ".join(entries) or "no numeric array"
