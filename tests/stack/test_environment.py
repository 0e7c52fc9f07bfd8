import platform
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

import tff_air as air
from tff_air.stack import StackError, environment

DECLARED = [
    Requirement(line)
    for line in (
        "absl-py",
        'numpy>=1.25,<3; extra == "current"',
        'tensorflow>=2.20,<2.23; extra == "current"',
        'dp-accounting==0.4.3; extra == "current-no-deps"',
        'tensorflow~=2.14.0; extra == "classic"',
        'pytest; extra == "test"',
    )
]
WORKING = {"numpy": "2.1.3", "tensorflow": "2.20.0", "dp-accounting": "0.4.3"}


@settings(derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(sorted(WORKING))))
def test_exactly_the_absent_packages_are_missing(absent):
    installed = {name: version for name, version in WORKING.items() if name not in absent}
    survey = environment.compare("current", DECLARED, installed)
    assert {r.name for r in survey.missing} == absent - {"dp-accounting"}
    assert {r.name for r in survey.missing_no_deps} == absent & {"dp-accounting"}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("numpy", "1.24.4"),
        ("tensorflow", "2.19.0"),
        ("dp-accounting", "0.7.0"),
    ],
)
def test_a_version_that_does_not_work_is_named(name, version):
    with pytest.raises(StackError, match=f"{name} {version}.*new virtual environment"):
        environment.compare("current", DECLARED, WORKING | {name: version})


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("numpy", "3.1.0", ("numpy 3.1.0",)),
        ("tensorflow", "2.23.0", ("tensorflow 2.23.0",)),
        ("tensorflow", "2.20.1+own", ()),
    ],
)
def test_newer_package_is_accepted_as_untested(name, version, expected):
    survey = environment.compare("current", DECLARED, WORKING | {name: version})
    assert (survey.missing_names, survey.untested) == ([], expected)


def test_the_classic_stack_has_its_own_requirements():
    assert not environment.compare("classic", DECLARED, {"tensorflow": "2.14.1"}).missing_names


@pytest.mark.parametrize(
    ("function", "result", "message"),
    [
        ("system", "Darwin", "Darwin.*Colab"),
        ("system", "Windows", "Windows.*WSL"),
        ("machine", "aarch64", "aarch64.*container"),
        ("libc_ver", ("glibc", "2.28"), "glibc 2.28"),
        ("libc_ver", ("glibc", "2.4"), "glibc 2.4"),
        ("libc_ver", ("", ""), "another C library"),
    ],
)
def test_an_unsupported_platform_is_refused(monkeypatch, function, result, message):
    monkeypatch.setattr(platform, function, lambda: result)
    with pytest.raises(StackError, match=message):
        environment.require()


@pytest.mark.parametrize("version", [(3, 10, 0), (3, 15, 0)])
def test_unsupported_python_gets_the_command_that_works(monkeypatch, version):
    monkeypatch.setattr(sys, "version_info", version)
    monkeypatch.setattr(environment, "installed_version", lambda name: None)
    message = (
        r"TensorFlow build.*3\.11 to 3\.14.*uv venv --seed --python 3\.14 .*pip install \S+ &&"
    )
    with pytest.raises(StackError, match=message):
        environment.check_platform()


def test_newer_python_with_tensorflow_is_accepted_as_untested(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    assert environment.survey().untested[-1].startswith("Python")


def test_versions_are_those_of_the_imported_packages():
    import tensorflow as tf

    versions = air.stack.versions()
    assert versions["tensorflow"] == tf.__version__
    assert versions["numpy"] == np.__version__
    assert versions["tensorflow-federated"] == "0.87.0"
    assert versions["tff-air"] == air.__version__
