import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tff_air.radio.digital import words


def test_the_generator_gives_random123s_known_answer():
    drawn = [int(word) % 2**32 for word in words.draw([], tf.zeros([2], tf.int64))]
    assert drawn == [0x531C7E4F, 0x39491EE5, 0x2C855A92, 0x3D6ABF9A]


def test_every_part_of_the_seed_and_of_the_index_matters():
    seeds = [[0, 0], [1, 0], [0, 1], [2**32, 0], [0, 2**32], [-1, 0]]
    drawn = np.array([words.draw([2, 3, 4], tf.constant(seed, tf.int64)) for seed in seeds])
    assert np.unique(drawn).size == drawn.size


def test_phasors_are_uniform_on_the_circle():
    cosine, sine = words.phasor(words.draw([100_000], tf.constant([3, 4], tf.int64))[0])
    np.testing.assert_allclose(np.hypot(cosine, sine), 1, atol=1e-6)
    assert stats.kstest(np.arctan2(sine, cosine), stats.uniform(-np.pi, 2 * np.pi).cdf)[1] > 1e-3


def test_uniform_draws_keep_all_their_bits_near_zero():
    np.testing.assert_array_equal(words.uniform(tf.range(3)), (np.arange(3) + 0.5) / 2**31)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(-(2**31), 2**31 - 1), max_size=20))
def test_count_ones(values):
    expected = sum((value % 2**32).bit_count() for value in values)
    assert words.count_ones(tf.constant(values, tf.int32)) == expected
