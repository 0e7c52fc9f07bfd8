"""What commit 2e78dc9 stored opens and resumes, with the values that this commit computed."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tff_air as air
from tests import forked
from tests.compatibility import scenarios
from tff_air import service

ARCHIVE_PATH = Path(__file__).parent / "version_1" / "stored.tar.xz"
# TensorFlow releases and processors round float32 differently.
RELATIVE_TOLERANCE = 1e-4
TIMEOUT_SECONDS = 300

pytestmark = pytest.mark.filterwarnings("ignore:.*was written by other software")


@pytest.fixture(autouse=True)
def extract_archive(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE_PATH) as archive:
        # Debian 12's Python 3.11 has no `filter` argument. Secrets must keep their permissions.
        archive.extraction_filter = lambda member, path: member
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def expected_values():
    return json.loads(Path("expected/values.json").read_bytes())


@pytest.fixture
def features():
    return pd.read_csv("test.csv")[scenarios.FEATURE_NAMES]


def run_command(name, line):
    finished = forked.start_command(Path.cwd(), f"{line} --experiment_name={name}").finish()
    assert finished.status == 0, finished.errors


def assert_run_matches_version_1(name, stored_metrics):
    actual = pd.read_csv(f"results/{name}/metrics.csv")
    expected = pd.read_csv(f"expected/{name}.csv")
    assert len(actual) == scenarios.TOTAL_ROUND_COUNT
    pd.testing.assert_frame_equal(
        actual[expected.columns], expected, check_exact=False, rtol=RELATIVE_TOLERANCE
    )
    # Only the last stored round is evaluated again. The earlier ones are copied.
    restored = actual.head(scenarios.STORED_ROUND_COUNT - 1)[expected.columns]
    pd.testing.assert_frame_equal(restored, stored_metrics.iloc[:-1], check_exact=True)


def get_modification_times(directory, pattern):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob(pattern)}


@pytest.mark.parametrize("name", scenarios.TRAIN_FLAGS)
def test_train_command_resumes(name):
    stored_metrics = pd.read_csv(f"results/{name}/metrics.csv")
    flags = scenarios.TRAIN_FLAGS[name]
    run_command(name, f"train {flags} --total_rounds={scenarios.TOTAL_ROUND_COUNT}")
    assert_run_matches_version_1(name, stored_metrics)


@pytest.mark.parametrize("name", ["custom_model", "private"])
def test_experiment_resumes(name):
    stored_metrics, new_rows = pd.read_csv(f"results/{name}/metrics.csv"), []
    scenarios.build_experiment(name).run(
        scenarios.TOTAL_ROUND_COUNT, f"results/{name}", progress=False, on_round=[new_rows.append]
    )
    assert [row["round"] for row in new_rows] == [4, 5, 6]
    assert_run_matches_version_1(name, stored_metrics)


@pytest.mark.parametrize(
    ("name", "table_name", "result_pattern"),
    [
        ("private_command", "metrics.csv", "checkpoint.npz"),
        ("command_sweep", "metrics.csv", "checkpoint.npz"),
        ("study", "generalisation.csv", "table.csv"),
    ],
)
def test_finished_command_reuses_stored_results(name, table_name, result_pattern):
    directory = Path("results", name)
    stored_table = pd.read_csv(directory / table_name)
    modification_times = get_modification_times(directory, result_pattern)
    assert modification_times

    run_command(name, scenarios.FINISHED_COMMANDS[name])

    assert get_modification_times(directory, result_pattern) == modification_times
    table = pd.read_csv(directory / table_name)[stored_table.columns]
    pd.testing.assert_frame_equal(table, stored_table, check_exact=False, rtol=RELATIVE_TOLERANCE)


def test_python_sweep_reuses_stored_runs():
    stored_runs = pd.read_csv("results/python_sweep/runs.csv")
    modification_times = get_modification_times("results/python_sweep", "checkpoint.npz")

    for result in air.simulation.read_sweep("results/python_sweep"), scenarios.run_python_sweep():
        assert list(result.runs["run"]) == list(stored_runs["run"])
        np.testing.assert_allclose(result.runs["test_loss"], stored_runs["test_loss"], rtol=1e-12)
    assert get_modification_times("results/python_sweep", "checkpoint.npz") == modification_times


def test_keras_model_loads(features, expected_values):
    model = air.stack.keras.models.load_model("results/plain/model.keras")
    actual = model(features.to_numpy())
    np.testing.assert_allclose(actual, expected_values["keras_predictions"], RELATIVE_TOLERANCE)


def test_rule_model_loads(features, expected_values):
    actual = air.rules.RuleModel.load("rules.json").predict(features)
    np.testing.assert_allclose(actual, expected_values["rule_predictions"], atol=1e-12)


def test_personal_models_load():
    models = air.learning.PersonalModels.load("personal.npz", [np.zeros(2, np.float32)])
    np.testing.assert_array_equal(models.of([2, 7], None), [[[2, 2]], [[7, 7]]])


def test_example_store_opens():
    store = service.ExampleStore(
        "stores/car-2.examples", scenarios.STORE_KEY, scenarios.STORE_RETENTION_SECONDS
    )
    expected = scenarios.generate_table(100, seed=1)
    np.testing.assert_array_equal(store.read(list(expected)), expected)
    store.close()


def test_service_opens_and_resumes(features, expected_values):
    with service.Server("service") as server:
        operator, managers = server.operator(), scenarios.create_local_managers(server)
        assert sorted(operator.devices()) == scenarios.DEVICE_NAMES
        for name, expected in expected_values["service"].items():
            assert operator.rounds(operator.process(name)["id"]) == expected["rounds"]
            actual = managers[0].predict(name, features)
            np.testing.assert_allclose(actual, expected["predictions"], atol=1e-5)

        process_id = operator.process("neural")["id"]
        operator.resume(process_id)
        with service.EdgeHost(managers, ["neural"]):
            process = operator.wait(process_id, TIMEOUT_SECONDS)
        stored_rounds = expected_values["service"]["neural"]["rounds"]
        assert operator.rounds(process_id)[: len(stored_rounds)] == stored_rounds
    # One round estimates the column scales, eight train, and the last one scores.
    assert (process["status"], process["finished_rounds"]) == ("finished", 10)
    assert process["score"] > 0.9
