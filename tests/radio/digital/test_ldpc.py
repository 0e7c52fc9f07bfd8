import numpy as np
import pytest
from scipy import sparse

from tff_air.radio.digital import ldpc


@pytest.fixture(scope="module")
def checks():
    rows = [bits for layer in ldpc.LAYERS for bits in layer.T]
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_matrix((np.ones(starts[-1], int), np.concatenate(rows), starts))


def noisy_llrs(frames, eb_n0_db):
    rng = np.random.default_rng(0)
    messages = rng.integers(2, size=[frames, 972], dtype=bool)
    variance = 10 ** (-eb_n0_db / 10)
    return messages, 2 / variance * rng.normal(1 - 2 * ldpc.encode(messages), np.sqrt(variance))


def test_the_matrix_has_the_standards_degrees_and_no_cycle_of_four(checks):
    degrees, counts = np.unique(np.asarray(checks.sum(axis=0)), return_counts=True)
    assert (degrees.tolist(), (counts / 81).tolist()) == ([2, 3, 4, 11], [11, 9, 1, 3])
    assert sparse.triu(checks @ checks.T, 1).max() == 1


def test_code_words_are_systematic_and_meet_every_check(checks):
    messages, _ = noisy_llrs(20, 0)
    encoded = ldpc.encode(messages)
    np.testing.assert_array_equal(encoded[:, :972], messages)
    assert not np.any(checks @ encoded.T.astype(int) % 2)


def test_it_decodes_within_two_db_of_capacity_and_not_below_it():
    # A rate of 1/2 with binary inputs needs 0.19 dB.
    for eb_n0_db, lost in (2.1, 0), (0, 64):
        messages, llrs = noisy_llrs(64, eb_n0_db)
        assert (ldpc.decode(llrs) != messages).any(axis=1).sum() == lost


def test_erasures_and_certain_bits():
    messages, _ = noisy_llrs(8, 0)
    llrs = np.where(ldpc.encode(messages), -np.inf, np.inf)
    llrs[np.random.default_rng(1).random(llrs.shape) < 0.35] = 0
    np.testing.assert_array_equal(ldpc.decode(llrs), messages)


@pytest.mark.slow
def test_giving_up_early_loses_no_frame(monkeypatch):
    messages, llrs = noisy_llrs(512, 0.3)
    decoded = (ldpc.decode(llrs) == messages).all(axis=1)
    monkeypatch.setattr(ldpc, "_LEAST_INFORMATION", -1)
    np.testing.assert_array_equal((ldpc.decode(llrs) == messages).all(axis=1), decoded)
