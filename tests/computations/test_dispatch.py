import subprocess
import sys
from pathlib import Path

import pytest

import tff_air
from tff_air.computations import dispatch

COMMANDS = dispatch.find_commands()
EXECUTABLE = """
import atexit, sys
from tff_air.computations.dispatch import dispatch
atexit.register(lambda: "tensorflow" in sys.modules and print("TensorFlow!", file=sys.stderr))
dispatch()
"""


def python(*arguments):
    root = Path(tff_air.__file__).parents[1]
    done = subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def tff_air_command(*arguments):
    return python("-c", EXECUTABLE, *arguments)


def test_a_command_is_a_module_with_a_main(tmp_path):
    (tmp_path / "greet.py").write_text('"""Greet.\n\nMore."""\nimport absent\ndef main(argv): ...')
    (tmp_path / "shared_flags.py").write_text('"""Flags."""\ndef define(): ...')
    assert dispatch.find_commands(tmp_path) == {"greet": "Greet."}


@pytest.mark.parametrize("arguments", [[], ["--help"], ["help"]])
def test_the_overview_lists_every_command(arguments):
    status, output, errors = tff_air_command(*arguments)
    assert (status, errors) == (0, "")
    assert {"setup", "train"} <= set(COMMANDS)
    for name, summary in COMMANDS.items():
        assert summary
        assert [name, summary] in [line.split(maxsplit=1) for line in output.splitlines()]


@pytest.mark.parametrize("name", COMMANDS)
def test_both_ways_to_a_commands_help_agree_and_load_no_tensorflow(name):
    status, output, errors = tff_air_command(name, "--help")
    assert (status, errors) == (0, "")
    assert COMMANDS[name] in output
    assert python("-m", f"tff_air.computations.{name}", "--help") == (0, output, "")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["trian"], "did you mean train?"),
        (["launch"], "Unknown command 'launch'"),
        (["--seed=0", "train"], "A command comes before --seed=0"),
        (["setup", "--seed=0"], "see `tff-air setup --help`"),
    ],
)
def test_bad_usage_is_one_line_with_a_hint(arguments, hint):
    status, output, errors = tff_air_command(*arguments)
    [line] = errors.splitlines()
    assert (status, output) == (2, "")
    assert hint in line


def test_version():
    assert tff_air_command("--version") == (0, f"tff-air {tff_air.__version__}\n", "")
