"""A sweep from start to end: checks, the runs that are not done yet, tables and plots."""

import contextlib
import dataclasses
import os
import re
import secrets
import shutil
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tff_air import files
from tff_air.simulation import descriptions, input_files, migrations, results
from tff_air.simulation.fingerprints import fingerprint
from tff_air.simulation.sweeps import cluster, grids, local, quantiles, records, tables
from tff_air.simulation.sweeps.jobs import ExperimentJob, FunctionJob, Job, Work

_DIGEST_CHARACTERS = 12


def sweep(
    subject: Callable[..., Any] | Job | Any,
    grid: grids.Grid,
    output_dir: files.FilePath,
    *,
    total_rounds: int = 300,
    jobs: int | None = None,
    scheduler_address: str | None = None,
    plot: Sequence[str] | None = None,
    band: quantiles.Band = quantiles.QUARTILES,
    version: str | None = None,
    progress: bool = True,
) -> tables.SweepResult:
    """Does a run at every point of a grid, except those that `output_dir` already holds.

        sweep(experiment, {"channel.interference.alpha": [1.2, 1.8], "seed": range(5)}, "out")

    A run that fails gets the status `failed`, and is tried again by the next call.

    Args:
      subject: An `Experiment`, whose fields the grid replaces. Or a function of the grid's
        settings, which returns an `Experiment` to run, a `Result`, a mapping of numbers, or a
        DataFrame with a row for each `round`. If it takes `output_dir`, that is the run's folder.
      grid: Each setting's values, or a mapping from labels to them. A list of grids is their
        union. Medians are taken over the setting `seed`.
      output_dir: The sweep's folder.
      total_rounds: The length of each `Experiment`.
      jobs: How many runs go on at once, each in a process of its own. By default two, so that one
        trains while the other builds its next process. 0 runs them here, for a debugger.
      scheduler_address: Of a Dask cluster to run on, in place of this machine.
      plot: The metrics to draw. By default the test scores, or else the first few that vary.
      band: The quantiles around each median.
      version: Runs are repeated when the subject, its code, or the variables or files that it
        reads have changed. With a version, they are repeated only when that has.
      progress: Whether to show progress bars.
    """
    quantiles.check_band(band)
    if jobs is not None and (scheduler_address or not isinstance(jobs, int) or jobs < 0):
        raise ValueError(f"`jobs` must be a count, and is not for a cluster, found {jobs!r}.")
    job, points = _job(subject, total_rounds, version), grids.expand(grid)
    with results.open_results(output_dir, records.SETTINGS) as folder:
        runs_dir = folder.path.absolute() / records.RUNS
        stored = migrations.Version1Sweep(
            folder.path, _DIGEST_CHARACTERS, is_version_1=folder.defaults_version == 1
        )
        with input_files.cache_checksums():
            paths = _folders(job, points, runs_dir, stored)
            stale = set(filter(job.is_stale, paths))
        # The runs of one table must have the same defaults.
        defaults_version = 1 if stored.has_matched else migrations.DEFAULTS_VERSION
        work = Work(job, [point.arguments for point in points], defaults_version)
        runs = {path.name: point.labels for path, point in zip(paths, points, strict=True)}
        to_do = {
            i: path for i, path in enumerate(paths) if path in stale or not records.is_done(path)
        }
        with contextlib.ExitStack() as stack:
            if to_do:
                execute = stack.enter_context(_executor(work, jobs, scheduler_address))
                _check(execute, {index: points[index] for index in to_do}, runs, progress)
            stored.save()
            _begin(folder, runs)
            for path in stale:
                _archive_run(path)
            try:
                if to_do:
                    _run(execute, to_do, len(points), progress)
            finally:
                stack.close()
                result = tables.read_sweep(folder.path)
                result.save_tables(band)
        result.save_plots(plot, band)
        folder.finish(result.counts)
    return result


def _job(subject: Any, total_rounds: int, version: str | None) -> Job:
    if isinstance(subject, Job):
        return subject
    is_experiment = dataclasses.is_dataclass(subject) and hasattr(subject, "run")
    if not (is_experiment or callable(subject)):
        raise TypeError(f"`subject` must be an Experiment or a function, found {subject!r}.")
    kind = ExperimentJob if is_experiment else FunctionJob
    if version is not None:
        return kind(subject, total_rounds, version, has_version=True)
    # A function may name its outputs too, so `FunctionJob` records the files that it reads.
    return kind(subject, total_rounds, fingerprint(subject, read_files=is_experiment))


def _executor(
    work: Work, jobs: int | None, address: str | None
) -> contextlib.AbstractContextManager[local.Executor]:
    if address:
        return cluster.executor(work, address)
    return local.executor(work, min(2, len(os.sched_getaffinity(0))) if jobs is None else jobs)


def _folders(
    job: Job,
    points: Sequence[grids.Point],
    runs_dir: Path,
    stored: migrations.Version1Sweep | None = None,
) -> list[Path]:
    """A name ends with the run's identity, by which a larger grid finds it again."""
    existing = {p.name[-_DIGEST_CHARACTERS:]: p for p in runs_dir.glob("[!.]*") if p.is_dir()}
    shown = grids.varying([point.labels for point in points])
    paths = []
    for point in points:
        salt = [_salt(runs_dir.parent)] if job.is_private(point.arguments) else []
        identity = [point.identity, job.identity(point.arguments), *salt]
        digest = descriptions.digest(identity)[:_DIGEST_CHARACTERS]
        words = grids.slug(_spell(point, shown, ",")) or "run"
        path = existing.get(digest, runs_dir / f"{words}-{digest}")
        paths.append(stored.find_run(path, job, point, salt) if stored else path)
    return paths


def _archive_run(path: Path) -> None:
    """Moves a run whose input files have changed to `earlier/`."""
    records.forget(path)
    archive = path.parents[1] / "earlier"
    archive.mkdir(exist_ok=True)
    path.rename(archive / f"{path.name}-{secrets.token_hex(4)}")


def _salt(folder: Path) -> str:
    """Without it, the name of a private run would confirm a guess of its data."""
    path = folder / ".salt"
    if not (path.exists() and re.fullmatch(rb"[0-9a-f]{32}", path.read_bytes())):
        if records.has_private_run(folder):
            raise ValueError(
                f"{path} is missing or damaged, so the private runs in {folder} cannot be "
                "identified, and repeating them would spend the privacy budget again. Restore the "
                "file. `read_sweep` reads the stored results without it."
            )
        with files.atomic_path(path, owner_only=True) as partial:
            partial.write_text(secrets.token_hex(16))
    return path.read_text()


def _spell(point: grids.Point, names: Sequence[str], separator: str) -> str:
    return separator.join(f"{name}={point.labels[name]}" for name in names if name in point.labels)


def _check(
    execute: local.Executor,
    points: Mapping[int, grids.Point],
    runs: Mapping[str, Mapping[str, Any]],
    progress: bool,
) -> None:
    """Raises unless every setting can run. One seed stands for all."""
    settings = {
        descriptions.digest(point.labels | {quantiles.SEED: quantiles.SEED in point.labels}): index
        for index, point in reversed(list(points.items()))
    }
    said: dict[str, None] = {}
    outcomes = execute(dict.fromkeys(sorted(settings.values())))
    with tqdm(outcomes, "Checking", len(settings), leave=False, disable=not progress) as bar:
        for index, outcome in bar:
            if outcome.error:
                which = _spell(points[index], grids.varying(list(runs.values())), ", ")
                raise ValueError(
                    f"Nothing was run. With {which or 'these settings'}: {outcome.error}"
                )
            said.update(dict.fromkeys(outcome.warnings))
    for message in said:
        warnings.warn(f"In some runs: {message}", stacklevel=3)


def _begin(folder: results.ResultsFolder, runs: Mapping[str, Mapping[str, Any]]) -> None:
    """Sets the tables and plots of another grid aside, unless this one takes in all its runs."""
    with contextlib.suppress(FileNotFoundError):
        earlier = records.read_runs(folder.path)
        if not earlier.keys() <= runs.keys():
            shelf = folder.path / "earlier" / descriptions.digest(list(earlier))[:8]
            shutil.rmtree(shelf, ignore_errors=True)
            shelf.mkdir(parents=True)
            for name in tables.OUTPUTS:
                if (folder.path / name).exists():
                    (folder.path / name).rename(shelf / name)
    folder.begin({records.RUNS: runs})
    # Plots of a smaller grid must not pass for this one's.
    shutil.rmtree(folder.path / tables.PLOTS, ignore_errors=True)
    (folder.path / records.RUNS).mkdir(exist_ok=True)


def _run(execute: local.Executor, to_do: Mapping[int, Path], total: int, progress: bool) -> None:
    for path in to_do.values():
        records.forget(path)
    failed = 0
    with tqdm(total=total, initial=total - len(to_do), unit="run", disable=not progress) as bar:
        for index, outcome in execute(to_do):
            records.write(to_do[index], outcome.error)
            if outcome.error:
                failed += 1
                bar.set_postfix(failed=failed, refresh=False)
                if progress:
                    bar.write(f"{to_do[index].name} failed. {outcome.error}", sys.stderr)
            bar.update()
