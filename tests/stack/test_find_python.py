"""`scripts/find-python`, on a PATH with stub interpreters and a stub of uv."""

import subprocess
import sys
from pathlib import Path
from sysconfig import get_python_version

SCRIPT = Path(__file__).parents[2] / "scripts" / "find-python"


def write_executable(path, source):
    path.write_text(f"#!/bin/sh\n{source}\n")
    path.chmod(0o755)


def find_python(directory, *versions):
    return subprocess.run(
        [SCRIPT, *versions], cwd=directory, env={"PATH": directory}, capture_output=True, text=True
    )


def test_first_interpreter_that_runs_and_has_the_version_is_selected(tmp_path):
    write_executable(tmp_path / "python3.99", "exit 127")  # like a shim of an unselected version
    write_executable(tmp_path / "python3", f'exec {sys.executable} "$@"')
    finished = find_python(tmp_path, "3.99", "3.98", get_python_version())
    assert (finished.returncode, finished.stdout) == (0, f"{sys.executable}\n")


def test_uv_installs_a_missing_version(tmp_path):
    write_executable(tmp_path / "uv", 'echo "uv $*"')
    finished = find_python(tmp_path, "3.99", "3.98")
    assert "uv python install --no-bin 3.99" in finished.stderr
    assert finished.stdout == "uv python find --managed-python --system 3.99\n"


def test_missing_uv_is_reported(tmp_path):
    finished = find_python(tmp_path, "3.99")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "Could not install uv" in finished.stderr
