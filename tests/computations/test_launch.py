"""What every command gets from `launch.run`, seen on a toy command in a new process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tff_air

COMMAND = '''
"""Greet someone.

It can also go wrong on request.
"""

import builtins
import signal
import time

from absl import flags, logging

from tff_air.computations import launch

NAME = flags.DEFINE_string("name", "world", "Whom to greet.")
TIMES = flags.DEFINE_integer("times", 1, "How often.", lower_bound=1)
RAISE = flags.DEFINE_string("raise", None, "The exception to raise.")
WAIT = flags.DEFINE_bool("wait", False, "Wait afterwards.")


def main(argv):
    logging.info("A library's running commentary.")
    if RAISE.value:
        raise getattr(builtins, RAISE.value)("No such file:\\n  data.csv")
    for _ in range(TIMES.value):
        print("Hello,", NAME.value, flush=True)
    if WAIT.value:
        time.sleep(60)


if __name__ == "__main__":
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    launch.run(main)
'''


@pytest.fixture
def start(tmp_path):
    script = tmp_path / "greet.py"
    script.write_text(COMMAND)
    return lambda *arguments: subprocess.Popen(
        [sys.executable, script, *arguments],
        env=os.environ | {"PYTHONPATH": str(Path(tff_air.__file__).parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=60)
    return process.returncode, output, errors


def test_flags_reach_main_and_nothing_else_is_printed(start):
    assert finish(start("--name", "Ada", "--times=2")) == (0, "Hello, Ada\n" * 2, "")


def test_flags_can_come_from_a_file(start, tmp_path):
    (tmp_path / "flags.txt").write_text("--name=Ada\n")
    assert finish(start(f"--flagfile={tmp_path / 'flags.txt'}")) == (0, "Hello, Ada\n", "")


@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_help_has_the_docstring_and_only_the_commands_flags(start, flag):
    status, output, errors = finish(start("--times=x", flag))
    assert (status, errors) == (0, "")
    assert "Greet someone.\n\nIt can also go wrong on request." in output
    listed = [line.split()[0] for line in output.splitlines() if line.startswith("  --")]
    assert listed == ["--name", "--times", "--raise", "--[no]wait"]
    assert "--name  (default: world)" in output


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--nmae=Ada", "nmae"),
        ("Ada", "'Ada'"),
        ("--times=many", "many"),
        ("--times=0", "times"),
        ("--name", "name"),
        ("--flagfile=absent.txt", "absent.txt"),
    ],
)
def test_bad_usage_is_one_line(start, argument, cause):
    status, output, errors = finish(start(argument))
    [line] = errors.splitlines()
    assert (status, output) == (2, "")
    assert line.startswith("tff-air greet: ")
    assert cause in line


@pytest.mark.parametrize("error", ["ValueError", "FileNotFoundError"])
def test_a_users_mistake_is_one_line(start, error):
    assert finish(start(f"--raise={error}")) == (1, "", "tff-air greet: No such file: data.csv\n")


@pytest.mark.parametrize(
    "arguments", [["--raise=KeyError"], ["--raise=ValueError", "--verbosity=1"]]
)
def test_a_bug_or_a_verbose_run_keeps_its_traceback(start, arguments):
    status, _, errors = finish(start(*arguments))
    assert status == 1
    assert "Traceback" in errors


def test_ctrl_c_exits_quietly(start):
    process = start("--wait")
    assert process.stdout.readline() == "Hello, world\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == (130, "", "")


def test_a_reader_that_leaves_early_is_no_error(start):
    with start("--times=1000000") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
