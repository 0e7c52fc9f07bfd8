import asyncio
import dataclasses
import functools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from scipy import special

import tff_air as air
from tff_air.simulation import Dataset, Experiment, FedAvg, FedSgd, Iid, Sampling, Unequal
from tff_air.stack import keras

X = np.random.default_rng(0).normal(100, 10, size=(200, 4))
LABELS = np.array(["ant", "bee", "cat"])[X[:, :3].argmax(axis=1)]
DATA = Dataset.from_arrays(X, LABELS, (X[:50], LABELS[:50]), scale=True)
CHANNEL = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(1.5, 1e-3))


def linear(outputs=3):
    return keras.Sequential([keras.layers.Dense(outputs, input_shape=(4,))])


def own_model(rate=0.2):
    layers = keras.layers
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(rate)]
    return keras.Sequential([*hidden, layers.Dense(3, "softmax")])


OWN = Experiment(
    DATA,
    own_model,
    channel=CHANNEL,
    algorithm=FedAvg(),
    partition=Unequal(8),
    sampling=Sampling(clients_per_round=4, client_batch_size=8, client_steps=2),
)


def events(folder):
    return [
        (event.step, value.tag, value.simple_value)
        for path in sorted((folder / "tensorboard").iterdir())
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    ]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")

    async def in_an_event_loop():
        return OWN.run(45, folder, progress=False)

    return folder, asyncio.run(in_an_event_loop())


def test_fed_sgd_on_an_ideal_channel_is_gradient_descent():
    model = linear()
    kernel, bias = model.get_weights()
    sampling = Sampling(client_batch_size=16, client_epochs=1)
    experiment = Experiment(
        DATA, model, algorithm=FedSgd(0.5), partition=Unequal(5), sampling=sampling
    )
    result = experiment.run(5, progress=False)

    np.testing.assert_array_equal(model(np.eye(4)), kernel)
    x, one_hot, losses = DATA.train["x"], np.eye(3)[DATA.train["y"]], []
    for _ in range(5):
        logs = special.log_softmax(x @ kernel + bias, axis=1)
        losses.append(-(one_hot * logs).sum() / len(x))
        error = (np.exp(logs) - one_hot) / len(x)
        kernel, bias = kernel - 0.5 * x.T @ error, bias - 0.5 * error.sum(axis=0)
    np.testing.assert_allclose(result.metrics["train_loss"], losses, rtol=1e-5)
    expected = special.softmax(x @ kernel + bias, axis=1)
    np.testing.assert_allclose(result.model(X), expected, atol=1e-5)


def test_the_files_agree_with_the_result(unbroken):
    folder, result = unbroken
    metrics = pd.read_csv(folder / "metrics.csv")
    pd.testing.assert_frame_equal(metrics, result.metrics)
    assert metrics["round"].tolist() == list(range(1, 46))
    assert metrics.dropna()["round"].tolist() == [10, 20, 30, 40, 45]
    summary = json.loads((folder / "summary.json").read_bytes())
    assert {name: summary[name] for name in metrics} == metrics.iloc[-1].to_dict()
    assert (summary["status"], summary["non_finite_rounds"]) == ("finished", 0)
    cells = metrics.set_index("round").astype(np.float32).stack().dropna()
    assert events(folder) == [(*key, value) for key, value in cells.items()]
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_exported_model_predicts_from_raw_inputs(unbroken):
    folder, result = unbroken
    probabilities = keras.models.load_model(folder / "model.keras")(X[:50])
    predicted = np.take(result.summary["classes"], np.argmax(probabilities, axis=1))
    assert np.mean(predicted == LABELS[:50]) == pytest.approx(result.summary["test_accuracy"])
    assert result.summary["test_accuracy"] > 0.8


def test_an_interrupted_and_extended_run_equals_an_unbroken_one(unbroken, tmp_path):
    def interrupt(row):
        if row["round"] == 33:
            raise KeyboardInterrupt

    OWN.run(15, tmp_path, progress=False)
    with pytest.raises(KeyboardInterrupt):
        OWN.run(45, tmp_path, rounds_per_checkpoint=7, on_round=[interrupt], progress=False)
    assert not (tmp_path / "summary.json").exists()
    seen = []
    resumed = dataclasses.replace(OWN).run(45, tmp_path, on_round=[seen.append], progress=False)

    folder, result = unbroken
    assert seen[0]["round"] == 34
    for name in "metrics.csv", "summary.json":
        assert (tmp_path / name).read_text() == (folder / name).read_text()
    assert events(tmp_path) == events(folder)
    np.testing.assert_equal(resumed.model.get_weights(), result.model.get_weights())


@pytest.mark.parametrize(
    ("change", "rounds", "message"),
    [
        ({"seed": 1}, 45, "seed was 0 and is now 1"),
        ({"channel": air.radio.Channel()}, 45, "channel.fading was Rayleigh and is now None"),
        ({"dataset": Dataset.from_arrays(X + 1, LABELS, (X, LABELS))}, 45, "dataset.sha256"),
        ({"model": functools.partial(own_model, 0.5)}, 45, "rate was 0.2 and is now 0.5"),
        ({}, 44, "already holds 45 rounds"),
    ],
)
def test_another_run_is_refused_and_nothing_is_overwritten(unbroken, change, rounds, message):
    folder, _ = unbroken
    before = contents(folder)
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(OWN, **change).run(rounds, folder)
    assert contents(folder) == before


@pytest.mark.slow
def test_changed_code_under_the_same_name_is_refused(tmp_path):
    def clipped_at(norm):
        return lambda channel, seed: tff.aggregators.clipping_factory(
            norm, air.aggregators.OverTheAirMeanFactory(channel, seed)
        )

    result = Experiment(DATA, linear, aggregator=clipped_at(0.01)).run(2, tmp_path)
    assert result.metrics["clipped_count"].tolist() == [100, 100]
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="the code has changed"):
        Experiment(DATA, linear, aggregator=clipped_at(0.02)).run(4, tmp_path)
    assert contents(tmp_path) == before


def test_a_checkpoint_of_another_version_is_refused(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[0], tmp_path / "copy")
    np.savez(folder / "checkpoint.npz", format_version=2)
    with pytest.raises(ValueError, match="format version 2"):
        OWN.run(50, folder)


@pytest.mark.parametrize(
    "algorithm",
    [FedAvg(client_learning_rate=1e6), pytest.param(FedSgd(1e6), marks=pytest.mark.slow)],
)
def test_a_diverged_run_is_reported(tmp_path, capsys, algorithm):
    data = Dataset.from_arrays(X, X[:, 0], scale=True)
    result = Experiment(data, lambda: linear(1), algorithm=algorithm, partition=Iid(4)).run(
        20, tmp_path
    )
    summary = json.loads((tmp_path / "summary.json").read_bytes(), parse_constant=pytest.fail)
    count = np.count_nonzero(
        result.metrics["non_finite_clients"] + result.metrics["non_finite_update"]
    )
    assert (summary["status"], summary["train_loss"]) == ("diverged", None)
    assert 10 < summary["non_finite_rounds"] == count < 20
    assert f"non_finite_rounds={count}" in capsys.readouterr().err
    assert str(result).startswith("Diverged")


@pytest.mark.slow
def test_a_regression_answers_in_the_datas_units():
    targets = X @ [[3, 0], [-2, 1], [0, 0], [0, 0]] + 1000
    data = Dataset.from_arrays(X, targets, scale=True)
    result = Experiment(data, lambda: linear(2), partition=Iid(5)).run(200, progress=False)
    np.testing.assert_allclose(result.model(X), targets, atol=0.01)
    assert result.summary["test_rmse"] < 0.01


@pytest.mark.slow
def test_the_tail_index_changes_no_other_draw():
    def metrics(alpha):
        # Too weak to change a float32 weight.
        channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(alpha, 1e-30))
        return dataclasses.replace(OWN, channel=channel).run(5, progress=False).metrics

    pd.testing.assert_frame_equal(metrics(1.2), metrics(2.0))


@pytest.mark.slow
def test_what_lasts_of_devices_follows_the_cohorts_and_survives_a_resume(tmp_path):
    radio = air.radio
    budget = radio.LinkBudget(20, cell=radio.Cell(shadowing_db=3))
    experiment = Experiment(
        DATA,
        linear,
        channel=radio.Channel(
            radio.GaussMarkov(), radio.AutoregressiveNoise(1.5, 0.01), budget=budget
        ),
        partition=Iid(8),
        sampling=Sampling(clients_per_round=3),
        aggregator=functools.partial(
            air.aggregators.OverTheAirMeanFactory, scheduler=radio.AgeScheduler(3)
        ),
    )
    whole = experiment.run(6, progress=False)
    experiment.run(3, tmp_path, progress=False)
    resumed = experiment.run(6, tmp_path, progress=False)
    np.testing.assert_equal(*(tf.nest.flatten(each.state) for each in (resumed, whole)))
    assert resumed.summary["total_channel_uses"] == 6 * 8
    assert resumed.summary["total_energy_joules"] == pytest.approx(
        whole.metrics["energy_joules"].sum()
    )

    sampler = air.simulation.CohortSampler(experiment.clients, experiment.sampling, seed=0)
    last_heard = np.zeros(8)
    for number in range(1, 7):
        last_heard[sampler.draw_clients(number)] = number
    np.testing.assert_array_equal(whole.state.aggregator["devices"]["ages"], 6 - last_heard)


def test_a_subclassed_model_with_integer_inputs(tmp_path):
    class Lookup(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = keras.layers.Embedding(6, 3)

        def call(self, tokens):
            return self.table(tokens[:, 0])

    tokens = np.arange(120) % 6
    data = Dataset.from_arrays(tokens, tokens % 3)
    result = Experiment(data, Lookup, algorithm=FedSgd(1), partition=Iid(4)).run(20, tmp_path)
    assert result.summary["test_accuracy"] == 1
