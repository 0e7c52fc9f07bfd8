"""What theory gives for descent under stable interference, and for combining antennas."""

import math

import numpy as np
import numpy.typing as npt
from scipy import optimize, signal, special

from tff_air import radio
from tff_air.radio import checks, stable_tail

# A long memory is added up term by term over this many times a run's length, then as an integral.
_PAST_RUNS = 16


def alpha_norm(values: npt.ArrayLike, alpha: float, axis: int | None = None) -> np.ndarray:
    """(Σ|x|^α)^(1/α), in float64. α = 2 is the Euclidean norm, and below 1 it is no norm."""
    checks.check_number("alpha", alpha, 0, 2, include_low=False)
    powers: np.ndarray = np.abs(np.asarray(values), dtype=np.float64) ** alpha
    return np.asarray(np.sum(powers, axis) ** (1 / alpha))[()]


def predicted_rate(alpha: float, step: float = math.inf, hurst: float | None = None) -> float:
    """The r of error^α = O(1/k^r), with steps of θ/k. It is the paper's α − 1 by default.

    It is 0 or less, so that descent does not converge, for α ≤ 1.

    Args:
      alpha: The tail index.
      step: θ times the loss's least curvature. Early errors fade only as k^−step.
      hurst: That of long-memory interference. Any short memory has the rate of none.
    """
    checks.check_number("alpha", alpha, 0, 2, include_low=False)
    if step != math.inf:
        checks.check_number("step", step, 0, include_low=False)
    if hurst is not None:
        checks.check_number("hurst", hurst, 1 / alpha, 1)
    return min(alpha - 1 if hurst is None else alpha * (1 - hurst), alpha * step)


def median_size(alpha: float) -> float:
    """The median of |X|, for stable X of scale 1."""
    return optimize.brentq(lambda x: float(stable_tail.survival(x, alpha)) - 0.25, 0.5, 100)


def has_exact_scale(law: radio.Interference | None) -> bool:
    return isinstance(law, radio.StableNoise | radio.AutoregressiveNoise | radio.LongMemoryNoise)


def exact_scale(law: radio.Interference, steps: npt.ArrayLike, curvature: float = 1.0) -> float:
    """The stable scale of each entry's error after these steps, on f = curvature · ‖w‖² / 2.

    Descent starts at the optimum, with no fading. Its error is then a weighted sum of the
    independent draws behind the interference, so its scale is the α-norm of those weights.

    Args:
      law: `StableNoise`, `AutoregressiveNoise` or `LongMemoryNoise`.
      steps: Each round's learning rate.
      curvature: Of the loss.
    """
    steps = np.asarray(steps, np.float64)[::-1]
    # What is left of each round's interference, the latest first.
    kept = steps * np.cumprod(np.append(1, 1 - curvature * steps[:-1]))
    if isinstance(law, radio.AutoregressiveNoise):
        weights = signal.lfilter([1], [1, -law.correlation], kept)
        weights[:-1] *= (1 - abs(law.correlation) ** law.alpha) ** (1 / law.alpha)
    elif isinstance(law, radio.LongMemoryNoise):
        weights = _through_long_memory(kept, law) / alpha_norm(
            _through_long_memory(np.eye(1, len(kept))[0], law), law.alpha
        )
    elif isinstance(law, radio.StableNoise):
        weights = kept
    else:
        raise TypeError(f"`law` must be stable, autoregressive or long-memory, found {law!r}.")
    return law.scale * float(alpha_norm(weights, law.alpha))


def _through_long_memory(kept: np.ndarray, law: radio.LongMemoryNoise) -> np.ndarray:
    """The weights of the draws. The last stands for all that are older than the others."""
    power, decay = max(law.hurst - 1 / law.alpha, 0), law.alpha * (1 - law.hurst)
    ages = np.arange(1.0, _PAST_RUNS * max(len(kept), 64) + 1)
    weights = signal.fftconvolve(kept, np.diff(ages**power, prepend=0))[: len(ages)]
    oldest = power * kept @ (len(ages) - np.arange(len(kept))) ** (-decay / law.alpha)
    return np.append(weights, oldest / decay ** (1 / law.alpha))


def combining_penalty(alpha: float, antennas: int) -> float:
    """The scale of independent stable noise behind a combiner m, over that of isotropic noise.

    That is ‖m‖_α / ‖m‖₂ over the 2A real parts of m. This is its limit for many antennas and a
    Gaussian m, and grows as A^(1/α − 1/2).
    """
    checks.check_number("alpha", alpha, 0, 2, include_low=False)
    checks.check_count("antennas", antennas)
    moment = 2 ** (alpha / 2) * special.gamma((alpha + 1) / 2) / math.sqrt(math.pi)
    return moment ** (1 / alpha) * (2 * antennas) ** (1 / alpha - 1 / 2)
