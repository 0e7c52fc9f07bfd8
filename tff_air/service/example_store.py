"""A device's examples. They are encrypted where they are stored, and deleted when they are old."""

import fcntl
import hmac
import json
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tff_air import files
from tff_air.service import fields, private_files, wire

SCHEMA_VERSION = 1
DEFAULT_RETENTION_SECONDS = 24 * 3600.0
_KIND = int.from_bytes(b"airD")
_SCHEMA = """
CREATE TABLE batches (
  id INTEGER PRIMARY KEY, source BLOB UNIQUE, taken_at REAL NOT NULL, sealed BLOB NOT NULL);
CREATE INDEX by_age ON batches (taken_at);
CREATE TABLE imports (source BLOB PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE key_check (id INTEGER PRIMARY KEY, digest BLOB NOT NULL)
"""
_KEY_BYTES, _NONCE_BYTES = 32, 12
# SQLite holds at most 10⁹ bytes in one value.
_MAX_BATCH_NUMBERS = 10**8


def read_or_make_key(path: files.FilePath) -> bytes:
    """The key in a file of 64 hexadecimal digits, which is made if it is absent."""
    path = Path(path).expanduser()
    if not path.exists():
        # Devices that start together must not replace a key that one has already encrypted with.
        with private_files.open_directory(private_files.make_folder(path.parent)) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not path.exists():
                private_files.write_secret(path, secrets.token_hex(_KEY_BYTES))
    text = private_files.read_secret(path)
    if len(text) != 2 * _KEY_BYTES or text.strip("0123456789abcdefABCDEF"):
        raise ValueError(f"{path} must hold a key of {2 * _KEY_BYTES} hexadecimal digits.")
    return bytes.fromhex(text)


class ExampleStore:
    """Batches of named numeric columns, each sealed with AES-256-GCM.

    Args:
      path: An SQLite file. Without one, the examples are only in memory.
      key: 32 bytes, which a file needs. Keep them somewhere else than the file.
      retention_seconds: An older example is deleted at the next use of the store.
      clock: Gives the time in seconds.
    """

    def __init__(
        self,
        path: files.FilePath | None = None,
        key: bytes | None = None,
        retention_seconds: float = DEFAULT_RETENTION_SECONDS,
        clock: Callable[[], float] = time.time,
    ) -> None:
        fields.check_real("retention_seconds", retention_seconds, 1e-3, 1e10)
        if path is None:
            key = key or secrets.token_bytes(_KEY_BYTES)
        if not (isinstance(key, bytes) and len(key) == _KEY_BYTES):
            raise ValueError(f"Stored examples need a `key` of {_KEY_BYTES} bytes.")
        if path is not None:
            path = private_files.make_folder(Path(path).parent) / Path(path).name
        self._name, self._retention_seconds, self._clock = path, retention_seconds, clock
        self._cipher = AESGCM(hmac.digest(key, b"seal", "sha256"))
        naming_key = hmac.digest(key, b"fingerprint", "sha256")
        self._fingerprint = lambda text: hmac.digest(naming_key, text, "sha256")
        # With no write-ahead log, what is deleted is overwritten in the file at once.
        self._database = private_files.PrivateDatabase(path, _KIND, SCHEMA_VERSION, _SCHEMA)
        check = hmac.digest(key, b"check", "sha256")
        self._database.write("INSERT OR IGNORE INTO key_check VALUES (1, ?)", check)
        if self._database.read("SELECT digest FROM key_check") != [(check,)]:
            self.close()
            raise ValueError(f"{path} was written with another key.")
        self.expire()

    def __repr__(self) -> str:
        place = repr(str(self._name)) if self._name else "in memory"
        return f"ExampleStore({place}, kept for {self._retention_seconds / 3600:g} h)"

    def add(
        self, columns: Mapping[str, Any], *, taken_at: float | None = None, source: str = ""
    ) -> None:
        """Adds examples, oldest first.

        Args:
          columns: Numbers by column name, such as a `pandas.DataFrame`.
          taken_at: When they were measured. By default now.
          source: Such as a file's path. They then replace what came from there before. If that
            was the same they are skipped, even if it has since expired.
        """
        plain = _serialise(columns)
        now = self._clock()
        # A time in the future would outlast the retention.
        fields.check_real("taken_at", now if taken_at is None else taken_at, 0, now + 60)
        taken_at = float(now if taken_at is None else taken_at)
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, plain, taken_at.hex().encode())
        origin = self._fingerprint(os.fsencode(source)) if source else None
        with self._database.transaction() as connection:
            if origin:
                known = origin, self._fingerprint(plain)
                query = "SELECT 1 FROM imports WHERE source = ? AND content = ?"
                if connection.execute(query, known).fetchone():
                    return
                connection.execute("INSERT OR REPLACE INTO imports VALUES (?, ?)", known)
            row = origin, taken_at, sealed
            connection.execute("INSERT OR REPLACE INTO batches VALUES (NULL, ?, ?, ?)", row)
        self.expire()

    def read(self, columns: Sequence[str]) -> np.ndarray:
        """[examples, columns], oldest first, of the batches that have all these columns."""
        self.expire()
        parts = [np.empty([0, len(columns)])]
        query = "SELECT taken_at, sealed FROM batches ORDER BY taken_at, id"
        for taken_at, sealed in self._database.read(query):
            nonce, text = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            try:
                plain = self._cipher.decrypt(nonce, text, taken_at.hex().encode())
            except InvalidTag:
                raise ValueError(f"{self._name} is damaged, or has been altered.") from None
            header, _, numbers = plain.partition(b"\n")
            places = {name: place for place, name in enumerate(json.loads(header))}
            if places.keys() >= set(columns):
                table = np.frombuffer(numbers, "<f8").reshape(-1, len(places))
                parts.append(table[:, [places[name] for name in columns]])
        return np.concatenate(parts)

    def expire(self) -> None:
        oldest = self._clock() - self._retention_seconds
        self._database.write("DELETE FROM batches WHERE taken_at <= ?", oldest)

    def close(self) -> None:
        self._database.close()


def _serialise(columns: Mapping[str, Any]) -> bytes:
    arrays = {}
    for name in columns:
        fields.check_name("A column's name", name)
        array = arrays[name] = np.atleast_1d(columns[name])
        if array.dtype.kind not in "biuf" or array.ndim > 1 or not np.isfinite(array).all():
            raise ValueError(f"The column {name!r} must be a row of finite numbers.")
    if len({len(array) for array in arrays.values()}) != 1:
        raise ValueError("Examples need at least one column, and columns of one length.")
    if sum(map(len, arrays.values())) > _MAX_BATCH_NUMBERS:
        raise ValueError(f"Add at most {_MAX_BATCH_NUMBERS:,} numbers at a time.")
    table = np.column_stack(list(arrays.values())).astype("<f8")
    return wire.to_json(list(arrays)) + b"\n" + table.tobytes()
