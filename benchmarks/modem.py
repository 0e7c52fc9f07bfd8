"""Times the uncoded digital uplink in Rayleigh fading, as whole aggregation rounds."""

import statistics
import time

import numpy as np

import tff_air as air
from tff_air.radio.digital.constellation import MODULATIONS
from tff_air.stack import federated


def bits_per_second(
    clients: int = 100, size: int = 55_050, snr_db: float = 10.0, rounds: int = 9
) -> dict[str, float]:
    """The median wall-clock rate of each modulation. The default size is that of the MLP."""
    channel = air.radio.Channel(air.radio.Rayleigh(), budget=air.radio.LinkBudget(snr_db=snr_db))
    values = list(np.random.default_rng(0).normal(0, 0.01, [clients, size]).astype(np.float32))
    types = federated.TensorType(np.float32, [size]), federated.TensorType(np.float32)
    rates = {}
    with air.runtime.execution_context(seed=0):
        for modulation in MODULATIONS:
            scheme = air.radio.digital.Approximate(modulation)
            process = air.aggregators.DigitalMeanFactory(channel, 0, scheme=scheme).create(*types)
            state, ticks = process.initialize(), []
            # The first round compiles, and ends at the first tick.
            for _ in range(rounds + 1):
                state = process.next(state, values, [1.0] * clients).state
                ticks.append(time.perf_counter())
            rates[modulation] = 32 * size * clients / statistics.median(np.diff(ticks).tolist())
    return rates
