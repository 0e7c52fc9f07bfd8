"""Sweeps on a real Dask scheduler and workers, all of whose sockets are on 127.0.0.1."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import tff_air as air
from tff_air.simulation.sweeps import cluster as clusters

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(air.__file__).parents[1])}
LOOPBACK = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, role, *flags):
        """Each has a working directory of its own, where the client's relative paths are not."""
        home = self.folder / f"{role}-{len(self.processes)}"
        home.mkdir()
        with open(home / "log", "w") as log:
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *flags]
            process = subprocess.Popen(command, cwd=home, env=ENVIRONMENT, stdout=log, stderr=log)
        self.processes.append(process)
        ready = "Scheduler at:" if role == "scheduler" else "Registered to:"
        while ready not in (home / "log").read_text():
            assert process.poll() is None, (home / "log").read_text()
            time.sleep(0.05)
        sockets = [s for each in self.family() for s in each.net_connections()]
        assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
        return process

    def start_worker(self, *flags):
        return self.start("worker", self.address, "--local-directory=scratch", *flags)

    def family(self):
        alive = [psutil.Process(each.pid) for each in self.processes if each.poll() is None]
        return [*alive, *(child for each in alive for child in each.children(recursive=True))]


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path)
    try:
        file = tmp_path / "scheduler.json"
        cluster.scheduler = cluster.start("scheduler", "--port=0", f"--scheduler-file={file}")
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.05)
        cluster.address = json.loads(file.read_text())["address"]
        yield cluster
    finally:
        for process in cluster.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in cluster.processes:
            process.wait()


@contextlib.contextmanager
def killing_when(marker, victim):
    """Kills the process that `victim` gives, as soon as the file exists."""
    ended = threading.Event()

    def watch():
        while not ended.wait(0.01):
            if marker.exists():
                return victim().kill()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def test_a_parcel_replaces_a_folder_whole(tmp_path):
    (tmp_path / "a" / "deep").mkdir(parents=True)
    (tmp_path / "a" / "deep" / "x.bin").write_bytes(b"\0\1")
    (tmp_path / "a" / ".lock").touch()
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "stale").touch()
    clusters.Parcel.pack(tmp_path / "a").unpack(tmp_path / "b")
    assert clusters.Parcel.pack(tmp_path / "b").contents == {"deep/x.bin": b"\0\1"}


def test_without_dask_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(OSError, match="pip install distributed"):
        air.simulation.sweep(lambda a: {}, {"a": 1}, tmp_path, scheduler_address="unused://")


@pytest.mark.slow
def test_a_killed_worker_loses_nothing_and_a_crashing_run_kills_no_worker(cluster, tmp_path):
    workers = {w.pid: w for w in (cluster.start_worker("--no-nanny", "--nthreads=1") for _ in "ab")}
    marker, mended = tmp_path / "victim", tmp_path / "mended"

    def function(seed, output_dir):
        if seed == 3 and not marker.exists():
            air.files.write_json(marker, [os.getppid(), os.getpid()])
            time.sleep(600)
        if seed == 5 and not mended.exists():
            (output_dir / "checkpoint").write_text("half way")
            os.kill(os.getpid(), signal.SIGKILL)
        (output_dir / "place").write_text(str(output_dir))
        resumed = (output_dir / "checkpoint").exists()
        return {"square": seed**2, "worker": os.getppid(), "resumed": resumed}

    def sweep():
        return air.simulation.sweep(
            function, {"seed": range(8)}, tmp_path / "out", scheduler_address=cluster.address
        )

    with killing_when(marker, lambda: workers[json.loads(marker.read_text())[0]]):
        first = sweep().runs
    killed, its_child = json.loads(marker.read_text())
    assert workers.pop(killed).wait() == -signal.SIGKILL
    (survivor,) = workers.values()
    assert first["square"].dropna().tolist() == [0, 1, 4, 9, 16, 36, 49]
    assert first["worker"][3] == survivor.pid
    assert first["error"].dropna().to_dict() == {5: "Its process ended: Killed."}
    assert not Path(f"/proc/{its_child}/exe").exists()
    # The files were made in the worker's own space, and came back over the connection.
    place = Path((tmp_path / "out" / "runs" / first["run"][3] / "place").read_text())
    assert "scratch" in place.parts
    assert not place.exists()

    mended.touch()
    second = sweep().runs
    assert second["resumed"].tolist() == [seed == 5 for seed in range(8)]
    assert second["worker"].drop(5).tolist() == first["worker"].drop(5).tolist()

    deadline = time.monotonic() + 120
    while psutil.Process(survivor.pid).children():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.slow
def test_a_lost_scheduler_stops_the_sweep_and_keeps_what_is_done(cluster, tmp_path):
    cluster.start_worker("--no-nanny", "--nthreads=1")
    marker = tmp_path / "marker"

    def function(seed):
        if (tmp_path / "once").exists():
            while not list(tmp_path.glob("out/runs/*.json")):
                time.sleep(0.01)
            marker.touch()
            time.sleep(600)
        (tmp_path / "once").touch()
        return {"value": seed}

    with killing_when(marker, lambda: cluster.scheduler), pytest.raises(OSError, match="resumed"):
        air.simulation.sweep(
            function, {"seed": range(3)}, tmp_path / "out", scheduler_address=cluster.address
        )
    assert repr(air.simulation.read_sweep(tmp_path / "out")) == "3 runs: 1 finished, 2 pending."


@pytest.mark.slow
def test_the_threads_of_a_worker_train_with_their_own_flags(cluster, tmp_path):
    cluster.start_worker("--nthreads=2")
    flags = "train", "--alpha=1.2,1.8", "--seed=0,1", "--total_rounds=20"
    for name, place in ("there", f"--scheduler_address={cluster.address}"), ("here", "--jobs=1"):
        command = ["-m", "tff_air.computations.sweep", *flags, place, f"--experiment_name={name}"]
        done = subprocess.run(
            [sys.executable, *command], cwd=tmp_path, env=ENVIRONMENT, capture_output=True
        )
        assert done.returncode == 0, done.stderr
    here, there = tmp_path / "results" / "here", tmp_path / "results" / "there"
    assert (there / "metrics.csv").read_text() == (here / "metrics.csv").read_text()
    assert len(list(there.glob("runs/*/model.keras"))) == 4
