import json

import pytest

READER_FLAGS = ["--encoding=cp1251", "--decimal_mark=,", "--drop_incomplete_rows"]
ROWS = [f"{(index * 7) % 11 + 1},500;{index % 2}" for index in range(40)]


@pytest.mark.parametrize(
    "name", ["train", "rules", "analytics", "drift", "quality", "fit_noise", "device", "langevin"]
)
def test_commands_that_read_tables_have_the_reader_flags(command, name):
    output = command(f"{name} --help").output
    assert all(flag[2:].partition("=")[0] in output for flag in READER_FLAGS)


@pytest.mark.slow
def test_train_applies_the_reader_flags(summary, results, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["сила;label", ";1", *ROWS]), "cp1251")
    line = f"train --dataset=a.csv --num_clients=2 --total_rounds=1 {' '.join(READER_FLAGS)}"
    assert summary(line)["features"] == ["сила"]
    dataset = json.loads((results / "settings.json").read_bytes())["settings"]["dataset"]
    assert dataset["train_examples"] + dataset["test_examples"] == len(ROWS)
