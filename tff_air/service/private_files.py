"""Secrets and SQLite databases that only their owner can read."""

import contextlib
import os
import sqlite3
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tff_air import files

_MAX_SECRET_BYTES = 1024


def make_folder(path: files.FilePath) -> Path:
    folder = Path(path).expanduser()
    missing_directories = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # A new directory, with all that is synced inside it, is durable only once its parent is synced.
    for directory in missing_directories:
        with open_directory(directory.parent) as descriptor:
            os.fsync(descriptor)
    return folder


@contextlib.contextmanager
def open_directory(path: Path) -> Iterator[int]:
    """Yields a file descriptor of the directory."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_secret(path: Path, secret: str) -> None:
    make_folder(path.parent)
    with files.atomic_path(path, owner_only=True) as partial:
        partial.write_text(secret + "\n", encoding="ascii")


def read_secret(path: files.FilePath) -> str:
    """A token or a key. A file that others can read is refused."""
    with open(Path(path).expanduser(), "rb") as file:
        if os.fstat(file.fileno()).st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise ValueError(f"Others can read the secret in {path}: run `chmod 600` on it.")
        secret = file.read(_MAX_SECRET_BYTES).decode("utf-8-sig", "replace").strip()
    if not (secret.isascii() and secret.isprintable() and len(secret.split()) == 1):
        raise ValueError(f"{path} must hold one token or key, and nothing else.")
    return secret


class PrivateDatabase:
    """A versioned SQLite file, for any thread. A committed change outlives a power cut.

    Args:
      path: The file, which is made if it is absent. With `None` all stays in memory.
      kind: SQLite's application id, which tells our kinds of file from each other and from others'.
      version: Of the schema.
      schema: The statements that make a new file.
    """

    def __init__(self, path: Path | None, kind: int, version: int, schema: str) -> None:
        if path is not None:
            # SQLite gives its journals the mode of this file.
            path.touch(0o600)
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False)
        try:
            self._prepare(path, kind, version, schema)
        except sqlite3.DatabaseError as error:
            self.close()
            raise ValueError(f"{path} cannot be opened as a database: {error}.") from error
        except ValueError:
            self.close()
            raise

    def _prepare(self, path: Path | None, kind: int, version: int, schema: str) -> None:
        [(found_kind,)] = self.read("PRAGMA application_id")
        [(found_version,)] = self.read("PRAGMA user_version")
        is_new = not self.read("SELECT 1 FROM sqlite_master")
        if not is_new and found_kind != kind:
            raise ValueError(f"{path} is a database of something else.")
        if not is_new and found_version != version:
            raise ValueError(
                f"{path} has schema version {found_version}, and this tff_air reads only version "
                f"{version}. Use the tff_air that wrote it."
            )
        if path is not None:
            path.chmod(0o600)
        # With a rollback journal, unlinking the journal is the commit. FULL does not sync that, so
        # after a power loss the journal could reappear and roll the transaction back. EXTRA does.
        self._connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")
        if is_new:
            stamp = f"PRAGMA application_id = {kind}; PRAGMA user_version = {version}"
            self._connection.executescript(f"BEGIN; {schema}; {stamp}; COMMIT")

    def read(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            yield self._connection

    def write(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        with self.transaction() as connection:
            return connection.execute(statement, parameters)

    def close(self) -> None:
        with self._lock:
            self._connection.close()
