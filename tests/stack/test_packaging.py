"""The wheel, its declared dependencies and the locks agree with the source."""

import ast
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tff_air
from tff_air.stack import environment

ROOT = Path(tff_air.__file__).parents[1]
LOCKS = ROOT / "tff_air/stack/locks"
SOURCES = {
    **{str(path.relative_to(ROOT)): path for path in ROOT.glob("tff_air/**/*.py")},
    **{f"tff_air/{path.relative_to(ROOT)}": path for path in ROOT.glob("computations/**/*.py")},
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("tff_air", "computations"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=folder, check=True, capture_output=True)
    [path] = folder.glob("dist/*.whl")
    return path


@pytest.fixture(scope="module")
def declared(wheel):
    [distribution] = metadata.distributions(path=[str(wheel)])
    return [Requirement(line) for line in distribution.requires]


def test_the_wheel_has_all_the_source_the_locks_and_the_start_up_hook(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {*SOURCES, "tff_air.pth", "tff_air/stack/locks/current-3.14.txt"} <= names
    pages = {str(path.relative_to(ROOT)) for path in ROOT.glob("tff_air/service/static/*")}
    assert "tff_air/service/static/index.html" in pages <= names


def test_pip_alone_installs_nothing_that_could_move_a_numerical_package(declared):
    assert {r.name for r in declared if not r.marker} == {"absl-py", "packaging"}


def test_pip_on_python_3_15_fails_with_the_command_that_works(declared):
    def list_requirements(version):
        variables = {"python_version": version, "extra": ""}
        return [str(r) for r in declared if r.marker and r.marker.evaluate(variables)]

    [requirement] = list_requirements("3.15")
    assert requirement.startswith("tensorflow")
    assert (
        f"uv venv --seed --python {(ROOT / '.python-version').read_text().strip()}" in requirement
    )
    assert list_requirements("3.14") == []


def test_every_imported_package_is_declared(declared):
    imported = set()
    for path in SOURCES.values():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - {*sys.stdlib_module_names, "tff_air"}
    survey = environment.compare("current", declared, {})
    optional = [{"extra": "cluster"}, {"extra": "service"}]
    others = (r.name for r in declared if not r.marker or any(map(r.marker.evaluate, optional)))
    names = {*survey.missing_names, *others}
    providers = metadata.packages_distributions()
    undeclared = [
        package
        for package in packages
        if not names & set(map(canonicalize_name, providers.get(package, [package])))
    ]
    assert not undeclared


@pytest.mark.parametrize(
    ("stack", "files"),
    [
        *(
            ("current", [f"current-3.{minor}.txt", "current-no-deps.txt"])
            for minor in range(11, 15)
        ),
        ("classic", ["classic.txt"]),
    ],
)
def test_the_locks_satisfy_setup_py_with_plain_pins_and_no_cuda(declared, stack, files):
    lines = [line for name in files for line in (LOCKS / name).read_text().splitlines()]
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    survey = environment.compare(stack, declared, pins)
    assert (survey.missing_names, survey.untested) == ([], ())
    assert not [name for name in pins if "nvidia" in name or "cuda" in name]


@pytest.mark.slow
def test_the_wheel_and_setup_give_a_working_train_in_a_new_environment(wheel, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)

    def run(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("pip", "install", wheel)
    before = set(run("pip", "freeze", "--all").splitlines())
    run("tff-air", "setup")
    after = run("pip", "freeze", "--all")
    assert before < set(after.splitlines())
    assert "nvidia" not in after

    run("tff-air", "train", "--total_rounds=3", "--root_output_dir=out", "--experiment_name=first")
    assert list(tmp_path.glob("out/first/*.png"))
