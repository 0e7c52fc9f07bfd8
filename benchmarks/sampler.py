"""Times float32 α-stable sampling: `sample_stable`, SciPy and hand-written NumPy, side by side."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from scipy import stats

import tff_air as air


def numpy_stable(rng: np.random.Generator, size: int, alpha: float) -> np.ndarray:
    """The textbook formula in float32. Its 24-bit uniform draws cut off the far tail."""
    v = (rng.random(size, np.float32) - 0.5) * 3.1415925  # Just below π, so that cos(v) > 0.
    w = rng.standard_exponential(size, np.float32)
    tail = (w / np.cos((1 - alpha) * v)) ** (1 - 1 / alpha)
    return np.sin(alpha * v) / np.cos(v) ** (1 / alpha) * tail


def samples_per_second(
    size: int = 1_000_000, alpha: float = 1.5, repeats: int = 15
) -> dict[str, float]:
    """The median wall-clock rates of `tff_air`, `scipy` and `numpy`, which take turns."""
    rng = np.random.default_rng(0)
    samplers: dict[str, Callable[[int], np.ndarray]] = {
        "tff_air": lambda turn: np.asarray(air.radio.sample_stable([size], [0, turn], alpha)),
        "scipy": lambda _: stats.levy_stable.rvs(alpha, 0, size=size, random_state=rng),
        "numpy": lambda _: numpy_stable(rng, size, alpha),
    }
    seconds: dict[str, list[float]] = {name: [] for name in samplers}
    for turn in range(repeats + 1):
        for name, sample in samplers.items():
            start = time.perf_counter()
            sample(turn)
            seconds[name].append(time.perf_counter() - start)
    # The first turn compiles.
    return {name: size / statistics.median(times[1:]) for name, times in seconds.items()}


def main() -> None:
    rates = samples_per_second()
    for name, rate in rates.items():
        print(f"{name:8} {rate / 1e6:7.1f} M samples/s   ours is {rates['tff_air'] / rate:.1f}x")


if __name__ == "__main__":
    main()
