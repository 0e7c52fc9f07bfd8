"""Ends the child process of TFF's own runtime when Python is done with it.

TFF leaves that to a `__del__` method, which runs after its module has been torn down: it prints a
traceback at every exit, and the child lives on.
"""

import functools
import inspect
import os
import weakref
from types import ModuleType
from typing import Any


def end_workers_at_exit(executor_factory: ModuleType) -> None:
    """Amends `local_cpp_executor_factory` in TFF's module of executor factories."""
    create = executor_factory.local_cpp_executor_factory

    @functools.wraps(create)
    def create_with_finalizer(**options: Any) -> Any:
        factory = create(**options)
        # Each call defines a class of its own, whose one instance only this closure holds.
        manager = inspect.getclosurevars(factory._executor_stack_fn).nonlocals["service_manager"]
        del type(manager).__del__
        weakref.finalize(manager, _end_worker, vars(manager), os.getpid())
        return factory

    vars(executor_factory)["local_cpp_executor_factory"] = create_with_finalizer


def _end_worker(manager_attributes: dict[str, Any], owner_pid: int) -> None:
    process = manager_attributes["_process"]
    # A forked copy of this process must leave the worker to its owner.
    if process is None or os.getpid() != owner_pid:
        return
    try:
        # gRPC would report the lost connection on a new thread, which an exiting Python refuses.
        manager_attributes["_stub"]._channel._unsubscribe_all()
    finally:
        process.kill()
        process.wait()
