"""Writing files so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tfvalue.errors import RunError


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact."
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f"{path.name}.partial")
    with explained(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def saving(path: str | os.PathLike) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file that replaces the user's `path` once it is whole, in a folder made if need be."""
    target = Path(path).expanduser()
    with explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    return replacing(target)


def append(path: Path, data: bytes) -> None:
    with explained(path), path.open("ab") as file:
        file.write(data)
