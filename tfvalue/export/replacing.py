"""Puts a finished export in place, over nothing but an earlier one."""

import contextlib
import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfvalue.errors import ExportError

NOTE = Path("assets.extra", "tfvalue.txt")  # where a folder holds its description
_FOLDER_CONTENTS = (
    *("saved_model.pb", "fingerprint.pb", "policy_specs.pbtxt", "variables/variables.*"),
    *(NOTE.as_posix(), ".DS_Store"),
)


@contextlib.contextmanager
def staged(target: Path, heading: str, is_folder: bool) -> Iterator[Path]:
    """Gives a path to write to, which becomes `target` unless the block raises.

    An earlier export is known by the `heading` of its description.
    """
    try:
        place = target.resolve()
        if place.exists() and not _is_replaceable(place, heading, is_folder):
            raise ExportError(
                f"{target} exists, and is not just an earlier {heading}. "
                "Choose another name, or remove it yourself."
            )
        if Path.cwd() == place:
            raise ExportError("An export cannot replace the current folder. Name a new one.")
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=place.parent) as scratch:
            new, old = Path(scratch, "new" + target.suffix), Path(scratch, "old")
            yield new
            if place.is_dir():
                place.rename(old)
            try:
                new.replace(place)
            finally:
                if old.exists() and not place.exists():
                    old.rename(place)
    except OSError as error:
        raise ExportError(
            f"Cannot write {target}: {error.strerror or error}. Choose another place."
        ) from error


def _is_replaceable(place: Path, heading: str, is_folder: bool) -> bool:
    if not is_folder:
        return place.is_file() and (place.stat().st_size == 0 or _holds(place, heading))
    if not place.is_dir():
        return False
    if not any(place.iterdir()):
        return True
    files = (path.relative_to(place) for path in place.rglob("*") if not path.is_dir())
    return (
        (place / NOTE).is_file()
        and heading.encode() in (place / NOTE).read_bytes()
        and all(any(map(file.match, _FOLDER_CONTENTS)) for file in files)
    )


def _holds(path: Path, text: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0
