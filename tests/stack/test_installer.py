"""`tff-air setup` with the real pip, on toy wheels."""

import re
from pathlib import Path
from sysconfig import get_python_version

import pytest

from tff_air import stack

SETUP = ("-m", "tff_air.computations.setup")


@pytest.fixture
def user(bare):
    """A user with an old NumPy, which the newest pandas would replace."""
    bare.install(
        "tff-air",
        "0.1.0",
        'Requires-Dist: pandas; extra == "current"',
        'Requires-Dist: tensorflow~=2.20.0; extra == "current"',
        'Requires-Dist: tensorflow-model-optimization; extra == "current"',
        'Requires-Dist: tensorflow-federated==0.87.0; extra == "current-no-deps"',
    )
    bare.install("numpy", "1.25.2")
    bare.add_wheel("numpy", "2.1.3")
    bare.add_wheel("pandas", "3.0.0", "Requires-Dist: numpy>=2")
    bare.add_wheel("tensorflow", "2.20.0")
    bare.add_wheel("tensorflow-model-optimization", "0.8.0")
    bare.add_wheel(
        "tensorflow-federated", "0.87.0", "Requires-Python: <3.9", "Requires-Dist: jaxlib==0.4.14"
    )
    return bare


def test_setup_only_adds_packages_and_can_be_repeated(user):
    user.add_wheel("pandas", "2.3.3", "Requires-Dist: numpy>=1.23")
    before = user.installed()

    status, output = user.python(*SETUP)

    assert status == 0, output
    assert "tensorflow-federated==0.87.0" in output
    after = user.installed()
    assert after == before | {
        "pandas-2.3.3",
        "tensorflow-2.20.0",
        "tensorflow_federated-0.87.0",
        "tensorflow_model_optimization-0.8.0",
    }
    status, output = user.python(*SETUP)
    assert (status, user.installed()) == (0, after)
    assert "nothing was changed" in output


def test_a_new_environment_gets_the_locked_versions(bare):
    bare.install(
        "tff-air",
        "0.1.0",
        'Requires-Dist: numpy; extra == "current"',
        'Requires-Dist: tqdm; extra == "current"',
    )
    for name in ("tensorflow", "tensorflow-model-optimization", "tqdm"):
        bare.install(name, "1.0")
    bare.install("tensorflow-federated", "0.87.0")
    lock_path = Path(stack.__file__).with_name("locks") / f"current-{get_python_version()}.txt"
    locked_version = re.search(r"^numpy==(.+)", lock_path.read_text(), re.M)[1]
    bare.add_wheel("numpy", locked_version)
    bare.add_wheel("numpy", "99.0")
    before = bare.installed()
    status, output = bare.python(*SETUP)
    assert (status, bare.installed()) == (0, before | {f"numpy-{locked_version}"}), output


def test_a_stack_that_does_not_load_is_never_called_ready(user):
    user.add_wheel("pandas", "2.3.3")
    user.install("tensorflow", "2.20.0")
    (user.packages / "tensorflow/__init__.py").write_text("raise AttributeError('new NumPy')")
    for _ in range(2):
        status, output = user.python(*SETUP)
        assert status == 1
        assert "new NumPy" in output
        assert "does not load" in output.splitlines()[-1]


def test_tf_keras_matches_the_installed_tensorflow(user):
    user.install("tff-air", "0.1.0", 'Requires-Dist: tf-keras>=2.20; extra == "current-no-deps"')
    for name, version in ("tensorflow", "2.21.1"), ("tensorflow-federated", "0.87.0"):
        user.install(name, version)
    for version in "2.20.1", "2.21.0", "2.22.0":
        user.add_wheel("tf-keras", version)
    user.python(*SETUP)
    assert "tf_keras-2.21.0" in user.installed()


def test_failed_self_test_names_the_untested_version(user):
    user.install("tff-air", "0.1.0", 'Requires-Dist: tensorflow>=2.20,<2.23; extra == "current"')
    for name, version in ("tensorflow", "2.23.0"), ("tensorflow-federated", "0.87.0"):
        user.install(name, version)
    status, output = user.python(*SETUP)
    assert status == 1
    assert "self-test failed with tensorflow 2.23.0" in output.splitlines()[-1]


def test_setup_continues_after_a_passed_self_test(monkeypatch, capfd):
    survey = stack.environment.Survey("current", (), (), ("tensorflow 2.99.0",))
    monkeypatch.setattr(stack.environment, "survey", lambda: survey)
    stack.setup()
    output = capfd.readouterr()
    assert "self-test, because these are newer than tested: tensorflow 2.99.0" in output.out
    assert (output.out.splitlines()[-1][:6], output.err) == ("Ready.", "")


def test_setup_fails_rather_than_replace_a_package(user):
    before = user.installed()
    status, output = user.python(*SETUP)
    assert (status, user.installed()) == (1, before)
    assert output.splitlines()[-1].startswith("tff-air setup: pip failed")


def test_an_unsupported_tensorflow_is_refused_in_one_line(user):
    user.install("tensorflow", "2.17.1")
    before = user.installed()
    status, output = user.python(*SETUP)
    assert (status, user.installed()) == (1, before)
    [line] = output.splitlines()
    assert "tensorflow 2.17.1" in line
    assert "tensorflow~=2.20.0" in line


def test_a_dry_run_installs_nothing_and_counts_tensorflow_cpu(user):
    user.install("tensorflow-cpu", "2.20.0")
    before = user.installed()
    status, output = user.python(*SETUP, "--dry_run")
    assert (status, user.installed()) == (0, before)
    assert "pandas" in output
    assert "tensorflow~=" not in output


@pytest.mark.parametrize(
    "use",
    [
        "import tff_air as air; air.radio",
        "from tff_air.runtime import Cohort",
        "from tff_air.stack import keras",
        "import tff_air, tensorflow",
        "import tensorflow_federated",
    ],
)
def test_any_use_before_setup_names_it(user, use):
    before = user.installed()
    status, output = user.python("-c", use)
    assert (status, user.installed()) == (1, before)
    assert output.splitlines()[-1].endswith("run `tff-air setup` once.")


def test_a_command_before_setup_prints_one_line(user):
    status, output = user.python("-m", "tff_air.computations.train")
    [line] = output.splitlines()
    assert status == 1
    assert "`tff-air setup`" in line


def test_a_running_process_recovers_after_setup(user):
    user.add_wheel("pandas", "2.3.3")
    script = (
        "import contextlib, tff_air as air\n"
        "with contextlib.suppress(ImportError): import tensorflow_federated\n"
        "air.stack.setup()\n"
        "import tensorflow_federated as tff; print(tff.__file__)"
    )
    status, output = user.python("-c", script)
    assert status == 0, output
    assert output.endswith("tensorflow_federated/__init__.py\n")


@pytest.mark.parametrize(
    ("tensorflow", "federated", "advice"),
    [("2.14.1", "0.87.0", "still lacks pandas"), ("2.13.0", "0.64.0", "tensorflow 2.13.0")],
)
def test_an_existing_tff_goes_on_working_without_setup(user, tensorflow, federated, advice):
    user.install(
        "tff-air",
        "0.1.0",
        'Requires-Dist: pandas; extra == "classic"',
        'Requires-Dist: tensorflow~=2.20.0; extra == "current"',
    )
    user.install("tensorflow", tensorflow)
    user.install("tensorflow-federated", federated)
    user.install("tensorflow-model-optimization", "0.7.5")
    assert user.python("-c", "import tensorflow_federated") == (0, "")
    assert advice in user.python("-c", "import tff_air.radio")[1]


def test_the_start_up_hook_waits_for_tff(user):
    user.install("tensorflow", "2.20.0")
    script = (
        "import importlib.util; importlib.util.find_spec('tensorflow_federated')\n"
        "import os, sys, tensorflow\n"
        "print('tff_air' in sys.modules, [name for name in os.environ if name.startswith('TF_')])"
    )
    assert user.python("-c", script) == (0, "False []\n")
