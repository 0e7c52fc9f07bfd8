import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tff_air import radio

TOP = float(np.finfo(np.float32).max)
STATELESS = [
    radio.EntryClipping(1.5),
    radio.MedianAnchoredClipping(1.5),
    radio.NormClipping(1.5),
    radio.StableDenoiser(1.2, 1.0, 1.0),
]
every_receiver = pytest.mark.parametrize(
    "receiver", [*STATELESS, radio.AutoReceiver()], ids=lambda receiver: type(receiver).__name__
)


def receive(receiver, entries, dtype=tf.float32):
    state = receiver.initialize(len(entries), dtype)
    pilots = np.random.default_rng(0).standard_cauchy(receiver.count_pilots(len(entries)))
    state = receiver.listen(state, tf.constant(pilots, dtype))
    estimate, _, measurements = receiver.receive(state, tf.constant(entries, dtype))
    return estimate.numpy(), {name: float(value) for name, value in measurements.items()}


def test_entry_clipping():
    estimate, measured = receive(radio.EntryClipping(2), [-100, -2, 0.5, 3])
    np.testing.assert_array_equal(estimate, [-2, -2, 0.5, 2])
    assert measured == {"clipped_share": 0.5}


def test_median_anchored_clipping():
    estimate, measured = receive(radio.MedianAnchoredClipping(1.5), [1, 2, 3, 4, 100])
    np.testing.assert_array_equal(estimate, [1.5, 2, 3, 4, 4.5])
    assert measured == pytest.approx({"clipped_share": 0.4, "median_entry": 3})


@pytest.mark.parametrize(
    ("entries", "dtype", "expected"),
    [
        ([30, -40], tf.float32, [3, -4]),
        ([0.3, -0.4], tf.float32, [0.3, -0.4]),
        ([0, 0], tf.float32, [0, 0]),
        ([0.75 * TOP, -TOP], tf.float32, [3, -4]),
        ([3e300, -4e300], tf.float64, [3, -4]),
    ],
)
def test_norm_clipping(entries, dtype, expected):
    np.testing.assert_allclose(receive(radio.NormClipping(5), entries, dtype)[0], expected, 1e-6)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=40)
@hypothesis.given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=9), st.floats(1e-3, 1e4))
def test_norm_clipping_is_its_formula(entries, limit):
    expected = np.array(entries) * limit / max(np.linalg.norm(entries), limit)
    estimate, _ = receive(radio.NormClipping(limit), entries, tf.float64)
    np.testing.assert_allclose(estimate, expected, 1e-12)


@every_receiver
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64], ids=["32", "64"])
def test_divergence_shows_where_it_was_and_impulses_are_tamed(receiver, dtype):
    top = float(dtype.max)
    entries = [np.nan, np.inf, -np.inf, top, -top, *np.linspace(-1, 1, 200)]
    estimate, measured = receive(receiver, entries, dtype)
    np.testing.assert_array_equal(estimate[:3], entries[:3])
    assert np.abs(estimate[3:]).max() < 100
    assert np.isfinite(list(measured.values())).all()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: radio.EntryClipping(0), "threshold"),
        (lambda: radio.MedianAnchoredClipping(np.nan), "threshold"),
        (lambda: radio.NormClipping(-1), "max_norm"),
        (lambda: radio.StableDenoiser(0.1, 1, 1), "alpha"),
        (lambda: radio.StableDenoiser(1, -1, 1), "scale"),
        (lambda: radio.StableDenoiser(1, 1, 0), "signal_std"),
        (lambda: radio.StableDenoiser(1, 1e-20, 1), "scale / signal_std"),
        (lambda: radio.AutoReceiver(pilots=0), "pilots"),
        (lambda: radio.AutoReceiver(memory_rounds=0.5), "memory_rounds"),
    ],
)
def test_bad_settings_are_named(make, name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        make()
