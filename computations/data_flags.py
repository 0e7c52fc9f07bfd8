"""Flags that choose the data."""

import functools
import json
from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices, shared_flags

_DATASET = shared_flags.take("dataset")
_OPTIONS = [
    shared_flags.take("data_dir"),
    flags.DEFINE_string(
        "writers_dir", None, "For mnist_writers: the folder of QMNIST's labels, if not --data_dir."
    ),
    flags.DEFINE_string(
        "test_data", None, "For your own data: a file to test on, in place of a fifth of the rows."
    ),
    flags.DEFINE_enum(
        "task",
        None,
        ["classification", "regression"],
        "For your own data. By default it is told from the labels.",
    ),
    *map(shared_flags.take, ["label_column", "client_column", "ignore_columns"]),
]
_READER = shared_flags.take_reader_flags()
ALL = [_DATASET, *_OPTIONS, *_READER.values()]


def dataset(scale: str | None = None) -> Any:
    from tff_air.simulation import loading  # Too slow to import for --help.

    options = {option.name: option.value for option in _OPTIONS} | {"scale": scale}
    # With a replayed recording, the reader flags may be meant for that file alone.
    has_recording = getattr(flags.FLAGS, "interference_file", None)
    if not has_recording or loading.is_table(_DATASET.value):
        options |= choices.values(_READER)
    return _load(_DATASET.value, json.dumps(options))


# The runs of a sweep share a process.
@functools.lru_cache(maxsize=3)
def _load(source: str, options: str) -> Any:
    return air.simulation.load_dataset(source, **json.loads(options)).freeze()
