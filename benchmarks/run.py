"""Times this library beside its peers and TFF's runtime, one at a time, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tqdm

import tff_air as air
from benchmarks.peers import workloads
from benchmarks.processes import WORKLOADS

_PEERS = Path(__file__).parent / "peers"
_ROUNDS = {"sgd_mini": 100, "avg_mlp": 40, "avg_cnn": 5}  # and otherwise 11
_FEATURES = [
    *("round_features", "accounting", "secure", "populations", "analytics", "drift"),
    *("next_word", "personalisation", "rules", "service", "keras_versions"),
]
Row = dict[str, Any]


class Bench:
    """Runs each measurement in a new process."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._data = scratch / "mnist.npz"
        mnist = air.simulation.load_dataset("mnist", data_dir=options.data_dir)
        np.savez(self._data, **mnist.train)

    def _last_line(self, *command: Any, **environment: str) -> str:
        # A file, since the child process of TFF's runtime would hold a pipe open.
        with tempfile.TemporaryFile("w+") as output:
            arguments, env = [str(each) for each in command], os.environ | environment
            failed = subprocess.call(arguments, stdout=output, stderr=output, env=env)
            output.seek(0)
            text = output.read()
        if failed:
            raise SystemExit(f"{text}\nThis failed: {' '.join(arguments)}")
        return next((line for line in reversed(text.splitlines()) if line.startswith("{")), "")

    def _scenario(self, *names: str) -> Row:
        return json.loads(
            self._last_line(sys.executable, "-m", "benchmarks.scenarios", self._data, *names)
        )

    def _peer(self, peer: str, name: str, *options: str) -> float:
        """Seconds for a round, with the best of the peer's settings."""
        is_jax = "jax" in peer
        python = self._options.jax_python if is_jax else self._options.torch_python
        command = [python, _PEERS / f"peer_{peer}.py", name, "--data", self._data, *options]
        command.append(f"--rounds={min(_ROUNDS.get(name, 11), 21 if is_jax else 5)}")
        if peer == "jax":
            groups = (1, 10) if name == "avg_cnn" else (1, 10, 100)
            lines = [self._last_line(*command, f"--group={group}") for group in groups]
        elif is_jax:
            lines = [self._last_line(*command)]
        else:
            lines = [self._last_line(*command), self._last_line(*command, OMP_NUM_THREADS="1")]
        return min(json.loads(line)["round_s"] for line in lines)

    def _train(self, name: str, diagnostics: bool) -> float:
        workload, rounds = WORKLOADS[name], 3 * _ROUNDS.get(name, 11)
        folder = f"{name}-{diagnostics}"
        flags = {
            "dataset": "mnist",
            "model": workload.model,
            "algorithm": workload.algorithm.replace("fed", "fed_"),
            "num_clients": workload.clients,
            "client_steps": workload.steps,
            "client_batch_size": workload.batch,
            "server_learning_rate": workload.server_lr,
            "fading": "rayleigh",
            "alpha": workloads.ALPHA,
            "interference_scale": workloads.NOISE_SCALE,
            "total_rounds": rounds,
            "rounds_per_eval": rounds,
            "root_output_dir": self._scratch,
            "experiment_name": folder,
            "diagnostics": diagnostics,
            "data_dir": self._options.data_dir,
        }
        given = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        self._last_line(sys.executable, "-m", "tff_air.computations.train", *given)
        return json.loads((self._scratch / folder / "timing.json").read_text())[
            "median_round_seconds"
        ]

    def peers(self) -> Iterator[Row]:
        """Milliseconds for a round of `tff-air train`, and of its peers"""
        for name in workloads.WORKLOADS:
            ours, bare = (self._train(name, diagnostics) for diagnostics in (True, False))
            others = {peer: self._peer(peer, name) for peer in ("fedjax", "pfl", "torch", "jax")}
            times = {"tff-air train": ours, "--nodiagnostics": bare, **others}
            yield {
                "workload": name,
                **{key: 1e3 * seconds for key, seconds in times.items()},
                "x fastest simulator": min(others[p] for p in ("fedjax", "pfl", "torch")) / ours,
                "x hand-written JAX": others["jax"] / ours,
            }

    def runtime(self) -> Iterator[Row]:
        """An unchanged TFF process on lists of data sets, against TFF's runtime"""
        for name in WORKLOADS:
            found = self._scenario("unchanged_process", name)
            yield {
                "workload": name,
                "TFF (ms)": 1e3 * found["stock"],
                "ours (ms)": 1e3 * found["reused"],
                "x reused": found["stock"] / found["reused"],
                "x unequal": found["stock_unequal"] / found["unequal"],
                "x new each round": found["stock"] / found["new"],
                "first round (s)": found["first"],
            }

    def analog(self) -> Iterator[Row]:
        """What an analog scheme adds to a round with TFF's own mean (%)"""
        found = {name: self._scenario("analog_schemes", name) for name in ("avg_mlp", "sgd_mini")}
        for scheme in found["avg_mlp"]:
            yield {"scheme": scheme, **{name: 100 * x[scheme] - 100 for name, x in found.items()}}

    def digital(self) -> Iterator[Row]:
        """Million bits a second on the uncoded digital uplink"""
        peer = json.loads(self._last_line(self._options.sionna_python, _PEERS / "peer_sionna.py"))
        for modulation, ours in self._scenario("digital_bits").items():
            sionna = peer["bits_per_second"][modulation]
            yield {
                "modulation": modulation,
                "ours": ours / 1e6,
                "Sionna": sionna / 1e6,
                "x Sionna": ours / sionna,
            }

    def privacy(self) -> Iterator[Row]:
        """A private round, against the plain uplink's and against pfl's private one"""
        for name in "avg_mlp", "sgd_mini", "sgd_1000":
            found, pfl = (
                self._scenario("private_presets", name),
                self._peer("pfl", name, "--private"),
            )
            for preset, seconds in found.items():
                yield {
                    "workload": name,
                    "preset": preset,
                    "ms": 1e3 * seconds,
                    "x plain": seconds / found["plain"],
                    "pfl (ms)": 1e3 * pfl,
                    "x as fast as pfl": pfl / seconds,
                }

    def features(self) -> Iterator[Row]:
        """Each feature at a usual size and ten times that"""
        for name in _FEATURES:
            found = json.loads(self._last_line(sys.executable, "-m", f"benchmarks.{name}"))
            for what, value in pd.json_normalize(found, sep=": ").iloc[0].items():
                yield {"feature": name, "what": what, "measured": value}

    def commands(self) -> Iterator[Row]:
        """Each command from start to exit, at a usual size and ten times that"""
        found = json.loads(self._last_line(sys.executable, "-m", "benchmarks.commands"))
        for name, sizes in found.items():
            yield {"command": name, **pd.json_normalize(sizes, sep=": ").iloc[0]}

    def limits(self) -> Iterator[Row]:
        """The channel, compilation, scale and memory"""
        for what, value in self._limits():
            yield {"what": what, "measured": value}

    def _limits(self) -> Iterator[tuple[str, float]]:
        found = self._scenario("channel_share")
        yield (
            "channel's share of a round of avg_mlp (%)",
            100 - 100 * found["ideal"] / found["channel"],
        )
        found = self._scenario("samples")
        yield "sample_stable (million a second)", found["tff_air"] / 1e6
        yield "  x SciPy", found["tff_air"] / found["scipy"]
        yield "  x NumPy", found["tff_air"] / found["numpy"]
        found = self._scenario("new_settings")
        yield "first round of avg_mlp over the air (s)", found["first"]
        yield "  of a new process with other settings (s)", found["later"]
        yield "  compilations for those", found["recompiled"]
        for name in "avg_mlp", "sgd_full":
            found = self._scenario("changing_cohorts", name)
            yield f"changing cohorts of {name}: compilations", found["compilations"]
            yield "  time for an example, x equal clients", found["slowdown"]
        found = self._scenario("many_clients")
        yield "a round of 10,000 clients (s)", found["10000"]
        yield "a round of 100,000 clients (s)", found["100000"]
        yield "  peak memory above the idle process (MB)", found["extra_megabytes"]
        for moment, megabytes in (
            self._scenario("memory") | self._scenario("model_shapes")
        ).items():
            yield f"memory after {moment.replace('_', ' ')} (MB)", megabytes


def main() -> None:
    tables = ["peers", "runtime", "analog", "digital", "privacy", "features", "commands", "limits"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables, help="one table (default: all)")
    parser.add_argument("--data_dir", help="MNIST's files (default: download them)")
    parser.add_argument("--jax_python", default=".venv-jax/bin/python")
    parser.add_argument("--torch_python", default=".venv-torch/bin/python")
    parser.add_argument("--sionna_python", default=".venv-sionna/bin/python")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name in [options.only] if options.only else tables:
            measure = getattr(bench, name)
            table = pd.DataFrame(list(tqdm.tqdm(measure(), name, unit=" rows", leave=False)))
            text = table.to_string(index=False, float_format="{:,.2f}".format)
            print(f"\n{measure.__doc__}\n{text}", flush=True)


if __name__ == "__main__":
    main()
