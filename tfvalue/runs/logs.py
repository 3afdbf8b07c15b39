"""A run's tables of numbers by step: in memory, as CSV and for TensorBoard."""

import csv
import io
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tfvalue.errors import RunError
from tfvalue.runs.events import EventFile
from tfvalue.runs.files import append, explained, replacing

type Row = dict[str, float]
TABLES = ("log", "evaluations")


class Logs(dict[str, list[Row]]):
    """The rows of each table. Given a folder, they are also its NAME.csv and its event file."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__({name: [] for name in TABLES})
        self._folder = folder
        self._headers: dict[str, list[str]] = {}
        self._events: EventFile | None = None  # only while the files hold just our rows

    def read(self, last_steps: Mapping[str, int]) -> None:
        """Reads each table as far as a checkpoint knew it. The next write drops later rows."""
        for name in self:
            rows = read_rows(self._path(name))
            self[name] = [row for row in rows if row["step"] <= last_steps[name]]

    def last(self, name: str) -> Row:
        return self[name][-1] if self[name] else {"step": 0}

    def last_steps(self) -> dict[str, int]:
        return {name: int(self.last(name)["step"]) for name in self}

    def append(self, name: str, row: Row) -> None:
        self[name].append(row)
        if self._folder is None:
            return
        events, self._events = self._events, None
        if events is None:
            self._rewrite()
            return
        if row.keys() <= set(self._headers[name]):
            append(self._path(name), _as_csv([row], self._headers[name]))
        else:
            self._rewrite_table(name)
        events.append(name, row)
        self._events = events

    def sync(self) -> None:
        """Makes sure that the disk holds these rows and no others."""
        if self._events is None and (any(self.values()) or self._path("log").exists()):
            self._rewrite()
        for path in (self._path(name) for name in self if self[name]):
            with explained(path), path.open("ab") as file:
                os.fsync(file.fileno())

    def _rewrite(self) -> None:
        assert self._folder is not None
        for name in self:
            self._rewrite_table(name)
        self._events = EventFile(self._folder / "tensorboard", self)

    def _rewrite_table(self, name: str) -> None:
        self._headers[name] = names = _names(self[name])
        with replacing(self._path(name)) as file:
            file.write(_as_csv(self[name], names, with_header=True))

    def _path(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}.csv"


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    try:
        # Whatever follows the last line end was cut off by a crash.
        lines = path.read_text(encoding="utf-8-sig").split("\n")[:-1]
        return [
            {name: float(cell or "nan") for name, cell in row.items()} | {"step": int(row["step"])}
            for row in csv.DictReader(lines)
        ]
    except (csv.Error, KeyError, OSError, TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged: {error}. Restore it, or delete it.") from error


def columns(rows: list[Row]) -> dict[str, np.ndarray]:
    return {
        name: np.array([row.get(name, math.nan) for row in rows], float) for name in _names(rows)
    }


def _names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(["step", *(name for row in rows for name in row)]))


def _as_csv(rows: list[Row], names: list[str], with_header: bool = False) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if with_header:
        writer.writerow(names)
    writer.writerows([_cell(row.get(name, math.nan)) for name in names] for row in rows)
    return text.getvalue().encode()


def _cell(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
