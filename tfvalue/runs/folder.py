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
_MANIFEST_TYPES = {"env": str, "agent": str, "options": dict, "observations": dict, "actions": dict}
_PACKAGES = {"tensorflow", "keras", "tf-agents", "gymnasium", "ale-py", "numpy"}


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.checkpoint = self.path / "checkpoint.npz"
        self.best = self.path / "best.npz"
        self.policy = self.path / "policy"
        self._manifest = self.path / "run.json"
        self._lock = self.path / ".lock"

    def exists(self) -> bool:
        return self._manifest.exists()

    def check_unused(self) -> None:
        if self.exists():
            raise RunError(f"{self.path} already holds a run. Resume it, or choose another folder.")
        if self.path.is_file() or set(self.path.glob("*")) - {self._lock}:
            raise RunError(f"{self.path} is not an empty folder. Choose another.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system releases the lock when its process dies."""
        lock = filelock.FileLock(self._lock, blocking=False)
        with explained(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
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
        except (KeyError, OSError, TypeError, ValueError) as error:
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

    def log(self) -> dict[str, np.ndarray]:
        return logs.columns(logs.read_rows(self.path / "log.csv"))

    def evaluations(self) -> dict[str, np.ndarray]:
        return logs.columns(logs.read_rows(self.path / "evaluations.csv"))
