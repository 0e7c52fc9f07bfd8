"""Modules that take the place of others while TFF loads.

Some parts cannot load on the current stack, and their stand-ins say so when used. Others are slow
to load and seldom needed, and their stand-ins load them on first use.
"""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn

from tff_air.stack.environment import StackError


class Unavailable(ModuleType):
    """A module, or a name in one, that can be imported and passed around but not used."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)

    def __getattr__(self, name: str) -> "Unavailable":
        # Tools that walk `sys.modules` probe for `__file__` and the like.
        if name.startswith("_"):
            raise AttributeError(name)
        return Unavailable(f"{self.__name__}.{name}", str(self.__doc__))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise StackError(self.__doc__)

    # Subclassing is a use too.
    __mro_entries__ = __call__

    def __repr__(self) -> str:
        return f"<unavailable: {self.__doc__}>"


class Deferred(ModuleType):
    """Forwards to the module of the same name, which it imports on first use."""

    def __getattr__(self, name: str) -> Any:
        # The import system probes what is in `sys.modules`, and that is not a use.
        if name.startswith("__") and sys.modules.get(self.__name__) is self:
            raise AttributeError(name)
        return getattr(self._load(), name)

    def __dir__(self) -> list[str]:
        return dir(self._load())

    def _load(self) -> ModuleType:
        _withdraw(self)
        # First use may come while a graph is traced, which must not capture the module's tensors.
        with sys.modules["tensorflow"].init_scope():
            return importlib.import_module(self.__name__)


def package_without_init(name: str) -> ModuleType:
    """Returns a package whose submodules can be imported, but whose `__init__.py` has not run."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise StackError(f"tff_air still lacks {name}: run `tff-air setup` once.")
    return importlib.util.module_from_spec(spec)


@contextlib.contextmanager
def standing_in(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Hands `modules` to the imports in this block only: later imports get the real ones."""
    placed = {module.__name__: module for module in modules if module.__name__ not in sys.modules}
    sys.modules.update(placed)
    for name, module in placed.items():
        parent, _, child = name.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], child, module)
    try:
        yield
    finally:
        for module in placed.values():
            _withdraw(module)


def _withdraw(module: ModuleType) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
