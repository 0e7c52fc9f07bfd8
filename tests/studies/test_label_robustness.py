import dataclasses

import numpy as np
import pandas as pd
import pytest

import tff_air as air
from tff_air.simulation import Dataset, Experiment, FedAvg, FedSgd, Iid
from tff_air.stack import keras
from tff_air.studies import label_robustness

X = np.random.default_rng(0).normal(size=(600, 2))
Y = (X[:, 0] > 0).astype(int)
DATA = Dataset.from_arrays(X[:400], Y[:400], (X[400:], Y[400:]), clients=np.arange(400))


def backwards():
    """It starts with every answer wrong, so a tiny learning rate leaves it so."""
    start = keras.initializers.Constant([[0.1, -0.1], [0, 0]])
    return keras.Sequential([keras.layers.Dense(2, kernel_initializer=start)])


NOISY = Experiment(
    DATA, backwards, partition=Iid(4), label_noise=air.simulation.SymmetricLabelNoise(0.2)
)


@pytest.mark.slow
def test_each_loss_takes_its_best_rate_and_finished_runs_are_kept(tmp_path, monkeypatch):
    def measure():
        options = {"learning_rates": [0.5, 1e-6], "examples": 200, "seeds": [0], "progress": False}
        return air.studies.measure_label_noise({"a": NOISY}, 10, output_dir=tmp_path, **options)

    drawing = measure()
    found = {name: interval.median for name, interval in drawing.quantities.items()}
    assert set(drawing.settings["chosen_rates"].values()) == {0.5}
    assert len(drawing.settings["chosen_at_an_end"]) == 3
    trials = pd.read_csv(tmp_path / "learning_rates.csv")
    assert (trials.loc[trials["rate"] < 0.1, "validation_accuracy"] < 0.05).all()
    assert found["a, right labels: test accuracy"] > 0.9
    assert found["a, GCE: wrong labels repeated"] < 0.3
    gain = found["a, GCE: test accuracy"] - found["a, cross-entropy: test accuracy"]
    assert found["a, GCE: gain over cross-entropy"] == pytest.approx(gain)
    monkeypatch.delattr(Experiment, "run")
    assert measure().summary == drawing.summary


@pytest.mark.parametrize(("examples", "expected"), [(None, 320), (100, 100)])
def test_a_trial_is_scored_on_neither_test_examples_nor_its_own(examples, expected):
    trial = label_robustness._drawn(DATA, examples, is_trial=True, seed=0)
    learnt, scored = ({*part["x"][:, 0]} for part in (trial.train, trial.test))
    assert (len(learnt), len(scored)) == (expected, 80)
    assert scored <= {*DATA.train["x"][:, 0]} - learnt
    np.testing.assert_array_equal(DATA.train["x"][trial.clients], trial.train["x"])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (FedSgd(), FedSgd(0.7)),
        (FedAvg(0.1, 2), FedAvg(0.7, 2)),
        (
            FedSgd(server_optimizer=air.learning.FedAdam()),
            FedSgd(server_optimizer=air.learning.FedAdam(0.7)),
        ),
    ],
)
def test_the_rate_is_that_of_the_step_along_a_gradient(given, expected):
    assert label_robustness._at_rate(given, 0.7) == expected


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"label_noise": None}, {}, "has no `label_noise`"),
        ({"privacy": air.privacy.Privacy(8, 1e-5, 10), "partition": None}, {}, "does not cover"),
        ({"label_noise": air.simulation.SimilarDigitsLabelNoise(0.1)}, {}, "classes 0 to 9"),
        ({}, {"examples": 401}, "`examples` must be from 1 to 400"),
        ({}, {"examples": 3}, "enough for at most 3"),
        ({}, {"learning_rates": [0.1, 0]}, "`learning_rates` must lie"),
        ({}, {"losses": {}}, "`losses` needs"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, changes, options, message):
    experiments = {"a": dataclasses.replace(NOISY, **changes)}
    with pytest.raises(ValueError, match=message):
        air.studies.measure_label_noise(experiments, output_dir=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
