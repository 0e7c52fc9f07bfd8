"""Flags that say where a sweep's runs are done, and what is drawn of them."""

from typing import Any

from absl import app, flags

_JOBS = flags.DEFINE_integer(
    "jobs",
    None,
    "Runs at once on this machine, each in a process. By default 2. 0 runs them in this process.",
    lower_bound=0,
)
_ADDRESS = flags.DEFINE_string(
    "scheduler_address", None, "Of a Dask cluster to run on, such as tcp://127.0.0.1:8786."
)
_PLOT = flags.DEFINE_list(
    "plot", None, "The metrics to draw. By default the test scores, or the first few that vary."
)
_BAND = flags.DEFINE_float(
    "band", 0.5, "The share of seeds inside a band: 0.5 is the quartiles, and 1 all.", 0, 1
)


def options() -> dict[str, Any]:
    """Arguments of `air.simulation.sweep`."""
    if _ADDRESS.value and _JOBS.present:
        raise app.UsageError("--jobs is for this machine: a cluster does a run in each thread")
    return {
        "jobs": _JOBS.value,
        "scheduler_address": _ADDRESS.value,
        "plot": _PLOT.value,
        "band": ((1 - _BAND.value) / 2, (1 + _BAND.value) / 2),
    }
