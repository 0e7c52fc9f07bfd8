"""Does a sweep's runs on this machine."""

import concurrent.futures
import contextlib
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import cloudpickle

from tff_air.simulation.sweeps.jobs import Outcome, Work
from tff_air.simulation.sweeps.processes import Processes

# Takes each run's index and folder, or no folder for a check. Yields outcomes as they come.
Executor: TypeAlias = Callable[[Mapping[int, Path | None]], Iterator[tuple[int, Outcome]]]


class _Pickler(cloudpickle.Pickler):
    """Sends a Keras model with its custom classes, or refuses it if a part would be lost."""

    def reducer_override(self, value: object) -> object:
        modules = (cls.__module__ for cls in type(value).__mro__ if cls.__name__ == "Model")
        if any(module.startswith(("keras.", "tf_keras.")) for module in modules):
            from tff_air.simulation import model_copies  # It imports TensorFlow.

            return model_copies.reduce_model(value)
        return super().reducer_override(value)


def pickled(work: Work) -> bytes:
    try:
        _Pickler(buffer := io.BytesIO()).dump(work)
        return buffer.getvalue()
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"The sweep cannot be sent to another process: {error}. Make that object inside the "
            "function, or pass `jobs=0`."
        ) from error


@contextlib.contextmanager
def executor(work: Work, jobs: int) -> Iterator[Executor]:
    """Runs in `jobs` other processes, or with 0 in this one."""
    if not jobs:
        yield lambda folders: ((i, work.attempt(i, folder)) for i, folder in folders.items())
        return
    processes = Processes(pickled(work))
    threads = concurrent.futures.ThreadPoolExecutor(jobs)

    def execute(folders: Mapping[int, Path | None]) -> Iterator[tuple[int, Outcome]]:
        futures = {threads.submit(processes.attempt, *task): task[0] for task in folders.items()}
        return ((futures[f], f.result()) for f in concurrent.futures.as_completed(futures))

    try:
        yield execute
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.close()
