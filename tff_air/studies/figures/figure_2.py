"""Figure 2: three sinusoids under stable noise, whose spikes grow as α falls."""

import numpy as np
import pandas as pd

from tff_air import radio
from tff_air.simulation import plots
from tff_air.studies import intervals
from tff_air.studies.figures.contract import Drawing, Request

ALPHAS, CYCLES = [1.2, 1.5, 1.8], [2, 3, 4]
SAMPLES, SCALE = 2000, 0.05


def draw(request: Request) -> Drawing:
    """A seed gives each α the same uniform draws, so spikes differ in size and not in place."""
    time = np.arange(SAMPLES) / SAMPLES
    runs, quantities = [], {}
    for alpha, cycles in zip(ALPHAS, CYCLES, strict=True):
        sent = np.sin(2 * np.pi * cycles * time)
        noises = np.stack(
            [radio.sample_stable([SAMPLES], (seed, 0), alpha, SCALE) for seed in request.seeds]
        )
        for seed, noise in zip(request.seeds, noises, strict=True):
            columns = {"alpha": alpha, "seed": seed, "time": time, "sent": sent}
            runs.append(pd.DataFrame(columns | {"received": sent + noise}))
        sizes = np.abs(noises)
        quantities[f"largest spike, α = {alpha}"] = intervals.over_seeds(sizes.max(1))
        quantities[f"spikes above the signal's amplitude, α = {alpha}"] = intervals.over_seeds(
            np.sum(sizes > 1, 1)
        )
    table = pd.concat(runs, ignore_index=True)
    settings = {"alphas": ALPHAS, "cycles": CYCLES, "amplitude": 1, "samples": SAMPLES}
    settings |= {"interference_scale": SCALE, "seed_shown": request.seeds[0]}
    return Drawing(_plot(table[table["seed"] == request.seeds[0]]), table, settings, quantities)


def _plot(table: pd.DataFrame) -> plots.Figure:
    figure = plots.Figure(figsize=(6.4, 5.4), layout="constrained")
    panels = figure.subplots(len(ALPHAS), sharex=True, sharey=True)
    for index, (alpha, rows) in enumerate(table.groupby("alpha", sort=False)):
        axes = panels[index]
        axes.plot(rows["time"], rows["received"], color=f"C{index}", lw=0.6)
        axes.plot(rows["time"], rows["sent"], color="black", lw=0.7, ls="--")
        axes.set_title(f"α = {alpha}", loc="left", fontsize="medium")
        axes.set(xlim=(0, 1), ylabel="Amplitude")
        plots.tidy(axes)
    reach = 1.1 * table["received"].abs().max()
    panels[-1].set(xlabel="Time", ylim=(-reach, reach))
    panels[-1].legend(["Received", "Sent"], loc="upper right", ncols=2, frameon=False)
    return figure
