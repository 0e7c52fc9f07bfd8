"""The digital uplink of one client: bits, QAM symbols, a fading link, and what repairs the errors.

A `Scheme` turns a `Link` into a function that sends a vector. The other names are its parts.
"""

from tff_air.radio.digital.coded import Coded, Hybrid
from tff_air.radio.digital.constellation import Constellation
from tff_air.radio.digital.interleaver import Interleaver
from tff_air.radio.digital.link import Link, Reception
from tff_air.radio.digital.modem import Modem
from tff_air.radio.digital.scheme import Delivery, Scheme, Sender
from tff_air.radio.digital.uncoded import Approximate, Unprotected

__all__ = [
    "Approximate",
    "Coded",
    "Constellation",
    "Delivery",
    "Hybrid",
    "Interleaver",
    "Link",
    "Modem",
    "Reception",
    "Scheme",
    "Sender",
    "Unprotected",
]
