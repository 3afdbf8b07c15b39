"""Imports TensorFlow without its start-up chatter."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """Discards what Python and native code write to standard error. Exceptions still surface."""
    saved = os.dup(2)
    with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):  # noqa: PTH123
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def import_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some lines are written before the log level is read.
    with muted_stderr():
        importlib.import_module("tensorflow")
