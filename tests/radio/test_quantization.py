import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air.radio import digital
from tff_air.radio.digital.packed import Packed
from tff_air.radio.quantization import Quantizer


def rounded(quantizer, values, draws=None):
    vector = tf.constant(values, tf.float32)
    return quantizer.decode(*quantizer.encode(vector, draws), vector).numpy()


def test_levels_worked_by_hand():
    values = [6, -2.9, 0.5, 0, 0, 0, np.nan, 30, 16, -np.inf]
    expected = [6, -2, 0, 0, 0, 0, np.nan, 30, 20, -np.inf]
    np.testing.assert_allclose(rounded(Quantizer(3, 3), values), expected, rtol=1e-6)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=5), st.integers(2, 16))
def test_the_mean_over_all_draws_is_the_value(values, bits):
    count, quantizer = 1000, Quantizer(bits, len(values))
    draws = np.repeat(np.arange(1, count + 1) / count, len(values))
    copies = rounded(quantizer, values * count, draws).reshape(count, -1)
    scale = np.abs(values).max()
    step, rounding = scale / (2 ** (bits - 1) - 1), 3e-7 * scale
    assert np.abs(copies - values).max() <= step + rounding
    np.testing.assert_allclose(copies.mean(0, float), values, rtol=0, atol=step / count + rounding)


def sender(quantizer, snr_db):
    scheme = Packed(carrier=digital.Approximate(), quantizer=quantizer)
    return scheme.prepare(digital.Link(snr_db))


@pytest.mark.parametrize("bits", [3, pytest.param(16, marks=pytest.mark.slow)])
def test_packing_loses_nothing_more(bits):
    quantizer = Quantizer(bits, 50)
    levels = rounded(quantizer, 100 * np.random.default_rng(0).standard_normal(70))
    for seed in (0, 0), (0, 1):
        delivery = sender(quantizer, 200)(levels, 1.0, seed)
        np.testing.assert_array_equal(delivery.values, levels)
        assert (delivery.bits, delivery.channel_uses) == (bits * 96 + 64, bits * 48 + 32)


def test_bit_errors_shrink_a_level_and_add_no_offset():
    error_rate, send = 0.043565, sender(Quantizer(2, 4), 10)
    levels = np.tile(np.float32([1, 0, 0, -1]), 20_000)
    deliveries = [send(levels, 1.0, (7, number)) for number in range(2)]
    means = np.reshape([each.values for each in deliveries], [-1, 4]).mean(0)
    np.testing.assert_allclose(means, (1 - 2 * error_rate) * levels[:4], atol=0.01)
    assert deliveries[0].bit_errors.numpy() / 160_000 == pytest.approx(error_rate, rel=0.05)


def test_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="`bits` must be from 2 to 16"):
        Quantizer(1, 8)
    with pytest.raises(ValueError, match="found Hybrid"):
        Packed(carrier=digital.Hybrid(), quantizer=Quantizer(4, 8))
