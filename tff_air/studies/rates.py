"""The measured rate of descent over the air on a strongly convex problem, beside theory's."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from tff_air import files, learning, radio
from tff_air.radio import checks
from tff_air.simulation import plots, streams
from tff_air.studies import comparison, intervals, theory

MIN_ROUNDS = 10
_POINTS_PER_DECADE = 12


def fit_rate(rounds: npt.ArrayLike, errors: npt.ArrayLike) -> intervals.Interval:
    """The r of errors ∝ 1/round^r: the median of the runs' log-log slopes, with its interval.

    A run's errors depend on each other, so a regression's own interval would be far too narrow.
    This one needs only that the runs are independent. A run that diverged has the rate −∞.

    Args:
      rounds: Two or more different round numbers, above 0, and best evenly spaced in the log.
      errors: [runs, rounds], or [rounds] for one run. Each is above 0.
    """
    rounds, errors = np.asarray(rounds, np.float64), np.atleast_2d(np.asarray(errors, np.float64))
    checks.check_range("rounds", rounds, 0, include_low=False)
    if len(np.unique(rounds)) < 2 or errors.shape[1:] != rounds.shape:
        raise ValueError(
            "`errors` must have a column for each of two or more different `rounds`, found the "
            f"shapes {errors.shape} and {rounds.shape}."
        )
    if np.any(errors <= 0):
        raise ValueError("`errors` must be above 0 to follow a power law.")
    logs = np.log(rounds) - np.log(rounds).mean()
    with np.errstate(invalid="ignore"):
        rates = -(np.log(errors) @ logs) / (logs @ logs)
    return intervals.over_seeds(np.where(np.isfinite(errors).all(1), rates, -np.inf))


class RateCurves(comparison.Comparison):
    """What `measure_rate` found.

    At rounds that are evenly spaced in the log, the table has the entries' `median_error`, their
    `alpha_norm`, and the `exact_median_error` that the interference alone would give, if known.
    """

    NAME, TABLE, KEYS = "rate", "curves", ["uplink"]

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        """Each rate is that of an error to the power α, over the last decade of rounds."""
        late = run[run["round"] >= run["round"].max() / 10]
        last = late.iloc[-1]

        def rate(column: str) -> float:
            if (late[column] <= 0).any():
                return np.inf
            return last["alpha"] * fit_rate(late["round"], late[column]).median

        found = {"rate": rate("median_error"), "alpha_norm_rate": rate("alpha_norm")}
        found |= {"predicted_rate": last["predicted_rate"], "error": last["median_error"]}
        if self.table["exact_median_error"].notna().all():
            found["exact_rate"] = rate("exact_median_error")
            found["error_over_exact"] = last["median_error"] / last["exact_median_error"]
        return found

    def plot(self) -> plots.Figure:
        """The errors against the exact ones, and the fitted rates against the predicted ones."""
        figure = plots.Figure(figsize=(9.6, 3.7), layout="constrained")
        curves, fits = figure.subplots(1, 2, width_ratios=[3, 2])
        quantities = self.quantities
        for index, (name, rows) in enumerate(self.table.groupby("uplink", sort=False)):
            style = plots.line_style(index) | {"ls": "", "ms": 4}
            errors = rows.groupby("round")[["median_error", "exact_median_error"]].median()
            errors = errors.where(np.isfinite(errors) & (errors > 0))
            curves.plot(errors["median_error"], **style)
            curves.plot(errors["exact_median_error"], color=style["color"], lw=0.9)
            rate, predicted = quantities.loc[name, ["rate", "predicted_rate"]]
            fits.plot(predicted.median, rate.median, label=name, **style)
            fits.vlines(predicted.median, rate.low, rate.high, color=style["color"])
        plots.legend_beside(fits)
        fits.axline((0, 0), (1, 1), color="grey", lw=0.8, ls="--", zorder=0)
        curves.set(xscale="log", yscale="log", xlabel="Round k", ylabel="Median error of an entry")
        curves.set_title("Markers are measured, and lines are theory", size=10)
        fits.set(xlabel="Predicted rate", ylabel="Fitted rate, with its interval")
        fits.set_title(r"The $r$ of error$^\alpha \propto 1/k^r$", size=10)
        for axes in curves, fits:
            plots.tidy(axes)
        return figure


def measure_rate(
    uplinks: Mapping[str, comparison.Uplink | radio.Channel],
    *,
    step: float = 2.0,
    rounds: int = 1000,
    devices: int = 10,
    entries: int = 4096,
    spread: float = 0.0,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> RateCurves:
    """Runs descent with steps of θ/k on `learning.Quadratic`, from its optimum, over each uplink.

    Args:
      uplinks: By label. Interference without a tail index counts as α = 2.
      step: θ. The curvature is 1.
      rounds: In each run.
      devices, entries, spread: Of the problem. Fading turns a spread into Gaussian noise.
      seeds, output_dir, progress, notes: As for `compare_lasso`.
    """
    links = comparison.as_uplinks(uplinks)
    checks.check_count("rounds", rounds, MIN_ROUNDS, comparison.MAX_ROUNDS)
    checks.check_number("step", step, 0, include_low=False)
    learning.Quadratic(devices, entries, spread)  # refuses a bad size before a folder is made
    solver = learning.Descent(step, learning.InverseTime())
    points = round(_POINTS_PER_DECADE * np.log10(rounds)) + 1
    marks = set(np.geomspace(1, rounds, points).round().astype(int).tolist())

    def run(uplink: str, seed: int) -> pd.DataFrame:
        link = links[uplink]
        law: Any = link.channel.interference
        alpha = float(getattr(law, "alpha", 2))
        is_plain = not (link.channel.budget or link.receiver) and link.repeats == 1
        is_exact = is_plain and theory.has_exact_scale(law) and law.scale > 0
        median = theory.median_size(alpha) if is_exact else np.nan
        problem = learning.Quadratic(devices, entries, spread, streams.derive_seed(seed, "data"))
        outputs = itertools.islice(solver.iterate(problem, link.factory(seed)), rounds)
        rows = []
        for number, output in enumerate(outputs, 1):
            if number in marks:
                errors = np.abs(output["state"]["weights"], dtype=np.float64)
                errors[np.isnan(errors)] = np.inf
                steps = step / np.arange(1, number + 1)
                scale = theory.exact_scale(law, steps) if is_exact else np.nan
                norm = float(theory.alpha_norm(errors, alpha))
                rows.append((number, np.median(errors), norm, median * scale))
        columns = ["round", "median_error", "alpha_norm", "exact_median_error"]
        predicted = theory.predicted_rate(alpha, step, getattr(law, "hurst", None))
        return pd.DataFrame(rows, columns=columns).assign(alpha=alpha, predicted_rate=predicted)

    settings = {"uplinks": links, "step": step, "rounds": rounds, "devices": devices}
    settings |= {"entries": entries, "spread": spread}
    cases = [{"uplink": name} for name in links]
    return comparison.compare(RateCurves, run, cases, seeds, settings, output_dir, progress, notes)
