"""An interval over seeds that heavy tails cannot spoil."""

import dataclasses

import numpy as np
import numpy.typing as npt
from scipy import stats

_LEAST_CONFIDENCE = 0.9


@dataclasses.dataclass(frozen=True)
class Interval:
    """A median, and bounds that hold the true median with the probability `confidence`."""

    median: float
    low: float
    high: float
    confidence: float
    seeds: int

    def __str__(self) -> str:
        if self.seeds == 1:  # Its bounds would look like certainty.
            return f"{self.median:.4g}"
        return f"{self.median:.4g} [{self.low:.4g}, {self.high:.4g}]"


def over_seeds(values: npt.ArrayLike) -> Interval:
    """The median of one value for each seed, between two of the sorted values.

    These are the closest pair with a confidence of 90% or more, whatever the values' law: for five
    seeds the least and the greatest, at 93.75%. Fewer seeds give their range, at less confidence.
    NaN, the loss of a diverged run, counts as infinity.
    """
    values = np.asarray(values, np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"`values` must hold one number for each seed, found {values!r}.")
    values = np.sort(np.where(np.isnan(values), np.inf, values))
    count = len(values)
    confidences = 1 - 2 * stats.binom.cdf(np.arange(count), count, 0.5)
    skipped = max(int(np.count_nonzero(confidences >= _LEAST_CONFIDENCE)) - 1, 0)
    low, high = values[[skipped, -1 - skipped]].tolist()
    return Interval(float(np.median(values)), low, high, float(confidences[skipped]), count)
