import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given, settings
from hypothesis import strategies as st

import tff_air as air
from tff_air import radio
from tff_air.learning import StallController

CLIP = radio.EntryClipping(1.0)
# Windows of two rounds: onwards, onwards, back. Then an opening of three, and all of it again.
SIGNS = [1, 1, 1, 1, -1, -1, 1, 1, 1, 1, 1, -1, -1, 1]
OPEN = [0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1]


def hear(controller, aggregates):
    state, estimates, opened = controller.initialize(len(aggregates[0]), tf.float32), [], []
    for aggregate in np.float32(aggregates):
        estimate, state, measured = controller.receive(state, tf.constant(aggregate))
        estimates.append(estimate.numpy())
        opened.append(int(measured["interference_let_in"]))
    return np.array(estimates), opened


def test_it_opens_when_a_window_undoes_the_last(any_runtime):
    factory = air.aggregators.receiver_factory(
        StallController(CLIP, 2, 3), tff.aggregators.SumFactory()
    )
    process = factory.create(tff.TensorType(np.float32, [2]))
    state = process.initialize()
    for sign, is_open in zip(SIGNS, OPEN, strict=True):
        output = process.next(state, [np.float32([5 * sign, 0.5])])
        state = output.state
        assert output.measurements["receiver"]["interference_let_in"] == is_open
        np.testing.assert_array_equal(output.result, [sign * (5 if is_open else 1), 0.5])


def test_an_opening_can_be_bounded_and_divergence_stays_visible():
    aggregates = [[5 * sign, np.nan] for sign in SIGNS]
    estimates, opened = hear(StallController(CLIP, 2, 3, max_entry=3), aggregates)
    assert opened == OPEN
    np.testing.assert_array_equal(estimates[:, 0], np.multiply(SIGNS, np.where(OPEN, 3, 1)))
    assert np.isnan(estimates[:, 1]).all()


def test_progress_far_below_the_noise_keeps_it_closed():
    noise = np.random.default_rng(0).standard_cauchy([100, 2000])
    assert not any(hear(StallController(CLIP), 0.2 + noise)[1])
    assert any(hear(StallController(CLIP), np.diff(np.clip(noise, -0.5, 0.5), axis=0))[1])


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(1, 3))
def test_a_lasting_stall_opens_it_after_every_two_windows(window, opening):
    controller = StallController(CLIP, window, opening, stall_cosine=1)
    cycle = [0] * 2 * window + [1] * opening
    assert hear(controller, np.ones([2 * len(cycle), 3]))[1] == 2 * cycle


@pytest.mark.slow
def test_it_is_compiled_around_a_receiver_with_pilots(air_runtime):
    def run(controller):
        channel = radio.Channel(interference=radio.StableNoise(1.2, 0.01))
        inner = air.aggregators.OverTheAirSumFactory(channel, seed=0)
        process = air.aggregators.receiver_factory(controller, inner).create(
            tff.TensorType(np.float32, [50])
        )
        output = process.next(process.initialize(), [np.zeros(50, np.float32)])
        assert output.measurements["receiver"]["noise_scale"] == pytest.approx(0.01, rel=0.5)
        return str(air.runtime.explain(process.next))

    assert "plain" not in run(StallController(stall_cosine=0.1, max_entry=5))
    before = air.runtime.compilations()
    run(StallController(stall_cosine=0.2, max_entry=7))
    assert air.runtime.compilations() == before


@pytest.mark.parametrize(
    "wrong",
    [
        {"receiver": None},
        {"window_rounds": 0},
        {"open_rounds": 1.5},
        {"stall_cosine": 2},
        {"max_entry": 0},
    ],
)
def test_mistakes_are_named(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        StallController(**wrong)
