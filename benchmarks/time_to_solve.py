"""Seconds from starting a process to a solved task, beside RL Zoo's tuned Stable-Baselines3.

Both sides evaluate as often, on as many episodes, and the clock stops when an evaluation reaches
the same mean return. Each has its own budget of steps: the Zoo's, and that of our score table.
Finished runs are kept under --out and not repeated. Run it on a quiet machine.
"""

import argparse
import dataclasses
import functools
import math
import shutil
import statistics
import sys
import time
from pathlib import Path

import tfvalue
from benchmarks import harness
from benchmarks.harness import CORES, Result
from benchmarks.scores import FIRST_EPISODE_SEED
from benchmarks.scores import TASKS as SCORED
from benchmarks.tables import print_table, verdict

EPISODES = 10
TARGET_RATIO = 4


@dataclasses.dataclass(frozen=True)
class Task:
    environment: str
    threshold: float
    eval_every: int


TASKS = {
    "cartpole": Task("CartPole-v1", 475, 2_000),
    "acrobot": Task("Acrobot-v1", -100, 2_000),
    "lunarlander": Task("LunarLander-v3", 200, 5_000),
    "pendulum": Task("Pendulum-v1", -200, 1_000),
}


def read_run(folder: str) -> Result:
    trainer = tfvalue.load(folder)
    # That file is written once each evaluation has ended.
    solved_at = Path(folder, "evaluations.csv").stat().st_mtime
    return {"solved_at": solved_at if trainer.reached_target else None, "steps": trainer.step}


def run_ours(task: Task, seed: int, folder: Path, arguments: argparse.Namespace) -> Result:
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted run starts again, to be timed whole
    command = ["train", task.environment, f"--seed={seed}", f"--out={folder}"]
    command += [
        f"--steps={each.steps}" for each in SCORED.values() if each.environment == task.environment
    ]
    for setting in (
        f"target_score={task.threshold}",
        f"eval_every={task.eval_every}",
        f"eval_episodes={EPISODES}",
        *arguments.set,
    ):
        command += ["--set", setting]
    start = time.time()
    harness.run(sys.executable, "-m", "tfvalue", *command)
    whole = time.time() - start
    run = harness.call("time_to_solve.read_run", folder=str(folder))
    return {
        "seconds": run["solved_at"] and run["solved_at"] - start,
        "whole_seconds": whole,
        "steps": run["steps"],
        "command": command,
    }


def run_zoo(task: Task, seed: int, folder: Path, arguments: argparse.Namespace) -> Result:
    python = harness.peers_python(arguments.peers)
    start = time.time()
    run = harness.call(
        "zoo.solve",
        python,
        task=task.environment,
        seed=seed,
        threads=arguments.zoo_threads,
        threshold=task.threshold,
        every=task.eval_every,
        episodes=EPISODES,
        first_seed=FIRST_EPISODE_SEED,
    )
    return {
        "seconds": run["solved_at"] and run["solved_at"] - start,
        "whole_seconds": run["wall_seconds"],
        "steps": run["steps"],
    }


SIDES = {"tfvalue": run_ours, "zoo": run_zoo}


def median_seconds(runs: list[Result]) -> float:
    """A run that never solves counts as endless."""
    return statistics.median(run["seconds"] or math.inf for run in runs)


def least_ratio(zoo: list[Result], ours: list[Result]) -> float:
    """A Zoo run that never solves counts as solving when it ends, so the true ratio is no less."""
    theirs = statistics.median(run["seconds"] or run["whole_seconds"] for run in zoo)
    return theirs / median_seconds(ours)


def describe(runs: list[Result]) -> str:
    def text(seconds: float) -> str:
        return "never" if seconds == math.inf else f"{seconds:.1f}"

    each = ", ".join(text(run["seconds"] or math.inf) for run in runs)
    return f"{text(median_seconds(runs))} ({each})"


def main() -> None:
    parser = harness.command_parser(__doc__, list(TASKS), out="time-to-solve")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each task")
    parser.add_argument("--only", choices=SIDES, help="run one side now, and the other later")
    parser.add_argument("--zoo-threads", type=int, default=min(4, CORES), help="PyTorch's threads")
    parser.add_argument("--set", action="append", default=[], help="OPTION=VALUE, for tfvalue")
    arguments = parser.parse_args()

    rows, ratios = [], []
    for name in arguments.names:
        task = TASKS[name]
        runs: Result = {side: [] for side in ([arguments.only] if arguments.only else SIDES)}
        for seed in range(arguments.seeds):
            for side in runs:
                folder = arguments.out / side / f"{name}-{seed}"
                run = functools.partial(SIDES[side], task, seed, folder, arguments)
                runs[side].append(harness.cached(folder.with_suffix(".json"), run))
        row = {"Task": task.environment, "Solved at": f"{task.threshold:g}"}
        row |= {f"{side}, seconds": describe(runs[side]) for side in runs}
        if "tfvalue" in runs:
            whole = statistics.median(run["whole_seconds"] for run in runs["tfvalue"])
            row["tfvalue, with score and export"] = f"{whole:.1f}"
        if not arguments.only:
            ratios.append(least_ratio(runs["zoo"], runs["tfvalue"]))
            row["Ratio"] = f"{ratios[-1]:.1f}"
        rows.append(row)

    print_table(rows)
    print("\nThe median, then each seed. In a ratio, the Zoo's `never` counts as its whole run.")
    if ratios and all(ratios):
        mean = statistics.geometric_mean(ratios)
        target = verdict(f"{TARGET_RATIO}x", mean >= TARGET_RATIO)
        print(f"Geometric mean of the ratios: {mean:.1f} (target {target}).")
    elif ratios:
        print("There is no geometric mean: on some task, our median run never solves.")


if __name__ == "__main__":
    main()
