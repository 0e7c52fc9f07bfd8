import errno
import json
import math
import os

import pytest

from tff_air import files


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")

    def write_half():
        with files.atomic_path(path) as partial:
            partial.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_file_is_synced_before_the_rename_and_directory_after_it(tmp_path, monkeypatch):
    path, events = tmp_path / "a.json", []
    monkeypatch.setattr(os, "fsync", lambda fd: events.append((os.fstat(fd).st_ino, path.exists())))
    files.write_json(path, 1)
    assert events == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_directory_sync_reports_io_errors_but_not_lack_of_support(tmp_path, monkeypatch):
    error_numbers = [errno.EIO, errno.EINVAL]

    def fail(descriptor):
        raise OSError(error_numbers.pop(), "failed")

    monkeypatch.setattr(os, "fsync", fail)
    files.atomic.sync_directory(tmp_path)
    with pytest.raises(OSError, match=f"Errno {errno.EIO}"):
        files.atomic.sync_directory(tmp_path)


def test_json_is_strict(tmp_path):
    files.write_json(tmp_path / "a.json", {"α": [math.nan, 1.5], "b": {"c": -math.inf}})
    assert json.loads((tmp_path / "a.json").read_bytes()) == {"α": [None, 1.5], "b": {"c": None}}
