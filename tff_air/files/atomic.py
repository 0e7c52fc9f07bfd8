"""Writes that leave the old file or the new one, never a part of either."""

import contextlib
import errno
import json
import math
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tff_air.files.contents import FilePath

# A killed writer leaves a file whose name starts with this.
PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def atomic_path(path: FilePath, *, owner_only: bool = False) -> Iterator[Path]:
    """Yields a scratch path to write to, which replaces `path` if the block succeeds.

    The scratch path has the same suffix, for writers that choose a format by it. With
    `owner_only`, nobody else can read the file, not even while it is being written.
    """
    path = Path(path)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name}")
    try:
        if owner_only:
            partial.touch(0o600, exist_ok=False)
        yield partial
        # Without this a power cut could keep the new name and lose the new content.
        with open(partial, "rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
        sync_directory(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync_directory(path: FilePath) -> None:
    """Makes the files that were created in a directory, or renamed into it, survive a crash."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A write-only directory cannot be opened, and some FUSE and network mounts cannot sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def write_json(path: FilePath, value: Any) -> None:
    """Writes strict JSON, atomically. It has no NaN or infinity, so they become null."""
    text = json.dumps(_without_non_finite(value), indent=2, ensure_ascii=False, allow_nan=False)
    with atomic_path(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def _without_non_finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_non_finite(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_non_finite(member) for member in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
