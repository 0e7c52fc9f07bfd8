"""AirPCA with power control, against fixed power at the same measured energy."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tff_air import files, learning, radio
from tff_air.radio import checks
from tff_air.simulation import partitions, plots, streams
from tff_air.simulation.datasets import Dataset
from tff_air.studies import bands, comparison, full_batches

STARTS = {"saddle": "From the trailing eigenvectors", "random": "From random directions"}
CONTROLLED, FIXED = "power control", "fixed power"
MAX_FEATURES = 4096
_TARGET = 0.01
_ENERGY_TOLERANCE, _MAX_TRIES = 0.005, 8


class PcaCurves(comparison.Comparison):
    """What `compare_pca` found: a row for each start, seed, schedule and round.

    `excess_loss` is the loss above the sum of the discarded eigenvalues, over the sum of those
    that are kept. `rounds_to_target` is the first round in which it is at most 1%.
    """

    NAME, TABLE = "air_pca", "metrics"
    KEYS: ClassVar[list[str]] = ["start", "schedule"]

    def __repr__(self) -> str:
        return f"Medians over seeds, with intervals:\n{self.quantities.astype(str).T.to_string()}"

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        reached = run.loc[run["excess_loss"] <= _TARGET, "round"]
        return {
            "rounds_to_target": reached.min() if len(reached) else math.inf,
            "final_excess_loss": run["excess_loss"].iloc[-1],
            "mean_power": run["power"].mean(),
            "energy_joules": run["energy_joules"].sum(),
            "clipped_share": run["clipped_devices"].sum() / max(run["active_devices"].sum(), 1),
        }

    @property
    def runs(self) -> pd.DataFrame:
        """Also `rounds_over_fixed` and `energy_over_fixed`, which compare within each seed."""
        runs = super().runs
        fixed = runs[runs["schedule"] == FIXED]
        fixed = runs[["start", "seed"]].merge(fixed, how="left")
        return runs.assign(
            # Two that never reach the target tie.
            rounds_over_fixed=(runs["rounds_to_target"] / fixed["rounds_to_target"]).fillna(1.0),
            energy_over_fixed=runs["energy_joules"] / fixed["energy_joules"],
        )

    def plot(self) -> plots.Figure:
        """The excess loss over the seeds, above the power of the first seed."""
        starts = self.table.groupby("start", sort=False)
        figure = plots.Figure(figsize=(1 + 3.6 * len(starts), 4.8), layout="constrained")
        grid = figure.subplots(
            2, len(starts), sharex=True, sharey="row", squeeze=False, height_ratios=[2, 1]
        )
        for (start, table), (top, bottom) in zip(starts, grid.T, strict=True):
            for index, (name, rows) in enumerate(table.groupby("schedule", sort=False)):
                style = plots.line_style(index)
                bands.draw_band(top, rows, "round", "excess_loss", label=name, **style)
                first = rows[rows["seed"] == rows["seed"].iloc[0]]
                bottom.step(first["round"], first["power"], color=style["color"], lw=1)
            top.axhline(_TARGET, color="grey", lw=0.8, ls=":")
            top.set_title(STARTS[start], fontsize="medium")
            bottom.set_xlabel("Round")
        for axes in grid.flat:
            axes.set_yscale("log")
            plots.tidy(axes)
        grid[0, 0].set_ylabel("Excess loss / explained variance")
        grid[1, 0].set_ylabel("Power / limit\n(one seed)")
        grid[0, 0].legend(frameon=False, loc="lower left")
        return figure


def compare_pca(
    dataset: Dataset,
    channel: radio.Channel,
    *,
    components: int = 3,
    power: learning.PowerSchedule | None = None,
    transceiver: radio.Transceiver | None = None,
    partition: partitions.Partition | None = None,
    learning_rate: float = 0.2,
    starts: Sequence[str] = tuple(STARTS),
    rounds: int = 400,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> PcaCurves:
    """Runs a power schedule, and then the fixed power that uses the same `energy_joules`.

    Both meet the same fading and noise. The fixed power is found by running it a few times.

    Args:
      dataset: Its training inputs are centred, and scaled to a total variance of 1.
      components: How many to find.
      partition: Deals the examples out to clients. By default as in training.
      starts: `saddle` is the trailing eigenvectors, and `random` is random orthonormal columns.
      rounds: In each run.
      seeds: Each fixes the clients, the random start and the channel.
      output_dir: A folder for the settings, `summary.json`, `metrics.csv`, `runs.csv` and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
      All others: As for `learning.build_air_pca`.
    """
    checks.check_count("the number of features", math.prod(dataset.input_shape), 2, MAX_FEATURES)
    checks.check_count("components", components, maximum=math.prod(dataset.input_shape) - 1)
    checks.check_count("rounds", rounds, maximum=comparison.MAX_ROUNDS)
    if not 0 < len(starts) == len(STARTS.keys() & starts):
        raise ValueError(f"`starts` must list some of {', '.join(STARTS)}, found {starts!r}.")
    x, _ = full_batches.centred_inputs(dataset)
    if not x.any():
        raise ValueError("All examples are the same, so there are no principal components.")
    x = (x / math.sqrt(x.var(0).sum())).astype(np.float32)
    partition = partition or partitions.default_partition(dataset)
    options: dict[str, Any] = {"learning_rate": learning_rate, "transceiver": transceiver}
    scheme = (transceiver or radio.Transceiver.truncated_inversion()).fix_update_bound()
    fixed_options: dict[str, Any] = options | {"transceiver": scheme}
    power = power or learning.SaddlePower()

    def run(start: str, seed: int) -> pd.DataFrame:
        clients = partition.split(dataset, seed)
        held = x[clients.rows].astype(np.float64)
        values, vectors = np.linalg.eigh(held.T @ held / len(held))
        initial = vectors[:, :components]
        if start == "random":
            initial = np.linalg.qr(streams.generator(seed, "model").normal(size=initial.shape))[0]

        def build(schedule: learning.PowerSchedule) -> learning.DeviceProcess:
            key = streams.derive_seed(seed, "channel")
            builder = functools.partial(
                learning.build_air_pca,
                initial,
                channel,
                power=schedule,
                seed=key,
                **fixed_options,
            )
            return learning.build_with_devices(builder, len(clients))

        def descend(process: learning.DeviceProcess, **overrides: Any) -> pd.DataFrame:
            state = process.initialize()
            state["power"].update(overrides)
            return pd.DataFrame(
                metrics for _, metrics in full_batches.rounds(process, state, x, clients, rounds)
            )

        controlled = descend(build(power))
        if isinstance(power, learning.SaddlePower) and not controlled["saddle_rounds_left"].any():
            warnings.warn(
                "No saddle was found, so the power was fixed. `gradient_threshold` must be above "
                f"the noise: the least norm heard was {controlled['gradient_norm'].min():.2g}.",
                stacklevel=2,
            )
        fixed = _at_same_energy(
            functools.partial(descend, build(learning.FixedPower())), controlled
        )
        table = pd.concat([controlled.assign(schedule=CONTROLLED), fixed.assign(schedule=FIXED)])
        excess = (table["loss"] - values[:-components].sum()) / values[-components:].sum()
        return table.assign(excess_loss=excess)

    settings = {"dataset": dataset.describe(), "channel": channel, "components": components}
    settings |= {"power": power, "partition": partition, "rounds": rounds, **options}
    settings |= {"starts": list(starts)}
    cases = [{"start": start} for start in starts]
    return comparison.compare(PcaCurves, run, cases, seeds, settings, output_dir, progress, notes)


def _at_same_energy(descend: Any, controlled: pd.DataFrame) -> pd.DataFrame:
    """Energy is nearly proportional to power, so rescaling by the miss soon closes it."""
    wanted, power = controlled["energy_joules"].sum(), controlled["power"].mean()
    for _ in range(_MAX_TRIES):
        fixed = descend(power=np.float64(power))
        used = fixed["energy_joules"].sum()
        if abs(used - wanted) <= _ENERGY_TOLERANCE * wanted:
            return fixed
        if not (used > 0 and wanted > 0):
            break
        power = min(power * wanted / used, 1.0)
    warnings.warn(
        f"No fixed power matched {wanted:.3g} J: the last used {used:.3g} J.", stacklevel=2
    )
    return fixed
