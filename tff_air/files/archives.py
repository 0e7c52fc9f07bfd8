"""Opens ZIP archives, and reports any damage as a `ValueError` that names the file."""

import collections
import contextlib
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from tff_air.files.contents import FilePath

# The signature and the total entry count of the end of central directory record.
_END_RECORD = struct.Struct("<4s6xH10x")
_END_SIGNATURE = b"PK\x05\x06"
_ZIP64_ENTRY_COUNT = 0xFFFF
# `RuntimeError` covers an unsupported version or compression method, and the encryption flag.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    UnicodeDecodeError,
)


@contextlib.contextmanager
def open_archive(path: FilePath, expected: str) -> Iterator[zipfile.ZipFile]:
    """Yields the archive. `expected` describes it in errors, also in those of reading a member."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _validate_directory(file, archive)
                yield archive
        except _DAMAGE_ERRORS as error:
            raise ValueError(f"{path} is not a whole {expected}: {error}.") from error


def _validate_directory(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    """`zipfile` silently skips the entries that follow a corrupt length field."""
    names = archive.namelist()
    file.seek(-_END_RECORD.size - len(archive.comment), os.SEEK_END)
    signature, entry_count = _END_RECORD.unpack(file.read(_END_RECORD.size))
    if signature == _END_SIGNATURE and entry_count not in (len(names), _ZIP64_ENTRY_COUNT):
        raise zipfile.BadZipFile(f"it declares {entry_count} entries, found {len(names)}")
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise zipfile.BadZipFile(f"{count} entries are named {name!r}")
