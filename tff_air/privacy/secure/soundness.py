"""Refuses, before any round, a modular uplink that would give wrong sums or hardly any.

It draws trial rounds of the real channel and power control, and works out each one's chance of
failing from its noise, its interference and what inversion leaves of the gains.
"""

import bisect
import math

import numpy as np
import tensorflow as tf
from scipy import special

from tff_air.privacy.secure.sharing import Sharing
from tff_air.radio import modular, randomness
from tff_air.radio.channel import Paths, Realization
from tff_air.radio.power_control import TruncatedInversion

# The shares of rounds that may be lost, and that may hold an undetected error.
MAX_LOST_TO_ERRORS, MAX_LOST_TO_DROPOUTS, MAX_UNDETECTED = 0.05, 0.5, 1e-9
_TRIAL_ROWS, _MOST_TRIALS = 2**16, 256
_INTERFERENCE_SAMPLES = 2**21
_MOST_DB = 200
_CAUSES = ("thermal", "inversion", "interference")


class UnsoundUplinkError(ValueError):
    """Settings that would give wrong sums, or hardly any. `allow_unsound` lets them through."""


def check(link: modular.ModularLink, sharing: Sharing, devices: int) -> None:
    """Raises an `UnsoundUplinkError` with the reason, and with what would work."""
    scheme, channel = link.scheme, link.channel
    if devices < sharing.required_survivors:
        raise UnsoundUplinkError(
            f"No masked sum over fewer than {sharing.required_survivors} devices "
            f"(`min_survivors`) is released, so with {devices} every round would be abandoned. "
            "Use more devices."
        )
    if not scheme.inverts:
        raise UnsoundUplinkError(
            "Masks cancel only if all devices arrive with the same gain, and under "
            f"{scheme.control} they do not. Use `radio.TruncatedInversion()` or "
            "`radio.ChannelInversion()`."
        )
    is_steady = not channel.cell and (
        isinstance(scheme.control, TruncatedInversion) or not channel.fading
    )
    if not scheme.checksum and (channel.interference or not link.is_exact or not is_steady):
        raise UnsoundUplinkError(
            "Interference, imperfect inversion or a level that varies between rounds can spoil "
            "the rounding at any SNR, and one wrong digit makes an entry garbage. Without a "
            "checksum nobody would know: keep `checksum=True`."
        )
    forecast = Forecast(link, sharing, devices)
    if forecast.lost_to_dropouts > MAX_LOST_TO_DROPOUTS:
        raise UnsoundUplinkError(
            f"{forecast.dropouts:.0%} of {devices:,} devices would drop out, and about "
            f"{forecast.lost_to_dropouts:.0%} of rounds would be abandoned under {sharing}. Lower "
            "the inversion's threshold, `dropout_probability` or the sharing's demands, or take "
            "more devices or neighbours."
        )
    limit = MAX_LOST_TO_ERRORS if scheme.checksum else MAX_UNDETECTED
    if (failures := forecast.failures()) > limit:
        outcome = "hold a wrong entry, unnoticed without a `checksum`"
        if scheme.checksum:
            outcome = f"be abandoned after {scheme.max_transmissions} transmissions"
        raise UnsoundUplinkError(
            f"About {100 * failures:.3g}% of the modular uplink's rounds would {outcome}. "
            + _advice(link, forecast, devices, limit)
        )


class Forecast:
    """Trial rounds with all of `devices` scheduled.

    Attributes:
      dropouts: The share of devices that do not transmit.
      lost_to_dropouts: The share of rounds that too few survive.
    """

    def __init__(self, link: modular.ModularLink, sharing: Sharing, devices: int) -> None:
        self._link = link
        *channel_seeds, dropout_seed, self._seed = tf.unstack(randomness.split_seed([0, 0], 4))
        shape = [devices, min(_TRIAL_ROWS // devices, _MOST_TRIALS)]
        plan = link.plan(self._draw(shape, *channel_seeds), tf.ones(shape, tf.bool), dropout_seed)
        sends = plan.sends.numpy()
        self.dropouts = 1 - sends.mean()
        self.lost_to_dropouts = 1 - np.mean(
            sharing.is_recoverable(plan.sends, tf.constant(devices))
        )
        self._noise_gains = plan.noise_gain.numpy().astype(np.float64)
        # Masked digits are uniform, so each gain's error adds noise, whatever the values are.
        squared_errors = np.sum(np.abs(plan.gains.numpy() - sends) ** 2, 0, dtype=np.float64)
        self._distortions = squared_errors * link.code.digit_variance
        self._histograms: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        if law := link.channel.interference:
            samples = law.sample([_INTERFERENCE_SAMPLES], self._seed, tf.float32).numpy()
            assert link.channel.budget is not None
            self._samples = samples.astype(np.float64) * link.channel.budget.interference_gain

    def failures(self, **weaker_db: float) -> float:
        """The share of rounds in which a block stays damaged, with some causes made weaker."""
        thermal, inversion, interference = (10 ** (-weaker_db.get(n, 0) / 20) for n in _CAUSES)
        link = self._link
        deviations = self._noise_gains * (link.thermal_deviation * thermal)
        copies = link.spreading(tf.constant(deviations)).numpy()
        deviations = np.sqrt(deviations**2 / copies + self._distortions * inversion**2 + 1e-30)
        wrong = np.empty_like(deviations)
        for count in np.unique(copies):
            sizes, shares = self._interference(int(count))
            chosen = copies == count
            offsets = np.outer(self._noise_gains[chosen] * interference, sizes)
            beyond = [special.ndtr((s * offsets - 0.5) / deviations[chosen, None]) for s in (1, -1)]
            wrong[chosen] = sum(beyond) @ shares
        damaged = _any_of(link.code.symbols, wrong)
        transmissions = link.scheme.max_transmissions if link.scheme.checksum else 1
        return float(np.mean(_any_of(link.blocks, damaged**transmissions)))

    def _interference(self, copies: int) -> tuple[np.ndarray, np.ndarray]:
        """The sizes of the interference's mean over so many copies, and their probabilities."""
        if self._link.channel.interference is None:
            return np.zeros(1), np.ones(1)
        if copies not in self._histograms:
            usable = self._samples[: len(self._samples) // copies * copies]
            sizes = np.abs(usable.reshape(copies, -1).mean(0)).clip(1e-30, 1e30)
            steps = np.rint(np.log2(sizes) * 16).astype(np.int64)
            counts = np.bincount(steps - steps.min())
            (seen,) = counts.nonzero()
            self._histograms[copies] = 2 ** ((seen + steps.min()) / 16), counts[seen] / len(sizes)
        return self._histograms[copies]

    def _draw(self, shape: list[int], first_seed: tf.Tensor, seed: tf.Tensor) -> Realization:
        """Independent devices for each trial, with the trials along the axis of subcarriers."""
        channel, population = self._link.channel, _TRIAL_ROWS
        if channel.cell and channel.cell.distances_m:
            population = len(channel.cell.distances_m)
        state = channel.initialize(population, first_seed)
        drawn, _ = channel.draw(state, tf.range(_TRIAL_ROWS) % population, seed)

        def by_trial(rows: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows[: shape[0] * shape[1]], shape[::-1]))

        true, known = (Paths(by_trial(each.direct)[:, :, None]) for each in drawn[:2])
        return Realization(true, known, by_trial(drawn.mean_powers))


def _any_of(count: int, probability: np.ndarray) -> np.ndarray:
    return -np.expm1(count * np.log1p(-np.minimum(probability, 1 - 1e-16)))


def _advice(link: modular.ModularLink, forecast: Forecast, devices: int, limit: float) -> str:
    channel = link.channel

    def needed_db(*causes: str) -> int | None:
        """The least by which these causes must be weaker together, if that can be enough."""

        def works(db: int) -> bool:
            # With room to spare, since the changed channel's trials differ a little.
            return forecast.failures(**dict.fromkeys(causes, db)) <= limit / 2

        db = bisect.bisect_left(range(_MOST_DB), True, key=works)
        return db if db < _MOST_DB else None

    def remedy(cause: str, db: int) -> str:
        assert channel.budget is not None
        if cause == "thermal":
            return f"an SNR of {math.ceil(channel.budget.reference_snr_db + db)} dB"
        if cause == "interference":
            return f"interference of {10 ** (-db / 20):.2g} times the scale"
        scales = {"estimation_error": 10 ** (-db / 10), "phase_error_radians": 10 ** (-db / 20)}
        return (
            " and ".join(
                f"`{name}={getattr(channel, name) * scale:.2g}`"
                for name, scale in scales.items()
                if getattr(channel, name)
            )
            + f" for these {devices:,} devices (`max_devices`)"
        )

    present = (link.thermal_deviation, not link.is_exact, channel.interference)
    causes = [cause for cause, is_present in zip(_CAUSES, present, strict=True) if is_present]
    options = [remedy(cause, db) for cause in causes if (db := needed_db(cause))]
    if not options and (db := needed_db(*causes)):
        options = [" and ".join(remedy(cause, db) for cause in causes)]
    others = "Or keep `checksum=True`."
    if link.scheme.checksum:
        others = (
            "Fewer `digit_bits`, fewer `block_entries` and more `max_transmissions` also help. So "
            "does more `spreading`, except against imperfect inversion and α ≤ 1."
        )
    return f"It would work with {', or with '.join(options)}. {others}" if options else others
