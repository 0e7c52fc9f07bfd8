"""From a budget of privacy to the noise, or the transmit power, that meets it."""

import math
from collections.abc import Callable

from scipy import optimize

from tff_air import radio
from tff_air.privacy import accounting
from tff_air.privacy.mechanism import Mechanism
from tff_air.radio import checks

_TOLERANCE = 5e-4
# The search covers x from e^−this to e^this, which is about 10^±55.
_LOG_REACH = 127


def calibrate(
    mechanism_at: Callable[[float], Mechanism],
    epsilon: float,
    delta: float,
    rounds: int,
    sampling_rate: float = 1.0,
) -> float:
    """The least x ≥ 0 at which `mechanism_at(x)` meets the budget, to 0.1% on the safe side.

    Args:
      mechanism_at: A family that gets more private as x grows. It is also called at 0.
      epsilon: The most that all rounds together may spend.
      delta: As for `account`, like `rounds` and `sampling_rate`.

    Raises:
      ValueError: If no x meets the budget.
    """
    checks.check_number("epsilon", epsilon, 0, include_low=False)
    tried: dict[float, accounting.Guarantee] = {}

    def excess(log_x: float) -> float:
        """Nearly linear in ln x, finite, and negative just where the budget is met."""
        if log_x not in tried:
            mechanism = mechanism_at(math.exp(log_x))
            tried[log_x] = accounting.account(mechanism, rounds, delta, sampling_rate)
        spent = tried[log_x].epsilon
        size = abs(math.log(min(max(spent / epsilon, 1e-9), 1e9))) + 1e-12
        return -size if spent <= epsilon else size

    if excess(-math.inf) < 0:
        return 0.0
    step = 1.0 if excess(0.0) > 0 else -1.0
    near, far = 0.0, step
    while excess(near) * excess(far) > 0:
        if far >= _LOG_REACH:
            raise ValueError(
                f"Nothing meets ε = {epsilon:g} at δ = {delta:g} over {rounds:,} rounds. The "
                f"most private setting has ε = {accounting.rounded_up(tried[far].epsilon)} "
                f"({tried[far].method})."
            )
        if far <= -_LOG_REACH:
            return math.exp(far)
        near, far = far, 2 * far + step
    optimize.brentq(excess, near, far, xtol=_TOLERANCE)
    return math.exp(min(log_x for log_x, found in tried.items() if found.epsilon <= epsilon))


def calibrate_noise(
    alpha: float,
    epsilon: float,
    delta: float,
    rounds: int,
    sampling_rate: float = 1.0,
    *,
    l2_sensitivity: float = 1.0,
    l1_sensitivity: float = math.inf,
    entries: int | None = None,
    present: radio.Interference | None = None,
) -> float:
    """The least scale of `radio.StableNoise(alpha, scale)` that meets the budget.

    At α = 2 the standard deviation is √2 times the scale. `present` is noise that is there anyway,
    such as the channel's: only what it does not supply is added. The other arguments are those of
    `calibrate` and `Mechanism`.
    """
    checks.check_part("present", present, radio.Interference, "StableNoise(1.5, 0.1)")

    def mechanism_at(scale: float) -> Mechanism:
        added = radio.StableNoise(alpha, scale)
        noise = added if present is None else present + added
        return Mechanism(noise, l2_sensitivity, l1_sensitivity, entries)

    return calibrate(mechanism_at, epsilon, delta, rounds, sampling_rate)
