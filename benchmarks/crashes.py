"""Kills `tfvalue train` at random moments, resumes it, and compares it with an undisturbed run."""

import argparse
import collections
import contextlib
import io
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np

import tfvalue
from tfvalue import cli
from tfvalue.runs import RunFolder

MOMENTS = ("checkpoint", "training", "checkpoint", "training", "start")
STEPS_PER_KILL = 300
SPARE_STEPS = 1_000
TRAIN = [
    *("train", "CartPole-v1", "--agent", "dueling-dqn", "--set", "prioritized=true"),
    *("replay_capacity=3000", "warmup_steps=100", "log_every=100", "checkpoint_every=250"),
    *("eval_every=500", "eval_episodes=2", "progress=false", "hidden=32", "train_every=4"),
    "jit_compile=false",  # or else compiling would take most of the time
]
CLOCKS = ("seconds", "steps_per_second")


def start(run: RunFolder, steps: int) -> BaseProcess:
    """Forks, which saves importing TensorFlow. This process never starts its runtime."""
    path = str(run.path)
    command = ["resume", path] if run.exists() else [*TRAIN, f"steps={steps}", "--out", path]

    def work() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            sys.exit(cli.main(command))

    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


def finish(run: RunFolder, steps: int) -> None:
    process = start(run, steps)
    process.join()
    if process.exitcode:
        raise SystemExit(f"Training {run.path} failed.")


def crash(run: RunFolder, steps: int, kill: int, chance: random.Random) -> str:
    """Returns where the kill landed."""
    partial = run.path / "checkpoint.npz.partial"
    log = run.path / "log.csv"
    moment, not_before = MOMENTS[kill % len(MOMENTS)], (kill + chance.random()) * STEPS_PER_KILL
    began = time.time()
    process = start(run, steps)

    def wait_for(condition: Callable[[], bool], pause: float) -> None:
        while process.is_alive() and not condition():
            time.sleep(pause)

    def is_new(path: Path) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return path.stat().st_mtime > began
        return False

    if moment == "start":
        time.sleep(chance.uniform(0, 2))
    else:
        wait_for(lambda: is_new(log) and any(run.log()["step"] >= not_before), 0.05)
        time.sleep(chance.uniform(0, 0.05))
    if moment == "checkpoint":
        wait_for(lambda: is_new(partial), 0.001)
        time.sleep(chance.uniform(0, 0.01))
    process.kill()
    process.join()
    if process.exitcode != -signal.SIGKILL:
        raise SystemExit(f"Training ended by itself, with exit code {process.exitcode}.")
    if is_new(partial):
        return "while writing a checkpoint"
    return "while training" if is_new(log) else "while starting"


def contents(run: RunFolder) -> dict[str, bytes]:
    """Every array of the checkpoint and the best agent, and every logged column, but for clocks."""
    with np.load(run.checkpoint) as checkpoint, np.load(run.best) as best:
        tables = {"checkpoint": checkpoint, "best": best}
        tables |= {"log": run.log(), "evaluations": run.evaluations()}
        return {
            f"{title}:{name}": table[name].tobytes()
            for title, table in tables.items()
            for name in table
            if name not in CLOCKS
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    arguments = parser.parse_args()
    steps, chance = arguments.kills * STEPS_PER_KILL + SPARE_STEPS, random.Random(arguments.seed)
    _ = tfvalue.Trainer  # imports TensorFlow, once for all processes

    with tempfile.TemporaryDirectory() as folder:
        calm, crashed = RunFolder(Path(folder, "calm")), RunFolder(Path(folder, "crashed"))
        finish(calm, steps)
        landed = collections.Counter(
            crash(crashed, steps, kill, chance) for kill in range(arguments.kills)
        )
        finish(crashed, steps)
        expected, found, rows = contents(calm), contents(crashed), len(calm.log()["step"])

    where = ", ".join(f"{count} {moment}" for moment, count in landed.most_common())
    print(f"{arguments.kills} kills in {steps:,} steps: {where}.")
    if differing := [name for name in expected | found if expected.get(name) != found.get(name)]:
        raise SystemExit(f"These differ from the undisturbed run's: {', '.join(differing)}")
    print(f"All {len(expected)} arrays and columns are identical, with {rows} log rows.")


if __name__ == "__main__":
    main()
