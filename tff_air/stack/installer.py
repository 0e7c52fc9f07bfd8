"""Installs what is missing with pip, holding every installed package at its version."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from tff_air.stack import environment

_IMPORT_CHECK = ("-c", "import tff_air, tensorflow_federated")
_SELF_TEST = ("-m", "tff_air.learning.self_test")


def setup(dry_run: bool = False) -> None:
    """Installs TFF and all else that is missing into this Python, and prints what it does.

    It only adds packages, so it is safe to repeat, and safe in Colab or beside an existing TFF. If
    an installed version is newer than those tested, it checks one compiled round over the air.

    Args:
      dry_run: Only print what would be installed.

    Raises:
      StackError: The platform or an installed version is not supported, pip failed, or the
        self-test failed.
    """
    if not environment.declared_requirements():
        raise environment.StackError(
            "tff_air is not installed in this Python: run `pip install .` in its checkout, and "
            "then `tff-air setup`."
        )
    survey = environment.survey()
    print(f"Python {sys.version.split()[0]} in {sys.prefix}, on the {survey.stack} stack.")
    if survey.missing_names:
        _install_missing(survey, dry_run)
    else:
        print("Everything is installed already; nothing was changed.")
    if not dry_run:
        _check_installation(survey.untested)
        print("Ready. Try `tff-air train`.")


def _install_missing(survey: environment.Survey, dry_run: bool) -> None:
    print("Installed packages keep their versions.")
    pins = _installed_versions()
    # Beside a user's own numerical packages, pip has to be free to find versions that suit them.
    if "numpy" not in pins:
        print("New packages get the versions that tff_air is tested with.")
        pins = _locked_versions() | pins
    steps = (
        ("with their dependencies", survey.missing, ()),
        (
            "without their dependencies, whose pins are out of date",
            survey.missing_no_deps,
            ("--no-deps", "--ignore-requires-python"),
        ),
    )
    for manner, requirements, options in steps:
        if requirements:
            names = [_match_tensorflow(requirement) for requirement in requirements]
            verb = "Would install" if dry_run else "Installing"
            print(f"{verb}, {manner}: {' '.join(names)}", flush=True)
            if not dry_run:
                _pip_install([*options, *names], pins)


def _match_tensorflow(requirement: Requirement) -> str:
    """Returns the requirement as text, with any bound that the installed TensorFlow implies."""
    if text := environment.installed_version("tensorflow"):
        version = Version(text)
        if requirement.name == "tf-keras":
            return f"{requirement},<{version.major}.{version.minor + 1}"
        if requirement.name == "setuptools" and version < Version("2.21"):
            # Its TensorBoard imports `pkg_resources`, which later releases lack.
            return f"{requirement},<81"
    return str(requirement)


def _installed_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        # An interrupted pip leaves folders with no metadata. A malformed version cannot be pinned.
        fields = distribution.metadata.json
        name, version = str(fields.get("name", "")), str(fields.get("version", ""))
        if name and re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.IGNORECASE):
            # Of several on the path, Python imports the first.
            versions.setdefault(canonicalize_name(name), version)
    return versions


def _locked_versions() -> dict[str, str]:
    names = f"current-{sysconfig.get_python_version()}.txt", "current-no-deps.txt"
    paths = (Path(__file__).with_name("locks") / name for name in names)
    text = "".join(path.read_text(encoding="utf-8") for path in paths if path.exists())
    return dict(re.findall(r"^(\S+)==(\S+)$", text, re.MULTILINE))


def _pip_install(arguments: Sequence[str], pins: Mapping[str, str]) -> None:
    # Not `importlib.util.find_spec`: setuptools takes that as a sign to withdraw its `distutils`.
    if PathFinder.find_spec("pip") is None:
        raise environment.StackError(
            f"This environment has no pip: run `{sys.executable} -m ensurepip`, and then "
            "`tff-air setup` again."
        )
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "pins.txt")
        lines = [f"{name}=={version}\n" for name, version in pins.items()]
        constraints.write_text("".join(lines), encoding="utf-8")
        command = [sys.executable, "-m", "pip", "install", "--constraint", str(constraints)]
        # pip would otherwise report TFF's outdated pins as errors.
        command += ["--no-warn-conflicts", "--prefer-binary", *arguments]
        if subprocess.run(command, check=False).returncode:
            raise environment.StackError(
                "pip failed, for the reason that it gives above, and no installed package was "
                "changed: mend that, or use a new virtual environment, and run `tff-air setup` "
                "again."
            )


def _check_installation(untested: Sequence[str]) -> None:
    if untested:
        versions = ", ".join(untested)
        print(f"Running a self-test, because these are newer than tested: {versions}.", flush=True)
        arguments, failure = _SELF_TEST, f"The self-test failed with {versions}"
    else:
        print("Checking that TensorFlow Federated loads.", flush=True)
        arguments = _IMPORT_CHECK
        failure = "TensorFlow Federated does not load beside the installed packages"
    if subprocess.run([sys.executable, *arguments], check=False).returncode:
        raise environment.StackError(
            f"{failure}, for the reason above: run `tff-air setup` in a new virtual environment, "
            "which gets the tested versions."
        )
