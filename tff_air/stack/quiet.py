"""Keeps TensorFlow's start-up chatter off the screen. Its errors arrive as exceptions regardless.

A user who sets `TF_CPP_MIN_LOG_LEVEL` gets that level, and the warnings of every import.
"""

import contextlib
import ctypes
import logging
import mmap
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_FATAL_ONLY = "3"
# The mangled name of absl::SetMinLogLevel, which contains the date of Abseil's release.
_SET_MIN_LOG_LEVEL = re.compile(rb"_ZN4absl12lts_\d{8}14SetMinLogLevelENS0_18LogSeverityAtLeastE")
_LOG_LINE = re.compile(rb"[IWE]0000 |WARNING: All log messages before absl::InitializeLog")


def _wanted() -> bool:
    # JAX, which Keras 3 imports where it is installed, sets this default without the user.
    if "jax" in sys.modules and os.environ.get(_LEVEL) == "1":
        del os.environ[_LEVEL]
    return os.environ.setdefault(_LEVEL, _FATAL_ONLY) == _FATAL_ONLY


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Hides the warnings that libraries give about each other as they load."""
    if not _wanted():
        yield
        return
    disabled = logging.root.manager.disable
    # `warnings.catch_warnings` would also drop the filters that these libraries add as they load.
    show = warnings.showwarning
    logging.disable(max(disabled, logging.WARNING))
    warnings.showwarning = lambda *args, **kwargs: None
    try:
        yield
    finally:
        warnings.showwarning = show
        logging.disable(disabled)


@contextlib.contextmanager
def filter_native_log() -> Iterator[None]:
    """Removes Abseil's log lines from what this block writes to standard error.

    Some TensorFlow releases log while their libraries load, before a level can be set.
    """
    if not _wanted():
        yield
        return
    with tempfile.TemporaryFile() as captured, open(os.dup(2), "wb") as standard_error:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error.fileno(), 2)
            captured.seek(0)
            standard_error.writelines(line for line in captured if not _LOG_LINE.match(line))


def silence_abseil(tensorflow: ModuleType) -> None:
    """Silences the lines, such as XLA's "Compiled cluster", that ignore `TF_CPP_MIN_LOG_LEVEL`."""
    if not _wanted():
        return
    path = Path(str(tensorflow.__file__)).with_name("libtensorflow_framework.so.2")
    # Without the library or the symbol, as in TensorFlow 2.14, only the variable applies.
    with (
        contextlib.suppress(OSError, AttributeError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if symbol := _SET_MIN_LOG_LEVEL.search(content):
            getattr(ctypes.CDLL(str(path)), symbol[0].decode())(int(_FATAL_ONLY))
