"""One run's files, and the watch that a worker keeps over the process that trains it.

Every run gets a new interpreter. TensorFlow fixes its thread count once per process and never gives
memory back, a crash must cost only one run, and `multiprocessing` would rerun the user's script.
"""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tfvalue.errors import RunError, TfvalueError
from tfvalue.study.plan import Run

ATTEMPTS = 3
POLL_SECONDS = 0.1
THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclasses.dataclass(frozen=True)
class Job:
    run: Run
    out: Path
    episodes: int

    @property
    def folder(self) -> Path:
        return self.out / "runs" / self.run.name

    @property
    def score_file(self) -> Path:
        """Written last, so it marks the run as finished."""
        return self.folder / f"score-{self.episodes}.json"

    @property
    def output_file(self) -> Path:
        return self.out / "logs" / f"{self.run.name}.txt"

    @property
    def failure_file(self) -> Path:
        return self.output_file.with_suffix(".failure")

    @property
    def lock_file(self) -> Path:
        return self.output_file.with_suffix(".lock")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"out": str(self.out)})

    @classmethod
    def from_json(cls, text: bytes) -> "Job":
        fields = json.loads(text)
        return cls(Run(**fields["run"]), Path(fields["out"]), fields["episodes"])


def reason(error: Exception) -> str:
    """Why a run failed, in one line."""
    return " ".join((str(error) if isinstance(error, TfvalueError) else repr(error)).split())


def supervise(job: Job, ticket: Path) -> None:
    """Finishes the run, or raises. It saves and stops when the `ticket` file is removed."""
    if not ticket.exists():
        raise RunError(f"A worker cannot see {job.out}; all must share it, at that same path.")
    for _ in range(ATTEMPTS):
        job.failure_file.unlink(missing_ok=True)
        exit_code = _attempt(job, ticket)
        if job.score_file.exists() or not ticket.exists():
            return
        if job.failure_file.exists():  # It raised, and with the same seed it would again.
            raise RunError(job.failure_file.read_text(encoding="utf-8"))
    raise RunError(
        f"Its process died {ATTEMPTS} times, last with exit code {exit_code}; "
        "if memory ran out, use fewer workers."
    )


def _attempt(job: Job, ticket: Path) -> int:
    variables = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or the first run would take a GPU's whole memory
        **os.environ,
        **dict.fromkeys(THREAD_VARIABLES, str(job.run.options["threads"])),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    with job.output_file.open("ab") as output:
        process: Any = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "tfvalue.study.worker"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=variables,
            start_new_session=True,  # It is told to stop once, by its input closing.
        )
    with process:
        process.stdin.write(f"{job.to_json()}\n".encode())
        process.stdin.flush()
        while process.poll() is None and ticket.exists():
            time.sleep(POLL_SECONDS)
    return process.returncode
