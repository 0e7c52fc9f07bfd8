import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import tff_air as air
from tff_air.aggregators import OverTheAirMeanFactory, UnweightedOverTheAirMeanFactory
from tff_air.analytics.drift import Tally, Voting, build_poll, polls
from tff_air.analytics.drift.referee import Referee
from tff_air.radio import Channel, Rayleigh, StableNoise

ANSWERS = list(np.arange(100)[:, None] < [0, 30, 100])
NOISY = Channel(Rayleigh(), StableNoise(1.5, 0.02))


def tallies(aggregator, answers=ANSWERS, rounds=1):
    process = air.learning.build_with_devices(
        lambda: build_poll(aggregator, len(answers[0]), seed=0), len(answers)
    )
    state, found = process.initialize(), []
    for _ in range(rounds):
        output = process.next(state, answers, list(np.arange(len(answers))))
        state = output.state
        found.append(Tally(**output.result))
    tallies.process = process
    return found


def exact(share):
    return Tally(np.full((1, 12), share), np.full((1, 12), 1 - share))


def verdicts(heard, num_clients=100):
    referee = Referee(Voting(), num_clients)
    found = {number: referee.hear(tally) for number, tally in enumerate(heard, 1)}
    return {number: verdict for number, verdict in found.items() if verdict}


def test_a_poll_over_the_air_is_compiled_and_tells_the_server_aggregates_alone(air_runtime):
    heard = tallies(OverTheAirMeanFactory(NOISY, 0), rounds=40)
    assert air.runtime.explain(tallies.process.next).compiled
    assert "CLIENTS" not in str(tallies.process.next.type_signature.result)
    shares = np.array([tally.shares for tally in heard])
    np.testing.assert_allclose(shares.mean(axis=0), [0, 0.3, 1], atol=0.015)
    assert np.mean([tally.exceeds(0.1) for tally in heard], axis=0) == pytest.approx(
        [0, 1, 1], abs=0.03
    )
    # The votes are 0 or 1, so silence arrives at the channel's own scale.
    silence = np.ravel([tally.yes[0] for tally in heard])
    assert np.median(abs(silence)) == pytest.approx(
        stats.levy_stable.ppf(0.75, 1.5, 0) * 0.02, 0.15
    )


@pytest.mark.slow
def test_tffs_own_runtime(tff_runtime):
    (tally,) = tallies(OverTheAirMeanFactory(Channel(), 0), ANSWERS[::10])
    np.testing.assert_allclose(tally.shares, [0, 0.3, 1], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        tff.aggregators.MeanFactory,
        tff.aggregators.UnweightedMeanFactory,
        lambda: tff.aggregators.clipping_factory(0.1, tff.aggregators.MeanFactory()),
        lambda: tff.aggregators.MeanFactory(tff.aggregators.SecureSumFactory(1.0, -1.0)),
        lambda: tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(0.3, 100, 1.0),
        lambda: air.privacy.MaskedMeanFactory(
            Channel(Rayleigh(), budget=air.radio.LinkBudget(60)), 0, max_devices=100
        ),
        lambda: UnweightedOverTheAirMeanFactory(NOISY, 0),
        lambda: OverTheAirMeanFactory(
            Channel(air.radio.GaussMarkov(0.5), budget=air.radio.LinkBudget(10)),
            0,
            transceiver=air.radio.Transceiver.truncated_inversion(),
        ),
    ],
)
def test_any_mean_factory_gives_the_shares(make):
    with air.runtime.execution_context(seed=0, seed_private_noise=True):
        shares = [tally.shares for tally in tallies(make(), rounds=20)]
    np.testing.assert_allclose(np.mean(shares, axis=0), [0, 0.3, 1], atol=0.03)


class Hum(air.radio.Interference):
    """The worst case for votes: huge, the same in every round, and all on the side of yes."""

    def sample(self, shape, seed, dtype=tf.float32):
        return tf.constant(np.repeat([1e6, 0], shape[0] // 2), dtype)


def test_even_a_steady_one_sided_interferer_passes_the_test_by_chance_alone(air_runtime):
    nobody = list(np.zeros((2, 200), bool))
    heard = tallies(OverTheAirMeanFactory(Channel(None, Hum()), 0), nobody, rounds=200)
    passed = np.array([tally.exceeds(0.1) for tally in heard])
    chance = stats.binom.sf(10, 12, 0.5)
    assert chance < polls.LEVEL
    assert stats.binomtest(passed.sum(), passed.size, chance).pvalue > 0.001
    assert np.sum(passed[1:] & passed[:-1]) <= 3  # 0.4 are expected.


@pytest.mark.slow
@pytest.mark.parametrize(
    "interference",
    [
        StableNoise(0.5, 10.0),
        air.radio.IsotropicStableNoise(1.1, 0.1),
        air.radio.AutoregressiveNoise(1.1, 1.0, correlation=0.99),
    ],
)
def test_no_interference_is_taken_for_drift(air_runtime, interference):
    factory = OverTheAirMeanFactory(Channel(Rayleigh(), interference), 0)
    heard = tallies(factory, list(np.zeros((4, 1), bool)), rounds=2000)
    assert np.mean([tally.yes.max() > 0.5 for tally in heard]) > 0.05
    assert not verdicts(heard)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32), min_size=24, max_size=24), st.integers(0, 20))
def test_one_round_of_any_values_is_never_drift(values, when):
    heard = [exact(0.02)] * 21
    heard[when] = Tally(*np.float32(values).reshape(2, 1, 12))
    assert 0 <= heard[when].shares[0] <= 1
    assert not verdicts(heard)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([0, 0, 0.3, 0.9, 1], {5: ("global", 3)}),
        ([0, 0, *[0.3] * 9], {10: ("local", 8)}),
        ([0, *np.arange(0.11, 0.6, 0.025)][:19], {19: ("global", 18)}),
        ([0.3] * 4 + [0] * 10, {}),
        ([0.09] * 30, {}),
    ],
)
def test_the_referee(shares, expected):
    assert verdicts(map(exact, shares)) == expected


def test_two_of_ten_devices_are_no_local_drift():
    assert not verdicts([exact(0.2)] * 20, num_clients=10)
    assert verdicts([exact(0.3)] * 8, num_clients=10) == {8: ("local", 8)}


def test_bad_settings():
    with pytest.raises(TypeError, match="aggregation factory"):
        build_poll(NOISY)
    with pytest.raises(ValueError, match="`copies`"):
        build_poll(tff.aggregators.MeanFactory(), copies=3)
    with pytest.raises(ValueError, match="`local_share`"):
        Voting(local_share=0.6)


def test_an_uplink_that_drops_entries_is_refused():
    sparse = air.aggregators.TopK(0.5).wrap(tff.aggregators.MeanFactory(), seed=0)
    with pytest.raises(ValueError, match="A sum of statistics cannot go around"):
        build_poll(sparse)
