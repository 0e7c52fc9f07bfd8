import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import tff_air

ROOT = Path(tff_air.__file__).parents[1]


def run(command, folder, **variables):
    """Runs a command as a user's new shell would, and returns its status and all its output."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TF_", "PIP_", "PYTHONPATH"))
    }
    log = folder / "output.txt"
    # A file, because a child that was left running would hold a pipe open.
    with log.open("w") as output:
        status = subprocess.call(
            command,
            cwd=folder,
            env=environment | variables,
            stdout=output,
            stderr=output,
            timeout=300,
        )
    return status, log.read_text()


@pytest.fixture
def new_process(tmp_path):
    """Runs a script in a new process of this Python, and returns all that it printed."""

    def run_script(source, **variables):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        status, output = run([sys.executable, script], tmp_path, PYTHONPATH=str(ROOT), **variables)
        assert status == 0, output
        return output

    return run_script


class BareEnvironment:
    """A virtual environment with tff_air but no TensorFlow, whose pip sees only toy wheels."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        self.wheels = folder / "wheels"
        self.wheels.mkdir()
        for name in ("absl", "packaging", "pip"):
            (self.packages / name).symlink_to(Path(PathFinder.find_spec(name).origin).parent)
        (self.packages / "tff_air").symlink_to(ROOT / "tff_air")
        (self.packages / "tff_air.pth").symlink_to(ROOT / "tff_air/stack/tff_air.pth")

    def add_wheel(self, name, version, *fields):
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        path = self.wheels / f"{module}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            if name != "tff-air":
                wheel.writestr(f"{module}/__init__.py", "")
            wheel.writestr(f"{info}/METADATA", "\n".join([*header, *fields, ""]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        return path

    def install(self, name, version, *fields):
        with zipfile.ZipFile(self.add_wheel(name, version, *fields)) as wheel:
            wheel.extractall(self.packages)

    def installed(self):
        return {path.stem for path in self.packages.glob("*.dist-info")}

    def python(self, *arguments):
        return run(
            [self.folder / "venv/bin/python", *arguments],
            self.folder,
            PIP_CONFIG_FILE=os.devnull,
            PIP_NO_INDEX="1",
            PIP_DISABLE_PIP_VERSION_CHECK="1",
            PIP_FIND_LINKS=str(self.wheels),
        )


@pytest.fixture
def bare(tmp_path):
    return BareEnvironment(tmp_path)
