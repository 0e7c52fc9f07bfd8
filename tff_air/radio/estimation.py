"""Fits a symmetric α-stable law to samples, by maximum likelihood on a histogram. No TensorFlow.

A histogram makes the cost that of a sort. With its edges between a converter's levels, it also
makes the likelihood right for samples that were rounded or clipped.
"""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
from scipy import optimize, special

from tff_air.radio import stable_tail

if TYPE_CHECKING:
    from tff_air.radio.interference import StableNoise

MIN_SAMPLES = 20
_MIN_LEVELS = 5
_MIN_ALPHA = 0.1
# On each side of the median, about this many bins hold 90% of the samples, and twice as many more
# reach into the tail.
_BODY_BINS = 32
_BLOCKS = 50
_SMALLEST_PROBABILITY = 1e-14
_DERIVATIVE_STEP = 1e-6


@dataclasses.dataclass(frozen=True, repr=False)
class StableFit:
    """The symmetric α-stable law that fits some samples best.

    Attributes:
      alpha: The tail index.
      scale: The scale of a real component, in the samples' units.
      location: The centre, such as a DC offset. It is complex if the samples are.
      alpha_error: The standard error of `alpha`. It allows for dependence between samples that
        are much closer than a fiftieth of the recording.
      scale_error: The same for `scale`.
      ks_distance: The largest gap between the samples' distribution function and the law's, at
        the histogram's edges. For n independent samples of the law it is below 1.4/√n or so.
      num_samples: How many samples there were.
    """

    alpha: float
    scale: float
    location: float | complex
    alpha_error: float
    scale_error: float
    ks_distance: float
    num_samples: int

    def __repr__(self) -> str:
        return (
            f"StableFit(alpha={self.alpha:.4g} ± {self.alpha_error:.2g}, "
            f"scale={self.scale:.4g} ± {self.scale_error:.2g}, location={self.location:.3g}, "
            f"from {self.num_samples:,} samples)"
        )

    def noise(self) -> "StableNoise":
        """Independent noise of this α and scale."""
        from tff_air.radio.interference import StableNoise

        return StableNoise(self.alpha, self.scale)

    def tail_probability(self, distance: npt.ArrayLike) -> np.ndarray:
        """The chance that a real component lies further than `distance` from the centre."""
        return 2 * stable_tail.survival(np.maximum(distance, 0) / self.scale, self.alpha)


def estimate_stable(samples: npt.ArrayLike) -> StableFit:
    """Fits the tail index α, from 0.1 to 2, the scale and the centre of symmetric stable noise.

    Args:
      samples: Real, complex or integer numbers of any shape: an array, a list or an eager tensor.
        The I and Q of complex samples share α and the scale, and each has a centre of its own.

    Raises:
      ValueError: If the samples are too few, not finite, or nearly all the same.
    """
    samples = as_samples(samples).ravel()
    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"A fit needs at least {MIN_SAMPLES} samples, found {len(samples)}.")
    if np.iscomplexobj(samples):
        histograms = [
            _Histogram(samples.real, "The real parts"),
            _Histogram(samples.imag, "The imaginary parts"),
        ]
    else:
        histograms = [_Histogram(samples, "The samples")]
    model = _Model(histograms)
    best = model.maximise_likelihood()
    alpha, scale, centres = model.unpack(best)
    alpha_error, log_scale_error, *_ = model.standard_errors(best)
    return StableFit(
        alpha,
        scale,
        complex(*centres) if len(centres) == 2 else centres[0],
        float(alpha_error),
        float(log_scale_error * scale),
        float(np.abs(np.cumsum(model.counts / len(samples) - model.probabilities(best))).max()),
        len(samples),
    )


def as_samples(samples: npt.ArrayLike) -> np.ndarray:
    """Checks that these are finite numbers, and returns them as float64 or complex128."""
    array = samples.compressed() if isinstance(samples, np.ma.MaskedArray) else np.asarray(samples)
    if array.dtype == bool or not np.can_cast(array.dtype, np.clongdouble):
        raise TypeError(
            f"`samples` must be an array of numbers, found {type(samples).__name__} with the dtype "
            f"{array.dtype}. `air.files.read_recording` reads them from a file."
        )
    array = array.astype(np.complex128 if np.iscomplexobj(array) else np.float64, copy=False)
    if not (finite := np.isfinite(array)).all():
        raise ValueError(
            f"The samples must be finite, but {finite.size - finite.sum():,} of {finite.size:,} "
            f"are NaN or infinite. The first has the index {np.argmin(finite)}."
        )
    return array


def between_levels(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Moves each edge that is next to a repeated value halfway between two of the sorted values.

    A repeated value stands for all that were rounded to it. If it is the first or the last, it may
    also stand for all that were clipped to it, so the edges beyond it are dropped.
    """
    padded = np.concatenate([[np.nan] * 2, ordered, [np.nan] * 2])
    above = np.searchsorted(ordered, edges, "right") + 2
    low, high = padded[above - 1], padded[above]
    repeated = (low == padded[above - 2]) | (high == padded[above + 1])
    edges = np.where(repeated, low / 2 + high / 2, edges)
    return np.unique(edges[np.isfinite(edges)])


class _Histogram:
    """Bins that are even near the median, and grow geometrically away from it.

    Attributes:
      median: The samples' median.
      spread: Their median distance from it, among those that have any.
      rough_alpha: A first guess at the tail index.
      edges: The bins' inner edges. The first and last bins are unbounded.
      counts: How many samples of each consecutive block lie in each bin.
    """

    def __init__(self, samples: np.ndarray, name: str) -> None:
        ordered = np.sort(samples)
        firsts = np.append(True, ordered[1:] != ordered[:-1])
        if firsts.sum() < _MIN_LEVELS:
            levels = ", ".join(f"{level:g}" for level in ordered[firsts])
            raise ValueError(
                f"{name} are constant or too coarsely rounded: a fit needs at least {_MIN_LEVELS} "
                f"different values, found only {levels}."
            )
        self.median = float(ordered[len(ordered) // 2])
        distances = np.abs(ordered - self.median)
        core, self.spread, body = np.quantile(distances[distances > 0], [0.15, 0.5, 0.9])
        # A power law's tail falls from 50% to 10% over the ratio 5^(1/α).
        self.rough_alpha = math.log(5) / max(math.log(body / self.spread), 1)
        steps = np.arange(-3 * _BODY_BINS, 3 * _BODY_BINS) + 0.5
        with np.errstate(over="ignore"):
            grid = self.median + core * np.sinh(steps * np.arcsinh(body / core) / _BODY_BINS)
        # Empty bins beyond the samples add nothing to the likelihood.
        first, last = np.searchsorted(grid, ordered[[0, -1]])
        self.edges = between_levels(ordered, grid[max(first - 1, 0) : last + 1])
        self.counts = np.array([self._count(part) for part in np.array_split(samples, _BLOCKS)])

    def _count(self, samples: np.ndarray) -> np.ndarray:
        below = np.searchsorted(np.sort(samples), self.edges, "right")
        return np.diff(below, prepend=0, append=len(samples))


class _Model:
    """The likelihood of histograms. Its parameters are α, ln scale and each one's centre.

    The scale and centres are measured in the samples' spread, so that units do not matter.
    """

    def __init__(self, histograms: list[_Histogram]) -> None:
        self._histograms = histograms
        self._unit = math.exp(np.mean([math.log(histogram.spread) for histogram in histograms]))
        self._block_counts = np.hstack([histogram.counts for histogram in histograms])
        self.counts = self._block_counts.sum(axis=0)
        self._size = histograms[0].counts.sum()

    def unpack(self, parameters: np.ndarray) -> tuple[float, float, list[float]]:
        alpha, log_scale, *shifts = map(float, parameters)
        pairs = zip(self._histograms, shifts, strict=True)
        centres = [histogram.median + shift * self._unit for histogram, shift in pairs]
        return alpha, self._unit * math.exp(log_scale), centres

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        alpha, log_scale, *shifts = parameters
        bins = []
        for histogram, shift in zip(self._histograms, shifts, strict=True):
            edges = ((histogram.edges - histogram.median) / self._unit - shift) / np.exp(log_scale)
            bins.append(-np.diff(stable_tail.survival(edges, alpha), prepend=1, append=0))
        return np.maximum(np.concatenate(bins), _SMALLEST_PROBABILITY)

    def maximise_likelihood(self) -> np.ndarray:
        count = 1 + len(self._histograms)
        solution = optimize.least_squares(
            self._residuals,
            [max(self._histograms[0].rough_alpha, _MIN_ALPHA)] + [0] * count,
            bounds=([_MIN_ALPHA] + [-100] * count, [2] + [100] * count),
            x_scale="jac",
            ftol=1e-10,
        )
        best = solution.x
        # The search stays inside its bounds, so it can only come near the Gaussian.
        gaussian = np.append(2, best[1:])
        if np.sum(self._residuals(gaussian) ** 2) <= np.sum(solution.fun**2) + 1e-3:
            return gaussian
        return best

    def _residuals(self, parameters: np.ndarray) -> np.ndarray:
        """Deviance residuals, whose sum of squares is −2 ln likelihood plus a constant."""
        expected = self._size * self.probabilities(parameters)
        deviance = np.maximum(2 * special.kl_div(self.counts, expected), 0)
        return np.sign(self.counts - expected) * np.sqrt(deviance)

    def standard_errors(self, best: np.ndarray) -> np.ndarray:
        """The larger of two: by Fisher's information, and by the scatter between blocks."""
        # At α = 2 the information is infinite. Here the tail holds about one sample.
        best = np.append(min(best[0], 2 - 1 / self._size), best[1:])
        probabilities = self.probabilities(best)
        lower = [self.probabilities(best - step) for step in _DERIVATIVE_STEP * np.eye(len(best))]
        scores = (probabilities - lower) / _DERIVATIVE_STEP / probabilities
        covariance = np.linalg.pinv(self._size * (scores * probabilities) @ scores.T)
        influences = self._block_counts @ scores.T @ covariance
        return np.sqrt(np.maximum(np.diag(covariance), _BLOCKS * influences.var(axis=0, ddof=1)))
