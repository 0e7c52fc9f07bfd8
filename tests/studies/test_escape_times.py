import json

import numpy as np
import pytest
from scipy import stats

import tff_air as air
from tff_air import radio
from tff_air.studies import Basin, landscapes, measure_escape_times, measure_pit_escape


def exact_rounds(basin, law, learning_rate=0.1, cells=1001):
    """Solves T(x) = 1 + E T(next x), with T = 0 beyond the rims."""
    edges = np.linspace(-basin.radius, basin.radius, cells + 1)
    x, frequency = (edges[1:] + edges[:-1]) / 2, np.pi / basin.radius
    moved = x - learning_rate * basin.depth * frequency / 2 * np.sin(frequency * x)
    chances = np.diff(law.cdf((edges - moved[:, None]) / learning_rate), axis=1)
    return np.linalg.solve(np.eye(cells) - chances, np.ones(cells))[cells // 2]


@pytest.mark.parametrize(
    ("alpha", "scale", "law"),
    [(1, 0.1, stats.cauchy(0, 0.1)), (2, 1.3, stats.norm(0, 1.3 * np.sqrt(2)))],
)
def test_times_agree_with_the_exact_chain(alpha, scale, law):
    basins = [Basin(1, 0.5), Basin(1, 1), Basin(1.5, 0.5)]
    table = measure_escape_times(
        [alpha], [scale], basins, trials=3000, rounds=400, progress=False
    ).table
    errors = table["mean_rounds"] / [exact_rounds(basin, law) for basin in basins] - 1
    assert (errors.abs() < 3.5 / np.sqrt(table["escapes"])).all()
    assert table["escapes"].min() > 500
    assert (table["low"] < table["mean_rounds"]).all()
    assert (table["mean_rounds"] < table["high"]).all()


@pytest.mark.slow
def test_heavy_tails_heed_the_width_and_not_the_depth(tmp_path):
    result = measure_escape_times([1.3], trials=20_000, output_dir=tmp_path, progress=False)
    np.testing.assert_allclose(result.exponents["exponent"], 1.3, atol=0.08)
    rounds = result.table.pivot(index="scale", columns=["radius", "depth"], values="mean_rounds")
    np.testing.assert_allclose(rounds[1, 1] / rounds[1, 0.5], 1, atol=0.12)
    np.testing.assert_allclose(rounds[2, 0.5] / rounds[1, 0.5], 2**1.3, rtol=0.15)
    assert len(json.loads((tmp_path / "summary.json").read_bytes())["times"]) == 9


def test_the_predictions_are_the_limits_of_the_exact_chain():
    basin = Basin(1, 0.5)
    impulsive = basin.predict_rounds(radio.StableNoise(1, 0.01), 0.1)
    assert impulsive == pytest.approx(exact_rounds(basin, stats.cauchy(0, 0.01)), rel=0.02)
    scale = basin.scale_for(1e6, 2, 0.005)
    assert basin.predict_rounds(radio.StableNoise(2, scale), 0.005) == pytest.approx(1e6)
    gaussian = exact_rounds(basin, stats.norm(0, scale * np.sqrt(2)), 0.005)
    assert gaussian == pytest.approx(1e6, rel=0.15)
    scale = basin.scale_for(1000, 1.5, 0.1)
    assert 2 * stats.levy_stable.sf(10 / scale, 1.5, 0) == pytest.approx(1e-3, rel=0.02)


def test_without_an_escape_there_is_only_a_lower_bound():
    result = measure_escape_times([2], [0.01], trials=3000, rounds=1, progress=False)
    assert np.isinf(result.table[["mean_rounds", "high"]]).all(axis=None)
    np.testing.assert_allclose(result.table["low"], 3000 / -np.log(0.025))
    assert result.exponents.empty
    assert len(result.plot().axes) == 1


def test_descent_takes_gradient_steps(any_runtime):
    uplink = air.aggregators.OverTheAirMeanFactory(radio.Channel(), 0)
    process = landscapes.build_descent(lambda w: 2 * w, np.array([1.0, -3.0]), 0.25, uplink)
    state, _ = process.next(process.initialize(), [1.0, 1.0])
    np.testing.assert_allclose(state["position"], [0.5, -1.5])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"alphas": [2.5]}, "alphas"),
        ({"scales": [1, 1]}, "differ"),
        ({"basins": []}, "basins"),
        ({"learning_rate": 1}, "unstable"),
        ({"trials": 10**9}, "trials"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(tmp_path, wrong, message):
    with pytest.raises(ValueError, match=message):
        measure_escape_times(**wrong, output_dir=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_controller_leaves_the_pit_at_the_rate_of_its_openings():
    # At this cosine it always sees a stall, so a third of the rounds are open.
    controller = air.learning.StallController(radio.EntryClipping(1), stall_cosine=1)
    drawing = measure_pit_escape(controller, rounds=180, seeds=[0], progress=False)
    table = drawing.table.groupby("receiver")
    left, opened = table["share_in_pit"].last(), table["interference_let_in"].sum()
    assert (left["always clip"], opened["never clip"], opened["controller"]) == (1, 180, 60)
    # The rim that leads to the bowl lies 0.52 from the pit's centre, and the step is 0.1.
    chance = stats.levy_stable.sf(0.52 / 0.1 / 0.2, 1.2, 0)
    for name in "never clip", "controller":
        assert left[name] == pytest.approx(np.exp(-chance * opened[name]), abs=0.06)
