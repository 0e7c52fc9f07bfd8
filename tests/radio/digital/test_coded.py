import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tff_air import radio
from tff_air.radio.digital import Approximate, Coded, Constellation, Hybrid, Link, frame_errors
from tff_air.radio.digital.codec import Codec

slow = pytest.mark.slow


def frames_of(count):
    return np.random.default_rng(0).normal(0, 5, count * 940 // 32).astype(np.float32)


def counts(delivery):
    return {name: int(count) for name, count in delivery._asdict().items() if name != "values"}


@pytest.fixture
def frame_error_rate(monkeypatch):
    """Replaces the measurement by a known rate."""

    def use(rate):
        monkeypatch.setattr(frame_errors, "measure_curve", lambda *_: frame_errors.flat_curve(rate))

    return use


@pytest.mark.parametrize(
    ("modulation", "link", "symbols"),
    [
        ("qpsk", Link(10), 972),
        pytest.param("64qam", Link(math.inf), 324, marks=slow),
        pytest.param("256qam", Link(math.inf, None, radio.StableNoise(1.5, 0)), 243, marks=slow),
    ],
)
def test_real_frames_arrive_exactly(modulation, link, symbols):
    values = frames_of(10)
    values[:3] = np.nan, np.inf, -0.0
    delivery = Coded(modulation).send_frames(values, link, [0, 0])
    assert delivery.values.numpy().tobytes() == values.tobytes()
    assert (delivery.channel_uses, delivery.bits, delivery.coded) == (10 * symbols, 19440, 1)
    rate = 0.043565 if link.snr_db == 10 else 0
    assert int(delivery.bit_errors) / 19440 == pytest.approx(rate, rel=0.15)


def test_the_crc_accepts_exactly_the_right_frames():
    codec = Codec(Link(2.7), Constellation(), 1)
    payloads = np.random.default_rng(0).integers(2, size=[64, 940], dtype=bool)
    attempt = codec.attempt(payloads, codec.draw([0, 0]), 1.0)
    right = (attempt.payloads == payloads).all(axis=1)
    assert 8 < right.sum() < 56
    # An error may lie in the CRC's own bits alone.
    assert not np.any(attempt.accepted & ~right)
    assert np.sum(right & ~attempt.accepted) <= 2


def test_a_hopeless_link_gives_up_at_its_first_frame(frame_error_rate):
    frame_error_rate(1.0)
    scheme, link, values = Coded(max_attempts=3), Link(-10), frames_of(400)
    for delivery in (
        scheme.send_frames(values, link, [0, 0]),
        scheme.prepare(link)(values, 1, [0, 0]),
    ):
        assert counts(delivery) == {
            "delivered": 0,
            "channel_uses": 3 * 972,
            "bits": 3 * 1944,
            "bit_errors": pytest.approx(3 * 1944 * (1 - np.sqrt(0.1 / 2.1)) / 2, rel=0.07),
            "clipped_entries": 0,
            "retransmissions": 2,
            "coded": 1,
        }
        assert not np.any(delivery.values)


def test_drawn_attempts_are_geometric_and_limited(frame_error_rate):
    frame_error_rate(0.3)
    send, values = Coded(max_attempts=5).prepare(Link(3)), frames_of(400)
    drawn = [counts(send(values, 1, [seed, 0])) for seed in range(60)]
    delivered = [each for each in drawn if each["delivered"]]
    assert stats.binomtest(len(delivered), 60, (1 - 0.3**5) ** 400).pvalue > 1e-3
    repeats = np.mean([each["retransmissions"] for each in delivered]) / 400
    assert repeats == pytest.approx(np.average(range(5), weights=0.3 ** np.arange(5)), abs=0.03)
    assert all(each["channel_uses"] == 972 * (400 + each["retransmissions"]) for each in delivered)


def test_a_hybrid_codes_only_below_its_threshold(frame_error_rate):
    frame_error_rate(0.0)
    link, values = Link(20, varies=True), frames_of(400)
    send = Hybrid(threshold_db=10).prepare(link)
    for gain, scheme in (0.09, Coded()), (0.11, Approximate()):
        found, expected = send(values, gain, [0, 0]), scheme.prepare(link)(values, gain, [0, 0])
        assert counts(found) == counts(expected)
        np.testing.assert_array_equal(found.values, expected.values)
    for snr_db, coded in (9.99, 1), (10, 0):
        assert Hybrid(threshold_db=10).prepare(Link(snr_db))(values, 1, [0, 0]).coded == coded


@slow
@pytest.mark.parametrize(
    ("scheme", "link", "gain"),
    [
        (Coded(), Link(3), 1),
        (Coded(), Link(33, varies=True), 1e-3),
        (Coded("16qam", coherence_symbols=1000), Link(-8, varies=True), 100),
        (Coded("16qam"), Link(10, interference=radio.StableNoise(1.2, 0.1), varies=True), 1.95),
    ],
)
def test_the_drawing_sender_agrees_with_real_decoding(scheme, link, gain):
    values = frames_of(1500)
    real = counts(scheme.send_frames(values, link, [7, 7], gain))
    drawn = [counts(scheme.prepare(link)(values, gain, [seed, 7])) for seed in range(10)]
    assert real["delivered"]
    assert all(each["delivered"] for each in drawn)

    def share(part, whole, runs):
        return sum(each[part] for each in runs) / sum(each[whole] for each in runs)

    rate = 1944 * share("retransmissions", "bits", [real])
    measured = frame_errors.FRAMES_FOR_A_CURVE if link.varies else frame_errors.FRAMES_FOR_A_RATE
    error = np.sqrt(rate * (1 - rate) * (1 / 1500 + 1 / measured))
    assert rate > 0.1
    assert 1944 * share("retransmissions", "bits", drawn) == pytest.approx(rate, abs=3.5 * error)
    expected = share("bit_errors", "bits", [real])
    assert share("bit_errors", "bits", drawn) == pytest.approx(expected, rel=0.08)


@slow
def test_impulses_do_not_defeat_the_decoder():
    link = Link(math.inf, None, radio.StableNoise(1, 0.1))
    delivery = Coded().send_frames(frames_of(100), link, [0, 0])
    assert delivery.bit_errors / delivery.bits > 0.04
    assert (delivery.delivered, delivery.retransmissions) == (True, 0)


@slow
def test_one_curve_serves_every_snr(monkeypatch):
    frame_errors.measure_curve(Link(0, varies=True), Constellation(), 1)
    monkeypatch.delattr(Codec, "attempt")
    for snr_db, rates in (20, [1, 1, 0, 0]), (math.inf, [1, 0, 0, 0]):
        curve = frame_errors.measure_curve(Link(snr_db, varies=True), Constellation(), 1)
        assert [curve(tf.constant(gain)) for gain in (0.0, 0.01, 0.04, 1e9)] == rates


@slow
def test_a_law_that_was_changed_is_measured_again():
    @dataclasses.dataclass
    class Hum(radio.Interference):
        scale: float

        def sample(self, shape, seed, dtype=tf.float32):
            return tf.random.stateless_normal(shape, seed) * self.scale

    link = Link(30, None, Hum(0.01))
    assert frame_errors.measure_curve(link, Constellation(), 1)(1.0) == 0
    link.interference.scale = 10
    assert frame_errors.measure_curve(link, Constellation(), 1)(1.0) == 1
