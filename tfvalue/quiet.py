"""Imports and leaves TensorFlow and its relatives quickly, and without their start-up chatter."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class _MutedStream:
    """Drops writes until unmuted. Loggers made meanwhile keep this stream, and must work later."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.muted = True

    def write(self, text: str) -> int:
        return len(text) if self.muted else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """Discards what Python and native code write to standard error. Exceptions still surface."""
    stream: Any = _MutedStream(sys.stderr)
    saved, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        with contextlib.redirect_stderr(stream):
            yield
    finally:
        stream.muted = False
        os.dup2(saved, 2)
        os.close(saved)
        os.close(sink)


@contextlib.contextmanager
def paused_garbage_collection() -> Iterator[None]:
    """Saves about a second of scanning the half a million lasting objects that the imports make."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # The round trip files them all under the oldest generation, unscanned.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def exit_quickly(env_id: str | None) -> None:
    """For a process that we own: skips Python's last collections, which scan all of TensorFlow.

    Not with a user's "module:Env", which may count on them to flush a file that it left open.
    """
    if ":" not in (env_id or ""):
        atexit.register(gc.freeze)


def import_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some lines are written before the log level is read.
    with muted_stderr(), paused_garbage_collection():
        importlib.import_module("tensorflow")
