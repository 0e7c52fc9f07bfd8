"""Rounds what a step of rule learning has found, before it is stored or served.

A rule's share, means and variances are its rows' sums in another form, and its two halves cover
the same rows. At full precision, a rule less its halves gives exactly the sums of a device that
answered for one and not for the other. Rounding each number to about its standard error costs
little accuracy, and leaves only an estimate. It is not differential privacy.
"""

import dataclasses
from typing import Any

import numpy as np

from tff_air.rules.state import LearningState, Region

# A promise only decides which rule is tried first.
_PROMISE_PRECISION = 1 / 8


def coarsened(state: LearningState, before: LearningState, rows: float) -> LearningState:
    """`state`, which a sum over this many rows has made of `before`."""
    if not state.regions:
        return state
    known = {region.conditions for region in before.regions}
    regions = [
        region if region.conditions in known else _coarse(region, rows) for region in state.regions
    ]
    covered = sum(region.support for region in regions)
    regions = [
        dataclasses.replace(
            region,
            support=region.support / covered,
            promise=round_to_tolerance(region.promise, _PROMISE_PRECISION * region.promise),
        )
        for region in regions
    ]
    variances = before.variances or regions[0].variances
    return dataclasses.replace(state, regions=tuple(regions), variances=variances)


def _coarse(region: Region, rows: float) -> Region:
    precision = max(rows * region.support, 1) ** -0.5
    variances = np.array(region.variances)
    return dataclasses.replace(
        region,
        lines=tuple(map(tuple, round_to_tolerance(region.lines, precision * region.loss**0.5))),
        means=tuple(round_to_tolerance(region.means, precision * variances**0.5)),
        variances=tuple(round_to_tolerance(variances, precision * variances)),
        support=round_to_tolerance(region.support, precision * region.support),
        loss=round_to_tolerance(region.loss, precision * region.loss),
    )


def round_to_tolerance(values: Any, tolerance: Any) -> Any:
    """To multiples of the largest power of two within `tolerance`, which that hardly reveals."""
    _, exponent = np.frexp(np.maximum(tolerance, 1e-100))
    step = np.ldexp(0.5, exponent)
    return (np.rint(np.divide(values, step)) * step).tolist()
