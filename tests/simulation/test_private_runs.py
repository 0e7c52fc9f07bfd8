import dataclasses
import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tff_air as air
from tff_air.privacy import Privacy
from tff_air.simulation import (
    CohortSampler,
    Dataset,
    Experiment,
    Iid,
    Sampling,
    private_runs,
    results,
)
from tff_air.simulation.checkpoints import Checkpoint
from tff_air.simulation.held_out import HoldingOut
from tff_air.simulation.sweeps import cluster, grids, jobs, running
from tff_air.stack import keras

ROUNDS = 12


def blobs(first=0.0, **options):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    x = rng.normal(size=(500, 3)) + 3 * y[:, None]
    x[0, 0] += first
    return Dataset.from_arrays(x[:400], y[:400], (x[400:], y[400:]), **{"scale": "test"} | options)


def linear():
    return keras.Sequential([keras.Input([3]), keras.layers.Dropout(0.1), keras.layers.Dense(2)])


def private(**changes):
    settings = {
        "dataset": blobs(),
        "model": linear,
        "channel": air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(1.8, 1e-3)),
        "partition": Iid(num_clients=100),
        "sampling": Sampling(clients_per_round=1, client_batch_size=4),
        "privacy": Privacy.gaussian(4, 1e-5, ROUNDS),
    }
    return Experiment(**settings | changes)


class KilledError(Exception):
    pass


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run that died after telling round 5, with no checkpoint due, and was then resumed."""
    folder, told = tmp_path_factory.mktemp("private") / "run", []

    def die_later(row):
        told.append(row)
        if row["round"] == 5:
            raise KilledError

    experiment = private(rounds_per_eval=1)
    with pytest.raises(KilledError):
        experiment.run(ROUNDS, folder, progress=False, on_round=[die_later])
    return experiment, folder, told, experiment.run(ROUNDS, folder, progress=False)


def test_a_resumed_run_repeats_what_it_told_and_ends_on_its_budget(finished):
    _, folder, told, result = finished
    metrics = pd.read_csv(folder / "metrics.csv")
    assert metrics["test_loss"][:5].tolist() == pytest.approx([row["test_loss"] for row in told])
    assert metrics["epsilon"].tolist() == pytest.approx(result.plan.epsilons)
    assert 3.99 < result.summary["epsilon"] <= 4
    assert "Poisson" in result.summary["privacy"]["sampling"]
    assert result.summary["privacy"]["is_simulation"] is False


def test_no_metric_of_the_clients_is_told(finished):
    _, folder, _, _ = finished
    assert set(pd.read_csv(folder / "metrics.csv").dropna(axis=1).columns) == {
        *("round", "test_loss", "test_accuracy", "non_finite_update", "epsilon", "clip_norm"),
        *("is_simulation", "channel_uses", "air_time_seconds"),
    }
    assert not (folder / "timing.json").exists()
    [events] = (folder / "tensorboard").iterdir()
    assert len({each.wall_time for each in tf.compat.v1.train.summary_iterator(str(events))}) == 1


def test_the_secrets_are_in_the_owners_checkpoint_alone(finished, tmp_path):
    experiment, folder, _, result = finished
    assert stat.S_IMODE((folder / "checkpoint.npz").stat().st_mode) == 0o600
    kept = air.files.read_arrays(folder / "checkpoint.npz")
    assert int(str(kept["ledger/key"])).bit_length() > 96
    secrets = [str(kept["ledger/key"]), str(kept["ledger/data"])]
    secrets.append(experiment.dataset.describe()["sha256"])
    for path in folder.glob("*.*"):
        if path.name != "checkpoint.npz":
            assert not any(secret.encode() in path.read_bytes() for secret in secrets)
    assert result.state is None
    assert dataclasses.replace(experiment, dataset=blobs(first=9)).settings == experiment.settings

    cluster.Parcel.pack(folder).unpack(tmp_path / "copy")
    assert stat.S_IMODE((tmp_path / "copy" / "checkpoint.npz").stat().st_mode) == 0o600


def test_a_run_cannot_go_past_its_budget_or_spend_it_twice(finished, tmp_path):
    experiment, folder, _, _ = finished
    before = (folder / "summary.json").read_text()
    with pytest.raises(ValueError, match="would go past it"):
        experiment.run(ROUNDS + 1, folder)
    longer = dataclasses.replace(experiment, privacy=Privacy.gaussian(4, 1e-5, 20))
    with pytest.raises(ValueError, match="spread over 12 rounds"):
        longer.run(20, folder)
    with pytest.raises(ValueError, match="other data"):
        dataclasses.replace(experiment, dataset=blobs(first=9)).run(ROUNDS, folder)
    assert (folder / "summary.json").read_text() == before

    cluster.Parcel.pack(folder).unpack(tmp_path / "copy")
    (tmp_path / "copy" / "checkpoint.npz").unlink()
    with pytest.raises(ValueError, match="a second time"):
        experiment.run(ROUNDS, tmp_path / "copy")


@pytest.fixture(scope="module")
def crashed_run(tmp_path_factory):
    """A run that published round 3 and then failed, with its checkpoint at round 1."""
    directory, experiment = tmp_path_factory.mktemp("crashed") / "run", private()

    def fail_at_round_three(row):
        if row["round"] == 3:
            raise KilledError

    with pytest.raises(KilledError):
        experiment.run(ROUNDS, directory, progress=False, on_round=[fail_at_round_three])
    return experiment, directory


def open_ledger(experiment, directory):
    output_directory = results.ResultsFolder(directory, experiment.settings)
    checkpoint = Checkpoint.load(directory / "checkpoint.npz")
    return private_runs.Ledger.open(
        experiment.privacy, None, experiment.dataset, output_directory, checkpoint
    )


def change_stored_numpy_version(directory):
    record = json.loads((directory / "settings.json").read_bytes())
    record["versions"]["numpy"] = "1.0.0"
    (directory / "settings.json").write_text(json.dumps(record))


@pytest.mark.parametrize("change", ["version", "source", "version_without_metrics"])
def test_other_software_cannot_republish_rounds(crashed_run, tmp_path, monkeypatch, change):
    experiment, directory = crashed_run[0], shutil.copytree(crashed_run[1], tmp_path / "run")
    if change == "source":
        monkeypatch.setattr(private_runs, "_hash_source_code", lambda: "edited")
    else:
        change_stored_numpy_version(directory)
    if change == "version_without_metrics":
        (directory / "metrics.csv").unlink()
    checkpoint_bytes = (directory / "checkpoint.npz").read_bytes()
    with pytest.raises(ValueError, match=r"checkpoint is of round 1, .* with the same noise"):
        open_ledger(experiment, directory)
    assert (directory / "checkpoint.npz").read_bytes() == checkpoint_bytes


@pytest.mark.filterwarnings("ignore:.*was written by other software")
@pytest.mark.parametrize("resumed_rounds", [2, 3])
def test_upgrade_requires_checkpoint_at_last_published_round(crashed_run, tmp_path, resumed_rounds):
    experiment, directory = crashed_run[0], shutil.copytree(crashed_run[1], tmp_path / "run")
    experiment.run(resumed_rounds, directory, progress=False)
    change_stored_numpy_version(directory)
    if resumed_rounds == 2:
        with pytest.raises(ValueError, match=r"up to 3\. Other software \(numpy was 1\.0\.0"):
            experiment.run(4, directory, progress=False)
    else:
        rows = []
        experiment.run(4, directory, progress=False, on_round=[rows.append])
        assert [row["round"] for row in rows] == [4]


def test_only_a_privacy_seed_repeats_a_run_and_marks_it(finished, tmp_path):
    experiment, _, _, result = finished
    fresh = experiment.run(3, progress=False)
    assert fresh.metrics["test_loss"][2] != result.metrics["test_loss"][2]
    seeded = dataclasses.replace(experiment, privacy_seed=1)
    first, second = seeded.run(3, tmp_path, progress=False), seeded.run(3, progress=False)
    pd.testing.assert_frame_equal(first.metrics, second.metrics)
    assert json.loads((tmp_path / "summary.json").read_text())["privacy"]["is_simulation"] is True
    assert "simulation" in repr(first)


def test_private_cohorts_are_poisson_and_do_not_follow_the_public_seed():
    experiment = private()
    samplers = [CohortSampler(experiment.clients, experiment.sampling, 0, key) for key in (1, 2)]
    sizes = [[len(sampler.draw(number)[1]) for number in range(1, 1001)] for sampler in samplers]
    assert sizes[0] != sizes[1]
    assert sizes[0].count(0) / 1000 == pytest.approx(0.99**100, abs=0.05)
    assert np.var(sizes[0]) == pytest.approx(0.99, abs=0.17)


def test_the_order_of_a_clients_examples_is_secret_and_uniform():
    experiment = private(sampling=Sampling(client_batch_size=1))
    firsts = [experiment.new_sampler(key).draw(1)[0][0] for key in range(24)]
    assert set(firsts) == set(experiment.clients.rows_of(0))


def test_the_names_of_a_private_sweeps_runs_do_not_follow_from_its_data(tmp_path):
    job, points = jobs.ExperimentJob(private(), ROUNDS, "data"), grids.expand({"seed": [0]})
    (tmp_path / "b").mkdir()
    places = tmp_path, tmp_path, tmp_path / "b"
    first, again, other = (running._folders(job, points, place / "runs")[0] for place in places)
    assert first.name == again.name != other.name
    assert stat.S_IMODE((tmp_path / ".salt").stat().st_mode) == 0o600


def test_the_plan_is_for_what_is_really_sent():
    compression = air.aggregators.Quantization(after=air.aggregators.RandomMask(0.5))
    experiment = private(compression=compression, receiver=air.radio.AutoReceiver())
    assert experiment.count_entries() == 8 // 2 + 128


def test_scaling_by_the_test_rows_ignores_the_clients():
    for task in "classification", "regression":
        ours, theirs = blobs(task=task), blobs(first=1e3, task=task)
        np.testing.assert_array_equal(ours.train["x"][1:], theirs.train["x"][1:])
        assert ours.test["x"].std(axis=0) == pytest.approx(1)
    assert ours.test["y"].std() == pytest.approx(1)


def with_batch_norm():
    layers = keras.layers
    return keras.Sequential([keras.Input([3]), layers.BatchNormalization(), layers.Dense(2)])


X, Y = np.arange(300.0).reshape(100, 3), np.arange(100) % 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset": blobs(scale=True)}, "scaling comes from the clients"),
        ({"dataset": Dataset.from_arrays(X, Y, clients=Y)}, "clients' own rows"),
        ({"dataset": Dataset.from_arrays(X, Y, (X[::2], Y[::2]))}, "needs a test example"),
        ({"model": with_batch_norm}, "Batch normalization"),
        ({"population": air.simulation.Population(101)}, "one device for each"),
        ({"repeats": 3}, "Each repeat"),
        ({"aggregator": air.aggregators.DigitalMeanFactory}, "no `aggregator`"),
        ({"channel": air.radio.Channel(estimation_error=0.1)}, "no bound"),
        ({"privacy": None, "privacy_seed": 1}, "no meaning"),
    ],
)
def test_other_ways_out_of_the_data_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        private(**changes).run(ROUNDS)


NAMED_DATASET = blobs(clients=np.arange(400) // 20)


class ShuffledLabels(air.simulation.LabelNoise):
    def relabel(self, labels, clients, rng):
        return rng.permutation(labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"dataset": NAMED_DATASET, "partition": partition}, "needs the natural partition")
            for partition in (
                Iid(20),
                air.simulation.Unequal(20),
                air.simulation.Dirichlet(20),
                air.simulation.Shards(20),
            )
        ),
        ({"dataset": NAMED_DATASET, "partition": air.simulation.Natural(19)}, "all clients"),
        ({"partition": air.simulation.Dirichlet(20)}, "labels or inputs would change"),
        ({"partition": air.simulation.Shards(20)}, "labels or inputs would change"),
        ({"partition": HoldingOut(partition=Iid(20))}, "size changes"),
        ({"label_noise": ShuffledLabels()}, "the labels of other clients"),
    ],
)
def test_components_that_mix_clients_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        private(**changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"dataset": NAMED_DATASET, "partition": air.simulation.Natural(20)},
        {"partition": air.simulation.Unequal(20)},
        {"dataset": air.simulation.load_dataset("digits"), "partition": air.simulation.Shards(20)},
        {
            "partition": Iid(20),
            "label_noise": air.simulation.PerClientLabelNoise(
                air.simulation.SymmetricLabelNoise(0.5)
            ),
        },
    ],
)
def test_components_that_keep_clients_apart_are_accepted(changes):
    assert len(private(**changes).clients) == 20


def test_to_dataset_makes_partitioned_clients_the_privacy_units():
    expected = air.simulation.Dirichlet(20).split(blobs())
    actual = private(dataset=expected.to_dataset(), partition=None).clients
    assert len(actual) == 20
    for index in range(20):
        actual_examples, expected_examples = (
            sorted(
                np.column_stack(list(clients.dataset.train.values()))[
                    clients.rows_of(index)
                ].tolist()
            )
            for clients in (actual, expected)
        )
        assert actual_examples == expected_examples


@pytest.mark.slow
def test_it_learns_in_a_cell_with_a_receiver_compression_and_adaptive_clipping():
    radio = air.radio
    experiment = private(
        channel=radio.Channel(
            radio.GaussMarkov(0.9), budget=radio.LinkBudget(cell=radio.Cell(shadowing_db=4))
        ),
        algorithm=air.simulation.FedAvg(),
        sampling=Sampling(clients_per_round=60, client_batch_size=4),
        receiver=radio.AutoReceiver(),
        compression=air.aggregators.RandomMask(0.5),
        privacy=Privacy.adaptive(8, 1e-5, 40),
        privacy_seed=0,
    )
    result = experiment.run(40, progress=False)
    assert result.summary["test_accuracy"] > 0.9
    assert result.summary["clip_norm"] < 0.5
    assert result.plan == experiment.privacy_plan()
