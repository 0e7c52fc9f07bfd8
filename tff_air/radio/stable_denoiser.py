"""The Bayes estimate of a Gaussian signal in stable noise."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import integrate, special

from tff_air.radio import checks, interference, receivers

# The table covers |y| up to this many times hypot(signal_std, scale), evenly in ln(1 + |y|).
_REACH, _POINTS = 1e3, 2048
_STEP = math.log1p(_REACH) / (_POINTS - 1)
_MIXTURE_POINTS = 2048
_MIN_ALPHA, _MAX_RATIO = 0.2, 1e12


@dataclasses.dataclass(frozen=True)
class StableDenoiser(receivers.Receiver):
    """E[x | y] for each entry, where y = x + ξ, x is N(0, signal_std²) and ξ is stable.

    It is nearly linear for small y, and falls back to zero for a y that only an impulse explains.
    For a weak signal it has the shape of the maximum-likelihood score, −p′(y) / p(y).

    Attributes:
      alpha: The noise's tail index, from 0.2 to 2.
      scale: The noise's scale, in the units of the aggregate.
      signal_std: Err on the large side: entries far beyond it are taken for impulses.
      unit_gain: Scale the estimate so that E[estimate · x] = E[x²]. The posterior mean itself has
        the least squared error, but shrinks a weak signal, which lowers the learning rate.
    """

    alpha: float
    scale: float
    signal_std: float
    unit_gain: bool = True

    def __post_init__(self) -> None:
        checks.check_number("alpha", self.alpha, _MIN_ALPHA, 2)
        interference.check_stable_law(self.alpha, self.scale)
        checks.check_number("signal_std", self.signal_std, 0, include_low=False)
        if self.scale:
            ratio = self.scale / self.signal_std
            checks.check_number("scale / signal_std", ratio, 1 / _MAX_RATIO, _MAX_RATIO)

    def receive(self, state: Any, aggregate: tf.Tensor) -> receivers.Reception:
        unit = math.hypot(self.signal_std, self.scale)
        factors, reach = self._table
        # The last place has no weight. Its zero keeps a table of ones from being compiled in.
        table = tf.constant(np.append(factors, 0), aggregate.dtype)
        entries = tf.clip_by_value(receivers.finite_part(aggregate), -reach * unit, reach * unit)
        place = tf.minimum(tf.math.log(1 + tf.abs(entries) / unit) / _STEP, _POINTS - 1)
        index = tf.cast(place, tf.int32)
        left, right = tf.gather(table, index), tf.gather(table, index + 1)
        factor = left + (right - left) * (place - tf.floor(place))
        return receivers.Reception(receivers.unless_diverged(aggregate, entries * factor), state)

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, float]:
        """Estimate / y at each point, and the |y| beyond which the estimate stays as it is."""
        unit = math.hypot(self.signal_std, self.scale)
        power, scale = (self.signal_std / unit) ** 2, self.scale / unit
        if self.alpha == 2 or scale == 0:
            factor = 1.0 if self.unit_gain else power / (power + 2 * scale**2)
            return np.full(_POINTS, factor), math.inf
        variances, weights = _gaussian_mixture(self.alpha, scale, power)
        y = np.expm1(np.arange(_POINTS) * _STEP)
        joint = np.exp(-np.outer(y**2 / 2, 1 / variances)) * (weights / np.sqrt(variances))
        factors = joint @ (power / variances) / joint.sum(axis=1)
        if self.unit_gain:
            density = joint.sum(axis=1) / math.sqrt(2 * math.pi)
            factors /= 2 * integrate.trapezoid((factors * y) ** 2 * density, y) / power
        return factors, _REACH


def _gaussian_mixture(alpha: float, scale: float, power: float) -> tuple[np.ndarray, np.ndarray]:
    """The law of y as a mixture of Gaussians: a grid of their variances, and their weights.

    Stable noise is N(0, 2 scale² A). By Kanter's formula, with b = α/2, U uniform on (0, π) and W
    exponential, A = sin(bU) sin(U)^(−1/b) (sin((1 − b)U) / W)^((1 − b)/b). The trapezoid rule
    runs over logit(U/π) and ln W, and shares each node between its two neighbours on the grid.
    """
    grid = np.linspace(math.log(power), 2 * math.log(_REACH) + 20, _MIXTURE_POINTS)
    b, log_noise = alpha / 2, math.log(2 * scale**2)
    logit = np.arange(-12, b * (grid[-1] - log_noise) + 12, b / 10)
    log_w = np.arange(-25, 4, min(b / 2, 0.25))[:, None]
    u, rest = math.pi * special.expit(logit), math.pi * special.expit(-logit)
    log_a = (
        np.log(np.sin(b * u))
        - np.log(np.sin(np.minimum(u, rest))) / b
        + (np.log(np.sin((1 - b) * u)) - log_w) * (1 - b) / b
    )
    mass = u * rest * np.exp(log_w - np.exp(log_w))
    place = (np.logaddexp(grid[0], log_noise + log_a) - grid[0]) / (grid[1] - grid[0])
    inside = place < _MIXTURE_POINTS - 1
    fraction, index = np.modf(place[inside])
    weights = sum(
        np.bincount(index.astype(int) + side, mass[inside] * part, _MIXTURE_POINTS)
        for side, part in enumerate((1 - fraction, fraction))
    )
    return np.exp(grid), weights / mass.sum()
