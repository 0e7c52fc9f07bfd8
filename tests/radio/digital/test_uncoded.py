import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air.radio.digital import Approximate, Link, Unprotected

SIZE = 24576
VALUES = np.random.default_rng(0).normal(0, 0.01, SIZE).astype(np.float32)


def send(scheme, values=VALUES, snr_db=10, seed=0):
    delivery = scheme.prepare(Link(snr_db))(values, 1.0, [seed, 0])
    return type(delivery)(*(each.numpy() for each in delivery))


def test_the_receiver_clears_the_top_exponent_bit_and_errors_are_counted_before_that():
    raw, repaired = send(Unprotected()), send(Approximate())
    flipped = raw.values.view(np.uint32) ^ VALUES.view(np.uint32)
    assert raw.bit_errors == repaired.bit_errors == np.unpackbits(flipped.view(np.uint8)).sum()
    assert raw.bit_errors / raw.bits == pytest.approx(0.043565, abs=1e-3)
    assert np.nanmax(np.abs(raw.values)) > 1e30
    cleared = (raw.values.view(np.uint32) & 0xBFFFFFFF).view(np.float32)
    np.testing.assert_allclose(repaired.values, cleared, rtol=0, atol=np.finfo("f").tiny)
    assert (raw.channel_uses, raw.bits, raw.coded, raw.delivered) == (16 * SIZE, 32 * SIZE, 0, True)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sampled_from([1, 2, 0.01, 1.99999999, 300.0]) | st.floats(1e-20, 1e20))
def test_any_bound_is_enforced_and_reported(bound):
    values, limit = VALUES * np.float32(50 * bound), np.float32(bound)
    clean = send(Approximate(bound=bound), values, math.inf)
    np.testing.assert_array_equal(clean.values, values.clip(-limit, limit))
    assert clean.clipped_entries == np.sum(np.abs(values) > limit) > 0
    assert limit / 2 < np.abs(send(Approximate(bound=bound), values).values).max() < 2 * limit
    assert np.abs(send(Approximate(bound=bound, clamp=True), values).values).max() == limit


@pytest.mark.parametrize("scheme", [Approximate(), Approximate(clamp=True), Unprotected()])
def test_divergence_is_not_hidden(scheme):
    values = np.resize(np.float32([np.nan, np.inf, -np.inf]), SIZE)
    delivery = send(scheme, values, snr_db=0)
    np.testing.assert_array_equal(delivery.values, values)
    assert delivery.clipped_entries == 0


def test_the_importance_mapping_gives_the_sign_the_strong_bits_error_rate():
    for bit_mapping, rate in ("importance", 0.086052), ("uniform", (0.086052 + 0.154421) / 2):
        received = send(Approximate("16qam", bit_mapping=bit_mapping)).values
        assert np.mean(np.signbit(received) != np.signbit(VALUES)) == pytest.approx(rate, abs=0.008)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (send(Approximate(), seed=seed).values for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.mean(first != other) > 0.9


def test_a_length_that_fills_no_whole_symbol():
    delivery = send(Approximate("64qam"), VALUES[:1], math.inf)
    assert (delivery.values.tolist(), delivery.channel_uses) == (VALUES[:1].tolist(), 6)
