"""One client's radio link, at the level of complex symbols."""

import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from tff_air.radio import checks, randomness
from tff_air.radio.digital import words
from tff_air.radio.digital.constellation import as_symbols
from tff_air.radio.fading import Fading, Rayleigh
from tff_air.radio.interference import Interference

_LOWEST_SNR_DB = -300


class Reception(NamedTuple):
    """What the receiver hears, and the gains that it knows. Both are complex64."""

    received: tf.Tensor
    gains: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Link:
    """The receiver hears y = √g · h · s + n + ξ for a symbol s, and knows √g · h.

    g is the client's power gain, h the fade, n thermal noise and ξ interference.

    Attributes:
      snr_db: The mean received Es/N₀ at g = 1. It sets n alone, and `math.inf` is no noise.
      fading: The law of |h|, which is scaled to unit power. The phase is uniform. `None` is h = 1.
      interference: A memoryless law of each real component of ξ, in units where the mean received
        power at g = 1 is 1. `None` is no interference.
      varies: Whether g differs from 1, through path loss, shadowing or a slow fade.
    """

    snr_db: float
    fading: Fading | None = dataclasses.field(default_factory=Rayleigh)
    interference: Interference | None = None
    varies: bool = False

    def __post_init__(self) -> None:
        checks.check_scalar("snr_db", self.snr_db)
        if self.snr_db != math.inf:
            checks.check_range("snr_db", self.snr_db, _LOWEST_SNR_DB)
        checks.check_part("fading", self.fading, Fading, "Rayleigh()")
        checks.check_part("interference", self.interference, Interference, "StableNoise(1.5, 0.1)")
        for law in self.fading, self.interference:
            if law is not None and law.has_memory:
                raise ValueError(f"A digital link needs laws without memory, found {law!r}.")
        check_switch("varies", self.varies)

    @property
    def noise_amplitude(self) -> float:
        """√N₀."""
        return 10 ** (-float(self.snr_db) / 20)

    def transmit(
        self,
        symbols: tf.Tensor,
        seed: randomness.Seed,
        power_gain: float | tf.Tensor = 1.0,
        coherence_symbols: int = 1,
    ) -> Reception:
        """Sends complex64 symbols in row-major order, with one fade for each block of them."""
        symbols = as_symbols(symbols)
        shape = symbols.shape.as_list()
        fading_seed, noise_seed = tf.unstack(randomness.split_seed(seed, 2))
        fades = self.draw_fades(shape, fading_seed, coherence_symbols)
        noise = self.draw_noise(shape, noise_seed)
        amplitude = tf.sqrt(tf.cast(power_gain, tf.float32))
        a, b = tf.math.real(fades) * amplitude, tf.math.imag(fades) * amplitude
        i, q = tf.math.real(symbols), tf.math.imag(symbols)
        received = a * i - b * q + tf.math.real(noise), a * q + b * i + tf.math.imag(noise)
        return Reception(tf.complex(*received), tf.complex(a, b))

    def draw_fades(
        self, shape: list[int], seed: randomness.Seed, coherence_symbols: int = 1
    ) -> tf.Tensor:
        """Complex64 h for each symbol, constant over a block."""
        amplitude_seed, phase_seed = tf.unstack(randomness.split_seed(seed, 2))
        amplitudes = self.draw_amplitudes(shape, amplitude_seed, coherence_symbols)
        if self.fading is None:
            return tf.complex(amplitudes, tf.zeros(shape))
        phases = words.random_word(_blocks(shape, coherence_symbols), phase_seed)
        cosine, sine = words.phasor(_held(phases, shape, coherence_symbols))
        return tf.complex(amplitudes * cosine, amplitudes * sine)

    def draw_amplitudes(
        self, shape: list[int], seed: randomness.Seed, coherence_symbols: int = 1
    ) -> tf.Tensor:
        """Float32 |h| for each symbol, constant over a block."""
        checks.check_count("coherence_symbols", coherence_symbols)
        if self.fading is None:
            return tf.ones(shape)
        gains = self.fading.checked_sample(
            _blocks(shape, coherence_symbols), randomness.as_seed(seed)
        )
        return _held(gains * self.fading.power**-0.5, shape, coherence_symbols)

    def draw_noise(self, shape: list[int], seed: randomness.Seed) -> tf.Tensor:
        """Complex64 n + ξ."""
        thermal_seed, interference_seed = tf.unstack(randomness.split_seed(seed, 2))
        i, q = _thermal_noise(tuple(shape), thermal_seed, tf.constant(self.noise_amplitude))
        if self.interference is not None:
            samples = self.interference.sample([2 * math.prod(shape)], interference_seed)
            pairs = tf.reshape(randomness.stored(samples), [*shape, 2])
            i, q = i + pairs[..., 0], q + pairs[..., 1]
        return tf.complex(i, q)


def check_switch(name: str, value: bool) -> None:
    if value not in (True, False):
        raise TypeError(f"`{name}` must be True or False, found {value!r}.")


def _blocks(shape: list[int], coherence_symbols: int) -> tuple[int, ...]:
    """The shape in which to draw one number for each block."""
    return tuple(shape) if coherence_symbols == 1 else (-(-math.prod(shape) // coherence_symbols),)


def _held(draws: tf.Tensor, shape: list[int], coherence_symbols: int) -> tf.Tensor:
    """Repeats each block's draw for all its symbols."""
    if coherence_symbols == 1:
        return randomness.stored(draws)
    size = math.prod(shape)
    repeated = tf.tile(randomness.stored(draws)[:, None], [1, min(coherence_symbols, size)])
    return tf.reshape(tf.reshape(randomness.stored(repeated), [-1])[:size], shape)


@randomness.kernel
def _thermal_noise(
    shape: tuple[int, ...], seed: tf.Tensor, amplitude: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    radius_word, phase_word, _, _ = words.draw(shape, seed)
    radius = amplitude * words.gaussian_radius(radius_word)
    return tuple(radius * part for part in words.phasor(phase_word))
