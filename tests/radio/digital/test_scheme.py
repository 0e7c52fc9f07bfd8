"""What all schemes share: their checks, and running inside TFF."""

import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.radio.digital import Approximate, Coded, Hybrid, Link, Unprotected
from tff_air.stack import federated

VALUES = np.linspace(-1.5, 1.5, 301, dtype=np.float32)
GAINS = [1.0, 0.5, 1e-4]


def on_clients(scheme, link):
    send = scheme.prepare(link)

    @tff.tensorflow.computation(tff.TensorType(np.float32, VALUES.shape), np.float32)
    def client(values, gain):
        return tuple(send(values, gain, tf.constant([1, 2], tf.int64)))

    types = [federated.FederatedType(t, federated.CLIENTS) for t in client.type_signature.parameter]

    @federated.federated_computation(*types)
    def computation(values, gains):
        return federated.federated_map(client, (values, gains))

    return computation


def assert_as_eager(scheme, link):
    computation = on_clients(scheme, link)
    gains = GAINS if link.varies else [1.0]
    for gain, found in zip(gains, computation([VALUES] * len(gains), gains), strict=True):
        values, *counts = scheme.prepare(link)(VALUES, gain, [1, 2])
        # Rounding may move a symbol across a border.
        assert np.mean(found[0] != values.numpy()) < 0.01
        np.testing.assert_allclose(np.int64(found[1:]), np.int64(counts), rtol=0.005)
    return computation


def test_a_sender_is_compiled_once_for_every_snr_bound_and_threshold(air_runtime):
    computation = assert_as_eager(Hybrid(bound=1), Link(15))
    assert "compiled" in str(air.runtime.explain(computation))
    assert "plain" not in str(air.runtime.explain(computation))
    before = air.runtime.compilations()
    assert_as_eager(Hybrid(bound=0.3, threshold_db=40), Link(30))
    assert_as_eager(Hybrid(bound=8), Link(math.inf))
    assert air.runtime.compilations() == before


def test_a_sender_runs_on_tffs_runtime(tff_runtime):
    assert_as_eager(Hybrid(threshold_db=40), Link(30))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "link"),
    [
        (Hybrid(), Link(12, varies=True)),
        (Approximate("64qam", bit_mapping="importance", clamp=True), Link(20, varies=True)),
        (Approximate("16qam", coherence_symbols=50), Link(15, air.radio.Nakagami(2))),
        (Approximate("16qam"), Link(15, air.radio.Nakagami(2))),
        (Approximate("16qam"), Link(15, air.radio.Rician(2))),
        (Approximate(), Link(20, interference=air.radio.StableNoise(1.5, 0.1))),
        (Unprotected("256qam"), Link(40, None)),
        (Approximate(coherence_symbols=3), Link(20, interference=air.radio.StableNoise(1.5, 0.1))),
    ],
)
def test_every_path_runs_on_both_runtimes(any_runtime, scheme, link):
    computation = assert_as_eager(scheme, link)
    if any_runtime.__module__.startswith("tff_air"):
        assert "plain" not in str(air.runtime.explain(computation))


def test_the_manual(run_examples):
    names = run_examples("digital.md")
    assert names["symbol_error_rate"] == pytest.approx(0.06, abs=0.005)
    np.testing.assert_array_equal(names["decoded"].values, names["values"])


def test_an_empty_vector_costs_nothing():
    delivery = Approximate().prepare(Link(10))(np.zeros(0, np.float32), 1.0, [0, 0])
    assert (delivery.values.shape, delivery.channel_uses, delivery.delivered) == ([0], 0, True)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Coded("bpsk"), ValueError, "`modulation` must be one of"),
        (lambda: Coded(max_attempts=0), ValueError, "`max_attempts` must be from 1"),
        (lambda: Unprotected(coherence_symbols=2.5), TypeError, "must be an integer"),
        (lambda: Approximate(bound=0), ValueError, "`bound` must lie in"),
        (lambda: Approximate(bound=math.inf), ValueError, "`bound` must lie in"),
        (lambda: Approximate(clamp="no"), TypeError, "`clamp` must be True or False"),
        (lambda: Approximate(bit_mapping="msb"), ValueError, "uniform or importance"),
        (lambda: Hybrid(threshold_db=math.nan), ValueError, "`threshold_db` must lie in"),
        (lambda: Approximate().prepare(10), TypeError, "`link` must be a `digital.Link`"),
    ],
)
def test_bad_settings_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("values", "gain", "error", "message"),
    [
        (np.zeros([2, 2], np.float32), 1, TypeError, "float32 vector of known length"),
        (tf.zeros([2], tf.float64), 1, TypeError, "found float64"),
        (VALUES, 0.5, ValueError, "unless the link has `varies=True`"),
        (VALUES, -1, ValueError, "`power_gain` must lie in"),
    ],
)
def test_bad_arguments_of_a_sender_are_refused(values, gain, error, message):
    with pytest.raises(error, match=message):
        Approximate().prepare(Link(10))(values, gain, [0, 0])
