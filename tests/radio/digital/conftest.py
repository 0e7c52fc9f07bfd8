import numpy as np
import pytest
from scipy import stats


@pytest.fixture(scope="session")
def pattern_law():
    """P(label sent XOR label detected) for uniform labels, by integration over the fade."""

    def law(width, snr_db, power_law=stats.expon):
        levels = 2 ** (width // 2)
        amplitudes = 2.0 * np.arange(levels) - (levels - 1)
        sigma = np.sqrt(np.mean(amplitudes**2) * 10 ** (-snr_db / 10))
        powers, weights = np.ones(1), np.ones(1)
        if power_law is not None:
            edges = np.geomspace(1e-12, 100, 4001)
            powers, weights = np.sqrt(edges[1:] * edges[:-1]), np.diff(power_law.cdf(edges))
        borders = np.r_[-np.inf, amplitudes[:-1] + 1, np.inf]
        codes = [int(code, 2) for code in reflected_code(width // 2)]
        axis = np.zeros([levels, len(powers)])
        for code, amplitude in zip(codes, amplitudes, strict=True):
            below = stats.norm.cdf(np.outer(borders - amplitude, np.sqrt(powers)) / sigma)
            axis[np.bitwise_xor(codes, code)] += np.diff(below, axis=0) / levels
        return ((axis * weights) @ axis.T).ravel() / weights.sum()

    return law


def reflected_code(width):
    if not width:
        return [""]
    shorter = reflected_code(width - 1)
    return ["0" + code for code in shorter] + ["1" + code for code in reversed(shorter)]
