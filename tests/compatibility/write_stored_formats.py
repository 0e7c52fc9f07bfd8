"""Writes an archive of every stored format, with the values that reading it must give.

    PYTHONPATH=tests/compatibility OLD_CHECKOUT/.venv/bin/python \
        tests/compatibility/write_stored_formats.py tests/compatibility/version_1/stored.tar.xz

Run it with the commit that introduced the format version: 2e78dc9 for version 1. Never rewrite the
archive of a released version.
"""

import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scenarios

import tff_air as air
from tff_air import service

# Plots are derived from the tables, and the other files contain host names and paths.
EXCLUDED_SUFFIXES = (".png", ".pdf", ".log", "tensorboard")


def run_command(name, line):
    executable = Path(sys.executable).with_name("tff-air")
    subprocess.run([executable, *shlex.split(line), f"--experiment_name={name}"], check=True)


def write_runs():
    """Stores the first rounds in `results`, and their continuation in `expected`."""
    stored, total = scenarios.STORED_ROUND_COUNT, scenarios.TOTAL_ROUND_COUNT

    def write_run(name, run):
        run(stored, "results")
        shutil.copytree(f"results/{name}", f"continued/{name}")
        run(total, "continued")
        shutil.copy(f"continued/{name}/metrics.csv", f"expected/{name}.csv")

    for name, flags in scenarios.TRAIN_FLAGS.items():
        write_run(
            name,
            lambda count, root, name=name, flags=flags: run_command(
                name, f"train {flags} --total_rounds={count} --root_output_dir={root}"
            ),
        )
    for name in "custom_model", "private":
        experiment = scenarios.build_experiment(name)
        write_run(name, lambda count, root, e=experiment, name=name: e.run(count, f"{root}/{name}"))
    shutil.rmtree("continued")
    for name, line in scenarios.FINISHED_COMMANDS.items():
        run_command(name, line)
    scenarios.run_python_sweep()


def write_models(features):
    keras_model = air.stack.keras.models.load_model("results/plain/model.keras")
    tables = [scenarios.generate_table(100, seed) for seed in range(3)]
    with air.runtime.execution_context(seed=0):
        rule_model = air.rules.learn_rules([(t[features.columns], t["label"]) for t in tables])
    rule_model.save("rules.json")
    personal_models = air.learning.PersonalModels()
    personal_models.keep([7, 2], [[np.full(2, index, np.float32)] for index in (7, 2)])
    personal_models.save("personal.npz")
    return {
        "keras_predictions": keras_model(features.to_numpy()).numpy().tolist(),
        "rule_predictions": rule_model.predict(features).tolist(),
    }


def write_service(features):
    """Stores a finished `rules` process and a `neural` process that was stopped while training."""
    names, options = scenarios.FEATURE_NAMES, {"total_rounds": 8, "classes": 2, "seed": 0}
    with service.Server("service") as server:
        server.enrol(scenarios.DEVICE_NAMES)
        operator, managers = server.operator(), scenarios.create_local_managers(server)
        for seed, manager in enumerate(managers):
            manager.store.add(scenarios.generate_table(100, seed))
        settings = service.ProcessSettings("rules", "rules", names, "label", gather_seconds=0)
        operator.start(settings)
        with service.EdgeHost(managers, ["rules"]) as host:
            host.wait()
        settings = service.ProcessSettings(
            "neural", "neural", names, "label", options, gather_seconds=0, pause_seconds=0.5
        )
        process_id = operator.start(settings)
        with service.EdgeHost(managers, ["neural"]):
            while len(operator.rounds(process_id)) < 3:
                time.sleep(0.05)
            operator.stop(process_id)
        return {
            name: {
                "rounds": operator.rounds(operator.process(name)["id"]),
                "predictions": managers[0].predict(name, features).tolist(),
            }
            for name in ("rules", "neural")
        }


def filter_member(member):
    if member.name.endswith(EXCLUDED_SUFFIXES):
        return None
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(archive_path):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("expected").mkdir()
        scenarios.generate_table(240, seed=10).to_csv("train.csv", index=False)
        scenarios.generate_table(60, seed=11).to_csv("test.csv", index=False)
        features = pd.read_csv("test.csv")[scenarios.FEATURE_NAMES]
        write_runs()
        expected = write_models(features) | {"service": write_service(features)}
        Path("expected/values.json").write_text(json.dumps(expected))
        # A sweep records the absolute output directory of each run, and never reads it.
        for path in Path().rglob("settings.json"):
            path.write_text(path.read_text().replace(f"{directory}/", ""))
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(".", filter=filter_member)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
