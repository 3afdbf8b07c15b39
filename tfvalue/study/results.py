"""What became of each run, and the table of them all."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfvalue.errors import RunError
from tfvalue.plots.curves import Curve
from tfvalue.plots.labels import differing, show
from tfvalue.runs import RunFolder
from tfvalue.study.job import Job
from tfvalue.study.plan import Run

FORMULA_STARTS = ("=", "+", "-", "@")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A run that reached its score. `options` are as it resolved them, its agent among them."""

    run: Run
    folder: Path
    score: float
    std: float
    capped: int
    step: int
    options: dict[str, Any] = dataclasses.field(repr=False)
    curve: Curve = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Failure:
    run: Run
    message: str
    log: Path

    def __str__(self) -> str:
        return f"{self.run}: {self.message}"


def read_outcome(job: Job) -> Outcome:
    folder = RunFolder(job.folder)
    try:
        saved = json.loads(job.score_file.read_bytes())
        score, std, capped, step = (saved[key] for key in ("mean", "std", "capped", "step"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"Cannot read {job.score_file}; delete it to score the run anew.") from error
    curve, manifest = Curve.of(folder.log(), "return"), folder.manifest()
    options = {"agent": manifest["agent"]} | manifest["options"]
    return Outcome(job.run, job.folder, score, std, capped, step, options, curve)


def as_csv(results: Sequence[Outcome | Failure]) -> str:
    """One row per run, with a column for each option that the study does not hold fixed."""
    options = differing([result.run.options for result in results])
    settings = [name for name in options if name != "steps"]
    columns = ["env", "agent", "seed", "steps", *settings]
    columns += ["status", "score", "score_std", "steps_trained", "folder", "error"]
    text = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons finds no new cell within one.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(name)) for name in columns] for row in map(_row, results))
    return text.getvalue()


def _row(result: Outcome | Failure) -> dict[str, Any]:
    run = result.run
    row = {"env": run.env, "agent": run.agent, "seed": run.seed, **run.options}
    if isinstance(result, Failure):
        return row | {"status": "failed", "error": result.message}
    scores = {"score": result.score, "score_std": result.std, "steps_trained": result.step}
    given = {name: value for name, value in row.items() if value is not None}
    return result.options | given | scores | {"status": "finished", "folder": f"runs/{run.name}"}


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = show(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
