"""Works out a private run's noise, power and guarantee from the channel that it really has."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from tff_air import radio
from tff_air.privacy import accounting, calibration
from tff_air.privacy.bounded_sum import noise_scales
from tff_air.privacy.mechanism import Mechanism
from tff_air.privacy.sampling import PoissonSampling
from tff_air.privacy.settings import Privacy
from tff_air.radio import checks, signals

_NEIGHBOURS = "one client sends its updates, or stays silent throughout"
_TRUSTS_DEVICES = "the devices, to clip and to know their gains"
_TRUSTS_CHANNEL = "the channel's noise, to be as configured and unknown to the adversary"


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """How `privacy` is met on a channel, for updates of some size. Make one with `Plan.meeting`.

    Attributes:
      privacy, channel, sampling: As for `PrivateMeanFactory`.
      entries: The size of an update.
      noise_multiplier: The noise that the server adds, as in `Privacy`.
      power_fraction: The share of the link budget's power that is used.
      is_simulation: Whether a known seed gives the noise away.
    """

    privacy: Privacy
    channel: radio.Channel
    sampling: PoissonSampling | float
    entries: int
    noise_multiplier: float = 0.0
    power_fraction: float = 1.0
    is_simulation: bool = False

    @classmethod
    def meeting(
        cls,
        privacy: Privacy,
        channel: radio.Channel,
        sampling: PoissonSampling | float,
        entries: int,
        *,
        is_simulation: bool = False,
    ) -> "Plan":
        """The plan with the least added noise, or the most power, that stays within the budget."""
        checks.check_count("entries", entries, maximum=2**62)
        check_setting(privacy, channel, sampling)
        given = privacy.noise_multiplier
        bare = cls(privacy, channel, sampling, entries, given or 0.0, 1.0, is_simulation)
        if privacy.epsilon is None:
            return bare
        if given is not None:
            if not bare.guarantee.epsilon <= privacy.epsilon:
                spent = accounting.rounded_up(bare.guarantee.epsilon)
                raise ValueError(
                    f"A noise multiplier of {given:g} would spend ε = {spent} "
                    f"in {privacy.rounds:,} rounds, and the budget is {privacy.epsilon:g}."
                )
            return bare

        def plan_at(x: float) -> Plan:
            if privacy.lower_power:
                return dataclasses.replace(bare, power_fraction=(1 + x) ** -2)
            return dataclasses.replace(bare, noise_multiplier=x)

        return plan_at(
            calibration.calibrate(
                lambda x: plan_at(x).mechanism, privacy.epsilon, **bare._terms(True)
            )
        )

    @functools.cached_property
    def divisor(self) -> float:
        """The expected number of devices that are heard. It never depends on who really was."""
        sampling = self.sampling
        expected = sampling.expected_clients if isinstance(sampling, PoissonSampling) else sampling
        control = radio.FixedLevel(threshold=self.privacy.inversion_threshold)
        return (expected or 0) * control.heard_fraction(self.channel)

    @functools.cached_property
    def control(self) -> radio.FixedLevel:
        """Its bound is that of one client's part in the mean, with any clipping count."""
        privacy, adaptive = self.privacy, self.privacy.adaptive_clipping
        update_share = (1 - adaptive.count_share) ** (1 / privacy.norm) if adaptive else 1
        bound = privacy.clip_norm / (self.divisor * update_share)
        return radio.FixedLevel(bound, privacy.inversion_threshold, self.power_fraction)

    @property
    def added_noise(self) -> radio.StableNoise:
        """What the server adds to each entry of the mean, at the first clip norm."""
        scale = self.noise_multiplier * self.control.update_bound / math.sqrt(2)
        return radio.StableNoise(self.privacy.alpha or _channel_alpha(self.channel), scale)

    @property
    def power_watts(self) -> float | None:
        """The reference device's mean transmit power for an update at the bound."""
        budget = self.channel.budget
        return budget.power_watts * self.power_fraction if budget else None

    @property
    def is_free(self) -> bool:
        """Whether the channel's noise at full power is all that is needed."""
        is_private = math.isfinite(self.guarantee.epsilon)
        return is_private and self.noise_multiplier == 0 and self.power_fraction == 1

    @functools.cached_property
    def mechanism(self) -> Mechanism:
        """One round, as the accountant sees it."""
        return self._mechanism(with_added_noise=True)

    @functools.cached_property
    def guarantee(self) -> accounting.Guarantee:
        """For all the rounds, against anybody who sees the results and the models."""
        duties = ["add its noise"] * (self.noise_multiplier > 0)
        duties += ["keep the cohorts secret"] * (self._rate < 1)
        trusts = [_TRUSTS_DEVICES, *[_TRUSTS_CHANNEL] * self.privacy.trust_channel]
        trusts += [f"the server, to {' and to '.join(duties)}"] * bool(duties)
        return self._account(self.mechanism, True, trusts)

    @functools.cached_property
    def against_receiver(self) -> accounting.Guarantee:
        """Against an honest but curious receiver, which knows the cohorts and its own noise."""
        mechanism = self._mechanism(with_added_noise=False)
        return self._account(mechanism, False, [_TRUSTS_DEVICES, _TRUSTS_CHANNEL])

    @functools.cached_property
    def epsilons(self) -> np.ndarray:
        """The ε that is spent after each round."""
        return accounting.epsilon_by_round(self.mechanism, **self._terms(True))

    def summary(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.guarantee),
            "is_simulation": self.is_simulation,
            "epsilon_against_receiver": self.against_receiver.epsilon,
            "noise_multiplier": self.noise_multiplier,
            "added_alpha": self.added_noise.alpha,
            "power_fraction": self.power_fraction,
            "power_watts": self.power_watts,
            "is_free": self.is_free,
        }

    def __repr__(self) -> str:
        if self.is_free:
            means = "Privacy is free: the channel's noise at full power is enough."
        elif self.power_fraction < 1:
            means = f"Devices turn down to {self.power_watts:.3g} W, {self.power_fraction:.3g} "
            means += "of full power."
        else:
            means = f"The server adds noise with α = {self.added_noise.alpha:g} and a multiplier "
            means += f"of {self.noise_multiplier:.4g}."
        lines = [str(self.guarantee), means]
        exposed = accounting.rounded_up(self.against_receiver.epsilon)
        lines.append(f"Against the receiver itself, ε = {exposed}.")
        if self.is_simulation:
            lines.append("This is a simulation: its seed gives the noise away.")
        return "\n".join(lines)

    @property
    def _rate(self) -> float:
        return self.sampling.rate if isinstance(self.sampling, PoissonSampling) else 1.0

    def _terms(self, hides_cohorts: bool) -> dict[str, Any]:
        rate = self._rate if hides_cohorts else 1.0
        return {"rounds": self.privacy.rounds, "delta": self.privacy.delta, "sampling_rate": rate}

    def _account(self, mechanism: Any, hides_cohorts: bool, trusts: list[str]) -> Any:
        found = accounting.account(
            mechanism, **self._terms(hides_cohorts), trusts="; ".join(trusts)
        )
        return dataclasses.replace(found, neighbours=_NEIGHBOURS)

    def _mechanism(self, with_added_noise: bool) -> Mechanism:
        """In the units of the interference, since not every law can be rescaled."""
        channel, entries = self.channel, self.entries + bool(self.privacy.adaptive_clipping)
        uses = signals.Grid([[entries]], channel.subcarriers).channel_uses
        thermal_scale, unit = noise_scales(channel, self.control, uses)
        laws: list[radio.Interference] = []
        if self.privacy.trust_channel:
            laws += [channel.interference] if channel.interference else []
            laws += [radio.StableNoise(2, thermal_scale / unit)] if thermal_scale else []
        if with_added_noise and self.noise_multiplier:
            laws.append(radio.StableNoise(self.added_noise.alpha, self.added_noise.scale / unit))
        l2_sensitivity, l1_sensitivity = self.control.update_bound / unit, math.inf
        if self.privacy.norm == 1:
            # A phase error turns pairs of entries, which keeps their L2 norm only.
            l1_sensitivity = l2_sensitivity * (math.sqrt(2) if channel.phase_error_radians else 1)
        noise = sum(laws[1:], laws[0]) if laws else None
        return Mechanism(noise, l2_sensitivity, l1_sensitivity, 2 * uses)


def check_setting(privacy: Privacy, channel: radio.Channel, sampling: Any) -> None:
    """Refuses what has no valid ε, whatever the size of the updates."""
    if not isinstance(privacy, Privacy):
        raise TypeError(f"`privacy` must be a `privacy.Privacy`, found {privacy!r}.")
    checks.check_part("channel", channel, radio.Channel, "Channel()", optional=False)
    if not isinstance(sampling, PoissonSampling):
        checks.check_number("sampling", sampling, 0, include_low=False)
    radio.FixedLevel(threshold=privacy.inversion_threshold).check(channel)
    if privacy.lower_power and channel.budget is None:
        raise ValueError(
            "`lower_power` turns the transmit power down, so the channel needs a `budget`, such "
            "as `radio.LinkBudget(snr_db=10)`."
        )
    if privacy.alpha is None:
        _channel_alpha(channel)


def _channel_alpha(channel: radio.Channel) -> float:
    law = channel.interference
    parts = law.laws if isinstance(law, radio.CombinedNoise) else [law]
    alphas = [part.alpha for part in parts if isinstance(part, radio.StableNoise)]
    if not alphas:
        raise ValueError(
            "The channel has no `radio.StableNoise` whose tail index the added noise could take, "
            f"found {law}. Give `alpha`."
        )
    return min(alphas)
