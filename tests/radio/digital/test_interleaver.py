import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air.radio.digital import Constellation, Interleaver
from tff_air.radio.digital.constellation import MODULATIONS

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.fixture
def uncompiled():
    """These tests have many shapes, and XLA would compile each."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def label_bits(interleaver, words):
    """As [symbol, position], with the symbols in the order of sending and the leading bit first."""
    labels = interleaver.interleave(tf.constant(np.uint32(words).view(np.int32))).numpy()
    return labels.reshape(-1, 1) >> np.arange(interleaver.constellation.bits_per_symbol)[::-1] & 1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(MODULATIONS)),
    st.sampled_from(["uniform", "importance"]),
    st.lists(st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=20),
)
def test_deinterleaving_undoes_interleaving(modulation, bit_mapping, words):
    interleaver = Interleaver(Constellation(modulation), bit_mapping)
    labels = interleaver.interleave(tf.constant(words, tf.int32))
    assert interleaver.deinterleave(labels, len(words)).numpy().tolist() == words


@pytest.mark.parametrize("bit_mapping", ["uniform", "importance"])
@pytest.mark.parametrize("modulation", MODULATIONS)
def test_no_burst_takes_two_bits_of_a_float(modulation, bit_mapping):
    interleaver = Interleaver(Constellation(modulation), bit_mapping)
    for word in 0, 101, 239:
        symbols, _ = label_bits(interleaver, (np.arange(240) == word) * 0xFFFFFFFF).nonzero()
        assert np.diff(symbols).tolist() == [240 // MODULATIONS[modulation]] * 31


@pytest.mark.parametrize("modulation", MODULATIONS)
def test_the_uniform_mapping_gives_each_bit_every_position(modulation):
    for bit in 0, 23, 31:
        counts = label_bits(Interleaver(Constellation(modulation)), [1 << bit] * 24).sum(axis=0)
        assert counts.tolist() == [24 // MODULATIONS[modulation]] * MODULATIONS[modulation]


@pytest.mark.parametrize(
    ("modulation", "strongest", "weakest"),
    [
        ("16qam", 0xBFFF8000, 0x40007FFF),
        ("64qam", 0xBFE00000, 0x400001FF),
        ("256qam", 0xBF800000, 0x4000007F),
    ],
)
def test_the_sign_and_the_exponent_get_the_strong_positions(modulation, strongest, weakest):
    interleaver = Interleaver(Constellation(modulation), "importance")
    half = MODULATIONS[modulation] // 2
    for mask, rank in (strongest, 0), (weakest, half - 1):
        _, positions = label_bits(interleaver, [mask] * 24).nonzero()
        assert set(positions) == {rank, rank + half}
