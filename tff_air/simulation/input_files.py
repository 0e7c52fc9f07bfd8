"""Checksums of the files that a run reads."""

import contextlib
import functools
import glob
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

# What a working directory holds besides data.
_IGNORED_SUFFIXES = (".log", ".out", ".err", ".py", ".pyc", ".ipynb")
_SYSTEM_PREFIXES = (
    *("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/"),
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}/",
    os.path.expanduser("~/."),
)
# The accessed paths of each active `record_reads`, and whether they were only read.
_recordings: list[dict[str, bool]] = []
_caches: list[dict[Any, Any]] = []


@contextlib.contextmanager
def cache_checksums() -> Iterator[None]:
    """Computes each checksum once in this context, for the many runs of a grid."""
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()


def _cache_in_context(function: Callable[[Any], Result]) -> Callable[[Any], Result]:
    @functools.wraps(function)
    def call(path: Any) -> Result:
        cache = _caches[-1] if _caches else {}
        if (function, path) not in cache:
            cache[function, path] = function(path)
        return cache[function, path]

    return call


@_cache_in_context
def compute_file_checksum(path: str | os.PathLike[str]) -> str | None:
    """Returns the SHA-256 of a regular file, or `None` if `path` names no readable one."""
    path = os.path.expanduser(path)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@_cache_in_context
def compute_source_checksum(path: str) -> str:
    """Returns one checksum of all the files that a path, a directory or a glob pattern names."""
    return hashlib.sha256(ascii(sorted(_list_checksums(path).items())).encode()).hexdigest()


def _list_checksums(path: str) -> dict[str, str | None]:
    path = os.path.expanduser(path)
    if os.path.isfile(path):
        return {"": compute_file_checksum(path)}
    if os.path.isdir(path):
        return {os.path.relpath(file, path): compute_file_checksum(file) for file in _walk(path)}
    stem, suffix = os.path.splitext(path)
    if not set("*?[") & set(path):
        return {}
    # The readers match a suffix in any letter case.
    matches = glob.iglob(f"{stem}.*" if suffix[1:].isalpha() else path, recursive=True)
    return {
        file: compute_file_checksum(file)
        for file in matches
        if file.lower().endswith(suffix.lower()) or not suffix[1:].isalpha()
    }


@_cache_in_context
def compute_read_checksum(path: str) -> str | None:
    """Returns the checksum of a file's content, or of the names that a directory lists."""
    if not os.path.isdir(path):
        return compute_file_checksum(path)
    names = sorted(name for name in os.listdir(path) if _is_input(Path(path, name)))
    return hashlib.sha256(ascii(names).encode()).hexdigest()


@contextlib.contextmanager
def record_reads() -> Iterator[list[str]]:
    """Yields a list that, on exit, holds the files and directories that Python code only read."""
    _install_audit_hook()
    accesses: dict[str, bool] = {}
    paths: list[str] = []
    _recordings.append(accesses)
    try:
        yield paths
    finally:
        _recordings.pop()
    paths += [
        path
        for path, is_read_only in accesses.items()
        if is_read_only
        and not (f"{path}/".startswith(_SYSTEM_PREFIXES) or path.endswith(_IGNORED_SUFFIXES))
    ]


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_access)


def _record_access(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recordings or event not in ("open", "os.listdir", "os.scandir"):
        return
    # The import system lists directories and reads modules, which `fingerprints` covers.
    if isinstance(arguments[0], int) or "importlib" in sys._getframe(1).f_code.co_filename:
        return
    path = os.path.abspath(os.fsdecode(arguments[0] or "."))
    is_read = event != "open" or arguments[2] & os.O_ACCMODE == os.O_RDONLY
    for accesses in _recordings:
        accesses[path] = accesses.get(path, True) and is_read


def _walk(directory: str) -> Iterator[Path]:
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if _is_input(Path(parent, name))]
        yield from filter(_is_input, (Path(parent, name) for name in names))


def _is_input(path: Path) -> bool:
    """Whether `path` is not hidden, a log, code, or a results directory or the root of some."""
    if path.name.startswith((".", "__pycache__")) or path.name.endswith(_IGNORED_SUFFIXES):
        return False
    return not (path.is_dir() and ((path / ".lock").exists() or any(path.glob("*/.lock"))))
