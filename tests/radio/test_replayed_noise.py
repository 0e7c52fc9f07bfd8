import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

from tff_air.radio import replayed_noise
from tff_air.radio.replayed_noise import ReplayedNoise


def play(law, size, rounds=3, seed=(0, 0)):
    state, played = law.initialize(size, seed), []
    for index in range(rounds):
        samples, state = law.draw(state, size, (1, index))
        played.append(samples.numpy())
    return np.array(played)


@hypothesis.settings(max_examples=25, derandomize=True, deadline=None)
@hypothesis.given(st.integers(1, 40), st.integers(1, 100), st.integers(0, 99))
def test_goes_on_where_it_stopped_and_wraps(length, size, seed):
    played = play(ReplayedNoise(np.arange(length)), size, seed=(seed, 0)).ravel()
    np.testing.assert_array_equal(played, (played[0] + np.arange(3 * size)) % length)


def test_i_and_q_stay_in_step_when_a_round_is_odd():
    played = play(ReplayedNoise(np.arange(1, 8) * (1 - 1j)), 5)
    in_phase = played[:, ::2]
    np.testing.assert_array_equal(played[:, 1::2], -in_phase[:, :2])
    np.testing.assert_array_equal(np.diff(in_phase.ravel()) % 7, 1)


def test_the_seed_chooses_any_start():
    law = ReplayedNoise(np.arange(5))
    starts = [int(law.initialize(1, (seed, 0))) for seed in range(100)]
    assert stats.chisquare(np.bincount(starts, minlength=5)).pvalue > 1e-3


def test_rescaling_removes_the_offset_and_sets_the_stable_scale():
    recording = stats.cauchy.rvs(500, 20, size=20_000, random_state=0)
    played = play(ReplayedNoise(recording, 1e-3), 20_000, rounds=1)
    np.testing.assert_allclose(np.quantile(played, [0.25, 0.75]), [-1e-3, 1e-3], rtol=0.05)


def test_keeps_its_own_copy_and_saturates():
    recording = np.array([1e300, 1e300])
    law = ReplayedNoise(recording)
    recording[:] = 0
    assert np.all(play(law, 2) == np.finfo(np.float32).max)
    assert repr(law) == "ReplayedNoise(2 real samples, scale=None)"


def test_a_recording_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(replayed_noise, "MAX_REALS", 10)
    with pytest.raises(ValueError, match="may hold 10 real numbers, found 12"):
        ReplayedNoise(np.ones(6, complex))
