"""What this Python has installed, against what `setup.py` asks for.

There are two stacks. TensorFlow 2.14 marks the classic one, and everything else is held to the
current one. Each has two extras in `setup.py`: `NAME`, which pip can resolve, and `NAME-no-deps`,
whose own metadata it has to ignore.
"""

import dataclasses
import importlib
import json
import platform
import shlex
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

_DISTRIBUTION = "tff-air"
_OLDEST_PYTHON, _NEWEST_PYTHON = (3, 11), (3, 14)
# TFF's only wheel is tagged manylinux_2_31_x86_64.
_OLDEST_GLIBC = (2, 31)
# These distributions all unpack to the same `tensorflow` folder.
_TENSORFLOW_BUILDS = ("tensorflow", "tensorflow-cpu")
_REPORTED = (
    "tensorflow",
    "tensorflow-federated",
    "tensorflow-privacy",
    "tf-keras",
    "keras",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
)


class StackError(ImportError):
    """TFF cannot run in this environment. The message is one line, and says what to do."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through the import machinery.
        return [f"{type(self).__name__}: {self}"]


@dataclasses.dataclass(frozen=True)
class Survey:
    """What an environment lacks.

    Attributes:
      stack: "current" or "classic".
      missing: Absent packages that pip can install along with their dependencies.
      missing_no_deps: Absent packages that pip has to install without them.
      untested: The name and version of each installed package that is newer than those tested.
    """

    stack: str
    missing: tuple[Requirement, ...]
    missing_no_deps: tuple[Requirement, ...]
    untested: tuple[str, ...]

    @property
    def missing_names(self) -> list[str]:
        return [requirement.name for requirement in self.missing_no_deps + self.missing]


def installed_version(name: str) -> str | None:
    """Returns the version of a distribution without importing it, or None if it is absent."""
    for candidate in _TENSORFLOW_BUILDS if name == "tensorflow" else (name,):
        try:
            return metadata.version(candidate)
        except metadata.PackageNotFoundError:
            continue
    return None


def is_classic() -> bool:
    """Whether this is the classic stack: TFF's own pins, with TensorFlow 2.14."""
    return (installed_version("tensorflow") or "").startswith("2.14.")


def versions() -> dict[str, str]:
    """Returns the versions of Python, of this package and of those that its numbers depend on."""
    found = {name: version for name in _REPORTED if (version := installed_version(name))}
    own = sys.modules["tff_air"].__version__
    return {"python": platform.python_version(), _DISTRIBUTION: own, **found}


def declared_requirements() -> list[Requirement]:
    """Returns the dependencies in `setup.py`: none for a checkout that pip has not installed."""
    try:
        return [Requirement(line) for line in metadata.requires(_DISTRIBUTION) or ()]
    except metadata.PackageNotFoundError:
        return []


def check_platform() -> None:
    """Raises StackError where TFF's wheel cannot run."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise StackError(
            f"TensorFlow Federated is built only for Linux on x86_64, and this is {system} on "
            f"{machine}: use Colab, WSL 2 or a linux/amd64 container."
        )
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        found = f"{library} {version}" if library else "another C library"
        raise StackError(
            f"TensorFlow Federated needs glibc 2.31 or later, and this system has {found}: use "
            "Ubuntu 20.04, Debian 11 or later, in a container if need be."
        )
    python = sys.version_info[:2]
    # A TensorFlow build for a newer Python may appear at any time.
    if python < _OLDEST_PYTHON or (python > _NEWEST_PYTHON and not installed_version("tensorflow")):
        oldest, newest = ("{}.{}".format(*version) for version in (_OLDEST_PYTHON, _NEWEST_PYTHON))
        raise StackError(
            f"tff_air needs a TensorFlow build, which limits it to Python {oldest} to {newest}, "
            f"and this is {platform.python_version()}. Run: pip install uv && uv venv --seed "
            f"--python {newest} tff-env && . tff-env/bin/activate && pip install "
            f"{shlex.quote(_get_install_source())} && tff-air setup"
        )


def _get_install_source() -> str:
    """Returns the path or URL that pip installed this package from, as recorded under PEP 610."""
    for distribution in metadata.distributions(name=_DISTRIBUTION):
        if record := json.loads(distribution.read_text("direct_url.json") or "{}"):
            if vcs := record.get("vcs_info"):
                return f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}"
            return record["url"]
    return str(Path(__file__).parents[2])


def survey() -> Survey:
    """Finds what is missing here.

    Raises:
      StackError: The platform, or the version of an installed package, is not supported.
    """
    check_platform()
    # A running kernel may have looked at these folders before pip filled them.
    importlib.invalidate_caches()
    declared = declared_requirements()
    installed = {requirement.name: installed_version(requirement.name) for requirement in declared}
    return compare("classic" if is_classic() else "current", declared, installed)


def compare(
    stack: str, declared: Iterable[Requirement], installed: Mapping[str, str | None]
) -> Survey:
    """Holds the `installed` versions, by name, to the requirements of one stack."""
    missing: dict[str, list[Requirement]] = {stack: [], f"{stack}-no-deps": []}
    conflicts, untested = [], []
    for requirement in declared:
        for extra, absent in missing.items():
            if not _is_in_extra(requirement, extra):
                continue
            version = installed.get(requirement.name)
            if version is None:
                absent.append(Requirement(f"{requirement.name}{requirement.specifier}"))
            elif not _accepted_versions(requirement).contains(version, prereleases=True):
                conflicts.append((requirement.name, version, requirement.specifier))
            elif not requirement.specifier.contains(version, prereleases=True):
                untested.append(f"{requirement.name} {version}")
    if conflicts:
        found = ", ".join(f"{name} {version}" for name, version, _ in conflicts)
        needed = " ".join(f"'{name}{specifier}'" for name, _, specifier in conflicts)
        raise StackError(
            f"tff_air does not work with the installed {found}, and never changes an installed "
            f"package: use a new virtual environment, or pip install {needed} yourself "
            "(with --no-deps --ignore-requires-python, if pip refuses); then run `tff-air setup`."
        )
    if sys.version_info[:2] > _NEWEST_PYTHON:
        untested.append(f"Python {platform.python_version()}")
    return Survey(stack, tuple(missing[stack]), tuple(missing[f"{stack}-no-deps"]), tuple(untested))


def _is_in_extra(requirement: Requirement, extra: str) -> bool:
    marker = requirement.marker
    return bool(marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}))


def _accepted_versions(requirement: Requirement) -> SpecifierSet:
    # A `<` bound keeps new installs to tested releases. It is no reason to refuse a user's own.
    return SpecifierSet(",".join(str(s) for s in requirement.specifier if s.operator != "<"))


def require() -> None:
    """Raises StackError unless everything is installed, in versions that work."""
    missing = survey().missing_names
    if not installed_version("tensorflow-federated"):
        raise StackError("TensorFlow Federated is not installed yet: run `tff-air setup` once.")
    if missing:
        raise StackError(f"tff_air still lacks {', '.join(missing)}: run `tff-air setup` once.")
