"""The distribution function of the symmetric α-stable law, in NumPy."""

import math

import numpy as np
import numpy.typing as npt
from scipy import special

# The trapezoid rule's error is about e^−this.
_PRECISION = 40


def survival(x: npt.ArrayLike, alpha: float) -> np.ndarray:
    """P(X > x) at scale 1, to about 10⁻¹⁵, and smooth in α from 0.1 to 2.

    It inverts the Mellin transform E|X|^s = 2^s Γ((1 + s)/2) Γ(1 − s/α) / (√π Γ(1 − s/2)), which
    is finite for −1 < Re s < α. Left of 0 that gives P(|X| ≤ x), and right of it P(|X| > x).
    SciPy integrates for each point in turn, which is too slow for a fit.
    """
    x = np.asarray(x, np.float64)
    logs = np.log(np.clip(np.abs(x), np.finfo(np.float64).tiny, np.finfo(np.float64).max))
    beyond = np.empty(x.shape)
    far = logs > 0
    distance = min(alpha, 1) / 2
    beyond[far] = _invert(logs[far], alpha, distance)
    beyond[~far] = 1 + _invert(logs[~far], alpha, -distance)
    beyond = np.clip(beyond, 0, 1)
    return np.where(x > 0, beyond / 2, 1 - beyond / 2)


def _invert(logs: np.ndarray, alpha: float, real_part: float) -> np.ndarray:
    """∫ E|X|^s x^−s / s ds / 2πi, along the line with this real part."""
    step = 2 * math.pi * abs(real_part) / _PRECISION
    # The transform dies away as exp(−π Im s / 2α).
    s = real_part + 1j * np.arange(step / 2, _PRECISION * 2 * alpha / math.pi, step)
    gammas = special.loggamma((1 + s) / 2) + special.loggamma(1 - s / alpha)
    moments = np.exp(s * math.log(2) + gammas - special.loggamma(1 - s / 2)) / math.sqrt(math.pi)
    return np.sum(np.exp(-np.outer(logs, s)) * (moments / s), axis=1).real * step / math.pi
