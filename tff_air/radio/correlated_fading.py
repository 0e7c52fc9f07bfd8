"""Fading that is correlated across subcarriers, or across rounds."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from tff_air.radio import checks, randomness, signals
from tff_air.radio.fading import Fading, Rayleigh, Rician

_MAX_ECHOES = 2**26


@dataclasses.dataclass(frozen=True)
class Multipath(Rayleigh):
    """Rayleigh echoes one sample apart: subcarrier m of M has the gain Σₗ gₗ exp(−2πi ml/M).

    Attributes:
      taps: The number of echoes. 1 is flat fading, and more make neighbours less alike.
      decay_db: How much weaker each echo is than the one before.
      unit_power: As for `Rayleigh`.
    """

    taps: int = 8
    decay_db: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_count("taps", self.taps, maximum=4096)
        checks.check_number("decay_db", self.decay_db, 0)

    def draw(
        self, state: Any, devices: tf.Tensor, shape: Sequence[int], seed: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        rows, subcarriers, paths = shape
        if (size := self.taps * max(rows * paths, subcarriers)) > _MAX_ECHOES:
            raise ValueError(
                f"{self} on {rows:,} rows and {subcarriers:,} subcarriers takes {size:,} gains, "
                f"and the limit is {_MAX_ECHOES:,}."
            )
        profile = 10 ** (-self.decay_db * np.arange(self.taps) / 10)
        turns = np.outer(np.arange(self.taps), np.arange(subcarriers)) / subcarriers
        response = np.sqrt(profile / profile.sum())[:, None] * np.exp(-2j * math.pi * turns)
        echoes = randomness.sample_complex_normal([rows * paths, self.taps], seed)
        gains = echoes @ signals.to_complex(signals.as_pair(response))
        return tf.transpose(tf.reshape(gains, [rows, paths, subcarriers]), [0, 2, 1]), state


@dataclasses.dataclass(frozen=True)
class GaussMarkov(Fading):
    """Each device's scattered gain follows hₜ = ρ hₜ₋₁ + √(1 − ρ²) zₜ, heard or not.

    Attributes:
      correlation: ρ, from −1 to 1. At 1 the gains never change.
      scatter: The law of z: `Rayleigh()`, or `Multipath(...)` to correlate subcarriers too.
      k_factor: The power of a direct path that never changes, over the scattered power.
    """

    correlation: float = 0.9
    scatter: Rayleigh = dataclasses.field(default_factory=Rayleigh)
    k_factor: float = 0.0

    def __post_init__(self) -> None:
        checks.check_number("correlation", self.correlation, -1, 1)
        checks.check_part("scatter", self.scatter, Rayleigh, "Multipath(8)", optional=False)
        checks.check_number("k_factor", self.k_factor, 0)

    @classmethod
    def from_doppler(cls, doppler_hz: float, round_seconds: float, **others: Any) -> "GaussMarkov":
        """With Jakes's correlation between one round and the next, J₀(2π f T)."""
        checks.check_number("doppler_hz", doppler_hz, 0)
        checks.check_number("round_seconds", round_seconds, 0)
        return cls(float(special.j0(2 * math.pi * doppler_hz * round_seconds)), **others)

    @property
    def _marginal(self) -> Fading:
        unit_power = self.scatter.unit_power
        return Rician(self.k_factor, unit_power=unit_power) if self.k_factor else self.scatter

    @property
    def power(self) -> float:
        return self._marginal.power

    @property
    def has_memory(self) -> bool:
        return True

    def sample(self, shape: randomness.Shape, seed: randomness.Seed) -> tf.Tensor:
        return self._marginal.sample(shape, seed)

    def estimated_powers(self, estimation_error: float) -> np.ndarray:
        return self._marginal.estimated_powers(estimation_error)

    def initialize(self, shape: Sequence[int], seed: tf.Tensor) -> Any:
        scatter_seed, direct_seed = tf.unstack(randomness.split_seed(seed, 2))
        num_devices, _, paths = shape
        return collections.OrderedDict(
            scattered=self._innovation(shape, scatter_seed),
            direct_turns=randomness.sample_uniform([num_devices, 1, paths], direct_seed),
        )

    def draw(
        self, state: Any, devices: tf.Tensor, shape: Sequence[int], seed: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        before, rho, k = state["scattered"], float(self.correlation), float(self.k_factor)
        fresh = self._innovation(before.shape[1:].as_list(), seed)
        scattered = rho * before + math.sqrt(1 - rho**2) * fresh
        phases = tf.gather(state["direct_turns"], devices) * (2 * math.pi)
        gains = signals.to_complex(tf.gather(scattered, devices, axis=1) * math.sqrt(1 / (1 + k)))
        gains += randomness.from_polar(math.sqrt(k / (1 + k)), phases)
        return gains, collections.OrderedDict(state, scattered=scattered)

    def _innovation(self, shape: Sequence[int], seed: tf.Tensor) -> tf.Tensor:
        return signals.as_pair(self.scatter.draw((), tf.range(shape[0]), shape, seed)[0])
