import json

import numpy as np
import pandas as pd
import pytest

import tff_air as air
from tff_air.studies.figures import Request, figure_5b


@pytest.fixture(scope="module")
def digits():
    return air.simulation.load_dataset("digits")


def test_a_stopped_figure_repeats_only_its_unfinished_runs(digits, tmp_path):
    request, calls = Request(digits, runs_dir=tmp_path, progress=False), []

    def run(seed):
        calls.append(seed)
        if calls == [0, 1]:
            raise KeyboardInterrupt
        return pd.DataFrame({"loss": [seed / 3, np.nan, np.inf], "kind": ["=a", "NA", "c"]})

    cases = [{"seed": 0}, {"seed": 1}]
    with pytest.raises(KeyboardInterrupt):
        request.run_all("a", run, cases, {"rounds": 1})
    table = request.run_all("a", run, cases, {"rounds": 1})
    assert calls == [0, 1, 1]
    request.run_all("a", run, cases, {"rounds": 2})
    assert calls == [0, 1, 1, 0, 1]
    unkept = Request(digits, progress=False).run_all("a", run, cases, {})
    pd.testing.assert_frame_equal(table, unkept)


def test_the_plane_holds_its_three_points():
    plane = figure_5b.plane_through(*np.array([[1.0, 1, 1], [1, -2, 1], [5, 7, 1]]))
    np.testing.assert_allclose(plane, [[0, -1, 0], [1, 0, 0]], atol=1e-12)


def test_mistakes_are_named_and_nothing_is_written(digits, tmp_path):
    with pytest.raises(ValueError, match="some of 2, 3, 4, 5a, 5b"):
        air.studies.reproduce(digits, ["6"], output_dir=tmp_path / "out")
    regression = air.simulation.Dataset.from_arrays(np.eye(9), np.arange(9) / 7)
    with pytest.raises(ValueError, match="classes"):
        air.studies.reproduce(regression, output_dir=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_every_figure_is_drawn_from_digits(digits, tmp_path):
    options = {"seeds": [0], "quick": True, "output_dir": tmp_path, "progress": False}
    drawings = air.studies.reproduce(digits, ["2", "3", "4", "5a"], **options)
    drawings |= air.studies.reproduce(digits, "5b", **options)
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert len(drawings) == 5
    for name, drawing in drawings.items():
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert len(pd.read_csv(tmp_path / f"{name}.csv")) == len(drawing.table)
        assert summary[name]["quantities"].keys() == drawing.quantities.keys()

    # The landscape's losses come from Keras, and must be those that the clients reported.
    path = drawings["figure_5b"].table.query("part == 'path'").set_index("since_impulse")
    experiment = air.studies.Overfitting().experiment(digits, 0, 1.5, 3e-3)
    reported = experiment.run(151, progress=False).metrics.set_index("round")["train_loss"]
    np.testing.assert_allclose(path["train_loss"], reported[path["round"] + 1], rtol=1e-3)
    assert path.loc[0, "train_loss"] > path.loc[-1, "train_loss"]
    np.testing.assert_allclose(path.loc[[-1, 0], "across"], 0, atol=1e-6)
