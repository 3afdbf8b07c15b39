"""The program that takes one run of a study from wherever it stands to its score."""

import _thread
import dataclasses
import json
import os
import shutil
import signal
import sys
import threading
import time

import filelock

import tfvalue
from tfvalue import quiet
from tfvalue.runs import RunFolder
from tfvalue.runs.files import replacing
from tfvalue.study.job import Job, reason

SECONDS_TO_SAVE = 60


def main() -> None:
    job = Job.from_json(sys.stdin.buffer.readline())
    quiet.exit_quickly(job.run.env)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit "ignore".
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    try:
        # The run's last process may still be saving, or another study may have it.
        with filelock.FileLock(job.lock_file):
            if not job.score_file.exists():
                finish(job)
    except Exception as error:
        job.failure_file.write_text(reason(error), encoding="utf-8")
        raise


def finish(job: Job) -> None:
    run = job.run
    if RunFolder(job.folder).exists():
        # A run folder is not believed on these two, but the study is the user's own word.
        again = {name: run.options[name] for name in run.options.keys() & {"trust_model", "device"}}
        trainer = tfvalue.load(job.folder, env=run.env, **again)
    else:
        shutil.rmtree(job.folder, ignore_errors=True)  # what a process killed at its start left
        options = run.options | {"seed": run.seed, "progress": False}
        trainer = tfvalue.Trainer(run.env, run.agent, out=job.folder, **options)
    print(f"Process {os.getpid()} starts at step {trainer.step}.")
    trainer.train()
    score = dataclasses.asdict(trainer.evaluate(episodes=job.episodes)) | {"step": trainer.step}
    with replacing(job.score_file) as file:
        file.write(json.dumps(score).encode())


def _stop_when_input_closes() -> None:
    """Which it does when the study is interrupted, and when the worker that started us dies."""
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)


if __name__ == "__main__":
    main()
