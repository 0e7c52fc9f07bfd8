import functools
import json
import math

import numpy as np
import pandas as pd
import pytest

from tff_air import aggregators, radio, simulation, studies

PARAMETERS = 65 * 64 + 65 * 64 + 65 * 10


def test_outcomes_by_hand():
    metrics = pd.DataFrame(
        {
            "scheme": ["b", "b", "b", "a", "a"],
            "round": [1, 2, 3, 1, 2],
            "test_accuracy": [math.nan, 0.9, 0.7, 0.2, 0.3],
            "total_air_time_seconds": [1.0, 2, 3, 10, 20],
            "total_energy_joules": [2.0, 4, 6, 1, 2],
        }
    )
    curves = studies.AirTimeCurves("title", metrics, frozenset({"a"}), target_accuracy=0.8)
    outcomes = curves.outcomes
    assert outcomes.index.tolist() == ["b", "a"]
    np.testing.assert_array_equal(outcomes["air_time_to_target_seconds"], [2, math.nan])
    assert outcomes["test_accuracy"].tolist() == [0.7, 0.3]
    labels = [text.get_text() for text in curves.plot().axes[1].get_legend().get_texts()]
    assert labels == ["b", "a (diverged)"]


@pytest.mark.slow
def test_schemes_are_compared_and_continued(tmp_path):
    experiment = simulation.Experiment(
        simulation.load_digits(),
        channel=radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(20)),
        partition=simulation.Iid(10),
    )
    uplinks = {
        "../analog": aggregators.OverTheAirMeanFactory,
        "coded": functools.partial(aggregators.DigitalMeanFactory, scheme=radio.digital.Coded()),
    }
    compare = functools.partial(studies.compare_air_time, experiment, progress=False)
    compare({"coded": uplinks["coded"]}, 10, tmp_path / "out")
    outcomes = compare(uplinks, 30, tmp_path / "out").outcomes

    frames = math.ceil(32 * PARAMETERS / 940)
    expected = np.array([PARAMETERS / 2, 10 * frames * 1944 / 2]) * 30 / 1e6
    np.testing.assert_allclose(outcomes["total_air_time_seconds"], expected)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len(list(tmp_path.glob("out/*/checkpoint.npz"))) == 2
    summary = json.loads((tmp_path / "out" / "summary.json").read_bytes())
    assert summary["schemes"]["coded"]["bit_error_rate"] == pytest.approx(0.004926, rel=0.02)
    assert len(pd.read_csv(tmp_path / "out" / "metrics.csv")) == 60
