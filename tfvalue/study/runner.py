"""Carries out what is missing of a study, and writes up all of it."""

import dataclasses
import os
import tempfile
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future, as_completed
from contextlib import closing
from pathlib import Path
from typing import Any

import filelock

from tfvalue.errors import RunError
from tfvalue.plots.labels import number
from tfvalue.runs.files import explained, replacing
from tfvalue.study import report
from tfvalue.study.executors import open_executor
from tfvalue.study.job import Job, reason, supervise
from tfvalue.study.plan import Study, read_study
from tfvalue.study.results import Failure, Outcome, as_csv, read_outcome
from tfvalue.study.scores import Scores

MARKER = ".tfvalue-study"
MOST_FAILURES_SHOWN = 10


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult:
    """Prints as a summary. `csv` and `report` are the paths of what was written."""

    outcomes: list[Outcome]
    failures: list[Failure]
    csv: Path
    report: Path

    def __repr__(self) -> str:
        total = len(self.outcomes) + len(self.failures)
        lines = [f"{len(self.outcomes):,} of {total:,} runs finished."]
        lines += [f"  {line}" for line in Scores(self.outcomes).lines()]
        if self.failures:
            lines.append(f"{len(self.failures):,} failed; see {self.failures[0].log.parent}")
            lines += [f"  {failure}" for failure in self.failures[:MOST_FAILURES_SHOWN]]
        return "\n".join([*lines, f"Results: {self.csv}", f"Report:  {self.report}"])


def run_study(
    study: str | os.PathLike | Mapping[str, Any],
    out: str | os.PathLike,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
) -> StudyResult:
    """Runs a study, given as a TOML file or the same as a dict. Finished runs are kept.

    Args:
        scheduler: A Dask scheduler's address. Without one, runs are local processes.
        workers: How many local runs go at once; by default, cores over `threads`.
    """
    plan = read_study(study)
    folder = Path(out).expanduser().resolve()
    jobs = [Job(run, folder, plan.episodes) for run in plan.runs]
    threads = max(run.options["threads"] for run in plan.runs)
    by_name = {}
    with open_executor(scheduler, workers, threads) as executor:
        _claim(folder)
        with closing(_carry_out(jobs, executor, folder)) as arriving:
            for count, result in enumerate(arriving, start=1):
                by_name[result.run.name] = result
                if plan.progress:
                    print(f"[{count}/{len(jobs)}] {_headline(result)}", flush=True)
    return _write_up(plan, [by_name[run.name] for run in plan.runs], folder)


def _claim(folder: Path) -> None:
    with explained(folder):
        if folder.exists() and any(folder.iterdir()) and not (folder / MARKER).exists():
            raise RunError(f"{folder} holds files that are not a study's; choose a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
        (folder / "logs").mkdir(exist_ok=True)


def _carry_out(
    jobs: Sequence[Job], executor: Executor, folder: Path
) -> Generator[Outcome | Failure]:
    """Yields each run's result as it comes. However this ends, the runs under way save and stop."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".running-") as ticket:
        futures = {}
        for job in jobs:
            if job.score_file.exists():
                yield _result(job)
            else:
                futures[executor.submit(supervise, job, Path(ticket.name))] = job
        for future in as_completed(futures):
            yield _result(futures[future], future)


def _result(job: Job, future: Future | None = None) -> Outcome | Failure:
    try:
        if future:
            future.result()
        return read_outcome(job)
    except CancelledError:
        message = "The scheduler dropped it; run the study again."
    except Exception as error:  # Whatever befalls one run, the others go on.
        message = reason(error)
    return Failure(job.run, message, job.output_file)


def _headline(result: Outcome | Failure) -> str:
    if isinstance(result, Failure):
        return f"{result.run} failed: {result.message}"
    return f"{result.run} scored {number(result.score)}"


def _write_up(plan: Study, results: list[Outcome | Failure], folder: Path) -> StudyResult:
    outcomes = [result for result in results if isinstance(result, Outcome)]
    failures = [result for result in results if isinstance(result, Failure)]
    result = StudyResult(outcomes, failures, folder / "results.csv", folder / "report.html")
    texts = {result.csv: as_csv(results), result.report: report.render(plan, outcomes, failures)}
    # Two invocations that share their runs also end together.
    with filelock.FileLock(folder / "logs" / "report.lock"):
        for path, text in texts.items():
            with replacing(path) as file:
                file.write(text.encode())
    return result
