"""Installs TFF and makes it importable.

`setup` installs what is missing, `versions` reports what is there, and `keras` is the Keras 2
module, on either stack. `tff_air.stack.federated` has TFF's operators and types.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tff_air.stack import hook, keras_versions
from tff_air.stack.environment import StackError, versions
from tff_air.stack.installer import setup
from tff_air.stack.keras_versions import Keras3Error, check_keras_model

if TYPE_CHECKING:
    from tensorflow import keras

__all__ = ["Keras3Error", "StackError", "check_keras_model", "keras", "setup", "versions"]


def __getattr__(name: str) -> Any:
    if name == "keras":
        hook.require_stack()
        return keras_versions.import_keras_2()
    if name == "federated":
        return importlib.import_module(f"{__name__}.federated")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
