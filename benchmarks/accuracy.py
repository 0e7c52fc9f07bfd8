"""Trains on MNIST over the air for three tail indices and five seeds, and plots the medians."""

import argparse

import pandas as pd
import tqdm

import tff_air as air

ALPHAS, SEEDS, ROUNDS, SCALE = (1.9, 1.5, 1.1), range(5), 300, 1e-3


def train(data: air.simulation.Dataset, alpha: float, seed: int) -> pd.DataFrame:
    """The metrics that `tff-air train --dataset=mnist --alpha=ALPHA --seed=SEED` writes."""
    channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(alpha, SCALE))
    experiment = air.simulation.Experiment(data, "mlp", channel=channel, seed=seed)
    return experiment.run(ROUNDS, progress=False).metrics.assign(alpha=alpha, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="MNIST's files (default: download them)")
    parser.add_argument("--plot", default="docs/mnist.png", help="where the figure goes")
    options = parser.parse_args()
    data = air.simulation.load_dataset("mnist", data_dir=options.data_dir)
    runs = [(alpha, seed) for alpha in ALPHAS for seed in SEEDS]
    metrics = pd.concat(train(data, *run) for run in tqdm.tqdm(runs, unit="run"))

    last = metrics[metrics["round"] == ROUNDS].pivot(index="alpha", columns="seed")["test_accuracy"]
    print(last.assign(median=last.median(axis=1)).round(4))
    medians = metrics.groupby(["alpha", "round"]).median()
    curves = {f"α = {alpha}": medians.loc[alpha].reset_index() for alpha in ALPHAS}
    title = f"MNIST, FedSGD, 100 clients, Rayleigh fading, scale {SCALE:g}: medians of five seeds"
    air.simulation.plot_curves(curves, title).save(options.plot)


if __name__ == "__main__":
    main()
