import numpy as np
import pytest
import tensorflow_federated as tff

import tff_air as air
from tff_air.aggregators import minimum_cohort_factory

SCALAR = tff.TensorType(np.float32)


def test_clients_without_weight_do_not_make_up_the_minimum(any_runtime):
    process = minimum_cohort_factory(3, tff.aggregators.MeanFactory()).create(SCALAR, SCALAR)
    outputs = [
        process.next(process.initialize(), [1.0, 2.0, 6.0], weights)
        for weights in ([1.0, 1.0, 1.0], [1.0, 0.0, 1.0])
    ]
    assert [(each.result, each.measurements["abandoned"]) for each in outputs] == [(3, 0), (0, 1)]


def test_devices_that_stay_silent_do_not_either(air_runtime):
    inner = air.aggregators.OverTheAirSumFactory(
        air.radio.Channel(), scheduler=air.radio.RandomScheduler(2), diagnostics=True
    )
    process = minimum_cohort_factory(3, inner).create(SCALAR)
    output = process.next(process.initialize(), [5.0] * 9)
    assert (output.result, output.measurements["abandoned"]) == (0, 1)
    assert output.measurements["inner"]["diagnostics"]["ideal_norm"] == 0
    # Two devices sent one symbol each, at 0.1 W in 1 MHz.
    assert output.measurements["inner"]["usage"] == pytest.approx(
        {"channel_uses": 1, "air_time_seconds": 1e-6, "energy_joules": 2e-7, "active_devices": 0}
    )


@pytest.mark.slow
def test_under_masking_the_survivors_count(air_runtime):
    radio = air.radio
    inner = air.privacy.MaskedSumFactory(
        radio.Channel(budget=radio.LinkBudget(30)),
        seed=0,
        bound=1,
        scheme=radio.ModularScheme(dropout_probability=0.2),
        max_devices=20,
    )
    process = minimum_cohort_factory(16, inner).create(SCALAR)
    state, totals = process.initialize(), set()
    for _ in range(40):
        output = process.next(state, [1.0] * 20)
        state = output.state
        totals.add(round(output.result))
    assert sorted(totals)[:2] == [0, 16]
