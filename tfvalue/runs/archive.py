"""Checkpoints are .npz files: named arrays with checksums, and no pickle."""

import contextlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfvalue.errors import RunError
from tfvalue.runs.files import replacing

Entry = np.ndarray | np.generic | Iterator[np.ndarray]  # an iterator is stored as NAME/0, NAME/1...


def write_archive(path: Path, entries: Iterable[tuple[str, Entry]]) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, entry in entries:
            is_blocks = isinstance(entry, Iterator)
            for index, array in enumerate(entry if isinstance(entry, Iterator) else [entry]):
                member = f"{name}/{index}.npy" if is_blocks else f"{name}.npy"
                with archive.open(member, "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


class Archive(contextlib.AbstractContextManager):
    """Reads only the arrays that are asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._checked():
            self._zip = zipfile.ZipFile(path)
        self._names = [name.removesuffix(".npy") for name in self._zip.namelist()]

    def __exit__(self, *_: Any) -> None:
        self._zip.close()

    def __getitem__(self, name: str) -> np.ndarray:
        with self._checked(), self._zip.open(f"{name}.npy") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            name.removeprefix(prefix): self[name] for name in self._names if name.startswith(prefix)
        }

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        return (self[member] for member in self._names if member.startswith(f"{name}/"))

    def assign(self, variables: Mapping[str, Any], prefix: str = "") -> None:
        for name, variable in variables.items():
            array = self[prefix + name]
            if array.shape != tuple(variable.shape):
                raise RunError(
                    f"{self._path} does not fit this agent: {name} has shape {array.shape} there "
                    f"and {variable.shape} here. Use the run's own model and options."
                )
            variable.assign(array)

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a flipped bit can surface as nearly anything
            raise RunError(f"{self._path} is damaged: {error}. Restore it from a copy.") from error
