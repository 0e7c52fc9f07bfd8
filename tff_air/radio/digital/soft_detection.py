"""Turns received symbols into the log-likelihood ratios that a decoder takes, in NumPy."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tff_air.radio.digital.constellation import Constellation

# ln of the density of one real component of the noise, up to a constant.
LogDensity: TypeAlias = Callable[[np.ndarray], np.ndarray]

_TINY = 1e-40
_BINS, _SAMPLES_BEYOND_BINS = 40, 50


def gaussian_density(noise_amplitude: float) -> LogDensity:
    return lambda noise: np.square(noise) * (-1 / max(noise_amplitude**2, _TINY))


def measured_density(samples: np.ndarray) -> LogDensity:
    """A symmetric density, from a histogram whose bins reach far into the tail.

    A receiver that took impulses for Gaussian noise would trust them most, and lose its frames.
    """
    beyond = np.geomspace(1, _SAMPLES_BEYOND_BINS / samples.size, _BINS + 1)
    widths = np.maximum(np.diff(np.quantile(np.abs(samples), 1 - beyond)), _TINY)
    sizes, heights = np.log(np.cumsum(widths) - widths / 2), np.log(-np.diff(beyond) / widths)
    # Past the last bin it falls as Cauchy's does.
    sizes, heights = np.append(sizes, sizes[-1] + 300), np.append(heights, heights[-1] - 600)
    return lambda noise: np.interp(np.log(np.abs(noise) + _TINY), sizes, heights)


def derotate(received: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """I and Q along a new last axis, once the phase of the gain is undone."""
    sizes = np.abs(gains)
    turned = received * np.divide(gains.conj(), sizes, out=np.ones_like(gains), where=sizes > 0)
    return np.stack([turned.real, turned.imag], axis=-1)


def label_bits(labels: np.ndarray, width: int) -> np.ndarray:
    """The bits of each label along a new last axis, the leading one first."""
    return (labels[..., None] >> np.arange(width)[::-1] & 1).astype(bool)


def log_likelihood_ratios(
    constellation: Constellation, received: np.ndarray, gains: np.ndarray, log_density: LogDensity
) -> np.ndarray:
    """ln P(0)/P(1) for each bit of each symbol's label, along a new last axis."""
    amplitudes = constellation.points[: constellation.levels].imag
    heard = derotate(received, gains)
    scores = log_density(heard - np.multiply.outer(amplitudes, np.abs(gains))[..., None])
    likelihoods = np.exp(np.maximum(scores - scores.max(axis=0), np.log(_TINY)))
    bits = label_bits(np.arange(constellation.levels), constellation.bits_per_axis)
    ratios = [likelihoods[~ones].sum(axis=0) / likelihoods[ones].sum(axis=0) for ones in bits.T]
    return np.log(np.stack(ratios, axis=-1)).reshape(*received.shape, -1)
