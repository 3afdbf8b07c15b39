"""A run's logs as a TensorBoard event file."""

import io
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfvalue.runs.files import append, explained

PREFIX = "events.out.tfevents."


class EventFile:
    """Starts with all rows so far, and takes the place of the folder's earlier files.

    A running TensorBoard never reads a file twice, nor one whose name sorts before its current one.
    So each file gets a later name, and begins by telling TensorBoard to forget what it has read.
    """

    def __init__(self, folder: Path, tables: Mapping[str, list[dict[str, float]]]) -> None:
        earlier = list(folder.glob(f"{PREFIX}[0-9][0-9][0-9][0-9][0-9][0-9]"))
        number = max((int(path.suffix[1:]) for path in earlier), default=0) + 1
        self._path = folder / f"{PREFIX}{number:06}"
        rows = [(name, row) for name, table in tables.items() for row in table]
        began = time.time() - max((row.get("seconds", 0) for _, row in rows), default=0)
        events: list[dict[str, Any]] = [
            {"wall_time": began, "file_version": "brain.Event:2"},
            {"wall_time": began, "session_log": {"status": "START"}},
            *(_scalars(name, row, began + row.get("seconds", 0)) for name, row in rows),
        ]
        with explained(self._path):
            folder.mkdir(exist_ok=True)
            append(self._path, _records(events))
            for path in earlier:
                path.unlink()

    def append(self, table: str, row: dict[str, float]) -> None:
        append(self._path, _records([_scalars(table, row, time.time())]))


def _scalars(table: str, row: dict[str, float], wall_time: float) -> dict[str, Any]:
    values = [
        {"tag": f"{table}/{name}", "simple_value": value}
        for name, value in row.items()
        if name != "step" and not math.isnan(value)
    ]
    return {"wall_time": wall_time, "step": int(row["step"]), "summary": {"value": values}}


def _records(events: Iterable[dict[str, Any]]) -> bytes:
    # Imported here, so that commands that only read a run start quickly.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    for event in events:
        RecordWriter(buffer).write(Event(**event).SerializeToString())
    return buffer.getvalue()
