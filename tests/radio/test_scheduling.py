import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tff_air import radio

PRESENT = np.arange(8) < 6
GAINS = np.array([0.05, 3, 0.1, 2, 0.5, 1, 9, 9], np.float32)


def chosen(scheduler, seed=0, gains=GAINS, ages=(0, 5, 2, 2, 2, 7, 9, 9)):
    candidates = radio.Candidates(tf.constant(PRESENT), tf.constant(gains), tf.constant(ages))
    selected = scheduler.select(candidates, tf.constant([0, seed], tf.int64))
    return np.flatnonzero(selected.numpy() & PRESENT).tolist()


def test_by_hand():
    assert chosen(radio.ThresholdScheduler(0.5)) == [1, 3, 4, 5]
    assert len(chosen(radio.ThresholdScheduler(1), gains=np.full(8, 1 - 2e-7, "f4"))) == 6
    assert chosen(radio.BestChannelScheduler(3)) == [1, 3, 5]
    assert chosen(radio.AgeScheduler(2)) == [1, 5]
    assert chosen(radio.RandomScheduler(7)) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "scheduler",
    [radio.RandomScheduler(2), radio.BestChannelScheduler(2), radio.AgeScheduler(2)],
    ids=repr,
)
def test_among_equals_every_pair_is_equally_likely(scheduler):
    pairs = [chosen(scheduler, seed, np.ones(8, "f4"), [3] * 8) for seed in range(300)]
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    assert len(distinct) == 15
    assert stats.chisquare(counts).pvalue > 1e-4
