"""Runs in other processes: what they share, and what survives a crash or a kill."""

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
from tff_air.simulation.sweeps import processes

SCRIPT = """
import os, signal, sys, time
from pathlib import Path
import tff_air as air

signal.signal(signal.SIGINT, signal.default_int_handler)

def function(seed):
    with open("calls", "a") as calls:
        print(seed, file=calls)
    try:
        while seed == 1 and not Path("go").exists():
            Path("waiting").touch()
            time.sleep(0.01)
    except KeyboardInterrupt:
        Path("checkpoint").touch()
        raise
    return {"value": seed}

print(air.simulation.sweep(function, {"seed": range(3)}, "out", jobs=1, plot=[]))
assert "tensorflow" not in sys.modules
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_runs_share_a_process_until_one_kills_it(tmp_path):
    def function(seed):
        print("Run", seed)
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == 4:
            sys.exit(3)
        return {"process": os.getpid()}

    before = psutil.Process().children()
    runs = air.simulation.sweep(function, {"seed": range(6)}, tmp_path, jobs=1, plot=[]).runs

    assert runs["error"].dropna().to_dict() == {2: "Its process ended: Killed.", 4: "SystemExit: 3"}
    first, second, third, fourth = runs["process"].dropna()
    assert os.getpid() != first == second != third == fourth
    assert (tmp_path / "runs" / f"{runs['run'][2]}.log").read_text() == "Run 2\n"
    assert psutil.Process().children() == before


@pytest.mark.slow
def test_two_jobs_run_at_once_and_an_old_process_is_replaced(tmp_path, monkeypatch):
    def function(seed):
        (tmp_path / f"started-{seed}").touch()
        for _ in range(12_000):
            if (tmp_path / f"started-{seed ^ 1}").exists():
                return {"process": os.getpid()}
            time.sleep(0.01)

    monkeypatch.setattr(processes, "_RUNS_IN_A_PROCESS", 2)
    runs = air.simulation.sweep(function, {"seed": range(8)}, tmp_path / "out", jobs=2).runs
    assert runs["process"].value_counts().tolist() == [2] * 4


def test_what_cannot_be_pickled_is_named(tmp_path):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"lock.*jobs=0"):
        air.simulation.sweep(lambda seed: {"locked": lock.locked()}, {"seed": 0}, tmp_path)


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_stopped_sweep_leaves_no_process_and_resumes(tmp_path, stop):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    place = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(Path(air.__file__).parents[1])},
    }
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **place) as first:
        try:
            wait_until(lambda: (tmp_path / "waiting").exists() or first.poll() is not None)
            wait_until(lambda: air.simulation.read_sweep(tmp_path / "out").counts["finished"])
            # From Python 3.14, tqdm's lock also starts the resource tracker of `multiprocessing`.
            children = psutil.Process(first.pid).children()
            assert sum("sweeps.processes" in " ".join(child.cmdline()) for child in children) == 1
            first.send_signal(stop)
            first.wait(60)
        finally:
            first.kill()
    # One that is dead but not yet reaped counts as gone.
    wait_until(lambda: not any(Path(f"/proc/{child.pid}/exe").exists() for child in children))
    assert (tmp_path / "checkpoint").exists() == (stop == signal.SIGINT)

    (tmp_path / "go").touch()
    second = subprocess.run(command, capture_output=True, text=True, **place)
    assert (second.returncode, second.stdout) == (0, "3 runs: 3 finished.\n")
    assert (tmp_path / "calls").read_text().split() == ["0", "1", "1", "2"]
