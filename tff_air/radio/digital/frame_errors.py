"""Measures how often the real codec loses a frame on a link, for senders that do not decode."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import TypeAlias

import cachetools
import numpy as np
import tensorflow as tf
import tqdm

from tff_air.radio.digital.codec import BATCH, PAYLOAD_BITS, Codec, Conditions
from tff_air.radio.digital.constellation import Constellation
from tff_air.radio.digital.link import Link

# From a float32 power gain to the probability that one attempt at a frame fails.
Curve: TypeAlias = Callable[[tf.Tensor], tf.Tensor]

FRAMES_FOR_A_RATE, FRAMES_FOR_A_CURVE = 2048, 512
# Bisection finds each frame's threshold within ±200 dB, to within 0.05 dB.
_WIDEST_DB, _BISECTIONS = 200.0, 12


def measure_curve(link: Link, constellation: Constellation, coherence_symbols: int) -> Curve:
    """The frame error rate of this link. It is repeatable, and kept for the life of the process."""
    if not link.varies:
        return flat_curve(_error_rate(Codec(link, constellation, coherence_symbols)))
    unit = 1.0
    if link.interference is None:
        # Only gain over noise matters, so one measurement serves every SNR.
        link, unit = dataclasses.replace(link, snr_db=0), link.noise_amplitude**2
    thresholds = _thresholds(Codec(link, constellation, coherence_symbols))
    return lambda gain: tf.reduce_mean(tf.where(gain > tf.constant(thresholds) * unit, 0.0, 1.0))


def flat_curve(rate: float) -> Curve:
    return lambda _: tf.constant(rate, tf.float32)


def _fingerprint(codec: Codec) -> Hashable:
    """Names a link by what it draws, since a user's law may be mutable or unhashable."""
    digest = hashlib.blake2b(b"".join(each.tobytes() for each in codec.draw((0, 0)))).digest()
    return codec.constellation, codec.link.interference is None, digest


def _batches(codec: Codec, frames: int) -> Iterator[tuple[np.ndarray, Conditions]]:
    rng = np.random.default_rng(0)
    with tqdm.tqdm(
        total=frames, desc="Measuring the code", unit="frame", delay=2, leave=False
    ) as progress:
        for batch in range(frames // BATCH):
            yield rng.integers(2, size=[BATCH, PAYLOAD_BITS], dtype=bool), codec.draw((0, batch))
            progress.update(BATCH)


@cachetools.cached(cachetools.LRUCache(1024), key=_fingerprint)
def _error_rate(codec: Codec) -> float:
    batches = _batches(codec, FRAMES_FOR_A_RATE)
    return float(np.mean([~codec.attempt(*batch, 1.0).accepted for batch in batches]))


@cachetools.cached(cachetools.LRUCache(1024), key=_fingerprint)
def _thresholds(codec: Codec) -> np.ndarray:
    """The least power gain at which each frame is decoded, with its fades and noise held fixed.

    The share of thresholds above a gain is the error rate there, so every frame counts towards
    every point of the curve, however steep or long it is.
    """
    steps, thresholds = _WIDEST_DB / 2 ** np.arange(1, _BISECTIONS + 1), []
    for batch in _batches(codec, FRAMES_FOR_A_CURVE):
        # Each frame has a grid of its own, so that the curve has no steps in common.
        gain_db = np.linspace(-steps[-1], steps[-1], BATCH, endpoint=False)
        for step in steps:
            gain_db += np.where(codec.attempt(*batch, 10 ** (gain_db / 10)).accepted, -step, step)
        thresholds.append(10 ** (gain_db / 10))
    return np.concatenate(thresholds).astype(np.float32)
