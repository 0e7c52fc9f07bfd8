"""Schemes that send a float's 32 bits once, and live with the errors."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tff_air.files import stored_defaults
from tff_air.radio import checks, randomness
from tff_air.radio.digital import words
from tff_air.radio.digital.interleaver import TOP_EXPONENT_BIT, Interleaver
from tff_air.radio.digital.link import Link, check_switch
from tff_air.radio.digital.modem import Modem
from tff_air.radio.digital.scheme import Delivery, Scheme, Sender

_MANTISSA_MASK = 2**23 - 1


@dataclasses.dataclass(frozen=True)
class Unprotected(Scheme):
    """The receiver takes the bits as they come, so one error can give 10³⁸, infinity or NaN.

    Attributes:
      scramble: See `Modem`.
    """

    scramble: bool = dataclasses.field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("scramble", self.scramble)

    def sender(self, link: Link) -> Sender:
        modem = Modem(link, Interleaver(self.constellation), self.coherence_symbols, self.scramble)

        def send(values: tf.Tensor, power_gain: tf.Tensor, seed: tf.Tensor) -> Delivery:
            bits, counts = _send_floats(modem, values, power_gain, seed)
            return Delivery.of(_unless_diverged(tf.bitcast(bits, tf.float32), values), **counts)

        return send


@dataclasses.dataclass(frozen=True, kw_only=True)
class Approximate(Scheme):
    """The scheme of *Approximate Wireless Communication for Federated Learning*.

    A float below 2 in size has 0 as its top exponent bit. So the client clips its values, and the
    receiver clears that bit, whatever it detected.

    Attributes:
      bound: Values are clipped to ±bound, and counted. They are sent in units of the largest power
        of two that is at most `bound`, so any bound is valid, and the result is below twice it.
        By default it is the paper's 1, doubled until it covers the client's largest entry. That
        exponent reaches the receiver without error.
      clamp: The receiver also clips to ±bound. The paper's does not.
      bit_mapping: "uniform", or "importance" to give the sign and the exponent the strong
        positions of a symbol. See `Interleaver`.
      scramble: See `Modem`.
    """

    bound: float | None = None
    clamp: bool = False
    bit_mapping: str = "uniform"
    scramble: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bound is not None:
            checks.check_number("bound", self.bound, 1e-30, 1e30)
        check_switch("clamp", self.clamp)
        check_switch("scramble", self.scramble)
        Interleaver(self.constellation, self.bit_mapping)

    def sender(self, link: Link) -> Sender:
        interleaver = Interleaver(self.constellation, self.bit_mapping)
        modem = Modem(link, interleaver, self.coherence_symbols, self.scramble)
        fixed_bound = stored_defaults.apply_overrides(self).bound

        def send(values: tf.Tensor, power_gain: tf.Tensor, seed: tf.Tensor) -> Delivery:
            if fixed_bound is None:
                bound = unit = _compute_covering_bound(values)
            else:
                bound = float(np.float32(fixed_bound))
                unit = 2.0 ** (math.frexp(bound)[1] - 1)
            clipped = tf.clip_by_value(values, -bound, bound)
            bits, counts = _send_floats(modem, clipped * (1 / unit), power_gain, seed)
            received = tf.bitcast(bits & ~(1 << TOP_EXPONENT_BIT), tf.float32) * unit
            if self.clamp:
                received = tf.clip_by_value(received, -bound, bound)
            too_large = (tf.abs(values) > bound) & tf.math.is_finite(values)
            return Delivery.of(
                _unless_diverged(received, values),
                clipped_entries=tf.reduce_sum(tf.cast(too_large, tf.int64)),
                **counts,
            )

        return send


def _compute_covering_bound(values: tf.Tensor) -> tf.Tensor:
    """Returns the least power of two, from 1 to 2¹⁰⁰, that no finite entry exceeds in size."""
    largest = tf.reduce_max(tf.where(tf.math.is_finite(values), tf.abs(values), 0.0))
    bits = tf.bitcast(tf.clip_by_value(largest, 1.0, 2.0**100), tf.int32)
    # Any set bit of the mantissa carries into the exponent.
    return randomness.stored(tf.bitcast((bits + _MANTISSA_MASK) & ~_MANTISSA_MASK, tf.float32))


def _send_floats(
    modem: Modem, values: tf.Tensor, power_gain: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, dict[str, int | tf.Tensor]]:
    """The words that arrive, and a `Delivery`'s counts."""
    sent = tf.bitcast(values, tf.int32)
    received = randomness.stored(modem.send(sent, seed, power_gain))
    bits = words.WORD_BITS * values.shape[0]
    return received, {
        "channel_uses": -(-bits // modem.interleaver.constellation.bits_per_symbol),
        "bits": bits,
        "bit_errors": words.count_ones(sent ^ received),
    }


def _unless_diverged(received: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """A NaN or an infinity arrives as it is, so that divergence is not hidden."""
    return tf.where(tf.math.is_finite(values), received, values)
