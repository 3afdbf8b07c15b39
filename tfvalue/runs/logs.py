"""Tables of numbers by step, in memory, as CSV and for TensorBoard."""

import csv
import io
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfvalue.errors import RunError
from tfvalue.runs.files import explained, replacing

Row = dict[str, float]


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    try:
        # Whatever follows the last line end was cut off by a crash.
        lines = path.read_text(encoding="utf-8-sig").split("\n")[:-1]
        return [
            {name: float(cell or "nan") for name, cell in row.items()}
            for row in csv.DictReader(lines)
        ]
    except (OSError, TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged: {error}. Restore it, or delete it.") from error


def columns(rows: list[Row]) -> dict[str, np.ndarray]:
    names = rows[0] if rows else ["step"]
    return {name: np.array([row[name] for row in rows], float) for name in names}


class Table:
    """Rows that share their columns. Given a folder, it is also NAME.csv and an event file there."""

    def __init__(self, name: str, folder: Path | None, up_to_step: int = 0) -> None:
        self._name, self._folder = name, folder
        saved = read_rows(folder / f"{name}.csv") if folder else []
        self.rows = [row for row in saved if row["step"] <= up_to_step]
        self._in_step_with_disk = False

    def append(self, row: Row) -> None:
        self.rows.append(row)
        self._write([row])

    def rewind(self) -> None:
        """Drops from the files the rows that were written after the checkpoint."""
        self._write([])

    def sync(self) -> None:
        if self._folder is not None and self.rows:
            path = self._folder / f"{self._name}.csv"
            with explained(path), path.open("ab") as file:
                os.fsync(file.fileno())

    def _write(self, new_rows: list[Row]) -> None:
        if self._folder is None:
            return
        events = self._folder / "tensorboard" / f"events.out.tfevents.{self._name}"
        files = {self._folder / f"{self._name}.csv": _as_csv, events: self._as_events}
        appending, self._in_step_with_disk = self._in_step_with_disk, False
        for path, encode in files.items():
            with explained(path):
                path.parent.mkdir(exist_ok=True)
                with path.open("ab") if appending else replacing(path) as file:
                    file.write(encode(new_rows if appending else self.rows, file.tell() == 0))
        self._in_step_with_disk = True

    def _as_events(self, rows: Iterable[Row], _is_start: bool) -> bytes:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        buffer = io.BytesIO()
        for row in rows:
            event = Event(wall_time=time.time(), step=int(row["step"]))
            for name, value in row.items():
                if name != "step" and not math.isnan(value):
                    event.summary.value.add(tag=f"{self._name}/{name}", simple_value=value)
            RecordWriter(buffer).write(event.SerializeToString())
        return buffer.getvalue()


def _as_csv(rows: list[Row], with_header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if with_header and rows:
        writer.writerow(rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue().encode()


def _cell(value: float) -> str:
    if math.isnan(value):
        return ""
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else f"{value:.7g}"
