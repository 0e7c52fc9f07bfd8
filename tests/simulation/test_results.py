import json

import pytest

from tff_air.simulation import Shards, Unequal, open_results

SETTINGS = {"partition": Shards(10), "rates": (0.1, 0.2)}


def begin(path, settings=SETTINGS):
    with open_results(path, settings) as folder:
        folder.begin({"rounds": 3})
        return folder


def edit_record(path, **changes):
    record = json.loads((path / "settings.json").read_bytes())
    (path / "settings.json").write_text(json.dumps(record | changes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"partition": Shards(20)}, "partition.num_clients was 10 and is now 20"),
        ({"partition": Unequal(10)}, "partition was Shards and is now Unequal"),
        ({"rates": (0.1, 0.3)}, "rates.1 was 0.2 and is now 0.3"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, change, message):
    begin(tmp_path)
    with pytest.raises(ValueError, match=message):
        begin(tmp_path, SETTINGS | change)


def test_going_on_clears_partial_files_and_the_old_summary(tmp_path):
    begin(tmp_path).finish({"value": 1})
    (tmp_path / ".partial-0-checkpoint.npz").touch()
    begin(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {".lock", "settings.json"}


def test_somebody_elses_folder_is_refused(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(ValueError, match="not those of a run"):
        begin(tmp_path)


def test_two_runs_at_once_are_refused(tmp_path):
    with open_results(tmp_path, SETTINGS), pytest.raises(OSError, match="Another run"):
        begin(tmp_path)


def test_another_format_is_refused_and_other_software_is_pointed_out(tmp_path):
    begin(tmp_path)
    edit_record(tmp_path, versions={"tensorflow": "1.0"})
    with pytest.warns(UserWarning, match="tensorflow was 1.0"):
        begin(tmp_path)
    edit_record(tmp_path, format_version=2)
    with pytest.raises(ValueError, match="format version 2"):
        begin(tmp_path)
