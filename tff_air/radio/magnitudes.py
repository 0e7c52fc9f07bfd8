"""Histograms of |x| on one logarithmic grid, and what can be read from them."""

import functools
import math

import numpy as np
import tensorflow as tf
from scipy import optimize

from tff_air.radio import stable_tail

_BINS_PER_OCTAVE, _LOWEST_OCTAVE = 8, -64
BINS = 2 * -_LOWEST_OCTAVE * _BINS_PER_OCTAVE
# Each bin's upper edge, from 2⁻⁶⁴ to 2⁶⁴. The first bin also holds zero, and the last any excess.
LEVELS = np.exp2(np.arange(1, BINS + 1) / _BINS_PER_OCTAVE + _LOWEST_OCTAVE)
_MIDDLES = LEVELS * 2 ** (-0.5 / _BINS_PER_OCTAVE)

_ALPHAS = np.linspace(2, 0.2, 73)
_BODY, _TAIL = 0.5, 0.96


def histogram(vector: tf.Tensor) -> tf.Tensor:
    """How many of the finite entries lie in each bin, as float64[BINS]."""
    octaves = tf.math.log(tf.abs(vector)) / math.log(2) - _LOWEST_OCTAVE
    place = tf.clip_by_value(octaves * _BINS_PER_OCTAVE, 0, BINS - 1)
    is_finite = tf.math.is_finite(vector)
    bins = tf.cast(tf.where(is_finite, place, 0), tf.int32)
    return tf.math.unsorted_segment_sum(tf.cast(is_finite, tf.float64), bins, BINS)


def share_within(counts: tf.Tensor) -> tf.Tensor:
    """P(|x| < T) for each T in `LEVELS`."""
    return tf.math.divide_no_nan(tf.cumsum(counts), tf.reduce_sum(counts))


def clipped_moment(counts: tf.Tensor, order: int) -> tf.Tensor:
    """E min(|x|, T)^order for each T in `LEVELS`."""
    within = tf.cumsum(counts * _MIDDLES**order)
    # Summed from the top, so that it is exactly zero above the largest sample.
    beyond = tf.cumsum(counts, exclusive=True, reverse=True)
    return tf.math.divide_no_nan(within + beyond * LEVELS**order, tf.reduce_sum(counts))


def fit_stable(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The α, from 0.2 to 2, and the scale that match the 50% and 96% quantiles of |x|.

    Where over half of the samples are zero, they are 2 and 0.
    """
    shares, log_levels = share_within(counts), np.log(LEVELS)
    body, tail = (_interpolate(share, shares, log_levels) for share in (_BODY, _TAIL))
    bodies, spreads = _stable_quantiles()
    alpha = _interpolate(tail - body, spreads, _ALPHAS)
    scale = tf.exp(body - _interpolate(tail - body, spreads, bodies))
    is_heard = (shares[0] < _BODY) & (shares[-1] > 0)
    return tf.where(is_heard, alpha, 2), tf.where(is_heard, scale, 0)


@functools.cache
def _stable_quantiles() -> tuple[np.ndarray, np.ndarray]:
    """For each of `_ALPHAS`, ln of the lower quantile of |x|, and ln of the two's ratio."""

    def log_quantile(share: float, alpha: float) -> float:
        def excess(log: float) -> float:
            return 1 - 2 * float(stable_tail.survival(math.exp(log), alpha)) - share

        return optimize.brentq(excess, -1, 1 + 4 / alpha, xtol=1e-5)

    body, tail = (np.array([log_quantile(p, alpha) for alpha in _ALPHAS]) for p in (_BODY, _TAIL))
    return body, tail - body


def _interpolate(x: tf.Tensor | float, xs: tf.Tensor | np.ndarray, ys: np.ndarray) -> tf.Tensor:
    """`np.interp`: each segment adds as much of its rise as lies left of `x`."""
    xs = tf.convert_to_tensor(xs, tf.float64)
    # A cumulative sum can fall by a rounding error, so a width is taken as positive.
    widths = tf.maximum(xs[1:] - xs[:-1], 1e-12)
    return ys[0] + tf.reduce_sum(tf.clip_by_value((x - xs[:-1]) / widths, 0, 1) * np.diff(ys))
