"""The import hook that adapts TensorFlow and TFF as they load.

`import tff_air` starts it, and `tff_air.pth` imports `tff_air` when a process imports TFF first.
Each adapter is a context manager around the execution of one module.
"""

import contextlib
import functools
import gc
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from tff_air.stack import environment, keras_versions, quiet, stand_ins, worker

_Adapter = Callable[[ModuleType], contextlib.AbstractContextManager[None]]

_TFF = "tensorflow_federated"
# The adapters know the insides of this release. Any other is left to load as it would without them.
_ADAPTED_TFF_VERSION = "0.87.0"
# For each package: its modules that load only on the classic stack, what users know each as, and
# the package that it needs there.
_CLASSIC_ONLY = {
    _TFF: (
        (f"{_TFF}.python.core.environments.jax", "tff.jax", "jax"),
        (f"{_TFF}.python.learning.programs.vizier_program_logic", "TFF's Vizier tuning", "vizier"),
    ),
    "tensorflow_privacy": (
        ("tensorflow_privacy.v1", "tensorflow_privacy.v1", "tensorflow_estimator"),
        (
            "tensorflow_privacy.privacy.estimators.dnn",
            "tensorflow_privacy.DNNClassifier",
            "tensorflow_estimator",
        ),
    ),
}
# TensorFlow Privacy imports these for its rarer mechanisms and its accountants.
_DEFERRED = (
    "tensorflow_probability",
    "dp_accounting.pld",
    "sklearn",
    "sklearn.preprocessing",
    "distutils",
    "distutils.version",
)
# The subpackages that have to work before `tff-air setup`.
_SELF_SUFFICIENT = ("tff_air.stack", "tff_air.computations")


# A failure is not cached, so a running kernel recovers once `tff-air setup` has run.
@functools.cache
def require_stack() -> None:
    """Raises StackError unless TFF can be imported."""
    environment.require()
    # TensorFlow may have loaded before `tff-air setup` brought Keras 2.
    _adapt_loaded_tensorflow()


@contextlib.contextmanager
def _loading_library() -> Iterator[None]:
    # An import makes many objects and little garbage, so collecting meanwhile is wasted time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with quiet.importing():
            yield
    finally:
        if collecting:
            gc.enable()


def _select_keras(tensorflow: ModuleType | None) -> None:
    if not environment.is_classic() and importlib.util.find_spec("tf_keras"):
        keras_versions.select_tf_keras(tensorflow)


def _adapt_loaded_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        with _loading_library():
            quiet.silence_abseil(sys.modules["tensorflow"])
            _select_keras(sys.modules["tensorflow"])


def _withhold_classic_parts(package: str) -> None:
    classic = environment.is_classic()
    for name, title, dependency in _CLASSIC_ONLY[package]:
        if not (classic and importlib.util.find_spec(dependency)):
            sys.modules[name] = stand_ins.Unavailable(
                name,
                f"{title} is kept from loading here: it works only on the classic stack (Python "
                f"3.11 and TensorFlow 2.14), with `{dependency}` installed.",
            )


@contextlib.contextmanager
def _postponing_absl_callbacks() -> Iterator[None]:
    """Lets TensorFlow be imported inside `absl.app.run`, as a lazy `air.radio` in `main` does.

    There absl runs TensorFlow's start-up callback at once, before eager execution is enabled. That
    leaves a context in which Keras builds TensorFlow 1 graphs.
    """
    app = importlib.import_module("absl.app")
    call_after_init = app.call_after_init
    callbacks: list[Callable[[], None]] = []
    vars(app)["call_after_init"] = callbacks.append
    try:
        yield
    finally:
        vars(app)["call_after_init"] = call_after_init
    for callback in callbacks:
        call_after_init(callback)


@contextlib.contextmanager
def _tensorflow(module: ModuleType) -> Iterator[None]:
    _select_keras(tensorflow=None)
    with quiet.filter_native_log(), _loading_library(), _postponing_absl_callbacks():
        quiet.silence_abseil(module)
        yield


@contextlib.contextmanager
def _tensorflow_privacy(module: ModuleType) -> Iterator[None]:
    importlib.import_module("tensorflow")
    _withhold_classic_parts(module.__name__)
    with _loading_library(), keras_versions.import_with_keras_2():
        yield


@contextlib.contextmanager
def _tensorflow_federated(module: ModuleType) -> Iterator[None]:
    # A classic TFF worked before this package came, and must not depend on `tff-air setup`.
    if not environment.is_classic():
        require_stack()
    importlib.import_module("tensorflow")
    _withhold_classic_parts(module.__name__)
    # TFF needs only its tensor encoders, and the rest would load Keras 3, Matplotlib and IPython.
    encoders_only = stand_ins.package_without_init("tensorflow_model_optimization")
    deferred = map(stand_ins.Deferred, _DEFERRED)
    with (
        _loading_library(),
        keras_versions.import_with_keras_2(),
        stand_ins.standing_in([encoders_only, *deferred]),
    ):
        yield


def _afterwards(amend: Callable[[ModuleType], None]) -> _Adapter:
    @contextlib.contextmanager
    def adapter(module: ModuleType) -> Iterator[None]:
        yield
        amend(module)

    return adapter


_ADAPTERS: dict[str, _Adapter] = {
    "tensorflow": _tensorflow,
    "tensorflow_privacy": _tensorflow_privacy,
    "tensorflow_probability": lambda module: _loading_library(),
    _TFF: _tensorflow_federated,
    f"{_TFF}.python.core.impl.executor_stacks.executor_factory": _afterwards(
        worker.end_workers_at_exit
    ),
    f"{_TFF}.python.learning.models.keras_utils": _afterwards(
        keras_versions.extend_from_keras_model
    ),
    f"{_TFF}.python.learning.models.functional": _afterwards(
        keras_versions.guard_functional_model_from_keras
    ),
}


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _ADAPTERS[self.name](module):
            super().exec_module(module)


class _RefusingLoader(SourceFileLoader):
    """Explains an absent package when it is imported, as `find_spec` alone must not raise."""

    def exec_module(self, module: ModuleType) -> None:
        environment.require()
        raise ModuleNotFoundError(f"No module named {self.name!r}", name=self.name)


class Finder:
    """The entry in `sys.meta_path`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[0] == "tff_air" and name not in _SELF_SUFFICIENT:
            require_stack()
        if name not in _ADAPTERS:
            return None
        if environment.installed_version("tensorflow-federated") not in (
            None,
            _ADAPTED_TFF_VERSION,
        ):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None and name in (_TFF, "tensorflow"):
            return ModuleSpec(name, _RefusingLoader(name, ""))
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _AdaptingLoader(name, spec.loader.path)
        return spec


def activate() -> None:
    """Starts the hook. TensorFlow may have been imported already."""
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
        _adapt_loaded_tensorflow()
