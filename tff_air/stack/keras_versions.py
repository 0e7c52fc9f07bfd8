"""Lets Keras 2, which TFF needs, and Keras 3 work in one process.

`tf.keras` becomes Keras 2, as existing TFF programs expect, unless the program uses Keras 3 already
or sets `TF_USE_LEGACY_KERAS=0`. TFF itself gets Keras 2 in either case.
"""

import contextlib
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tff_air.stack import environment

_VARIABLE = "TF_USE_LEGACY_KERAS"
# The values of `_VARIABLE` for which TensorFlow selects Keras 2.
_TRUE_VALUES = ("1", "true", "True")
# TensorFlow exports these modules of Keras at its top level too.
_ALIASES = ("losses", "metrics", "optimizers", "initializers")


class Keras3Error(TypeError, ValueError):
    """A Keras 3 object was passed to a function that needs Keras 2."""


def import_keras_2() -> ModuleType:
    """Returns the Keras 2 module, whichever Keras `tf.keras` is."""
    tensorflow = importlib.import_module("tensorflow")
    if environment.is_classic():
        return tensorflow.keras
    return importlib.import_module("tf_keras.api._v2.keras")


def is_keras_3(value: object) -> bool:
    """Returns whether `value` is a Keras 3 class or instance, or one of a subclass."""
    if not getattr(sys.modules.get("keras"), "__version__", "").startswith("3."):
        return False
    cls = value if issubclass(type(value), type) else type(value)
    return any(str(base.__module__).startswith("keras.") for base in cls.__mro__)  # type: ignore[attr-defined]


def get_keras(value: object) -> ModuleType:
    """Returns the Keras module that `value`, such as a model, was built with."""
    return sys.modules["keras"] if is_keras_3(value) else import_keras_2()


def check_keras_model(model: object) -> None:
    """Raises `Keras3Error` if `model`, or a layer, loss or metric, was built with Keras 3."""
    if is_keras_3(model):
        raise Keras3Error(
            f"This {type(model).__name__} was built with Keras 3, and this part of TensorFlow "
            "Federated needs Keras 2. Use `tff_air.learning.from_keras_model`, which accepts "
            "both, or build it with `from tff_air.stack import keras`."
        )


def select_tf_keras(tensorflow: ModuleType | None) -> None:
    """Selects the Keras behind `tf.keras`. `tensorflow` is `None` if it has not been imported yet.

    The choice is stored in `TF_USE_LEGACY_KERAS`, so that worker processes inherit it.
    """
    if _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = "0" if _is_keras_3_in_use() else "1"
    if tensorflow is not None and os.environ[_VARIABLE] in _TRUE_VALUES:
        keras = import_keras_2()
        for name in [name for name in sys.modules if f"{name}.".startswith("tensorflow.keras.")]:
            del sys.modules[name]
        for root in tensorflow, tensorflow.compat.v2:
            # `import tensorflow.keras.layers` finds Keras through the package's search path.
            root.__path__.insert(0, str(Path(keras.__path__[0]).parent))
            _set_keras(root, keras)
        tensorflow.compat.v1.keras = importlib.import_module("tf_keras.api._v1.keras")


def _is_keras_3_in_use() -> bool:
    """Returns whether a module on the call stack is Keras 3, or has a global from it.

    `sys.modules` cannot tell, because TensorFlow imports Keras 3 in every program.
    """
    if "keras" not in sys.modules:
        return False
    tf_keras = getattr(sys.modules.get("tensorflow"), "keras", sys.modules["keras"])

    def is_from_keras_3(value: object) -> bool:
        if type(value) is ModuleType:
            return value.__name__.partition(".")[0] == "keras"
        return value is tf_keras or is_keras_3(value)

    return any(
        str(frame.f_globals.get("__name__")).partition(".")[0] == "keras"
        or any(map(is_from_keras_3, list(frame.f_globals.values())))
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def _set_keras(tensorflow: ModuleType, keras: ModuleType) -> None:
    vars(tensorflow).update({alias: getattr(keras, alias) for alias in _ALIASES}, keras=keras)


@contextlib.contextmanager
def import_with_keras_2() -> Iterator[None]:
    """Gives the modules that this block imports a `tensorflow` whose `keras` is Keras 2."""
    tensorflow = importlib.import_module("tensorflow")
    if os.environ.get(_VARIABLE, "1") in _TRUE_VALUES or environment.is_classic():
        yield
        return
    module_copy = ModuleType(tensorflow.__name__)
    vars(module_copy).update(vars(tensorflow))
    _set_keras(module_copy, import_keras_2())
    value = os.environ[_VARIABLE]
    sys.modules["tensorflow"] = module_copy
    try:
        yield
    finally:
        sys.modules["tensorflow"] = tensorflow
        # TensorFlow Model Optimization overwrites the variable when it is imported.
        os.environ[_VARIABLE] = value


def _flatten_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[object]:
    for argument in *args, *kwargs.values():
        yield from argument if isinstance(argument, list | tuple) else (argument,)


def extend_from_keras_model(keras_utils: ModuleType) -> None:
    """Makes TFF's `from_keras_model` pass Keras 3 objects on to our function of that name."""
    from_keras_2_model = keras_utils.from_keras_model

    @functools.wraps(from_keras_2_model)
    def from_keras_model(*args: Any, **kwargs: Any) -> Any:
        if not any(map(is_keras_3, _flatten_arguments(args, kwargs))):
            return from_keras_2_model(*args, **kwargs)
        from tff_air.stack import keras_adapter  # It imports TFF, which is being imported now.

        return keras_adapter.from_keras_model(*args, **kwargs)

    vars(keras_utils)["from_keras_model"] = from_keras_model


def guard_functional_model_from_keras(functional: ModuleType) -> None:
    """Makes TFF's `functional_model_from_keras` raise `Keras3Error` for Keras 3 objects."""
    convert = functional.functional_model_from_keras

    @functools.wraps(convert)
    def functional_model_from_keras(keras_model: Any, *args: Any, **kwargs: Any) -> Any:
        def build_model() -> Any:
            model = keras_model()
            check_keras_model(model)
            return model

        for argument in _flatten_arguments((keras_model, *args), kwargs):
            check_keras_model(argument)
        is_function = callable(keras_model) and not isinstance(keras_model, import_keras_2().Model)
        return convert(build_model if is_function else keras_model, *args, **kwargs)

    vars(functional)["functional_model_from_keras"] = functional_model_from_keras
