"""A sweep's results: a row for each run, a row for each round, and medians over seeds."""

import dataclasses
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_air import files
from tff_air.files import spreadsheets
from tff_air.simulation import descriptions, plots, results
from tff_air.simulation.sweeps import figures, grids, quantiles, records
from tff_air.simulation.sweeps.quantiles import QUARTILES, Band

PLOTS = "plots"
OUTPUTS = ("runs.csv", results.METRICS, "medians.csv", PLOTS)
_STATUSES = ("finished", "diverged", "failed", "pending")
_RUN_STATUSES = ("finished", "diverged", "no_updates")
_SCORES = ("test_accuracy", "test_rmse", "test_loss")
_MAX_LISTED_VALUES = 32
_MAX_DEFAULT_PLOTS = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """What a sweep came to.

    Attributes:
      path: Its folder.
      runs: A row for each run: `run`, its settings, `status`, its summary, and `error`.
      metrics: A row for each round of each run that came to its end: `run`, the settings that
        vary, and the run's own columns.
      settings: The names of the settings that vary, other than `seed`.
      measured: The numeric columns of `runs` that each run's summary has, by the run's name.
    """

    path: Path
    runs: pd.DataFrame
    metrics: pd.DataFrame
    settings: list[str]
    measured: Mapping[str, Sequence[str]]

    @property
    def table(self) -> pd.DataFrame:
        """The `runs`."""
        return self.runs

    @property
    def counts(self) -> dict[str, int]:
        """The number of runs, and of those with each status."""
        statuses = self.runs["status"]
        names = dict.fromkeys([*_STATUSES, *statuses])
        return {"runs": len(statuses)} | {name: int((statuses == name).sum()) for name in names}

    def __repr__(self) -> str:
        total, *counts = (f"{count:,} {name}" for name, count in self.counts.items() if count)
        return f"{total.rstrip('s') if len(self.runs) == 1 else total}: {', '.join(counts)}."

    def medians(
        self, metric: str, band: Band = QUARTILES, higher_is_better: bool | None = None
    ) -> pd.DataFrame:
        """A row for each setting: its runs, those in trouble, and `lower`, `median` and `upper`.

        Args:
          metric: A numeric entry of the runs' summaries.
          band: The quantiles `lower` and `upper`.
          higher_is_better: Tells which end is the worst, where runs without a finite value are
            ranked. By default true of accuracies, scores and SNRs, and false of all else.
        """
        _require(metric, self._summary_names())
        quantiles.check_band(band)
        worst, rows = quantiles.worst_value(metric, higher_is_better), []
        scope = metric.split(".")[-2:-1]
        for setting, runs in quantiles.groups(self.runs, self.settings):
            if self._concerns(metric, runs):
                values = runs[[metric]].to_numpy(float, na_value=np.nan)
                found = quantiles.summarize(values, _statuses(runs, scope), band, worst)
                rows.append((setting, found))
        return _join(rows)

    def curves(
        self, metric: str, band: Band = QUARTILES, higher_is_better: bool | None = None
    ) -> pd.DataFrame:
        """Like `medians`, for a column of `metrics`, with a row for each setting and round."""
        _require(metric, self._round_names())
        quantiles.check_band(band)
        worst, rows = quantiles.worst_value(metric, higher_is_better), []
        measured = self.metrics[self.metrics[metric].notna()]
        for part, table in quantiles.groups(measured, self._parts()):
            wide = table.pivot(index="run", columns="round", values=metric).astype(float)
            for setting, runs in quantiles.groups(self.runs, self.settings):
                values = wide.reindex(runs["run"]).dropna(axis=1, how="all")
                if values.empty and self._concerns(metric, runs):
                    # A setting whose every run was lost is still shown.
                    values = wide.iloc[:, -1:].reindex(runs["run"])
                statuses = _statuses(runs, part.values())
                found = quantiles.summarize(values.to_numpy(), statuses, band, worst)
                rows.append((setting | part, {"round": values.columns.to_numpy(), **found}))
        return _join(rows)

    def plot(self) -> plots.Figure:
        """Draws the first of `chosen_metrics`: its curves if it has rounds, or its medians."""
        if not (chosen := self.chosen_metrics()):
            raise ValueError(f"No run has a number to draw. The sweep has {self}")
        draw = self.plot_curves if chosen[0] in self._round_names() else self.plot_medians
        return draw(chosen[0])

    def plot_medians(
        self,
        metric: str,
        *,
        x: str | None = None,
        colour: str | None = None,
        band: Band = QUARTILES,
        higher_is_better: bool | None = None,
    ) -> plots.Figure:
        """Draws `medians` against the setting `x`, with a line for each value of `colour`.

        Further settings get a panel for each of their values.
        """
        table = self.medians(metric, band, higher_is_better)
        return figures.plot_medians(table, metric, self.settings, band, x, colour)

    def plot_curves(
        self,
        metric: str,
        *,
        colour: str | None = None,
        band: Band = QUARTILES,
        higher_is_better: bool | None = None,
    ) -> plots.Figure:
        """Draws `curves`, with a line for each value of the setting `colour`."""
        table = self.curves(metric, band, higher_is_better)
        return figures.plot_curves(table, metric, [*self._parts(), *self.settings], band, colour)

    def save_tables(self, band: Band = QUARTILES) -> None:
        medians = {name: self.medians(name, band) for name in self._summary_names()}
        joined = pd.concat(medians, names=["metric"]).reset_index(0) if medians else pd.DataFrame()
        for name, table in zip(OUTPUTS, (self.runs, self.metrics, joined), strict=False):
            if table.empty:
                (self.path / name).unlink(missing_ok=True)
            else:
                spreadsheets.write(self.path / name, table)

    def save_plots(self, metrics: Sequence[str] | None = None, band: Band = QUARTILES) -> None:
        """Writes each plot as PNG and PDF, and the numbers of each set of curves as CSV."""
        at_end, in_rounds = self._summary_names(), self._round_names()
        stems: set[str] = set()
        for metric in self.chosen_metrics(metrics):
            (self.path / PLOTS).mkdir(exist_ok=True)
            stem = grids.slug(metric)
            stem += f"-{descriptions.digest(metric)[:8]}" if stem in stems else ""
            stems.add(stem)
            drawn = {}
            try:
                if metric in at_end and self.settings:
                    drawn["medians"] = self.plot_medians(metric, band=band)
                if metric in in_rounds:
                    path = self.path / PLOTS / f"curves-{stem}.csv"
                    spreadsheets.write(path, self.curves(metric, band))
                    drawn["curves"] = self.plot_curves(metric, band=band)
            except figures.CrowdedError as error:
                warnings.warn(str(error), stacklevel=2)
            for kind, figure in drawn.items():
                figure.save(self.path / PLOTS / f"{kind}-{stem}.png", figures.DOTS_PER_INCH)
                # Laying it out again would cost more than drawing it.
                figure.set_layout_engine(None)
                figure.save(self.path / PLOTS / f"{kind}-{stem}.pdf")

    def chosen_metrics(self, metrics: Sequence[str] | None = None) -> list[str]:
        """These metrics, checked. By default the test scores, or else the first few that vary."""
        at_end = self._summary_names()
        names = list(dict.fromkeys(at_end + self._round_names()))
        if metrics is not None and names:
            return [
                _require(m, names) for m in ([metrics] if isinstance(metrics, str) else metrics)
            ]
        scores = [score for score in _SCORES if score in names]
        scores += [name for score in _SCORES for name in names if name.endswith(f".{score}")]
        columns = {name: (self.runs if name in at_end else self.metrics)[name] for name in names}
        varied = [name for name in names if columns[name].nunique() > 1]
        return scores or (varied or names)[:_MAX_DEFAULT_PLOTS]

    def _concerns(self, metric: str, runs: pd.DataFrame) -> bool:
        """False if these runs do not measure it, as an analog uplink has no bit errors."""
        summaries = [self.measured[name] for name in runs["run"] if name in self.measured]
        return not summaries or any(metric in names for names in summaries)

    def _summary_names(self) -> list[str]:
        found = {name for names in self.measured.values() for name in names}
        return [name for name in _numeric(self.runs) if name in found]

    def _round_names(self) -> list[str]:
        if "round" not in self.metrics:
            return []
        # Several rows for a round, which no text tells apart, make no curve.
        if self.metrics.duplicated(["run", "round", *self._parts()]).any():
            return []
        numeric = _numeric(self.metrics)
        return [n for n in self._own_columns() if n in numeric and self.metrics[n].notna().any()]

    def _own_columns(self) -> list[str]:
        taken = ("run", "round", quantiles.SEED, *self.settings)
        return [name for name in self.metrics if name not in taken]

    def _parts(self) -> list[str]:
        """Columns of text that tell a round's rows apart, such as the schemes a run compares."""
        if not self.metrics.duplicated(["run", "round"]).any():
            return []
        return [name for name in self._own_columns() if name not in _numeric(self.metrics)]


def read_sweep(path: files.FilePath) -> SweepResult:
    """The results in a sweep's folder, also while it runs: what has not ended is `pending`."""
    path = Path(path).expanduser()
    labels = records.read_runs(path)
    settings = _frame(list(labels.values()))
    shown = grids.varying(list(labels.values()))
    summaries: list[dict[str, Any]] = []
    measured, verdicts, errors, rounds = {}, [], [], {}

    def renamed(name: str) -> str:
        return f"result.{name}" if name in (*settings, "run", "status", "error") else name

    for name in labels:
        summary, error = records.read(path / records.RUNS / name)
        errors.append(error)
        if summary is None:
            verdicts.append("failed" if error else "pending")
            summaries.append({})
            continue
        status = summary.pop("status") if summary.get("status") in _RUN_STATUSES else "finished"
        verdicts.append("diverged" if summary.pop("diverged", False) else status)
        summaries.append({renamed(key): value for key, value in _flatten(summary)})
        measured[name] = [key for key in summaries[-1] if key != "round"]
        if (file := path / records.RUNS / name / results.METRICS).exists():
            rounds[name] = spreadsheets.read(file).rename(columns=renamed)

    settings.insert(0, "run", list(labels))
    runs = pd.concat([settings.assign(status=verdicts), _frame(summaries)], axis=1)
    metrics = pd.DataFrame()
    if rounds:
        metrics = pd.concat(rounds, names=["run"]).reset_index(0)
        metrics = settings[["run", *shown]].merge(metrics, on="run")
    shown = [name for name in shown if name != quantiles.SEED]
    return SweepResult(path, runs.assign(error=errors), metrics, shown, measured)


def _statuses(runs: pd.DataFrame, scope: Iterable[Any]) -> np.ndarray:
    """The status of each run, or of its part that has one of these names and says `diverged`."""
    endings = tuple(f".{name}.diverged" for name in scope)
    verdicts = runs[[column for column in runs if f".{column}".endswith(endings)]]
    return np.where(verdicts.isin([True]).any(axis=1), "diverged", runs["status"].to_numpy(str))


def _flatten(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in summary.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, value
        elif len(value) > _MAX_LISTED_VALUES:
            continue
        elif value and all(isinstance(member, float | None) for member in value):
            yield from ((f"{prefix}{key}[{place}]", member) for place, member in enumerate(value))
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


def _frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A table in which whole numbers stay whole beside blanks."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        is_whole = {type(cell) for cell in cells} == {int, type(None)}
        columns[name] = pd.Series(cells, dtype="Int64" if is_whole else None)
    return pd.DataFrame(columns, index=range(len(rows)))


def _join(rows: Sequence[tuple[dict[str, Any], dict[str, np.ndarray]]]) -> pd.DataFrame:
    """One table from each setting and its columns."""
    counts = [len(found["median"]) for _, found in rows]
    settings = _frame([setting for setting, _ in rows]).iloc[np.repeat(range(len(rows)), counts)]
    columns = {name: np.concatenate([found[name] for _, found in rows]) for name in rows[0][1]}
    return settings.reset_index(drop=True).assign(**columns)


def _numeric(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes("number"))


def _require(metric: str, names: Sequence[str]) -> str:
    if metric not in names:
        raise ValueError(f"The runs measure no `{metric}`, but: {', '.join(names) or 'nothing'}.")
    return metric
