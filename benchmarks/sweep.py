"""Times a sweep of 20 runs against its rounds and one start-up. Run it on an idle machine.

    python -m benchmarks.sweep --data_dir=DIR

The rounds and the start-up are those of `tff-air train` with the machine to itself. Rounds include
their evaluations and checkpoints, as in `timing.json`. The ratio is (sweep - start-up) / rounds.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ALPHAS, SEEDS = ("1.3", "1.5", "1.7", "1.9"), 5


def timed(command: str, *flags: str) -> tuple[float, float]:
    """Wall-clock and CPU seconds, with those of the command's own processes."""
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-m", f"tff_air.computations.{command}", *flags], capture_output=True
    )
    if done.returncode:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def compare(name: str, flags: list[str], options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as root:
        flags = [*flags, f"--total_rounds={options.total_rounds}", f"--root_output_dir={root}"]
        rounds, start_ups = [], []
        for turn in range(options.lone_runs):
            seconds, _ = timed("train", *flags, f"--seed={turn}", f"--experiment_name={turn}")
            timing = json.loads(Path(root, str(turn), "timing.json").read_bytes())
            rounds.append(timing["mean_round_seconds"] * options.total_rounds)
            start_ups.append(seconds - rounds[-1])
        a_run, start_up = statistics.median(rounds), statistics.median(start_ups)
        print(f"{name}: a lone run has {a_run:.2f} s of rounds and {start_up:.1f} s of start-up")
        grid = f"--alpha={','.join(ALPHAS)}", f"--seed=0..{SEEDS - 1}"
        runs = len(ALPHAS) * SEEDS
        for jobs in options.jobs:
            place = f"--jobs={jobs}", f"--experiment_name=jobs-{jobs}"
            seconds, cpu = timed("sweep", "train", *flags, *grid, *place)
            print(
                f"  {runs} runs, --jobs={jobs}: {seconds:.1f} s ({cpu:.1f} s of CPU), "
                f"{(seconds - start_up) / (runs * a_run):.2f}x its rounds plus one start-up",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="MNIST's folder. Without it, MNIST is downloaded.")
    parser.add_argument("--datasets", nargs="+", default=["mnist", "digits"])
    parser.add_argument("--jobs", nargs="+", type=int, default=[2, 1])
    parser.add_argument("--total_rounds", type=int, default=300)
    parser.add_argument("--lone_runs", type=int, default=3)
    options = parser.parse_args()
    folder = [f"--data_dir={options.data_dir}"] if options.data_dir else []
    for name in options.datasets:
        compare(name, [f"--dataset={name}", *folder], options)


if __name__ == "__main__":
    main()
