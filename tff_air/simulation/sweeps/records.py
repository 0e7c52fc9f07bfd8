"""What a sweep's folder remembers: its runs, and how each of them ended."""

import json
from pathlib import Path
from typing import Any

from tff_air import files
from tff_air.simulation import results

RUNS = "runs"
SETTINGS = {"study": "sweep"}
_PRIVACY_KEYS = ("privacy", "target_epsilon", "noise_multiplier")


def read_runs(folder: Path) -> dict[str, dict[str, Any]]:
    """The settings of each run of the latest grid, by the run's name."""
    record = _read(folder / results.SETTINGS)
    if record.get("settings") != SETTINGS:
        raise ValueError(f"{folder} is not the folder of a sweep.")
    return record["invocation"][RUNS]


def has_private_run(folder: Path) -> bool:
    """Whether any run that has begun in a sweep's directory, of any grid, is private."""

    def is_private(record: Any) -> bool:
        return isinstance(record, dict) and any(
            (key in _PRIVACY_KEYS and member is not None) or is_private(member)
            for key, member in record.items()
        )

    return any(is_private(_read(path)) for path in (folder / RUNS).glob(f"*/{results.SETTINGS}"))


def write(run: Path, error: str | None) -> None:
    """Notes that a run has ended. Its own summary does not tell: a function may go on after it."""
    run.mkdir(exist_ok=True)
    files.write_json(_path(run), {"format_version": results.FORMAT_VERSION, "error": error})


def forget(run: Path) -> None:
    _path(run).unlink(missing_ok=True)


def is_done(run: Path) -> bool:
    return read(run)[0] is not None


def read(run: Path) -> tuple[dict[str, Any] | None, str | None]:
    """A run's summary if it has finished, and its error if it has failed."""
    try:
        if error := _read(_path(run))["error"]:
            return None, error
        return _read(run / results.SUMMARY), None
    except FileNotFoundError:
        return None, None


def _path(run: Path) -> Path:
    return run.with_name(f"{run.name}.json")


def _read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it.") from error
    if (version := record.pop("format_version", results.FORMAT_VERSION)) != results.FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; ours is {results.FORMAT_VERSION}.")
    return record
