"""One thread for each core, each of which trains its own share of the clients.

A client's operations are too small to split. Left to itself, TensorFlow splits them anyway and
spends most of a round handing pieces between threads.
"""

import concurrent.futures
import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import tensorflow as tf

_Result = TypeVar("_Result")


@functools.cache
def count() -> int:
    """As many as TensorFlow may run at once."""
    return tf.config.threading.get_inter_op_parallelism_threads() or len(os.sched_getaffinity(0))


def _disable_op_parallelism() -> None:
    """Keeps each op of this thread on one core. If the symbol is absent, rounds are slower."""
    # `tensorflow::SetPerThreadMaxParallelism`. Python reaches only the setting for the whole
    # process, which would slow down the user's own large ops.
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
        library._ZN10tensorflow26SetPerThreadMaxParallelismEi(1)


@functools.cache
def _pool(process_id: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(count(), "tff_air", _disable_op_parallelism)


def run_all(tasks: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """The tasks' results, in order."""
    return list(_pool(os.getpid()).map(lambda task: task(), tasks))
