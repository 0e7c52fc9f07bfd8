"""Downloads that enter the cache only whole and with the right checksum."""

import hashlib
import http.client
import os
import shutil
import urllib.request
from pathlib import Path

from tqdm import tqdm

from tff_air.files import atomic, contents

_TIMEOUT_SECONDS = 30


def cache_dir() -> Path:
    """`$XDG_CACHE_HOME/tff_air`, by default `~/.cache/tff_air`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tff_air")


def has_checksum(path: Path, sha256: str) -> bool:
    """Whether this is the SHA-256 of the file, or of its unpacked content."""
    try:
        return any(
            hashlib.sha256(read(path)).hexdigest() == sha256
            for read in (Path.read_bytes, contents.read_bytes)
        )
    except ValueError:
        return False


def download(url: str, path: Path, sha256: str) -> Path:
    """Fetches `url` to `path`, unless a file with this checksum is already there."""
    if path.exists() and has_checksum(path, sha256):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.atomic_path(path) as partial, open(partial, "wb") as file:
        try:
            with (
                urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                tqdm.wrapattr(response, "read", response.length, desc=path.name) as source,
            ):
                shutil.copyfileobj(source, file)
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"Could not download {url}: {error}.") from error
        file.flush()
        if not has_checksum(partial, sha256):
            raise OSError(f"The download of {url} does not have the SHA-256 checksum {sha256}.")
    return path
