"""One attempt at sending frames: CRC, code, symbols, link, soft detection, decoding, check."""

import functools
import zlib
from typing import NamedTuple

import numpy as np

from tff_air.radio import randomness
from tff_air.radio.digital import ldpc, soft_detection
from tff_air.radio.digital.constellation import Constellation
from tff_air.radio.digital.link import Link

CRC_BITS = 32
PAYLOAD_BITS = ldpc.MESSAGE_BITS - CRC_BITS
# Conditions are always drawn for this many frames, so that their kernels are compiled once.
BATCH = 128

# Spreads a fading block, and the weak positions of a label, over the code word.
_ORDER = np.random.RandomState(0).permutation(ldpc.CODE_BITS)
_CALIBRATION_SEED = (0, -1)


class Conditions(NamedTuple):
    """All that is random in one attempt, with a row for each frame."""

    scrambler: np.ndarray
    fades: np.ndarray
    noise: np.ndarray


class Attempt(NamedTuple):
    """For each frame: the decoded payload, whether its CRC holds, and its raw bit errors."""

    payloads: np.ndarray
    accepted: np.ndarray
    bit_errors: np.ndarray


class Codec:
    """The coded link, run eagerly. Each attempt at a frame starts a new fading block."""

    def __init__(self, link: Link, constellation: Constellation, coherence_symbols: int) -> None:
        self.link, self.constellation = link, constellation
        self.symbols = ldpc.CODE_BITS // constellation.bits_per_symbol
        self.block = min(coherence_symbols, self.symbols)

    def draw(self, seed: randomness.Seed) -> Conditions:
        """The conditions of `BATCH` frames."""
        with randomness.eagerly():
            scrambler_seed, fading_seed, noise_seed = randomness.split_seed(seed, 3).numpy()
            fades = self.link.draw_fades([BATCH, -(-self.symbols // self.block)], fading_seed)
            noise = self.link.draw_noise([BATCH, self.symbols], noise_seed)
        rng = np.random.default_rng(scrambler_seed.view(np.uint64))
        return Conditions(
            rng.integers(2, size=[BATCH, ldpc.CODE_BITS], dtype=bool),
            fades.numpy().astype(complex).repeat(self.block, axis=1)[:, : self.symbols],
            noise.numpy().astype(complex),
        )

    def attempt(
        self, payloads: np.ndarray, conditions: Conditions, power_gain: float | np.ndarray
    ) -> Attempt:
        """Sends at most `BATCH` payloads of 940 bools. `power_gain` may differ by frame."""
        scrambler, fades, noise = (each[: len(payloads)] for each in conditions)
        width = self.constellation.bits_per_symbol
        sent = ldpc.encode(np.hstack([payloads, _crc(payloads)]))[:, _ORDER] ^ scrambler
        labels = sent.reshape(*fades.shape, width) @ (1 << np.arange(width)[::-1])
        gains = np.sqrt(np.reshape(power_gain, [-1, 1])) * fades
        received = gains * self.constellation.points[labels] + noise

        llrs = soft_detection.log_likelihood_ratios(
            self.constellation, received, gains, self._log_density
        ).reshape(sent.shape)
        decoded = ldpc.decode(np.where(scrambler, -llrs, llrs)[:, np.argsort(_ORDER)])
        payloads, crc = np.hsplit(decoded, [PAYLOAD_BITS])
        with randomness.eagerly():
            detected = self.constellation.detect(received, gains).numpy()
        wrong = soft_detection.label_bits(detected ^ labels, width)
        return Attempt(payloads, (_crc(payloads) == crc).all(axis=1), wrong.sum(axis=(1, 2)))

    @functools.cached_property
    def _log_density(self) -> soft_detection.LogDensity:
        """The receiver knows the law of its noise."""
        if self.link.interference is None:
            return soft_detection.gaussian_density(self.link.noise_amplitude)
        _, fades, noise = self.draw(_CALIBRATION_SEED)
        return soft_detection.measured_density(soft_detection.derotate(noise, fades))


def _crc(payloads: np.ndarray) -> np.ndarray:
    sums = [zlib.crc32(row.tobytes()) for row in np.packbits(payloads, axis=1)]
    return soft_detection.label_bits(np.array(sums, np.int64), CRC_BITS)
