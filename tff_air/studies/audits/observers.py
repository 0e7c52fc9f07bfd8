"""Who hears an aggregate, and through which channel."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tff_air import aggregators, learning, radio
from tff_air.privacy import Privacy, PrivateMeanFactory, accounting
from tff_air.radio import checks, printing
from tff_air.stack import federated
from tff_air.studies.audits.keys import rekeyed
from tff_air.studies.audits.laws import amplified

# A Gaussian turn this wide is uniform on the circle to within e⁻⁵⁰.
_UNIFORM_PHASE_RADIANS = 10.0


@dataclasses.dataclass(frozen=True)
class Observer:
    """Somebody who gets one round's mean of the gradients.

    Attributes:
      channel: From the devices to the observer.
      aggregator: Makes a mean factory, weighted or not, from the channel and a seed.
      privacy: Use this preset's `PrivateMeanFactory` instead. The observer sees what it releases.
    """

    channel: radio.Channel
    _: dataclasses.KW_ONLY
    aggregator: Callable[[radio.Channel, int], Any] = aggregators.OverTheAirMeanFactory
    privacy: Privacy | None = None

    def __post_init__(self) -> None:
        self.factory(cohort=1)  # A mismatch shows before any long work.

    __repr__ = printing.changed_fields

    def factory(self, cohort: int) -> Any:
        if self.privacy:
            return PrivateMeanFactory(self.channel, self.privacy, cohort, seed=0)
        return self.aggregator(self.channel, 0)


def eavesdropper(channel: radio.Channel, loss_db: float = 10.0) -> Observer:
    """Hears the paper's scheme more faintly than the server, and with phases that nobody aligns."""
    if channel.subcarriers > 1:
        raise ValueError(f"An eavesdropper is modelled on one subcarrier, found {channel}.")
    fainter = _noisier(channel, loss_db)
    return Observer(dataclasses.replace(fainter, phase_error_radians=_UNIFORM_PHASE_RADIANS))


def usual_observers(
    channel: radio.Channel,
    eavesdropper_loss_db: float = 10.0,
    extra_noise_db: float = 20.0,
    epsilon: float = 8.0,
    delta: float = 1e-5,
) -> dict[str, Observer]:
    """The server at three levels of noise, an eavesdropper, and one round of a private preset."""
    quiet = dataclasses.replace(_with_snr(channel, math.inf), interference=None)
    preset = Privacy.gaussian(epsilon, delta, rounds=1) if delta else Privacy.pure(epsilon, 1)
    return {
        "server, no noise": Observer(quiet),
        "server": Observer(channel),
        f"eavesdropper, {eavesdropper_loss_db:+g} dB noise": eavesdropper(
            channel, eavesdropper_loss_db
        ),
        f"server, {extra_noise_db:+g} dB noise": Observer(_noisier(channel, extra_noise_db)),
        f"private, ε = {accounting.rounded_up(epsilon, 6)}": Observer(channel, privacy=preset),
    }


def _noisier(channel: radio.Channel, db: float) -> radio.Channel:
    checks.check_number("the extra noise in dB", db, -100, 100)
    gain = 10 ** (db / 20)
    if budget := channel.budget:
        gain *= budget.interference_gain
        channel = _with_snr(channel, budget.reference_snr_db - db)
    return dataclasses.replace(channel, interference=amplified(channel.interference, gain))


def _with_snr(channel: radio.Channel, snr_db: float) -> radio.Channel:
    budget = channel.budget and dataclasses.replace(
        channel.budget, snr_db=snr_db, noise_dbm=None, noise_figure_db=None
    )
    return dataclasses.replace(channel, budget=budget)


class Listener:
    """Runs an observer's aggregator, which is built again only where it depends on the cohort."""

    def __init__(self, observer: Observer, entries: int, most: int) -> None:
        self._observer, self._most = observer, most
        self._value_type = federated.TensorType(np.float32, [entries])
        self._built: dict[int, tuple[Any, bool]] = {}

    def __call__(self, sent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cohort = len(sent) if self._observer.privacy else self._most
        if cohort not in self._built:
            factory = self._observer.factory(cohort)
            is_weighted = isinstance(factory, tff.aggregators.WeightedAggregationFactory)
            types = [self._value_type] + [federated.TensorType(np.float32)] * is_weighted
            process = learning.build_with_devices(lambda: factory.create(*types), self._most)
            self._built[cohort] = process, is_weighted
        process, is_weighted = self._built[cohort]
        weights = [np.ones(len(sent), np.float32)] * is_weighted
        state = rekeyed(process.initialize(), rng)
        return process.next(state, sent, *weights, np.arange(len(sent))).result
