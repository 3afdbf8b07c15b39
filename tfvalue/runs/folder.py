"""Where each thing is in a run folder, and who may write there."""

import contextlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import tfvalue
from tfvalue.errors import RunError
from tfvalue.runs import logs
from tfvalue.runs.files import explained, replacing

FORMAT = 1
_MANIFEST_TYPES = {
    **dict.fromkeys(("env", "agent"), str),
    **dict.fromkeys(("versions", "options", "observations", "actions"), dict),
}
# All that a process leaves if it is killed while it makes a run.
_FIRST_FILES = {".lock", "checkpoint.npz", "model.keras", "head_model.keras", "run.json"}
_PACKAGES = {"tensorflow", "keras", "tf-agents", "gymnasium", "ale-py", "numpy"}


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.checkpoint = self.path / "checkpoint.npz"
        self.best = self.path / "best.npz"
        self._manifest = self.path / "run.json"
        self._lock = self.path / ".lock"
        self._unfinished = self.path / "run.json.partial"  # becomes the manifest

    def exists(self) -> bool:
        try:
            self._manifest.stat()  # `Path.exists` takes any error for a no
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:  # such as another user's private folder
            raise RunError(f"Cannot look into {self.path}: {error.strerror}.") from error
        return True

    def check_unused(self) -> None:
        if self.exists():
            raise RunError(f"{self.path} already holds a run. Resume it, or choose another folder.")
        names = {file.name.removesuffix(".partial") for file in self.path.glob("*")}
        is_abandoned = names <= _FIRST_FILES and self._unfinished.exists()
        if self.path.is_file() or (names - {self._lock.name} and not is_abandoned):
            raise RunError(f"{self.path} is not an empty folder. Choose another.")

    @contextlib.contextmanager
    def creating(self) -> Iterator[None]:
        """Takes the folder for a new run, which is there once its manifest is."""
        made = self.missing_folders()
        with explained(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            self.check_unused()
            try:
                with explained(self.path):
                    self._unfinished.touch()
                    yield
            except BaseException:
                self.discard(made)
                raise

    def missing_folders(self) -> list[Path]:
        return [each for each in (self.path, *self.path.parents) if not each.exists()]

    def discard(self, made: list[Path]) -> None:
        """Undoes `creating`, given the folders that were missing before it."""
        for name in _FIRST_FILES:
            (self.path / name).unlink(missing_ok=True)
        self._unfinished.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # another run may have joined it there
            for folder in made:
                folder.rmdir()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system releases the lock when its process dies."""
        if not self.path.is_dir():
            raise RunError(f"{self.path} is gone. If the run was moved, load it from there.")
        lock = filelock.FileLock(self._lock, blocking=False)
        with explained(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunError(f"Another process is writing {self.path}. Stop it first.") from None
        try:
            yield
        finally:
            lock.release()

    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise RunError(f"{self.path} is not a run folder: it has no run.json.")
        try:
            manifest = json.loads(self._manifest.read_text(encoding="utf-8-sig"))
            if manifest["format"] > FORMAT:
                raise RunError(
                    f"{self.path} has a newer format ({manifest['format']}) than this tfvalue "
                    f"reads ({FORMAT}). Upgrade tfvalue."
                )
            for key, kind in _MANIFEST_TYPES.items():
                if not isinstance(manifest[key], kind):
                    raise TypeError(f"{key} is no {kind.__name__}")
        except (KeyError, OSError, RecursionError, TypeError, ValueError) as error:
            raise RunError(f"{self._manifest} is damaged: {error!r}.") from error
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        versions = {"tfvalue": tfvalue.__version__, "python": platform.python_version()}
        for package in sorted(_PACKAGES):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        text = json.dumps({"format": FORMAT, "versions": versions} | manifest, indent=2)
        with replacing(self._manifest) as file:
            file.write(f"{text}\n".encode())

    def change_options(self, options: dict[str, Any]) -> None:
        manifest = self.manifest()
        self.write_manifest(manifest | {"options": manifest["options"] | options})

    def log(self) -> dict[str, np.ndarray]:
        return logs.columns(logs.read_rows(self.path / "log.csv"))

    def evaluations(self) -> dict[str, np.ndarray]:
        return logs.columns(logs.read_rows(self.path / "evaluations.csv"))
