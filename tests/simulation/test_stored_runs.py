"""Which stored results a run, a study or a sweep reuses, and which it refuses."""

import dataclasses
import functools
import json
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow_federated as tff

import tff_air as air
from tff_air import radio
from tff_air.computations.command_job import CommandJob
from tff_air.simulation import Experiment, checkpoints, descriptions, migrations, outcomes, results
from tff_air.studies import cases

FEATURES = np.random.default_rng(0).normal(size=(60, 3))
LABELS = (FEATURES[:, 0] > 0).astype(int)
DATASET = air.simulation.Dataset.from_arrays(
    FEATURES[:40], LABELS[:40], (FEATURES[40:], LABELS[40:])
)
BUDGET_CHANNEL = radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(20))


class LateGain(radio.Receiver):
    """Has no effect in round 1, and counts how often it is traced."""

    def __init__(self, gain):
        self.gain, self.trace_count = gain, 0

    def initialize(self, *args):
        return np.float32(1)

    def receive(self, state, aggregate):
        self.trace_count += 1
        return radio.Reception(state * aggregate, state * 0 + self.gain)


def build_model():
    return air.stack.keras.Sequential([air.stack.keras.layers.Dense(2)])


def create_experiment(**options):
    return Experiment(DATASET, build_model, partition=air.simulation.Iid(4), **options)


def run_sweep(subject, grid, directory):
    options = {"total_rounds": 1, "jobs": 0, "plot": [], "progress": False}
    return air.simulation.sweep(subject, grid, directory / "sweep", **options).runs


def test_run_refuses_an_edited_receiver_and_resumes_an_unchanged_one(tmp_path, monkeypatch):
    receiver = LateGain(1.0)
    experiment = create_experiment(receiver=receiver)
    experiment.run(2, tmp_path, progress=False)
    assert receiver.trace_count
    for unchanged in experiment, create_experiment(receiver=LateGain(1.0)):
        with results.open_results(tmp_path, unchanged.settings):
            pass

    receiver.gain = 0.0
    with pytest.raises(ValueError, match=r"receiver\.gain was 1\.0 and is now 0\.0"):
        experiment.run(3, tmp_path)
    monkeypatch.setattr(LateGain, "receive", lambda self, state, aggregate: (aggregate, state))
    with pytest.raises(ValueError, match="in receiver, the code has changed"):
        create_experiment(receiver=LateGain(1.0)).run(3, tmp_path)


def test_study_cases_are_cached_by_component(tmp_path):
    def run_case(gain, returned):
        settings = {"receiver": LateGain(gain)}
        table = cases.run_all(
            "case", lambda: pd.DataFrame({"value": [returned]}), [{}], settings, tmp_path, False
        )
        return table["value"].item()

    assert [run_case(1.0, 10), run_case(0.0, 20), run_case(1.0, 30)] == [10, 20, 10]


def test_function_sweep_repeats_the_runs_whose_input_files_changed(tmp_path):
    inputs, log_path = tmp_path / "inputs", tmp_path / "calls.txt"
    for name in "a", "b":
        (inputs / name).mkdir(parents=True)
        (inputs / name / "1.txt").write_text("1")

    def add_up(name):
        with log_path.open("a") as log:
            log.write(name)
        return {"total": sum(int(path.read_text()) for path in (inputs / name).glob("*.txt"))}

    def compute_totals():
        return run_sweep(add_up, {"name": ["a", "b"]}, tmp_path)["total"].tolist()

    assert compute_totals() == compute_totals() == [1, 1]
    (inputs / "a" / "1.txt").write_text("5")
    assert compute_totals() == [5, 1]
    (inputs / "b" / "2.txt").write_text("7")
    assert compute_totals() == [5, 8]
    assert log_path.read_text() == "abab"


@pytest.mark.parametrize(
    "arguments",
    [
        {"data": "clients"},
        {"data": "clients/*.csv"},
        {"data": "clients/b.CSV,other.csv"},
        {"data_dir": "."},
        {"data_dir": "clients", "dataset": "b.CSV"},
    ],
)
def test_command_identity_covers_input_files_and_not_results(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients").mkdir()

    def get_identity(content):
        (tmp_path / "clients" / "b.CSV").write_text(content)
        with results.working_in(f"results/{content}", {}, None):
            return CommandJob("tff_air.computations.train").identity(arguments)

    assert get_identity("1") != get_identity("2")
    assert get_identity("1") == CommandJob("tff_air.computations.train").identity(arguments)
    expected = get_identity("3")
    with results.working_in("results/another", {}, None):
        assert get_identity("3") == expected


def test_private_sweep_without_its_salt_is_refused(tmp_path):
    experiment = create_experiment(privacy=air.privacy.Privacy.gaussian(8, 1e-5, 1))
    (name,) = run_sweep(experiment, {"seed": [0]}, tmp_path)["run"]
    run_directory, salt_path = tmp_path / "sweep" / "runs" / name, tmp_path / "sweep" / ".salt"
    assert "$fingerprint" not in (run_directory / "settings.json").read_text()

    for damage in lambda: salt_path.write_text(""), salt_path.unlink:
        damage()
        with pytest.raises(ValueError, match=r"\.salt is missing or damaged"):
            run_sweep(experiment, {"seed": [0]}, tmp_path)

    def build_same_layers():
        return build_model()

    with pytest.raises(ValueError, match="code or inputs have changed"):
        dataclasses.replace(experiment, model=build_same_layers).run(1, run_directory)


def test_a_new_field_at_its_default_changes_no_description():
    def describe_fields(*fields, **values):
        instance = dataclasses.make_dataclass("Settings", [("old", int, 1), *fields])(**values)
        return descriptions.remove_fingerprints(descriptions.describe(instance))

    new_field = "new", tuple, dataclasses.field(default=(), metadata=descriptions.OMIT_DEFAULT)
    assert describe_fields(new_field) == describe_fields() == {"kind": "Settings", "old": 1}
    assert describe_fields(new_field, new=(2,))["new"] == [2]


def test_version_1_directory_keeps_its_name_and_defaults(tmp_path):
    def create_linked_experiment(transceiver):
        aggregator = functools.partial(
            air.aggregators.OverTheAirMeanFactory, transceiver=transceiver
        )
        return create_experiment(channel=BUDGET_CHANNEL, aggregator=aggregator)

    default = create_linked_experiment(radio.Transceiver.inversion())
    explicit = create_linked_experiment(
        dataclasses.replace(radio.Transceiver.inversion(1.0), weight_aware=False)
    )
    stored_settings = descriptions.remove_fingerprints(explicit.settings)
    assert default.default_name.endswith(descriptions.digest(stored_settings)[:8])
    assert explicit.default_name != default.default_name

    directory = tmp_path / default.default_name
    directory.mkdir()
    record = {"format_version": 1, "settings": stored_settings, "versions": air.stack.versions()}
    (directory / "settings.json").write_text(json.dumps(record))
    # The second pass finds the record that the first one wrote.
    for experiment in default, explicit:
        path = tmp_path / experiment.default_name
        with results.working_in(path, experiment.settings, None) as folder:
            assert folder.path == directory
            with pytest.warns(UserWarning, match="stored with"):
                resolved = radio.Transceiver.inversion().resolve_defaults(BUDGET_CHANNEL)
        assert (resolved.encoding.update_bound, resolved.weight_aware) == (1, False)
    with results.working_in(tmp_path / "new", default.settings, None) as folder:
        assert folder.defaults_version == migrations.DEFAULTS_VERSION


@pytest.mark.parametrize("name", ["round", "first_step", "state/0", "history/whole", "ledger/key"])
def test_checkpoint_without_an_array_is_named(tmp_path, name):
    path = tmp_path / "checkpoint.npz"
    history = dict.fromkeys(["columns", "whole"], np.ones(1))
    history |= dict.fromkeys(["values", "filled"], np.ones((2, 1)))
    ledger = dict.fromkeys(["key", "data", "rounds"], np.ones(()))
    checkpoints.Checkpoint(2, [np.ones(1)] * 2, history, np.ones(1), ledger).save(path)
    assert checkpoints.Checkpoint.load(path).round_number == 2

    arrays = air.files.read_arrays(path)
    del arrays[name]
    air.files.write_arrays(path, arrays)
    with pytest.raises(ValueError, match=re.escape(f"{path} is damaged")):
        checkpoints.Checkpoint.load(path)


@pytest.mark.slow
def test_sweep_takes_factory_instances(tmp_path):
    factories = {
        "function": air.aggregators.OverTheAirMeanFactory,
        "weighted": tff.aggregators.MeanFactory(),
        "unweighted": air.aggregators.UnweightedOverTheAirMeanFactory(radio.Channel()),
        "silent": air.aggregators.OverTheAirMeanFactory(
            BUDGET_CHANNEL, 0, transceiver=radio.Transceiver.truncated_inversion(12)
        ),
    }
    runs = run_sweep(create_experiment(), {"aggregator": factories}, tmp_path)
    assert runs["status"].tolist() == ["finished"] * 3 + ["no_updates"]
    # All clients have the same weight, and the first three channels are ideal.
    assert runs["test_loss"][:3].tolist() == pytest.approx([runs["test_loss"][0]] * 3, rel=1e-5)


def test_factory_instance_refuses_another_channel():
    factory = air.aggregators.OverTheAirMeanFactory(BUDGET_CHANNEL)
    create_experiment(aggregator=factory, channel=BUDGET_CHANNEL)
    with pytest.raises(ValueError, match="does not use `channel`"):
        create_experiment(aggregator=factory, channel=radio.Channel(radio.Rayleigh()))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "finished"),
        ({"active_devices": [0, 1]}, "finished"),
        ({"active_devices": [0, 0]}, "no_updates"),
        ({"active_devices": [3, 2], "lost_devices": [3, 2]}, "no_updates"),
        ({"active_devices": [3, 2], "summed_devices": [0, 0]}, "no_updates"),
        ({"active_devices": [np.nan, 0], "abandoned": [1, 0]}, "no_updates"),
    ],
)
def test_status_says_whether_any_update_arrived(columns, expected):
    losses = {"train_loss": [1.0, 1.0], "test_loss": [1.0, 1.0], "non_finite_update": [0, 0]}
    summary = outcomes.summarize(pd.DataFrame(losses | columns), {"test_loss": 1.0}, 1.0, 2)
    assert summary["status"] == expected
