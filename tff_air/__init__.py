"""Federated learning over the air, on TensorFlow Federated.

Importing this package is quick: it only prepares the import of TensorFlow and TFF. Each subpackage
(`air.radio`, `air.aggregators`, `air.runtime`, ...) loads when it is first used.
"""

import importlib
import pkgutil
from types import ModuleType

from tff_air.stack import hook as _hook

__version__ = "0.1.0"

_hook.activate()


def _subpackages() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def __getattr__(name: str) -> ModuleType:
    if name not in _subpackages():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return ["__version__", *_subpackages()]
