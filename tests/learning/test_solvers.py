import itertools

import numpy as np
import pytest
from sklearn import linear_model

from tff_air import aggregators, learning, radio, runtime

CLEAN = aggregators.OverTheAirMeanFactory(radio.Channel(), 0)
SMALL = learning.SyntheticLasso(devices=4, examples=8, features=6, nonzeros=2).draw(0)


def path(solver, problem, aggregator, rounds):
    outputs = itertools.islice(solver.iterate(problem, aggregator), rounds)
    return np.array([output["state"]["weights"] for output in outputs])


@pytest.mark.parametrize("solver", [learning.Admm(), learning.Admm(2, "model"), learning.Descent()])
def test_a_hundred_unequal_devices_match_scikit_learn(air_runtime, solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=[1500, 12]) + 0.3 * rng.normal(size=[1500, 1])
    y = x[:, :4] @ [2, -1, 0.5, 0.05] + rng.normal(size=1500)
    cuts = np.sort(rng.choice(1500, 99, replace=False))
    problem = learning.Lasso(np.split(x, cuts), np.split(y, cuts), 0.1)
    expected = linear_model.Lasso(0.1, fit_intercept=False, tol=1e-10).fit(x, y).coef_
    found = path(solver, problem, CLEAN, 150)[-1]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert list(found == 0) == list(expected == 0)
    assert 0 < np.count_nonzero(found) < 12


@pytest.mark.parametrize(
    "runtime_name", ["air_runtime", pytest.param("tff_runtime", marks=pytest.mark.slow)]
)
def test_admm_takes_the_textbook_steps(request, runtime_name):
    request.getfixturevalue(runtime_name)
    solver = learning.Admm(0.7)
    process = solver.build(SMALL, CLEAN)
    state, (matrices, vectors, memories) = process.initialize(), solver.device_data(SMALL)
    z, u = np.zeros(6), np.zeros([4, 6])
    for _ in range(3):
        sides = SMALL.moments + 0.7 * (z - u)
        x = np.linalg.solve(SMALL.hessians + 0.7 * np.eye(6), sides[..., None])[..., 0]
        mean = np.mean(x + u, 0)
        z = mean - np.clip(mean, -0.05 / 0.7, 0.05 / 0.7)
        u += x - z
        output = process.next(state, list(matrices), list(vectors), list(memories))
        state, memories = output["state"], output["memories"]
        np.testing.assert_allclose(state["weights"], z, atol=1e-5)


def test_a_round_is_compiled_and_new_numbers_compile_nothing(air_runtime):
    def run(penalty, alpha):
        channel = radio.Channel(radio.Rayleigh(), radio.StableNoise(alpha, 0.01))
        solver = learning.Admm(penalty)
        process = solver.build(SMALL, aggregators.OverTheAirMeanFactory(channel, 0))
        process.next(process.initialize(), *solver.device_data(SMALL))
        return process

    assert runtime.explain(run(0.7, 1.5).next).compiled
    before = runtime.compilations()
    run(1.0, 1.2)
    assert runtime.compilations() == before


def test_sums_are_divided_by_the_number_of_devices(air_runtime):
    summed = path(learning.Admm(), SMALL, aggregators.OverTheAirSumFactory(radio.Channel(), 0), 5)
    np.testing.assert_allclose(summed, path(learning.Admm(), SMALL, CLEAN, 5), atol=1e-6)


@pytest.mark.slow
def test_fading_shakes_a_deviation_far_less_than_a_model(air_runtime):
    problem = learning.SyntheticLasso().draw(0)
    faded = aggregators.UnweightedOverTheAirMeanFactory(radio.Channel(radio.Rayleigh()), 0)
    deviation, model = (
        np.median(problem.loss(path(learning.Admm(send=send), problem, faded, 100)[50:]))
        - problem.loss(problem.optimum)
        for send in ("deviation", "model")
    )
    assert 0 < deviation < model / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda channel: aggregators.OverTheAirMeanFactory(
            channel, 0, transceiver=radio.Transceiver.inversion(update_bound=5)
        ),
        lambda channel: aggregators.DigitalMeanFactory(channel, 0),
    ],
)
def test_it_runs_on_links_that_remember_their_devices(air_runtime, make):
    channel = radio.Channel(radio.GaussMarkov(0.9), budget=radio.LinkBudget(snr_db=100))
    found = path(learning.Admm(), SMALL, make(channel), 100)[-1]
    np.testing.assert_allclose(found, SMALL.optimum, atol=2e-3)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="penalty"):
        learning.Admm(0)
    with pytest.raises(ValueError, match="deviation or model"):
        learning.Admm(send="dual")
    with pytest.raises(TypeError, match="aggregation factory"):
        learning.Descent().build(SMALL, radio.Channel())
