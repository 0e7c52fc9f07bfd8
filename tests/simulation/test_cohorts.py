import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tff_air.simulation import CohortSampler, Dataset, Natural, Sampling


def clients_of(sizes):
    owners = np.repeat(np.arange(len(sizes)), sizes)
    y = owners + 0.5
    return Natural().split(Dataset.from_arrays(y, y, (y, y), clients=owners))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 12), st.integers(1, 4))
def test_each_pass_holds_each_of_a_clients_examples_once(sizes, batch_size, steps):
    clients = clients_of(sizes)
    sampler = CohortSampler(clients, Sampling(None, batch_size, steps), seed=0)
    streams = [[] for _ in sizes]
    for round_number in range(1, 32):
        rows, takes = sampler.draw(round_number)
        assert takes.tolist() == [steps * min(size, batch_size) for size in sizes]
        for stream, own in zip(streams, np.split(rows, np.cumsum(takes)[:-1]), strict=True):
            stream.extend(own)
    for client, (size, stream) in enumerate(zip(sizes, streams, strict=True)):
        passes = np.reshape(stream[: len(stream) // size * size], (-1, size))
        assert (np.sort(passes) == np.sort(clients.rows_of(client))).all()


def test_batches_overlap_as_independent_draws_would():
    sampler = CohortSampler(clients_of([600] * 20), Sampling(client_batch_size=30), seed=0)
    # These rounds each begin a pass.
    batches = [sampler.draw(1 + 20 * turn)[0] for turn in range(200)]
    overlaps = [len(np.intersect1d(a, b)) / 20 for a, b in itertools.pairwise(batches)]
    assert np.mean(overlaps) == pytest.approx(30 * 30 / 600, rel=0.1)


def test_epochs_weigh_clients_by_their_size():
    sampler = CohortSampler(clients_of([3, 50]), Sampling(client_epochs=2), seed=0)
    rows, takes = sampler.draw(4)
    assert (takes.tolist(), set(np.bincount(rows))) == ([6, 100], {2})


def test_a_round_depends_on_the_seed_and_its_number_alone():
    clients, sampling = clients_of([40] * 30), Sampling(clients_per_round=5)
    used, fresh, other = (CohortSampler(clients, sampling, seed) for seed in (1, 1, 2))
    earlier = used.draw(6)[0].tolist()
    assert earlier != used.draw(7)[0].tolist() == fresh.draw(7)[0].tolist()
    assert fresh.draw(7)[0].tolist() != other.draw(7)[0].tolist()


def test_cohorts_are_uniform_and_without_replacement():
    sampler = CohortSampler(clients_of([1] * 30), Sampling(clients_per_round=5), seed=0)
    cohorts = [sampler.draw_clients(round_number) for round_number in range(1, 1001)]
    assert {len(set(cohort)) for cohort in cohorts} == {5}
    assert stats.chisquare(np.bincount(np.ravel(cohorts)))[1] > 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clients_per_round": 3}, "from 1 to 2, found 3"),
        ({"client_batch_size": 0}, "client_batch_size"),
        ({"client_steps": 2, "client_epochs": 1}, "not both"),
        ({"client_steps": 10**9}, "the limit is"),
    ],
)
def test_impossible_rounds_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        CohortSampler(clients_of([5, 5]), Sampling(**options), seed=0)
