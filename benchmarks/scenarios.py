"""Measurements that each need an interpreter of their own. Prints one as a line of JSON."""

import functools
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tff_air as air
from benchmarks import modem, private_rounds, processes, sampler, transceivers
from benchmarks.processes import WORKLOADS, Data
from tff_air.stack import keras


class _Training:
    def __init__(self, process: Any) -> None:
        self._process, self._state = process, process.initialize()

    def round(self, *inputs: Any) -> float:
        """Its seconds."""
        start = time.perf_counter()
        self._state = self._process.next(self._state, *inputs).state
        return time.perf_counter() - start

    def median_round(self, make_clients: Callable[[], Any], seconds: float = 1.5) -> float:
        """Of at least three rounds after the first. Making the clients is not timed."""
        self.round(make_clients())
        times, deadline = [], time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            times.append(self.round(make_clients()))
        return statistics.median(times)


def _megabytes(field: str = "VmRSS") -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def _over_the_air(alpha: float = 1.5, scale: float = 1e-4, seed: int = 0) -> Any:
    return air.aggregators.OverTheAirMeanFactory(processes.channel(alpha, scale), seed)


def unchanged_process(data: Data, name: str) -> dict[str, float]:
    """One TFF process on lists of data sets, on TFF's runtime and then on ours."""
    workload = WORKLOADS[name]
    process = processes.build(workload)
    equal, unequal = (
        data.datasets(data.sizes(workload, each), workload.batch) for each in (True, False)
    )
    stock = _Training(process)
    found = {"stock": stock.median_round(lambda: equal, seconds=0)}
    found["stock_unequal"] = statistics.median(stock.round(unequal) for _ in range(2))
    air.runtime.set_execution_context(seed=0)
    ours = _Training(process)
    return found | {
        "first": ours.round(equal),
        "reused": ours.median_round(lambda: equal),
        "unequal": ours.median_round(lambda: unequal),
        "new": ours.median_round(lambda: data.datasets(data.sizes(workload), workload.batch)),
    }


def channel_share(data: Data) -> dict[str, float]:
    """`avg_mlp` with TFF's mean and with the channel, in turns."""
    air.runtime.set_execution_context(seed=0)
    workload = WORKLOADS["avg_mlp"]
    clients = data.cohort(data.sizes(workload), workload.batch)
    runs = [_Training(processes.build(workload, each)) for each in (None, _over_the_air())]
    ideal, channel = np.median([[run.round(clients) for run in runs] for _ in range(100)], axis=0)
    return {"ideal": ideal, "channel": channel}


def analog_schemes(data: Data, name: str) -> dict[str, float]:
    """Each scheme's round over one with TFF's mean, in turns: the median of 60 such ratios."""
    air.runtime.set_execution_context(seed=0)
    workload, found = WORKLOADS[name], {}
    clients, ids = data.cohort(data.sizes(workload), workload.batch), np.arange(workload.clients)
    ideal = _Training(processes.build(workload))
    for scheme, factory in transceivers.factories().items():
        build = functools.partial(processes.build, workload, factory)
        run = _Training(air.learning.build_with_devices(build, workload.clients))
        found[scheme] = statistics.median(
            run.round(clients, ids) / ideal.round(clients) for _ in range(60)
        )
    return found


def private_presets(data: Data, name: str) -> dict[str, float]:
    """Seconds for a round of each preset and of the plain uplink: medians of 40, in turns."""
    air.runtime.set_execution_context(seed=0)
    workload = WORKLOADS[name]
    clients = data.cohort(data.sizes(workload), workload.batch)
    factories = private_rounds.factories(workload.clients)
    runs = [_Training(processes.build(workload, factory)) for factory in factories.values()]
    times = np.median([[run.round(clients) for run in runs] for _ in range(40)], axis=0)
    return dict(zip(factories, times, strict=True))


def digital_bits(data: Data) -> dict[str, float]:
    return modem.bits_per_second()


def new_settings(data: Data) -> dict[str, float]:
    """The first round of a process, and of later ones with other hyperparameters."""
    workload, firsts, counts = WORKLOADS["avg_mlp"], [], []
    clients = data.cohort(data.sizes(workload), workload.batch)
    for seed, (alpha, scale, rate) in enumerate([(1.5, 1e-4, 0.1), (1, 1e-3, 0.05), (2, 0.1, 1.0)]):
        air.runtime.set_execution_context(seed)
        process = processes.build(workload, _over_the_air(alpha, scale, seed), rate)
        firsts.append(_Training(process).round(clients))
        counts.append(air.runtime.compilations())
    return {"first": firsts[0], "later": max(firsts[1:]), "recompiled": counts[-1] - counts[0]}


def changing_cohorts(data: Data, name: str) -> dict[str, float]:
    """80 to 120 clients of unequal sizes, new in each of 40 rounds, against equal ones."""
    air.runtime.set_execution_context(seed=0)
    workload = WORKLOADS[name]
    run, per_example = _Training(processes.build(workload, _over_the_air())), []
    # A FedSGD client takes all its examples in one batch.
    batch = workload.batch if workload.algorithm == "fedavg" else 10**6
    for _ in range(40):
        sizes = data.sizes(workload._replace(clients=data.rng.integers(80, 121)), equal=False)
        per_example.append(run.round(data.cohort(sizes, batch)) / sizes.sum())
    compilations, sizes = air.runtime.compilations(), data.sizes(workload)
    equal = run.median_round(lambda: data.cohort(sizes, batch)) / sizes.sum()
    return {"compilations": compilations, "slowdown": statistics.median(per_example) / equal}


def many_clients(data: Data) -> dict[str, float]:
    """FedSGD on clients of 4 examples each."""
    air.runtime.set_execution_context(seed=0)
    run = _Training(processes.build(WORKLOADS["sgd_mini"], _over_the_air()))
    cohorts = {count: data.cohort([4] * count, 4) for count in (10_000, 100_000)}
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    idle = _megabytes()
    times = {str(count): min(run.round(each) for _ in range(2)) for count, each in cohorts.items()}
    return times | {"extra_megabytes": _megabytes("VmHWM") - idle}


def memory(data: Data) -> dict[str, float]:
    """Resident megabytes along 2,000 rounds, and then along 20 more processes."""
    air.runtime.set_execution_context(seed=0)
    workload, found = WORKLOADS["sgd_mini"], {}
    run = _Training(processes.build(workload, _over_the_air()))
    for number in range(1, 2001):
        run.round(data.cohort(data.sizes(workload), workload.batch))
        if number in (100, 2000):
            found[f"round_{number}"] = _megabytes()
    for number in range(1, 21):
        run = _Training(processes.build(workload, _over_the_air(1 + number / 20, seed=number)))
        run.round(data.cohort(data.sizes(workload), workload.batch))
        gc.collect()
        if number in (10, 20):
            found[f"process_{number}"] = _megabytes()
    return found


def model_shapes(data: Data) -> dict[str, float]:
    """Resident megabytes along 100 experiments on the digits, each with another hidden width."""
    dataset, megabytes = air.simulation.load_dataset("digits"), {}
    channel = processes.channel(1.5, 1e-4)
    for count in range(1, 101):

        def build_model(width: int = 7 + count) -> keras.Model:
            hidden_layer = keras.layers.Dense(width, "relu")
            return keras.Sequential([keras.layers.Flatten(), hidden_layer, keras.layers.Dense(10)])

        air.simulation.Experiment(dataset, build_model, channel=channel).run(1, progress=False)
        if count in (1, 50, 75, 100):
            megabytes[f"shape_{count}"] = _megabytes()
    return megabytes | {"peak": _megabytes("VmHWM")}


def samples(data: Data) -> dict[str, float]:
    return sampler.samples_per_second()


if __name__ == "__main__":
    _, data_path, scenario, *arguments = sys.argv
    print(json.dumps(globals()[scenario](Data(Path(data_path)), *arguments)))
