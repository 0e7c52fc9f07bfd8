"""The ε of a mechanism over many rounds: the least of all the bounds that are valid for it."""

import dataclasses
import decimal
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_air.privacy import gaussian, renyi, stable_bounds
from tff_air.privacy.mechanism import Mechanism, NoiseParts, check_mechanism
from tff_air.radio import checks

_MAX_ROUNDS, _MAX_LISTED_ROUNDS = 10**12, 10**8
# Later rounds share the ε of a round that is at most 0.1% later.
_EXACT_ROUNDS = 10_000
_ROUNDING_MARGIN = 1e-10


@dataclasses.dataclass(frozen=True)
class Guarantee:
    """An (ε, δ) guarantee of differential privacy, with all that it assumes.

    Attributes:
      epsilon: An upper bound, or infinity if none is known.
      delta: 0 is pure differential privacy.
      rounds: How many releases it covers together.
      unit: What is protected.
      neighbours: Which two inputs are hard to tell apart.
      sampling: What the sampler must really do.
      trusts: Who must behave.
      method: The bound that gave ε, or why there is none.
    """

    epsilon: float
    delta: float
    rounds: int
    unit: str
    neighbours: str
    sampling: str
    trusts: str
    method: str

    def __str__(self) -> str:
        words = ("unit", "neighbours", "sampling", "trusts", "method")
        title = f"ε = {rounded_up(self.epsilon)} at δ = {self.delta:g}, after round {self.rounds:,}"
        return "\n".join([title, *(f"  {name}: {getattr(self, name)}" for name in words)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def rounded_up(epsilon: float, digit_count: int = 4) -> str:
    """Formats `epsilon` with up to `digit_count` significant digits, rounded towards infinity."""
    context = decimal.Context(prec=digit_count, rounding=decimal.ROUND_CEILING)
    return f"{float(context.create_decimal(str(epsilon))):.{max(digit_count, 6)}g}"


def account(
    mechanism: Mechanism,
    rounds: int,
    delta: float,
    sampling_rate: float = 1.0,
    *,
    unit: str = "client",
    trusts: str = "whoever draws the noise and the sample, to keep both secret",
) -> Guarantee:
    """The guarantee of `rounds` releases, each of which may depend on those before it.

    Args:
      mechanism: One round.
      rounds: At least 0.
      delta: In [0, 1). 0 asks for pure differential privacy.
      sampling_rate: The chance that a unit takes part in a round, independently of all else.
      unit: What the sensitivity bounds. It is only recorded, as `trusts` is.
      trusts: Who must behave for the guarantee to hold.
    """
    _check(mechanism, rounds, delta, sampling_rate, _MAX_ROUNDS)
    bounds = _bounds(mechanism, np.array([rounds], float), float(delta), float(sampling_rate))
    method = min(bounds, key=lambda name: bounds[name][0])
    epsilon = float(bounds[method][0])
    uncounted = NoiseParts.of(mechanism.noise).uncounted
    if 0 < epsilon < math.inf and uncounted:
        method += f"; not counted: {', '.join(uncounted)}"
    sampling = f"none assumed: every {unit} may take part in every round"
    if sampling_rate < 1:
        sampling = f"Poisson: each {unit} joins each round independently, with the chance "
        sampling += f"{sampling_rate:g}"
    neighbours = f"one {unit} is added or removed"
    return Guarantee(epsilon, float(delta), int(rounds), unit, neighbours, sampling, trusts, method)


def epsilon_by_round(
    mechanism: Mechanism, rounds: int, delta: float, sampling_rate: float = 1.0
) -> np.ndarray:
    """A valid ε after each of 1, ..., `rounds` rounds. It never falls, and ends at `account`'s."""
    _check(mechanism, rounds, delta, sampling_rate, _MAX_LISTED_ROUNDS)
    if rounds == 0:
        return np.zeros(0)
    counts = np.arange(1.0, min(rounds, _EXACT_ROUNDS) + 1)
    if rounds > _EXACT_ROUNDS:
        points = 2 + int(1000 * math.log(rounds / _EXACT_ROUNDS))
        counts = np.union1d(counts, np.geomspace(_EXACT_ROUNDS, rounds, points).round())
    bounds = _bounds(mechanism, counts, float(delta), float(sampling_rate))
    # What holds for a run holds for its first rounds.
    least = np.minimum.accumulate(np.min(list(bounds.values()), axis=0)[::-1])[::-1]
    return np.repeat(least, np.diff(counts, prepend=0).astype(int))


def _check(mechanism: Mechanism, rounds: int, delta: float, rate: float, max_rounds: int) -> None:
    check_mechanism(mechanism)
    checks.check_count("rounds", rounds, 0, max_rounds)
    checks.check_number("delta", delta, -math.inf)
    if not 0 <= delta < 1:
        raise ValueError(f"`delta` must lie in [0, 1), found {delta}.")
    checks.check_number("sampling_rate", rate, 0, 1)


def _bounds(
    mechanism: Mechanism, rounds: np.ndarray, delta: float, rate: float
) -> dict[str, np.ndarray]:
    """Each method's ε after each number of rounds. The first says why, should all be infinite."""
    if mechanism.largest_norm == 0 or rate == 0 or rounds[-1] == 0:
        return {"nothing that is released depends on the data": np.zeros(rounds.shape)}
    parts = NoiseParts.of(mechanism.noise)
    bounds = {f"no bound: {_obstacle(mechanism, parts, delta)}": np.full(rounds.shape, math.inf)}
    if mechanism.largest_norm < math.inf:
        with np.errstate(over="ignore", divide="ignore"):
            for method, epsilons in _candidates(mechanism, parts, rounds, delta, rate):
                bounds[method] = epsilons * (1 + _ROUNDING_MARGIN)
    return bounds


def _candidates(
    mechanism: Mechanism, parts: NoiseParts, rounds: np.ndarray, delta: float, rate: float
) -> Iterator[tuple[str, np.ndarray]]:
    norm, independent = mechanism.largest_norm, list(parts.independent.items())
    pure = min(_pure_epsilon(mechanism, independent), _isotropic_cauchy_epsilon(mechanism, parts))
    sampled = math.log1p(rate * math.expm1(pure)) if pure < 700 else pure
    yield "pure ε, added over rounds", rounds * sampled
    # Noise with memory carries a unit's part into later rounds, so sampling earns nothing there.
    whitened = "pure ε of the whitened noise, added over rounds, with no credit for sampling"
    yield whitened, rounds * _pure_epsilon(mechanism, parts.whitened)
    if delta == 0:
        return

    if (shift := _gaussian_shift(norm, independent + parts.whitened)) < math.inf:
        method = "the exact curve of Gaussian noise"
        if parts.counts_more_than_gaussian:
            method += " that hides no more than this noise"
        method += ", with no credit for sampling" * (rate < 1)
        yield method, gaussian.epsilons(shift, rounds, delta)

    moments = [
        renyi.pure_moments(pure),
        renyi.gaussian_moments(_gaussian_shift(norm, independent)),
        *(renyi.isotropic_moments(alpha, norm / c) for (alpha, _), c in parts.isotropic.items()),
    ]
    method = "Rényi divergences" + ", with the general bound for Poisson sampling" * (rate < 1)
    yield method, renyi.epsilons(np.min(moments, axis=0), rounds, delta, rate)

    if rate < 1 and parts.gaussian_std:
        method = "the privacy-loss distribution of the Gaussian noise, by dp-accounting"
        yield method, gaussian.sampled_epsilons(norm / parts.gaussian_std, rounds, delta, rate)


def _gaussian_shift(norm: float, laws: list[tuple[float, float]]) -> float:
    """The sensitivity in standard deviations of the equivalent Gaussians, whose variances add."""
    std = math.hypot(
        *(
            scale * (math.sqrt(2) if alpha == 2 else stable_bounds.gaussian_equivalent(alpha))
            for alpha, scale in laws
        )
    )
    return norm / std if norm < std * 1e100 else math.inf


def _pure_epsilon(mechanism: Mechanism, laws: list[tuple[float, float]]) -> float:
    bounds = float(mechanism.l1_sensitivity), mechanism.largest_norm, mechanism.entries
    epsilons = [stable_bounds.vector_epsilon(a, c, *bounds) for a, c in laws if a < 2]
    return min(epsilons, default=math.inf)


def _isotropic_cauchy_epsilon(mechanism: Mechanism, parts: NoiseParts) -> float:
    scale = parts.isotropic.get((1, False))
    if not scale or mechanism.entries is None:
        return math.inf
    return (mechanism.entries + 1) * math.asinh(mechanism.largest_norm / scale / 2)


def _obstacle(mechanism: Mechanism, parts: NoiseParts, delta: float) -> str:
    alphas = [*parts.independent, *(alpha for alpha, _ in parts.whitened)]
    if mechanism.largest_norm == math.inf:
        return "what one unit adds to the sum is unbounded"
    if not (alphas or parts.isotropic):
        unknown = ", ".join(parts.uncounted)
        return f"none is known for {unknown}" if unknown else "there is no noise"
    if not alphas and delta == 0:
        return "isotropic noise has a known pure ε only at α = 1, given `entries`"
    if not alphas and all(alpha < 1 for alpha, _ in parts.isotropic):
        return "none is known for isotropic noise with α below 1"
    if delta == 0 and min(alphas) == 2:
        return "Gaussian noise has no pure ε, so `delta` must be above 0"
    if delta == 0 and mechanism.entries is None and mechanism.l1_sensitivity == math.inf:
        return "a pure ε needs `l1_sensitivity` or `entries`"
    return "the noise is too weak for this sensitivity"
