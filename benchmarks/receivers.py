"""Trains with each receiver, and prints the accuracy tables of docs/receivers.md."""

import argparse
import dataclasses
import functools
from typing import Any

import pandas as pd
import tqdm

import tff_air as air
from tff_air import radio, simulation

ROUNDS = 300
THRESHOLDS = 0.01, 0.03, 0.1, 0.3
PLAIN: dict[str, Any] = {"plain": {}}
AUTO = {"auto": {"receiver": radio.AutoReceiver()}}
CLIPS = {f"clip {limit:g}": {"receiver": radio.EntryClipping(limit)} for limit in THRESHOLDS}
HARSH = radio.StableNoise(1.1, 1e-2)

# A row's name, a column's name, and the settings of the experiment that is there.
Cell = tuple[str, str, dict[str, Any]]


def row(name: str, columns: dict[str, Any], noise: Any, budget: Any = None, **common: Any) -> Any:
    channel = radio.Channel(radio.Rayleigh(), noise, budget=budget)
    return [
        (name, column, {"channel": channel, **common, **own}) for column, own in columns.items()
    ]


def targets() -> list[Cell]:
    """MNIST: the automatic receiver against a grid of thresholds."""
    cells = row("no interference", PLAIN | AUTO, None)
    for alpha, scale in (
        (0.8, 1e-2),
        (1.1, 1e-2),
        (1.5, 1e-2),
        (2, 1e-2),
        (0.9, 1e-2 / 3),
        (1.1, 1e-3),
    ):
        noise = radio.StableNoise(alpha, scale)
        cells += row(f"α = {alpha}, scale {scale:.2g}", AUTO | CLIPS, noise)
    return cells


def others() -> list[Cell]:
    """MNIST: the other receivers, each at one setting."""
    stages: dict[str, Any] = {
        "plain": {},
        "norm clipping at 10": {"receiver": radio.NormClipping(10.0)},
        "median-anchored clipping at 0.03": {"receiver": radio.MedianAnchoredClipping(0.03)},
        "Bayes, signal_std 0.03": {"receiver": radio.StableDenoiser(1.1, 1e-2, 0.03)},
        "mean of 3 repeats": {"repeats": 3, "combine_repeats": "mean"},
        "median of 3 repeats": {"repeats": 3},
    }
    return [cell for name, own in stages.items() for cell in row(name, {"accuracy": own}, HARSH)]


def settings() -> list[Cell]:
    """Digits: the automatic receiver where it was not tuned."""
    columns = PLAIN | {"clip 0.03": CLIPS["clip 0.03"]} | AUTO
    local = {"algorithm": simulation.FedAvg(), "sampling": simulation.Sampling(client_steps=3)}
    inverting = functools.partial(
        air.aggregators.OverTheAirMeanFactory, transceiver=radio.Transceiver.truncated_inversion()
    )
    return [
        *row("FedSGD", columns, HARSH),
        *row("FedAvg, 3 steps", columns, radio.StableNoise(1.1, 1e-3), **local),
        *row("CNN", columns, HARSH, model="cnn"),
        *row("isotropic", columns, radio.IsotropicStableNoise(1.1, 1e-2)),
        *row("AR(1), ρ = 0.9", columns, radio.AutoregressiveNoise(1.1, 3e-3, 0.9)),
        *row("rare impulses", columns, radio.ImpulsiveNoise(1e-3, 10.0, 1e-3)),
        *row(
            "link budget",
            columns,
            radio.StableNoise(1.1, 10.0),
            radio.LinkBudget(snr_db=0),
            aggregator=inverting,
        ),
    ]


TABLES = {"targets": targets, "others": others, "settings": settings}


def measure(cells: list[Cell], data: simulation.Dataset, seeds: list[int]) -> pd.DataFrame:
    """The last test accuracy in percent: the mean over the seeds, and its range."""
    base = simulation.Experiment(data, "mlp", rounds_per_eval=ROUNDS)
    table: dict[str, dict[str, str]] = {}
    for name, column, own in tqdm.tqdm(cells, unit="cell"):
        runs = [dataclasses.replace(base, seed=seed, **own) for seed in seeds]
        last = pd.DataFrame([run.run(ROUNDS, progress=False).metrics.iloc[-1] for run in runs])
        scores = 100 * last["test_accuracy"]
        text = f"{scores.mean():.2f} ({scores.min():.1f}-{scores.max():.1f})"
        table.setdefault(name, {})[column] = text
        learned = last.filter(regex="^(noise_|clip_threshold)").median().to_dict()
        tqdm.tqdm.write(f"{name}, {column}: {scores.round(2).tolist()} {learned or ''}")
    return pd.DataFrame.from_dict(table, orient="index").fillna("")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="MNIST's files (default: download them)")
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.tables:
        if name == "settings":
            data = simulation.load_digits()
        else:
            data = simulation.load_dataset("mnist", data_dir=options.data_dir)
        table = measure(TABLES[name](), data, options.seeds)
        print(TABLES[name].__doc__, table.to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
