"""What one turn of an uplink must give, in NumPy, from the channel that its key draws."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.combinations import parts
from tests.combinations.parts import CLIENTS, KIND
from tff_air import radio
from tff_air.aggregators import streams
from tff_air.radio.network import Network, Roll

# Rounding stays below the first, and the channel's noise between the two. Entries are about 0.05.
ROUNDING, NOISE = 4e-7, 5e-4
_ROWS = 16


class Turn:
    """A logged turn, and its gains [clients, subcarriers, antennas]."""

    def __init__(self, choice, logged):
        self.name, self.kind = choice["uplink"], KIND[choice["uplink"]]
        self.choice, self.channel = choice, parts.channel(choice)
        self.sent, self.weights = logged["sent"].astype(float), logged["weights"].astype(float)
        self.result, self.usage = logged["result"], logged["measured"]["usage"]
        self.is_digital = self.name in parts.SCHEMES
        self._draw(logged["before"])

    def _draw(self, state):
        channel, scheduler = self.channel, parts.SCHEDULERS.get(self.choice["scheduler"])
        _, fading_seed, _, _, scheduling_seed = radio.split_seed(state["key"], 5)
        self.next_devices = ()
        if not state["devices"]:  # Nothing is planned, and each client draws its own gain.
            seeds = [streams.personalise(fading_seed, np.int64(n)) for n in range(CLIENTS)]
            gains = np.reshape([channel.draw_gains([], seed) for seed in seeds], [-1, 1, 1])
            self.true = self.known = gains / math.sqrt(channel.law.power)
            self.mean_powers, self.scheduled = np.ones([CLIENTS, 1]), np.ones(CLIENTS, bool)
            return
        if self.is_digital and not channel.law.has_memory:
            channel = radio.Channel(budget=channel.budget)
        present = tf.range(_ROWS) < CLIENTS
        drawn, scheduled, self.next_devices = Network(channel, scheduler).start_round(
            tf.nest.map_structure(tf.constant, state["devices"]),
            Roll(tf.where(present, tf.range(_ROWS), 0), present),
            fading_seed,
            scheduling_seed,
        )
        self.true, self.known = (np.array(x.direct[:CLIENTS], complex) for x in drawn[:2])
        self.mean_powers = drawn.mean_powers.numpy()[:CLIENTS, None]
        self.scheduled = scheduled.numpy()[:CLIENTS]

    @property
    def sends(self):
        """[clients, subcarriers]."""
        sends = np.tile(self.scheduled[:, None], self.channel.subcarriers)
        if self.kind in ("truncating", "majority_vote", "ofdm", "masked", "private"):
            sends &= abs(self.known[..., 0]) ** 2 >= self.mean_powers * parts.THRESHOLD
        return sends & (self.weights > 0)[:, None]

    @property
    def heard(self):
        """The number of devices in the result."""
        senders = self.sends.any(1).sum()
        is_abandoned = self.name == "masked" and senders <= max(self.scheduled.sum() // 2, 1)
        return 0 if is_abandoned else senders

    def _gains(self, power_fraction):
        """What each device's symbols are multiplied by, on each subcarrier."""
        true, known = self.true[..., 0], self.known[..., 0]
        if self.is_digital or self.name == "masked":
            return 1
        if self.name == "paper":
            return true * abs(known) / known * np.sqrt(self.channel.law.power / self.mean_powers)
        if self.name == "blind":
            planned = self.scheduled & (self.weights > 0)
            evening = (planned[:, None] / np.sqrt(self.mean_powers))[..., None]
            combined = np.conj((self.known * evening).sum(0)) * self.true * evening
            return combined.mean(2) / (1 - self.channel.estimation_error)
        if self.kind == "private":
            reached = np.minimum(np.sqrt(self.mean_powers / power_fraction), 1)
            return reached * np.exp(1j * np.angle(true / known))
        return true / known

    def _aggregate(self, sent, power_fraction=1.0):
        entries, subcarriers = sent.shape[1], self.channel.subcarriers
        padded = np.pad(sent, [(0, 0), (0, -entries % (2 * subcarriers))])
        real, imaginary = padded.reshape(CLIENTS, 2, -1, subcarriers).swapaxes(0, 1)
        weights = self.sends * self.weights[:, None]
        total = np.einsum(
            "nsm,nm->sm", real + 1j * imaginary, weights * self._gains(power_fraction)
        )
        if not (parts.is_a_sum(self.choice) or self.kind == "private"):
            total /= np.maximum(weights.sum(0), 1)
        return np.ravel([total.real, total.imag])[:entries] * bool(self.heard)

    def check(self, power_fraction=1.0):
        """Returns how far the result is from that without noise."""
        if self.kind != "private":
            assert self.usage.get("summed_devices", self.usage["active_devices"]) == self.heard
            self._check_costs()
        if self.name == "majority_vote":
            votes = self._aggregate(np.sign(self.sent))
            is_clear = abs(votes) > 0.01
            np.testing.assert_allclose(self.result[is_clear], 0.05 * np.sign(votes[is_clear]), 1e-6)
            return 0.0
        errors = np.sort(abs(self.result - self._aggregate(self.sent, power_fraction)))
        if self.name.startswith("beamforming") and self._depends_on_the_beam:
            assert not self.heard or ROUNDING < errors[-1] < 0.02
        elif self.is_noisy:
            # Two impulses may stand out.
            assert errors[-3] < NOISE / math.sqrt(power_fraction)
        elif power_fraction == 1:
            assert errors[-1] < ROUNDING
        return errors[-1]

    @property
    def is_noisy(self):
        """Whether noise shows in the result. Bits arrive without error at this level."""
        is_exact = self.is_digital or self.name in ("masked", "majority_vote")
        return self.choice["noise"] != "no_noise" and not is_exact

    @property
    def _depends_on_the_beam(self):
        return self.channel.estimation_error and self.choice["paths"] in ("antennas", "surface")

    def _check_costs(self):
        entries, subcarriers = self.sent.shape[1], self.channel.subcarriers
        uses = self.usage["channel_uses"]
        if self.is_digital:
            is_packed = self.choice["compression"].startswith("quantised")
            bits = 32 * (4 * math.ceil(entries / 32) + 1 if is_packed else entries)
            each = 972 * math.ceil(bits / 940) if self.name == "coded" else bits / 2
            assert uses == self.heard * each
        elif self.name != "masked":
            prefix = subcarriers - 1 if self.name == "ofdm" else 0
            assert uses == math.ceil(entries / (2 * subcarriers)) * (subcarriers + prefix)
        if self.kind == "inverting" and self.heard:
            # Exact inversion hides the fading and the cell from the result, but not from this.
            powers = abs(self.known[..., 0]) ** 2
            planned = self.scheduled & (self.weights > 0)
            levels = (powers[planned] / self.weights[planned, None] ** 2).min(0)
            shares = self.sends * levels / powers
            squares = (self.sent**2).reshape(CLIENTS, -1, subcarriers).sum(1)
            energies = self.weights**2 * (shares * squares).sum(1)
            # The device that needs most power sends at the limit.
            joules = energies.sum() / energies.max() * uses * 0.1 / 1e6
            assert self.usage["energy_joules"] == pytest.approx(joules, rel=1e-3)
