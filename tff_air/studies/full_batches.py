"""Runs a process in which every client uses all of its data in every round."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_air import learning, runtime
from tff_air.simulation.partitions import Clients

_MAX_BATCH = 128


def centred_inputs(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test inputs as float64 rows, less the mean of the first."""
    train, test = (x["x"].reshape(len(x["x"]), -1) for x in (dataset.train, dataset.test))
    centre = train.mean(0, np.float64)
    return train - centre, test - centre


def rounds(
    process: learning.DeviceProcess, state: Any, examples: Any, clients: Clients, count: int
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The state after each round, and its metrics."""
    batch_size = min(int(clients.sizes.max()), _MAX_BATCH)
    cohort = runtime.ExampleTable(examples).cohort(clients.rows, clients.sizes, batch_size)
    ids = np.arange(len(clients))
    for number in range(1, count + 1):
        state, metrics = process.next(state, cohort, ids)
        yield state, {"round": number, **metrics}
