import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tff_air.simulation import Dataset, Dirichlet, Iid, Natural, Shards, Unequal


def numbered(size, clients=None, labels=None):
    """Data whose input is its row number, in ten classes."""
    rows = np.arange(size)
    y = rows % 10 if labels is None else labels
    return Dataset.from_arrays(rows, y, (rows[:1], y[:1]), clients=clients)


def class_counts(clients):
    y = clients.dataset.train["y"]
    return np.array([np.bincount(y[clients.rows_of(c)], minlength=10) for c in range(len(clients))])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.sampled_from([Iid, Shards, lambda n: Dirichlet(n, 1e-3), lambda n: Unequal(n, 50)]),
    st.integers(1, 40),
    st.integers(0, 50),
    st.booleans(),
)
def test_every_example_has_one_client_and_no_client_is_empty(make, count, extra, regression):
    size = 2 * count + extra
    data = numbered(size, labels=np.arange(size) + 0.5 if regression else None)
    clients = make(count).split(data, seed=extra)
    assert (len(clients), sorted(clients.rows)) == (count, list(range(size)))
    assert clients.sizes.min() >= 1
    np.testing.assert_array_equal(clients.rows, make(count).split(data, seed=extra).rows)


def test_iid_clients_are_equal_and_independent_of_the_label():
    clients = Iid(20).split(numbered(10_010))
    assert set(clients.sizes) == {500, 501}
    assert 0.001 < stats.chi2_contingency(class_counts(clients))[1] < 0.999


@pytest.mark.parametrize("concentration", [0.3, 5])
def test_dirichlet_shares_follow_the_beta_law(concentration):
    counts = class_counts(Dirichlet(50, concentration).split(numbered(500_000)))
    law = stats.beta(concentration, 49 * concentration)
    # Counts are rounded, so compare away from zero.
    above = (counts / 50_000 > law.ppf([[[0.25]], [[0.5]], [[0.9]]])).mean(axis=(1, 2))
    np.testing.assert_allclose(above, [0.75, 0.5, 0.1], atol=0.06)


def test_unequal_sizes_are_log_normal():
    logs = np.log(Unequal(1000, 0.7).split(numbered(500_000)).sizes)
    assert stats.kstest(logs, stats.norm(logs.mean(), 0.7).cdf)[1] > 0.01


def test_a_client_with_two_shards_sees_at_most_two_classes():
    clients = Shards(50, 2).split(numbered(1000))
    assert set(clients.sizes) == {20}
    assert np.count_nonzero(class_counts(clients), axis=1).max() == 2


def test_natural_clients_keep_their_names_and_can_be_thinned():
    owners = np.array(["c", "a", "b"])[np.arange(30) % 3]
    for count in None, 2:
        clients = Natural(count).split(numbered(30, owners))
        assert clients.sizes.tolist() == [10] * (count or 3)
        assert owners[clients.rows].tolist() == np.repeat(clients.names, 10).tolist()


@pytest.mark.parametrize(
    ("partition", "cause"),
    [(Iid(31), "at most 30"), (Shards(16), "at most 15"), (Natural(), "names its clients")],
)
def test_an_impossible_partition_is_refused(partition, cause):
    with pytest.raises(ValueError, match=cause):
        partition.split(numbered(30))


def test_client_data_gives_the_same_examples_eagerly_and_in_a_graph():
    clients = Unequal(4).split(numbered(30))
    data = clients.to_client_data()
    assert isinstance(data, tff.simulation.datasets.ClientData)
    assert data.client_ids == ["0", "1", "2", "3"]
    eager = data.create_tf_dataset_for_client("2")
    assert eager.element_spec == data.element_type_structure
    for dataset in eager, tf.function(data.serializable_dataset_fn)(tf.constant("2")):
        assert [int(example["x"][0]) for example in dataset] == clients.rows_of(2).tolist()
    batched = data.preprocess(lambda dataset: dataset.batch(2))
    assert str(batched.dataset_computation.type_signature) == "(str -> <x=int64[?,1],y=int32[?]>*)"
    assert len(list(data.create_tf_dataset_from_all_clients(seed=0))) == 30
