"""Stable interference that is correlated across rounds, and independent across entries."""

import collections
import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from tff_air.radio import checks, interference, randomness, stable
from tff_air.radio.interference import InterferenceWithMemory, State

# The long memory is a sum of traces that die away at these rates a round. The last never does.
_RATES = np.append(np.geomspace(1.5, 3e-6, 11), 0)
_HORIZON_ROUNDS = 100_000
# The rounds before the first are drawn in blocks, which start at these ages.
_BLOCK_STARTS = np.unique(np.geomspace(1, 30 * _HORIZON_ROUNDS, 48).round())


@dataclasses.dataclass(frozen=True)
class AutoregressiveNoise(InterferenceWithMemory):
    """AR(1) noise: ξₜ = ρ ξₜ₋₁ + (1 − |ρ|^α)^(1/α) zₜ, with z drawn from `StableNoise`.

    Every round, from the first, has the law of `StableNoise(alpha, scale)`.

    Attributes:
      alpha: The tail index, in (0, 2].
      scale: At least 0.
      correlation: ρ, in [−1, 1]. 0 is no memory, and 1 repeats the first round for ever.
    """

    alpha: float
    scale: float = 1.0
    correlation: float = 0.9

    def __post_init__(self) -> None:
        interference.check_stable_law(self.alpha, self.scale)
        checks.check_number("correlation", self.correlation, -1, 1)

    def initialize(self, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32) -> State:
        return stable.sample_stable([size], seed, self.alpha, self.scale, dtype)

    def draw(
        self, state: State, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32
    ) -> tuple[tf.Tensor, State]:
        alpha, correlation = float(self.alpha), float(self.correlation)
        share = (1 - abs(correlation) ** alpha) ** (1 / alpha)
        innovation = stable.sample_stable([size], seed, alpha, share * float(self.scale), dtype)
        samples = stable.saturate(correlation * state + innovation)
        return samples, samples


@dataclasses.dataclass(frozen=True)
class LongMemoryNoise(InterferenceWithMemory):
    """Fractional stable noise: the moving average ξₜ ∝ Σⱼ ((j + 1)^d − j^d) zₜ₋ⱼ, d = H − 1/α.

    The sum of n rounds has a scale that grows as n^H. Every round, from the first, has exactly the
    law of `StableNoise(alpha, scale)`. The weights are within 1% of these for 100,000 rounds back,
    and what is older acts as a fixed offset. The state holds 12 numbers for each entry.

    Attributes:
      alpha: The tail index, in (1, 2]. Heavier tails allow no long memory.
      scale: At least 0.
      hurst: H, in [1/α, 1). 1/α is no memory.
    """

    alpha: float
    scale: float = 1.0
    hurst: float = 0.8

    def __post_init__(self) -> None:
        interference.check_stable_law(self.alpha, self.scale)
        checks.check_number("hurst", self.hurst, -math.inf)
        if self.alpha <= 1:
            raise ValueError(
                f"Long memory needs `alpha` above 1, found {self.alpha}: sums of independent "
                "rounds already grow as n^(1/alpha). `AutoregressiveNoise` takes any `alpha`."
            )
        if not 1 / self.alpha <= self.hurst < 1:
            raise ValueError(
                f"`hurst` must lie in [1/alpha, 1) = [{1 / self.alpha:.6g}, 1), where 1/alpha is "
                f"no memory, found {self.hurst}."
            )

    def initialize(self, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32) -> State:
        _, past = _design_traces(float(self.alpha), float(self.hurst))
        # At scale 1 and α > 1 no draw comes near overflow, so the traces stay finite.
        innovations = stable.sample_stable([len(past), size], seed, self.alpha, dtype=dtype)
        return collections.OrderedDict(
            traces=tf.matmul(tf.constant(past.T, dtype), innovations),
            rounds=tf.zeros([], tf.float64),
            recent_mass=tf.ones([], tf.float64),
        )

    def draw(
        self, state: State, size: int, seed: randomness.Seed, dtype: tf.DType = tf.float32
    ) -> tuple[tf.Tensor, State]:
        alpha = float(self.alpha)
        gains, past = _design_traces(alpha, float(self.hurst))
        # One constant, since the runtime compiles anew for an array of zeros, as at H = 1/α.
        table = tf.constant(np.vstack([_RATES, gains, past]))
        rates, weights = table[0], table[1:]
        innovation = stable.sample_stable([size], seed, alpha, dtype=dtype)
        traces = state["traces"]
        unscaled = tf.add_n([innovation, *tf.unstack(traces)])

        # A sum of independent stable draws has scale^α = Σ weight^α, which is called its mass here.
        present = tf.reduce_sum(weights * tf.exp(-state["rounds"] * rates), 1)
        masses = tf.exp(alpha * tf.math.log(present))  # A power of exactly 2 would compile anew.
        mass = state["recent_mass"] + tf.reduce_sum(masses[1:])
        scale = stable.saturate(float(self.scale) * mass ** (-1 / alpha), dtype)

        # A trace's loss is applied as such: 1 − loss would round badly in float32.
        losses = tf.constant(-np.expm1(-_RATES)[:, None], dtype)
        change = tf.cast(weights[0], dtype)[:, None] * innovation - losses * traces
        return stable.saturate(scale * unscaled), collections.OrderedDict(
            traces=traces + change,
            rounds=state["rounds"] + 1,
            recent_mass=state["recent_mass"] + masses[0],
        )


@functools.lru_cache(maxsize=64)
def _design_traces(alpha: float, hurst: float) -> tuple[np.ndarray, np.ndarray]:
    """What a draw adds to each trace, and what each block of the past has left in each.

    A draw has the weight 1 in its own round, and Σ gain · exp(−rate · (j − 1)) after j rounds.
    """
    d = max(hurst - 1 / alpha, 0)

    def weights_over_d(ages: np.ndarray) -> np.ndarray:
        step = np.log1p(1 / ages)
        return ages**d * step * special.exprel(d * step)

    def decays(ages: np.ndarray) -> np.ndarray:
        return np.exp(-np.outer(ages - 1, _RATES))

    ages = np.unique(np.geomspace(1, _HORIZON_ROUNDS, 300).round())
    relative = decays(ages)[:, :-1] / weights_over_d(ages)[:, None]
    gains = d * np.append(optimize.nnls(relative, np.ones(len(ages)))[0], 0)

    lengths = np.diff(_BLOCK_STARTS)
    ages = np.sqrt(_BLOCK_STARTS[:-1] * (_BLOCK_STARTS[1:] - 1))
    blocks = lengths[:, None] ** (1 / alpha) * gains * decays(ages)

    # Near H = 1 most of the mass is older than any trace can hold. It goes into the lasting one.
    exponent = alpha * (1 - hurst)
    oldest_mass = d**alpha * _BLOCK_STARTS[-1] ** -exponent / exponent
    missed_mass = lengths @ (d * weights_over_d(ages)) ** alpha - np.sum(blocks.sum(1) ** alpha)
    offset = max(oldest_mass + missed_mass, 0) ** (1 / alpha) * (_RATES == 0)
    return gains, np.vstack([blocks, offset])
