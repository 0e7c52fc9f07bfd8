"""Flags of the modular uplink, which carries masks for secure aggregation."""

import functools
from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices, shared_flags

RANGE = {
    "bound": choices.positive_float(
        "modular_bound", 1.0, "The modular uplink clips each entry to this size, and reports it."
    ),
    "max_weight": flags.DEFINE_integer(
        "modular_max_weight", 4096, "The most examples that a client weighs in with.", lower_bound=1
    ),
}
BITS = flags.DEFINE_integer("modular_bits", 16, "For an entry, before weights and sums.", 2, 48)
_SCHEME = {
    "threshold": shared_flags.take("inversion_threshold"),
    "digit_bits": flags.DEFINE_integer(
        "modular_digit_bits", 1, "Bits in a real symbol: 1 is QPSK, and 2 is 16-QAM.", 1, 4
    ),
    "spreading": flags.DEFINE_integer(
        "modular_spreading", None, "Copies of each symbol. By default the SNR decides.", 1, 64
    ),
    "block_entries": flags.DEFINE_integer(
        "modular_block_entries", 32, "Entries that share a checksum. An even number.", 2, 1024
    ),
    "max_transmissions": flags.DEFINE_integer(
        "modular_max_transmissions", 8, "Of a block, before the round is abandoned.", 1, 64
    ),
    "dropout_probability": flags.DEFINE_float(
        "modular_dropout_probability", 0.0, "That a device leaves before it transmits.", 0, 1
    ),
}
_SHARING = {
    "neighbours": flags.DEFINE_integer(
        "sharing_neighbours", None, "An even number. By default 4⌈log₂ N⌉.", lower_bound=2
    ),
    "threshold": flags.DEFINE_float(
        "sharing_threshold", 0.5, "A secret takes more than this share of its holders.", 0.5, 1
    ),
    "min_survivors": flags.DEFINE_integer(
        "sharing_min_survivors",
        None,
        "No sum over fewer devices is released. If unset, 3.",
        lower_bound=2,
    ),
}


def scheme() -> Any:
    def make(threshold: float, **settings: Any) -> Any:
        return air.radio.ModularScheme(control=air.radio.TruncatedInversion(threshold), **settings)

    return choices.make((make, _SCHEME))


def sharing() -> Any:
    return choices.make((air.privacy.Sharing, _SHARING))


def aggregator(**options: Any) -> Any:
    """A function of a channel and a seed that makes the masked mean."""
    mean = functools.partial(functools.partial, air.privacy.MaskedMeanFactory)
    settings = {"bits": BITS.value, "scheme": scheme(), "sharing": sharing(), **options}
    return choices.make((mean, RANGE), **settings)


_ALL = [*RANGE.values(), BITS, *_SCHEME.values(), *_SHARING.values()]
CHOICES: dict[str, choices.Choice] = {"modular": (aggregator, {flag.name: flag for flag in _ALL})}
