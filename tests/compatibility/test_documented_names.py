"""The names, parameters, commands and flags that commit 2e78dc9 documents still exist."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from tests import forked


def read_listing(file_name):
    lines = (Path(__file__).parent / "version_1" / file_name).read_text("utf-8").splitlines()
    return {name: members for name, *members in map(str.split, lines)}


PYTHON_NAMES = read_listing("python_names.txt")
COMMAND_FLAGS = read_listing("flags.txt")


def find_missing_names(path, parameter_names):
    parent_path, _, name = path.rpartition(".")
    try:
        parent = pkgutil.resolve_name(parent_path)
        if name in getattr(parent, "__dataclass_fields__", ()):
            return []
        value = pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return [path]
    parameters = inspect.signature(value).parameters if parameter_names else ()
    return [f"{path}({name}=)" for name in parameter_names if name not in parameters]


def test_documented_python_names_exist():
    assert [name for item in PYTHON_NAMES.items() for name in find_missing_names(*item)] == []


@pytest.mark.parametrize(
    ("path", "parameter_names", "expected"),
    [
        ("tff_air.radio.Absent", [], "tff_air.radio.Absent"),
        ("tff_air.radio.Channel.absent", [], "tff_air.radio.Channel.absent"),
        ("tff_air.radio.Channel", ["fading", "absent"], "tff_air.radio.Channel(absent=)"),
    ],
)
def test_missing_name_is_detected(path, parameter_names, expected):
    assert find_missing_names(path, parameter_names) == [expected]


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_documented_flags_exist(command, tmp_path):
    finished = forked.start_command(tmp_path, f"{command} --help").finish()
    assert finished.status == 0, finished.errors
    descriptions = dict(
        re.findall(r"^  --(?:\[no\])?(\w+).*\n((?: {6}.*\n)*)", finished.output, re.M)
    )
    for flag in COMMAND_FLAGS[command]:
        name, _, value = flag.partition("=")
        assert name in descriptions
        assert not value or value in re.findall(r"[\w-]+", descriptions[name]), flag
