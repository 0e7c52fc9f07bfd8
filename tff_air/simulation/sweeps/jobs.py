"""What a sweep does at a point of its grid, and how that went."""

import abc
import dataclasses
import inspect
import json
import logging
import logging.handlers
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_air import files
from tff_air.files import spreadsheets
from tff_air.simulation import input_files, migrations, plots, results

Arguments = Mapping[str, Any]
_INPUTS = ".inputs.json"


class Job(abc.ABC):
    """It is pickled with cloudpickle, and sent once to each process."""

    def is_private(self, arguments: Arguments) -> bool:
        """Whether a run's identity, which depends on its data, has to stay secret."""
        return False

    def is_stale(self, folder: Path) -> bool:
        """Whether an input of the run in `folder` has changed that `identity` does not cover."""
        return False

    @abc.abstractmethod
    def identity(self, arguments: Arguments) -> Any:
        """JSON for all that decides a run's numbers besides the values of its arguments."""

    @abc.abstractmethod
    def check(self, arguments: Arguments) -> None:
        """Raises if the run cannot work. It does no long work, and writes nothing."""

    @abc.abstractmethod
    def run(self, arguments: Arguments, folder: Path) -> None:
        """Leaves `summary.json` in the folder, and `metrics.csv` if there are rounds."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a check or a run ended.

    Attributes:
      error: Why it failed, in one line.
      warnings: What it logged as warnings.
      died: Whether it took its process with it.
    """

    error: str | None = None
    warnings: tuple[str, ...] = ()
    died: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Outcome":
        text = " ".join(f"{type(error).__name__}: {error}".split())
        return cls(text.encode(errors="backslashreplace").decode())


@dataclasses.dataclass(frozen=True)
class Work:
    """A job, the arguments of all its runs, and the version of the defaults for new ones."""

    job: Job
    arguments: Sequence[Arguments]
    defaults_version: int = migrations.DEFAULTS_VERSION

    def attempt(self, index: int, folder: Path | None) -> Outcome:
        """Does a run in this process, or without a folder only checks it."""
        heard = logging.handlers.BufferingHandler(sys.maxsize)
        heard.setLevel(logging.WARNING)
        logging.getLogger("absl").addHandler(heard)
        try:
            if folder is None:
                self.job.check(self.arguments[index])
            else:
                with plots.without_run_curves():
                    self._run(self.arguments[index], folder)
                if not (folder / results.SUMMARY).exists():
                    raise ValueError(f"The run returned nothing, and wrote no {results.SUMMARY}.")
        except (Exception, SystemExit) as error:
            if folder is not None:
                traceback.print_exc()
            return Outcome.of(error)
        finally:
            logging.getLogger("absl").removeHandler(heard)
        return Outcome(warnings=tuple(record.getMessage() for record in heard.buffer))

    def _run(self, arguments: Arguments, folder: Path) -> None:
        marker = folder / migrations.UNVERIFIED_MARKER
        try:
            with results.use_defaults(self.defaults_version):
                self.job.run(arguments, folder)
        except results.DirectoryConflictError:
            if not marker.exists():
                raise
            shutil.rmtree(folder)
            with results.use_defaults(migrations.DEFAULTS_VERSION):
                self.job.run(arguments, folder)
        marker.unlink(missing_ok=True)


@dataclasses.dataclass(frozen=True)
class FunctionJob(Job):
    """Calls a function with a point's settings, and keeps what it returns."""

    function: Callable[..., Any]
    total_rounds: int
    version: str
    has_version: bool = False

    def identity(self, arguments: Arguments) -> Any:
        return [self.version, self.total_rounds]

    def is_stale(self, folder: Path) -> bool:
        if self.has_version or not (folder / _INPUTS).exists():
            return False
        checksums = json.loads((folder / _INPUTS).read_bytes())
        # A deleted input, as on another machine, does not invalidate the result.
        return any(
            input_files.compute_read_checksum(path) not in (checksum, None)
            for path, checksum in checksums.items()
        )

    def check(self, arguments: Arguments) -> None:
        inspect.signature(self.function).bind(**arguments, **self._folder_argument(Path()))

    def run(self, arguments: Arguments, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with input_files.record_reads() as paths:
            returned = self.function(**arguments, **self._folder_argument(folder))
        # Native code may read an argument's files, which the recording would miss.
        paths += [
            os.path.abspath(value)
            for value in arguments.values()
            if isinstance(value, str | os.PathLike) and os.path.isfile(value)
        ]
        inputs = [path for path in paths if not Path(path).is_relative_to(folder.parents[1])]
        # The checksums would confirm a guess of private data.
        with files.atomic_path(folder / _INPUTS, owner_only=True) as partial:
            partial.write_text(
                json.dumps({x: input_files.compute_read_checksum(x) for x in inputs})
            )
        if hasattr(returned, "run"):
            returned.run(self.total_rounds, folder, progress=False)
        elif returned is not None:
            _keep(returned, folder)

    def _folder_argument(self, folder: Path) -> dict[str, Path]:
        wanted = "output_dir" in inspect.signature(self.function).parameters
        return {"output_dir": folder} if wanted else {}


@dataclasses.dataclass(frozen=True)
class ExperimentJob(Job):
    """Runs an experiment with some fields replaced, such as `channel.interference.alpha`."""

    experiment: Any
    total_rounds: int
    version: str
    has_version: bool = False

    def identity(self, arguments: Arguments) -> Any:
        return [self.version, arguments.get("total_rounds", self.total_rounds)]

    def is_private(self, arguments: Arguments) -> bool:
        return bool(arguments.get("privacy", self.experiment.privacy))

    def check(self, arguments: Arguments) -> None:
        from tff_air.simulation import loop  # It imports TensorFlow.

        experiment, total_rounds = self._vary(arguments)
        loop.Schedule(total_rounds, experiment.rounds_per_eval, 1)
        experiment.new_sampler()
        experiment.create_aggregator()

    def run(self, arguments: Arguments, folder: Path) -> None:
        experiment, total_rounds = self._vary(arguments)
        experiment.run(total_rounds, folder, progress=False)

    def _vary(self, arguments: Arguments) -> tuple[Any, int]:
        changes = dict(arguments)
        total_rounds = changes.pop("total_rounds", self.total_rounds)
        return _replace(self.experiment, changes), total_rounds


def _replace(part: Any, changes: Arguments) -> Any:
    """`dataclasses.replace` with dotted names. A part sees all of its changes at once."""
    known = [f.name for f in dataclasses.fields(part)] if dataclasses.is_dataclass(part) else []
    fields = {name: value for name, value in changes.items() if "." not in name}
    for head in dict.fromkeys(name.partition(".")[0] for name in changes):
        if head not in known:
            kind = "None" if part is None else type(part).__name__
            raise ValueError(f"{kind} has no field `{head}`. It has: {', '.join(known) or 'none'}.")
        prefix = f"{head}."
        inner = {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}
        if inner:
            fields[head] = _replace(fields.get(head, getattr(part, head)), inner)
    return dataclasses.replace(part, **fields)


def _keep(returned: Any, folder: Path) -> None:
    if isinstance(returned, pd.DataFrame):
        if "round" not in returned or returned.empty:
            raise ValueError("A table of metrics needs a column `round`, and at least one row.")
        summary, metrics = returned.tail(1).to_dict("records")[0], returned
    elif isinstance(returned, Mapping):
        summary, metrics = returned, None
    elif hasattr(returned, "summary"):
        summary, metrics = returned.summary, getattr(returned, "metrics", None)
    else:
        raise TypeError(
            "The function must return an Experiment, a Result, a mapping or a DataFrame, found "
            f"{type(returned).__name__}."
        )
    if metrics is not None:
        spreadsheets.write(folder / results.METRICS, metrics)
    path = folder / results.SUMMARY
    written = json.loads(path.read_bytes()) if path.exists() else {}
    files.write_json(path, {"format_version": results.FORMAT_VERSION} | written | _plain(summary))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value
