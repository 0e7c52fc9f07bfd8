import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tff_air import learning

SHARE = st.floats(1e-3, 1)


def powers(schedule, observations):
    state, found = schedule.initialize(), []
    for norm, loss in observations:
        found.append(float(state["power"]))
        state = schedule.update(state, tf.constant(norm, tf.float32), tf.constant(loss, tf.float32))
    return np.array(found)


def test_it_banks_at_a_saddle_and_spends_after_it():
    schedule = learning.SaddlePower(0.4, saddle_power=0.25, saddle_rounds=2, spending=0.5)
    # The gradient stays small, and the loss falls once.
    found = powers(schedule, [(0, 1)] * 5 + [(0, 0.5)] * 2)
    assert found == pytest.approx([0.4, 0.1, 0.1, 0.7, 0.55, 0.475, 0.1])


def test_a_large_gradient_is_no_saddle():
    assert powers(learning.SaddlePower(), [(1, 3), (1, 2), (1, 1)]) == pytest.approx(0.25)


@hypothesis.settings(max_examples=25, derandomize=True, deadline=None)
@hypothesis.given(SHARE, SHARE, SHARE, st.integers(1, 6), st.integers(0, 99))
def test_the_mean_power_is_within_the_budget_at_every_round(mean, low, spending, rounds, seed):
    rng = np.random.default_rng(seed)
    observations = zip(rng.choice([0, 1, np.nan], 25), -rng.random(25).cumsum(), strict=True)
    found = powers(learning.SaddlePower(mean, low, rounds, spending=spending), observations)
    assert np.all((found > 0) & (found <= 1))
    assert np.all(found.cumsum() / np.arange(1, 26) <= mean * (1 + 1e-12))


@pytest.mark.parametrize("name", ["mean_power", "saddle_power", "spending", "saddle_rounds"])
def test_zero_is_refused(name):
    with pytest.raises(ValueError, match=name):
        learning.SaddlePower(**{name: 0})
