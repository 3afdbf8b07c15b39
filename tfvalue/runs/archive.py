"""Checkpoints are .npz files: named arrays with checksums, and no pickle."""

import contextlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfvalue.errors import RunError
from tfvalue.runs.files import replacing

# An iterator is stored as NAME/0, NAME/1...
type Entry = np.ndarray | np.generic | Iterator[np.ndarray]

# The arrays' names. A zip file's own list has no checksum, so damage could hide an array.
CONTENTS = "contents"


def write_archive(path: Path, entries: Iterable[tuple[str, Entry]]) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def write(name: str, array: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)

        for name, entry in entries:
            if isinstance(entry, Iterator):
                for index, block in enumerate(entry):
                    write(f"{name}/{index}", block)
            else:
                write(name, entry)
        write(CONTENTS, [member.removesuffix(".npy").encode() for member in archive.namelist()])


class Archive(contextlib.AbstractContextManager):
    """Reads only the arrays that are asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._checked():
            self._zip = zipfile.ZipFile(path)
        self._names = self[CONTENTS].astype(str).tolist()

    def __exit__(self, *_: Any) -> None:
        self._zip.close()

    def __getitem__(self, name: str) -> np.ndarray:
        with self._checked(), self._zip.open(f"{name}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read()  # the checksum is compared at the end
            return array

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): self[name] for name in self._starting(prefix)}

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        return (self[member] for member in self._starting(f"{name}/"))

    def assign(self, variables: Mapping[str, Any]) -> None:
        """Fills variables named GROUP/NAME, which must be the whole of their groups."""
        groups = tuple({f"{name.rpartition('/')[0]}/" for name in variables})
        for name in sorted(variables.keys() ^ set(self._starting(groups))):
            raise self._misfit(f"only one of them has {name}")
        for name, variable in variables.items():
            array = self[name]
            if array.shape != tuple(variable.shape):
                raise self._misfit(f"{name} is {array.shape} there and {variable.shape} here")
            variable.assign(array)

    def _starting(self, prefix: str | tuple[str, ...]) -> list[str]:
        return [name for name in self._names if name.startswith(prefix)]

    def _misfit(self, cause: str) -> RunError:
        return RunError(
            f"{self._path} does not fit this agent: {cause}. Use the run's own model and options."
        )

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a flipped bit can surface as nearly anything
            cause = " ".join(str(error).split())[:200]
            raise RunError(f"{self._path} is damaged: {cause}. Restore it from a copy.") from error
