import concurrent.futures
import contextlib
import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tff_air import service

KEY, MARKER = bytes(range(32)), 7391.528406173


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "car.examples"


@pytest.fixture
def open_store(path, clock):
    with contextlib.ExitStack() as stores:
        yield lambda key=KEY: stores.enter_context(
            contextlib.closing(service.ExampleStore(path, key, 100, clock))
        )


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_examples_come_back_in_time_order_by_column(open_store):
    store = open_store()
    store.add(pd.DataFrame({"a": [1, 2], "b": [3.5, 4.5]}))
    store.add({"b": 9, "c": 0, "a": 8}, taken_at=990)
    store.add({"a": [7]})
    store.close()
    assert open_store().read(["b", "a"]).tolist() == [[9, 8], [3.5, 1], [4.5, 2]]


def test_the_file_shows_neither_values_nor_names_and_is_the_owners(open_store, path):
    open_store().add({"secret_column": np.full(500, MARKER)}, source="secret_file.csv")
    stored = b"".join(each.read_bytes() for each in path.parent.iterdir())
    assert len(stored) > 500 * 8
    for trace in np.float64(MARKER).tobytes(), b"7391.5", b"secret_", KEY:
        assert trace not in stored
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


def test_old_examples_are_gone_even_from_the_file(open_store, path, clock):
    store = open_store()
    store.add({"a": np.zeros(2000)})
    [(sealed,)] = query(path, "SELECT sealed FROM batches")
    pieces = [sealed[start : start + 16] for start in range(0, 16_000, 500)]
    assert any(piece in path.read_bytes() for piece in pieces)
    clock.now += 60
    store.add({"a": [1]})
    assert len(store.read(["a"])) == 2001
    clock.now += 60
    assert store.read(["a"]).tolist() == [[1]]
    assert not any(piece in path.read_bytes() for piece in pieces)
    clock.now += 60
    open_store()
    assert query(path, "SELECT * FROM batches") == []


def test_a_source_is_neither_doubled_nor_revived(open_store, clock):
    store = open_store()
    for values in [1], [1], [1, 2], [1, 2]:
        store.add({"a": values}, source="log.csv")
        assert store.read(["a"]).ravel().tolist() == values
    clock.now += 200
    store.add({"a": [1, 2]}, source="log.csv")
    assert not len(store.read(["a"]))


def test_a_wrong_key_or_none_is_refused(open_store):
    open_store()
    with pytest.raises(ValueError, match="another key"):
        open_store(bytes(32))
    with pytest.raises(ValueError, match="need a `key`"):
        open_store(None)


@pytest.mark.parametrize("change", ["taken_at = taken_at + 50", "sealed = zeroblob(60)"])
def test_an_altered_file_is_refused(open_store, path, change):
    open_store().add({"a": [1]})
    query(path, f"UPDATE batches SET {change}")
    with pytest.raises(ValueError, match="has been altered"):
        open_store().read(["a"])


@pytest.mark.parametrize(
    "columns", [{}, {"a": [np.nan]}, {"a": ["1"]}, {"a": [[1]]}, {"a": [1], "b": [1, 2]}, {3: [1]}]
)
def test_bad_examples_are_refused(columns):
    with pytest.raises(ValueError, match="column"):
        service.ExampleStore().add(columns)


def test_a_time_in_the_future_cannot_outlast_the_retention(open_store):
    with pytest.raises(ValueError, match="`taken_at`"):
        open_store().add({"a": [1]}, taken_at=1_000_000)


def test_a_key_file_is_made_once(tmp_path):
    path = tmp_path / "keys" / "car.key"
    key = service.read_or_make_key(path)
    assert key == service.read_or_make_key(path) != service.read_or_make_key(tmp_path / "other")
    path.write_text("password")
    with pytest.raises(ValueError, match="64 hexadecimal digits"):
        service.read_or_make_key(path)


def test_commits_and_new_directories_are_synced(tmp_path, monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino))
    with contextlib.closing(service.ExampleStore(tmp_path / "a" / "b" / "store", KEY)) as store:
        assert store._database.read("PRAGMA journal_mode") == [("delete",)]
        assert store._database.read("PRAGMA synchronous") == [(3,)]  # EXTRA
    assert {tmp_path.stat().st_ino, (tmp_path / "a").stat().st_ino} <= set(synced_inodes)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs `strace` on PATH")
def test_journal_removal_is_synced_before_add_returns(path, tmp_path):
    script = (
        "import os, sys; from tff_air import service;"
        "service.ExampleStore(sys.argv[1], bytes(32)).add({'a': [1.5]}); os._exit(0)"
    )
    trace_path = tmp_path / "trace"
    strace = ["strace", "-y", "-o", trace_path, "-e", "trace=fsync,fdatasync,unlink,unlinkat"]
    subprocess.run([*strace, sys.executable, "-c", script, path], check=True)
    calls_after_commit = trace_path.read_text().rpartition('car.examples-journal"')[2]
    assert re.search(rf"sync\(\d+<{re.escape(str(path.parent))}>\)", calls_after_commit)
    with contextlib.closing(service.ExampleStore(path, bytes(32))) as store:
        assert store.read(["a"]).tolist() == [[1.5]]


def test_devices_that_start_together_get_the_same_key(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for index in range(5):
            key_path = tmp_path / f"{index}.key"
            keys = set(pool.map(service.read_or_make_key, [key_path] * 8))
            assert keys == {service.read_or_make_key(key_path)}
