import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tff_air import radio
from tff_air.radio import randomness


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0xC2B6E3A8C2C69865, 0x6F81ED42F350084D)),
        ((2**64 - 1,) * 2, (2**64 - 1,) * 2, (0xE02CB7C4D95D277A, 0xD06633D0893B8B68)),
        (
            (0xA4093822299F31D0, 0x082EFA98EC4E6C89),
            (0x243F6A8885A308D3, 0x13198A2E03707344),
            (0x263C7D30BB0F0AF1, 0x56BE8361D3311526),
        ),
    ],
)
def test_threefry_gives_the_known_answers_of_random123(key, counter, expected):
    seed = np.array(key, np.uint64).view(np.int64)
    words = randomness.threefry(seed, *(tf.constant(np.uint64(c)) for c in counter))
    assert tuple(int(word.numpy()) for word in words) == expected


def test_bits_are_the_same_with_and_without_xla():
    compiled = tf.function(randomness.random_words, jit_compile=True)
    seed = tf.constant([-3, 2**62], tf.int64)
    np.testing.assert_array_equal(compiled([5, 7], seed), randomness.random_words([5, 7], seed))


def test_nearby_seeds_and_derived_seeds_share_no_words():
    seeds = [(a, b) for a in (0, 1, 2, 2**32, -1) for b in (0, 1, 2, 2**32, -1)]
    words = [np.ravel(randomness.random_words([500], seed)) for seed in seeds]
    words += [np.ravel(radio.split_seed(seed, 500)).view(np.uint64) for seed in seeds]
    assert len(np.unique(words)) == np.size(words)
    correlations = np.corrcoef(np.array(words, np.float64)) - np.eye(len(words))
    assert np.abs(correlations).max() < 5 / np.sqrt(1000)


def test_more_streams_leave_the_earlier_ones_alone():
    np.testing.assert_array_equal(radio.split_seed([4, 2], 9)[:3], radio.split_seed([4, 2], 3))


def test_seeds_of_any_integer_type_agree():
    expected = radio.split_seed([1, 2], 1)
    for seed in (1, 2), np.array([1, 2], np.uint32), tf.constant([1, 2]), [tf.constant(1), 2]:
        np.testing.assert_array_equal(radio.split_seed(seed, 1), expected)


@pytest.mark.parametrize("seed", [0, None, [1], [1, 2, 3], [0.5, 1.0], "ab", [2**70, 0]])
def test_a_seed_must_be_two_integers(seed):
    with pytest.raises(ValueError, match="`seed` must be two"):
        radio.split_seed(seed, 1)


@pytest.mark.parametrize(("dtype", "rtol"), [(tf.float32, 4e-6), (tf.float64, 1e-14)])
def test_exponential_is_precise_at_both_ends(dtype, rtol):
    small = np.unique(np.geomspace(1, 2**61, 2000).astype(np.uint64))
    probability = (small + 0.5) * 2.0**-62
    words = small << np.uint64(2)
    np.testing.assert_allclose(randomness.exponential(words, dtype), -np.log(probability), rtol)
    np.testing.assert_allclose(randomness.exponential(~words, dtype), -np.log1p(-probability), rtol)


def test_the_two_words_are_uniform_and_independent():
    first, second = (
        randomness.uniform(word, tf.float64) for word in randomness.random_words([100_000], [0, 0])
    )
    counts, _, _ = np.histogram2d(first, second, bins=20, range=[[0, 1], [0, 1]])
    assert stats.chisquare(counts.ravel()).pvalue > 1e-4


def test_a_sampler_keeps_no_graph_alive():
    def graph_with_draws():
        with tf.Graph().as_default() as graph:
            radio.sample_stable([3], [0, 1], 1.5)
            radio.Rayleigh().sample([], [0, 1])
        return weakref.ref(graph)

    graph_with_draws()
    graph = graph_with_draws()
    gc.collect()
    assert graph() is None
