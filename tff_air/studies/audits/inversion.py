"""How much of the clients' examples a server or an eavesdropper recovers from one aggregate."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, spatial
from tqdm import tqdm

from tff_air import files, runtime
from tff_air.radio import checks
from tff_air.simulation import plots, results, streams
from tff_air.simulation.datasets import Dataset
from tff_air.studies import bands, comparison
from tff_air.studies.audits.gradients import Gradients, Model
from tff_air.studies.audits.observers import Listener, Observer
from tff_air.studies.audits.reconstruction import Reconstruction
from tff_air.studies.audits.saving import save_comparison
from tff_air.studies.figures import contract

MAX_EXAMPLES, MAX_PSNR_DB = 1024, 60
_MAX_LINE_UP, _PICTURES = 10_000, 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inversions(comparison.Comparison):
    """What `audit_inversion` found.

    Attributes:
      table: A row for each observer, cohort size, seed and example. `psnr_db` is of the recovery
        that the best one-to-one matching gives it. `mean_image_db` is that of the public mean, and
        `decoy_db` that of the same recoveries on other examples: neither takes any information.
        `identified` is whether its recovery correlates best with it, in a line-up of the data.
      pictures: By observer and cohort size, the first seed's examples and their recoveries.
    """

    pictures: Mapping[tuple[str, int], tuple[np.ndarray, np.ndarray]]

    NAME, TABLE, KEYS = "inversion", "examples", ["observer", "cohort"]

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        medians = run[["psnr_db", "mean_image_db", "decoy_db"]].median().to_dict()
        return medians | {"identified": run["identified"].mean()}

    def plot(self) -> plots.Figure:
        """PSNR and the share identified against cohort size, as medians over the seeds."""
        figure, runs = plots.Figure(figsize=(10.5, 3.7), layout="constrained"), self.runs
        quality, identity = figure.subplots(1, 2, sharex=True)
        for axes, score in (quality, "psnr_db"), (identity, "identified"):
            for index, (name, rows) in enumerate(runs.groupby("observer", sort=False)):
                bands.draw_band(axes, rows, "cohort", score, label=name, **plots.line_style(index))
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xlabel("Clients in the sum")
            plots.tidy(axes)
        blind = runs.groupby(self.KEYS)[["mean_image_db", "decoy_db"]].median().max(axis=1)
        quality.plot(blind.groupby("cohort").max(), **bands.CLEAN_STYLE)
        identity.plot([], label="no information", **bands.CLEAN_STYLE)
        quality.set_ylabel("Median PSNR (dB)")
        identity.set_ylabel("Share of examples identified")
        plots.legend_beside(identity)
        return figure

    def plot_pictures(self) -> plots.Figure:
        """Each cohort's first few examples, not its best, above what each observer recovered."""
        names, cohorts = (self.table[key].unique().tolist() for key in self.KEYS)
        originals = [self.pictures[names[0], cohort][0][:_PICTURES] for cohort in cohorts]
        widths = [len(shown) for shown in originals]
        size = 2.4 + 0.6 * sum(widths), 0.5 + 0.62 * (len(names) + 1)
        figure = plots.Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(names) + 1, len(cohorts), width_ratios=widths, squeeze=False)
        for column, cohort, shown in zip(grid.T, cohorts, originals, strict=True):
            column[0].set_title(f"{cohort} client{'s' * (cohort > 1)}", fontsize="medium")
            rows = [shown, *(self.pictures[name, cohort][1][:_PICTURES] for name in names)]
            for axes, images in zip(column, rows, strict=True):
                strip = np.hstack([_as_image(image) for image in images])
                axes.imshow(strip, cmap="gray_r", vmin=shown.min(), vmax=shown.max())
                axes.set(xticks=[], yticks=[])
        for axes, name in zip(grid[:, 0], ["original", *names], strict=True):
            axes.set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
        return figure


def audit_inversion(
    dataset: Dataset,
    observers: Mapping[str, Observer],
    model: Model = "mlp",
    *,
    cohorts: Sequence[int] = (1, 4, 16, 64),
    client_batch_size: int = 1,
    steps: int = 600,
    seeds: Sequence[int] = range(5),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> Inversions:
    """Sends training examples' gradients through each observer's real aggregator, and attacks it.

    Args:
      dataset: Clients hold training examples. The attacker has the test inputs.
      observers: By label. All of them meet the same examples.
      model: As for `simulation.Experiment`. A Keras model is attacked at its present weights.
      cohorts: The numbers of clients to try.
      client_batch_size: The examples in each client's gradient.
      steps: Of the attack's optimiser.
      seeds: Each draws a cohort and a channel. The first also fixes the model.
      output_dir: A folder for the settings, `summary.json`, the tables and the plots.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    if not observers or not all(isinstance(each, Observer) for each in observers.values()):
        raise ValueError(f"`observers` must map labels to `Observer`s, found {observers!r}.")
    cohorts, seeds = sorted(cohorts), list(seeds)
    contract.check_seeds(seeds)
    contract.check_distinct("cohorts", cohorts)
    checks.check_count("steps", steps, maximum=10**6)
    checks.check_count("client_batch_size", client_batch_size)
    for cohort in cohorts:
        checks.check_count("cohorts", cohort)
    most = min(MAX_EXAMPLES, len(dataset) // 2)
    checks.check_count("cohorts · client_batch_size", cohorts[-1] * client_batch_size, 1, most)
    gradients = Gradients(model, dataset, seeds[0])
    attack = Reconstruction(gradients.model, dataset.test["x"])
    settings: dict[str, Any] = {"study": "inversion", "dataset": dataset.describe()}
    settings |= {"model": gradients.describe(), "cohorts": cohorts, "seeds": seeds}
    settings |= {"observers": observers, "client_batch_size": client_batch_size, "steps": steps}
    tables = []
    pictures: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = {}
    with (
        results.working_in(output_dir, settings, notes) as folder,
        runtime.execution_context(seeds[0], seed_private_noise=True),
    ):
        listeners = {k: Listener(x, gradients.entries, cohorts[-1]) for k, x in observers.items()}
        work = list(itertools.product(observers, cohorts, seeds))
        for name, cohort, seed in tqdm(work, unit="attack", disable=not progress):
            rng, count = streams.generator(seed, "inversion", cohort), cohort * client_batch_size
            line_up = rng.permutation(len(dataset))[:_MAX_LINE_UP]
            victims = line_up[:count].reshape(cohort, -1)
            sent = gradients(dataset.train["x"][victims], dataset.train["y"][victims])
            is_aligned = not observers[name].channel.phase_error_radians
            found = attack(
                listeners[name](sent, rng), count, rng, is_aligned=is_aligned, steps=steps
            )
            x = dataset.train["x"][line_up]
            scores, matched = score_recoveries(found, x, dataset.test["x"])
            tables.append(pd.DataFrame({"observer": name, "cohort": cohort, "seed": seed} | scores))
            pictures.setdefault((name, cohort), (x[:count].copy(), matched))
        result = Inversions(pd.concat(tables, ignore_index=True), pictures)
        if folder:
            folder.save_figure("recovered", result.plot_pictures())
            save_comparison(result, folder)
    return result


def score_recoveries(
    found: np.ndarray, line_up: np.ndarray, public: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The scores of the victims, who come first in the line-up, and the recovery of each."""
    count, peak = len(found), float(np.ptp(public)) or 1.0
    guesses, people = found.reshape(count, -1), line_up.reshape(len(line_up), -1)

    def match(truths: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = spatial.distance.cdist(truths, guesses, "sqeuclidean") / truths.shape[1] / peak**2
        psnr = -10 * np.log10(np.maximum(errors, 10 ** (-MAX_PSNR_DB / 10)))
        rows, columns = optimize.linear_sum_assignment(psnr, maximize=True)
        return psnr[rows, columns], columns

    psnr, order = match(people[:count], guesses)
    mean = public.mean(axis=0).ravel()
    norms = np.linalg.norm(people - mean, axis=1).clip(min=1e-12)
    likeness = (guesses[order] - mean) @ (people - mean).T / norms
    scores = {
        "psnr_db": psnr,
        "mean_image_db": match(people[:count], np.tile(mean, (count, 1)))[0],
        "decoy_db": match(people[count : 2 * count], guesses)[0],
        "identified": likeness.argmax(axis=1) == np.arange(count),
    }
    return scores, found[order]


def _as_image(x: np.ndarray) -> np.ndarray:
    """Colours are averaged, and a flat input is a square if it can be."""
    x = np.atleast_1d(x.squeeze())
    while x.ndim > 2:
        x = x.mean(axis=int(np.argmin(x.shape)))
    side = math.isqrt(x.size)
    return x if x.ndim == 2 else x.reshape(side if side**2 == x.size else x.size, -1)
