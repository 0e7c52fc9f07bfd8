import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def train(tmp_path):
    """Starts the command, with its output in a file. What still runs afterwards is ended."""
    started = []

    def train(*flags):
        log = tmp_path / f"log-{len(started)}.txt"
        with open(log, "w") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", "tff_air.computations.train", *flags],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stdout=file,
                stderr=file,
            )
        process.log = log
        started.append(process)
        return process

    yield train
    for process in started:
        process.kill()
        process.wait()


def finish(process, status=0):
    assert process.wait(600) == status, process.log.read_text()
    return process.log.read_text()


def wait_for_round(process, folder, round_number):
    path = folder / "metrics.csv"
    while not path.exists() or path.read_bytes().count(b"\n") <= round_number:
        assert process.poll() is None, process.log.read_text()
        time.sleep(0.002)


def test_with_no_flags_it_learns_the_digits_and_survives_a_kill(train, tmp_path):
    process = train()
    while not (checkpoints := list(tmp_path.glob("results/digits-*/checkpoint.npz"))):
        assert process.poll() is None, process.log.read_text()
        time.sleep(0.002)
    process.kill()
    finish(process, -signal.SIGKILL)

    output = finish(train())

    (folder,) = (tmp_path / "results").iterdir()
    assert folder == checkpoints[0].parent
    assert output.startswith("Dataset(digits")
    assert "300/300" in output
    assert " 0/300" not in output
    assert json.loads((folder / "summary.json").read_bytes())["test_accuracy"] > 0.9
    rounds = [line.split(",")[0] for line in (folder / "metrics.csv").read_text().splitlines()]
    assert rounds == ["round", *map(str, range(1, 301))]


@pytest.mark.parametrize(
    "flag",
    ["--alpha=2.5", "--server_learning_rate=nan", "--experiment_name=../x", "--num_client=5"],
)
def test_a_mistake_gets_one_line_and_writes_nothing(train, tmp_path, flag):
    (line,) = finish(train(flag), status=2).splitlines()
    assert flag.strip("-").partition("=")[0] in line
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_the_digital_uplink_reports_its_bit_error_rate(train, tmp_path):
    flags = "--uplink=digital --modulation=qpsk --snr_db=10 --total_rounds=5 --experiment_name=a"
    finish(train(*flags.split()))
    metrics = np.genfromtxt(tmp_path / "results" / "a" / "metrics.csv", delimiter=",", names=True)
    np.testing.assert_allclose(metrics["bit_error_rate"], 0.043565, rtol=0.005)
    np.testing.assert_allclose(metrics["air_time_seconds"], 100 * 8970 * 16 / 1e6)


@pytest.mark.slow
def test_kills_at_any_moment_end_with_the_unbroken_run(train, tmp_path):
    flags = [
        "--algorithm=fed_avg",
        "--partition=dirichlet",
        "--num_clients=30",
        "--clients_per_round=10",
        "--client_steps=2",
        "--total_rounds=400",
        "--rounds_per_checkpoint=1",
    ]
    unbroken, killed = tmp_path / "results" / "a", tmp_path / "results" / "b"
    finish(train(*flags, "--experiment_name=a"))
    delays = random.Random(0)
    for round_number in 0, 90, 180, 270, 400:
        process = train(*flags, "--experiment_name=b")
        wait_for_round(process, killed, round_number)
        time.sleep(delays.uniform(0, 0.02))
        process.kill()
        finish(process, -signal.SIGKILL)
    finish(train(*flags, "--experiment_name=b"))

    for name in "metrics.csv", "summary.json":
        assert (killed / name).read_text() == (unbroken / name).read_text()
    with np.load(killed / "checkpoint.npz") as a, np.load(unbroken / "checkpoint.npz") as b:
        np.testing.assert_equal(dict(a), dict(b))
    assert len(list((killed / "tensorboard").iterdir())) == 1
    assert not list(killed.glob(".partial*"))


@pytest.mark.slow
def test_a_second_run_in_the_folder_is_refused_and_ctrl_c_keeps_the_first(train, tmp_path):
    flags = "--experiment_name=a", "--total_rounds=100000", "--rounds_per_checkpoint=100000"
    first = train(*flags)
    wait_for_round(first, tmp_path / "results" / "a", 5)
    assert "Another run is writing" in finish(train(*flags), status=1)
    first.send_signal(signal.SIGINT)
    finish(first, 128 + signal.SIGINT)
    assert "already holds" in finish(train("--experiment_name=a", "--total_rounds=4"), status=1)


@pytest.mark.slow
def test_mnist_reaches_the_accuracy_of_an_independent_program(train, tmp_path, shared_data):
    finish(train("--dataset=mnist", f"--data_dir={shared_data / 'mnist'}", "--experiment_name=a"))
    summary = json.loads((tmp_path / "results" / "a" / "summary.json").read_bytes())
    assert summary["test_accuracy"] == pytest.approx(0.918, abs=0.01)
