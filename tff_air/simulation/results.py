"""The folder that a command writes into. It belongs to one set of settings, and one process."""

import contextlib
import contextvars
import fcntl
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tff_air import files, stack
from tff_air.files import spreadsheets, stored_defaults
from tff_air.files.atomic import PARTIAL_PREFIX
from tff_air.simulation import descriptions, migrations, plots

FORMAT_VERSION = 1
SETTINGS, SUMMARY, METRICS = "settings.json", "summary.json", "metrics.csv"
_LOCK, _ACCEPTED = ".lock", "accepted_digests"
_MAX_DIFFERENCES = 5
# A new directory inside one that is being resumed gets the same defaults.
_DEFAULTS_VERSION = contextvars.ContextVar("defaults_version", default=migrations.DEFAULTS_VERSION)


class DirectoryConflictError(ValueError):
    """A results directory holds something other than the work that was asked for."""


class ResultsFolder:
    """An open results folder. Get one from `open_results`."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path = path
        self._record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "defaults_version": _DEFAULTS_VERSION.get(),
            "settings": descriptions.describe(settings),
            "versions": stack.versions(),
        }

    @property
    def defaults_version(self) -> int:
        """The version whose defaults the directory's runs use."""
        return self._record["defaults_version"]

    def __repr__(self) -> str:
        return f"ResultsFolder({str(self.path)!r})"

    def begin(self, invocation: Mapping[str, Any]) -> None:
        """Ties the folder to its settings, and withdraws any summary of earlier work.

        Args:
          invocation: What may change when the work goes on, such as paths and the round count.
        """
        for partial in self.path.glob(f"{PARTIAL_PREFIX}*"):
            partial.unlink()
        (self.path / SUMMARY).unlink(missing_ok=True)
        record = self._record | {"invocation": descriptions.describe(invocation)}
        files.write_json(self.path / SETTINGS, record)

    def accept_settings(self, settings: Mapping[str, Any]) -> None:
        """Lets `settings` resume this work too, if running it has changed a component's state."""
        digests = {descriptions.digest(x) for x in (self._record["settings"], settings)}
        if len(digests) > 1:
            accepted = sorted(digests.union(self._record.get(_ACCEPTED, ())))
            self._record[_ACCEPTED] = accepted
            stored = json.loads((self.path / SETTINGS).read_bytes())
            files.write_json(self.path / SETTINGS, stored | {_ACCEPTED: accepted})

    def save_table(self, name: str, table: pd.DataFrame) -> None:
        """Writes `name.csv`."""
        spreadsheets.write(self.path / f"{name}.csv", table)

    def save_figure(self, name: str, figure: plots.Figure) -> None:
        """Writes `name.png` and `name.pdf`."""
        for suffix in "png", "pdf":
            figure.save(self.path / f"{name}.{suffix}")

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Writes `summary.json`. Do it last: it says that the other files are complete."""
        files.write_json(self.path / SUMMARY, {"format_version": FORMAT_VERSION, **summary})

    def refusal(self, cause: str) -> ValueError:
        return DirectoryConflictError(
            f"{self.path} {cause}. Choose another experiment name, or delete it."
        )

    def _check_settings(self) -> None:
        try:
            stored = json.loads((self.path / SETTINGS).read_bytes())
            version, settings = stored["format_version"], stored["settings"]
        except FileNotFoundError:
            if any(not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise self.refusal("holds files that are not those of a run") from None
            return
        except (ValueError, KeyError, TypeError) as error:
            raise self.refusal(f"has a damaged {SETTINGS} ({error})") from error
        if version != FORMAT_VERSION:
            raise self.refusal(f"has format version {version}, and ours is {FORMAT_VERSION}")
        defaults_version = self._record["defaults_version"] = stored.get("defaults_version", 1)
        if defaults_version not in list(migrations.DEFAULTS):
            raise self.refusal(f"has the unknown `defaults_version` {defaults_version!r}")
        current = self._record["settings"]
        if _ACCEPTED in stored:
            self._record[_ACCEPTED] = stored[_ACCEPTED]
        if descriptions.digest(current) in stored.get(_ACCEPTED, ()):
            settings = current
        if "defaults_version" not in stored:
            current = descriptions.remove_fingerprints(current)
        if defaults_version == 1:
            settings, current = map(migrations.fill_version_1_defaults, (settings, current))
        if changes := list(descriptions.differences(settings, current)):
            raise self.refusal(
                f"holds a run with other settings: {'; '.join(changes[:_MAX_DIFFERENCES])}"
            )
        if changes := list(descriptions.differences(stored["versions"], self._record["versions"])):
            warnings.warn(
                f"{self.path} was written by other software ({'; '.join(changes)}), so the run "
                "may differ from an unbroken one.",
                stacklevel=2,
            )


def find_directory(path: files.FilePath, settings: Mapping[str, Any]) -> Path:
    """Returns `path`, or the directory that an earlier version named for the same `settings`."""
    path, described = Path(path).expanduser(), descriptions.describe(settings)
    if not path.name.endswith(f"-{migrations.compute_name_digest(described)[:8]}"):
        return path
    return migrations.find_version_1_directory(path, described)


@contextlib.contextmanager
def use_defaults(version: int) -> Iterator[None]:
    """Gives components, and new results directories, the defaults of this `defaults_version`."""
    token = _DEFAULTS_VERSION.set(version)
    try:
        with stored_defaults.override_defaults(migrations.DEFAULTS[version]):
            yield
    finally:
        _DEFAULTS_VERSION.reset(token)


@contextlib.contextmanager
def open_results(path: files.FilePath, settings: Mapping[str, Any]) -> Iterator[ResultsFolder]:
    """Locks a folder that is new, empty, or holds work with these settings. Refuses any other."""
    folder = ResultsFolder(find_directory(path, settings), settings)
    folder.path.mkdir(parents=True, exist_ok=True)
    # The system drops this lock when its process dies, however it dies.
    with open(folder.path / _LOCK, "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"Another run is writing to {folder.path} right now.") from None
        folder._check_settings()
        with use_defaults(folder.defaults_version):
            yield folder


@contextlib.contextmanager
def working_in(
    output_dir: files.FilePath | None, settings: Mapping[str, Any], notes: Mapping[str, Any] | None
) -> Iterator[ResultsFolder | None]:
    """A results folder that has been begun, or `None` if there is to be none."""
    if output_dir is None:
        yield None
        return
    with open_results(output_dir, settings) as folder:
        folder.begin(notes or {})
        yield folder
