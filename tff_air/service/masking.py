"""Secret weights for a cohort whose exact sum could be subtracted from an earlier one.

The exact means of n devices and of n − 1 of them give the remaining device's value. With weights
that no reader knows, the same subtraction has an error of about 0.7·√(n − 2) standard deviations
of the devices' values, while the mean itself moves by less than one standard error. This is not
differential privacy.
"""

import hashlib
import secrets
from collections.abc import Sequence

import numpy as np

from tff_air.service import wire

# Weights are log-uniform from 1/4 to 4 before normalization, so every device still counts.
_MAX_LOG_WEIGHT = np.log(4)


class CohortMasking:
    """A cohort always gets the same draws, so averaging over its rounds does not remove them.

    The key is never stored: whoever knew the weights could solve for single reports.
    """

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._relative_score_stddev = 0.0

    def record_exact_scores(self, scores: np.ndarray) -> None:
        """Keeps the coefficient of variation of scores whose exact mean is released."""
        mean = scores.mean()
        self._relative_score_stddev = float(scores.std() / mean) if mean else 0.0

    def sample_weights(self, names: Sequence[str]) -> np.ndarray:
        """A weight for each of `names`. Their mean is 1."""
        rng = self._create_rng("weights", names)
        weights = np.exp(rng.uniform(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT, len(names)))
        return weights / weights.mean()

    def sample_score_factor(self, names: Sequence[str]) -> float:
        """A factor for the weighted mean score, scaled by the last exact cohort's variation.

        Weights do not move a mean of equal scores, which would expose an outlier that has left.
        """
        rng = self._create_rng("score", names)
        deviation = rng.choice([-1, 1]) * rng.uniform(0.5, 1.5)
        return float(np.exp(deviation * self._relative_score_stddev / len(names)))

    def _create_rng(self, purpose: str, names: Sequence[str]) -> np.random.Generator:
        digest = hashlib.blake2b(wire.to_json([purpose, *names]), key=self._key).digest()
        return np.random.default_rng(int.from_bytes(digest))
