"""Runtimes, real data and the manual's examples, for the tests."""

import importlib
import re
from pathlib import Path

import pytest

import tff_air as air

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "run_examples" in item.fixturenames:
            item.add_marker(pytest.mark.manual)
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def air_runtime():
    with air.runtime.execution_context(seed=0) as context:
        yield context


@pytest.fixture(scope="session")
def tff_context():
    """TFF's own runtime, not installed. Its child process ends with the tests."""
    import tensorflow_federated as tff

    return tff.backends.native.create_sync_local_cpp_execution_context()


@pytest.fixture
def tff_runtime(tff_context):
    import tensorflow_federated as tff

    with tff.framework.get_context_stack().install(tff_context):
        yield tff_context


@pytest.fixture(params=["air_runtime", "tff_runtime"])
def any_runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[2, 3], ids=["keras_2", "keras_3"])
def keras(request):
    """Each Keras version that this stack has, with seeded initializers."""
    module = air.stack.keras if request.param == 2 else importlib.import_module("keras")
    if request.param == 3 and not air.stack.keras_versions.is_keras_3(module.Model):
        pytest.skip("The classic stack has no Keras 3.")
    air.stack.keras.utils.set_random_seed(0)
    yield module
    importlib.import_module("tensorflow").random.set_seed(None)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the real data in {folder}")
    return folder


@pytest.fixture
def run_examples(air_runtime, monkeypatch, tmp_path):
    """Runs a page's examples in order, in an empty folder, and gives the names that they leave."""
    # The fixture's context ends with the test, while the manual's would stay.
    monkeypatch.setattr(air.runtime, "set_execution_context", air_runtime.reseed)
    monkeypatch.chdir(tmp_path)

    def run_examples(page):
        names, text = {"__name__": "__main__"}, (ROOT / "docs" / page).read_text("utf-8")
        for example in re.findall(r"```python\n(.*?)```", text, re.S):
            exec(example, names)
        return names

    return run_examples
