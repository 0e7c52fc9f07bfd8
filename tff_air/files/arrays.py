"""NumPy archives, never pickled, and the IDX format of MNIST."""

import math
import tokenize
import zipfile
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from tff_air.files import archives, atomic, contents
from tff_air.files.contents import FilePath

# What NumPy raises for a corrupt `.npy` header, which it parses as a Python literal.
NPY_ERRORS = (ValueError, TypeError, SyntaxError, OverflowError, EOFError, tokenize.TokenError)
_IDX_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: FilePath) -> np.ndarray:
    """Reads an IDX file, gzipped or not."""
    data = contents.read_bytes(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_DTYPES:
        raise ValueError(f"{path} is not an IDX file: it starts with {data[:16]!r}.")
    dtype, start = np.dtype(_IDX_DTYPES[data[2]]), 4 + 4 * data[3]
    shape = [int.from_bytes(data[at : at + 4], "big") for at in range(4, start, 4)]
    expected = start + math.prod(shape) * dtype.itemsize
    if len(data) != expected:
        raise ValueError(
            f"{path} is cut short or damaged: shape {shape} needs {expected} bytes, "
            f"found {len(data)}."
        )
    values = np.frombuffer(data, dtype, offset=start).reshape(shape)
    return values.astype(dtype.newbyteorder("="), copy=False)


def read_arrays(path: FilePath) -> dict[str, np.ndarray]:
    """Reads every array of an `.npz` archive."""
    with archives.open_archive(path, ".npz archive") as archive:
        contents.check_size(path, sum(entry.file_size for entry in archive.infolist()))
        return {
            name.removesuffix(".npy"): _read_member(path, archive, name)
            for name in archive.namelist()
        }


def _read_member(path: FilePath, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    prefix = np.lib.format.MAGIC_PREFIX
    with archive.open(name) as member:
        is_array = member.read(len(prefix)) == prefix
        member.seek(0)
        if not is_array:
            return np.asarray(member.read())
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except NPY_ERRORS as error:
            raise ValueError(
                f"{path}: cannot read `{name.removesuffix('.npy')}` ({format_error(error)}). It is "
                "damaged, or holds Python objects, which are never loaded: save it with "
                "`.astype(float)` or `.astype(str)`."
            ) from error
        except MemoryError as error:
            raise ValueError(
                f"{path} is damaged: `{name.removesuffix('.npy')}` declares more data than it has."
            ) from error
        # `zipfile` verifies the checksum only at the end of a member.
        if member.read(1):
            raise zipfile.BadZipFile(f"{name!r} has more data than it declares")
        return array


def format_error(error: Exception) -> str:
    """Returns a library's error message on one line."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def write_arrays(
    path: FilePath, arrays: Mapping[str, npt.ArrayLike], *, owner_only: bool = False
) -> None:
    """Writes an `.npz` archive, atomically."""
    with (
        atomic.atomic_path(path, owner_only=owner_only) as partial,
        zipfile.ZipFile(partial, "w") as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
