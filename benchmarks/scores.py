"""Scores with default settings: the final agent's mean return over 20 fresh episodes.

Each run has a fresh process and a run folder under --out, for `tfvalue plot`. Finished runs are
not repeated, so give a new --out after changing the library.
"""

import argparse
import dataclasses
import functools
import json
import shutil
import statistics
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tfvalue
from benchmarks import harness
from benchmarks.harness import CORES, Result
from benchmarks.tables import print_table, spread, verdict

EPISODES = 20
FIRST_EPISODE_SEED = 2_000_000


@dataclasses.dataclass(frozen=True)
class Task:
    environment: str
    steps: int
    target: float | None  # none is the score of RL Zoo's SAC on the same episodes
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_seeds: int | None = None


TASKS = {
    "cartpole": Task("CartPole-v1", 25_000, 495),
    "acrobot": Task("Acrobot-v1", 50_000, -80),
    "mountaincar": Task("MountainCar-v0", 60_000, -105),
    "lunarlander": Task("LunarLander-v3", 100_000, 240),
    "pendulum": Task("Pendulum-v1", 5_000, None),
    "mountaincar-continuous": Task("MountainCarContinuous-v0", 15_000, 93),
    "boxing": Task("Boxing-ram-v0", 150_000, 70, {"agent": "iqn"}),
    "pong": Task("ALE/Pong-v5", 300_000, 0, max_seeds=1),
}


def train_and_evaluate(environment: str, out: str, **options: Any) -> Result:
    shutil.rmtree(out, ignore_errors=True)  # an interrupted run starts again, to be timed whole
    trainer = tfvalue.Trainer(environment, out=out, progress=False, **options)
    trainer.train()
    evaluation = trainer.evaluate(episodes=EPISODES, seed=FIRST_EPISODE_SEED)
    returns = [float(value) for value in evaluation.returns]
    return {"mean": float(evaluation.mean), "returns": returns, "steps": trainer.step}


def our_run(name: str, seed: int, arguments: argparse.Namespace) -> Result:
    task, changes = TASKS[name], dict(arguments.set)
    label = ",".join(f"{option}={value}" for option, value in sorted(changes.items()))
    folder = arguments.out / urllib.parse.quote(label or "default", safe="=,") / f"{name}-{seed}"
    options: dict[str, Any] = {"steps": task.steps, "seed": seed, "threads": threads(arguments)}
    run = functools.partial(
        harness.call,
        "scores.train_and_evaluate",
        environment=task.environment,
        out=str(folder),
        **options | task.options | changes,
    )
    return harness.cached(folder.with_suffix(".json"), run)


def sac_run(name: str, seed: int, arguments: argparse.Namespace) -> Result:
    return harness.cached(
        arguments.out / "sac" / f"{name}-{seed}.json",
        lambda: harness.call(
            "zoo.score",
            harness.peers_python(arguments.peers),
            task=TASKS[name].environment,
            seed=seed,
            threads=threads(arguments),
            episodes=EPISODES,
            first_seed=FIRST_EPISODE_SEED,
        ),
    )


def threads(arguments: argparse.Namespace) -> int:
    return max(1, CORES // arguments.jobs)


def table_row(task: Task, runs: list[Result], sac_runs: list[Result]) -> dict[str, str]:
    means, sac_means = [run["mean"] for run in runs], [run["mean"] for run in sac_runs]
    median = statistics.median(means)
    if task.target is not None:
        target = verdict(f"{task.target:g}", median >= task.target)
    elif sac_means:
        target = verdict(f"SAC's {spread(sac_means, 1)}", median >= statistics.median(sac_means))
    else:
        target = "SAC was not run"
    return {
        "Task": task.environment,
        "Steps": f"{runs[0]['steps']:,}",
        "Seeds": str(len(runs)),
        "Score": spread(means, digits=1),
        "Target": target,
        "Seconds": spread([run["wall_seconds"] for run in runs]),
    }


def setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def main() -> None:
    parser = harness.command_parser(__doc__, list(TASKS), out="scores")
    parser.add_argument("--seeds", type=int, default=5, help="runs of each task")
    parser.add_argument("--sac-seeds", type=int, default=3, help="runs of SAC; 0 skips it")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, sharing the cores")
    parser.add_argument(
        "--set", type=setting, action="append", default=[], help="OPTION=VALUE, in JSON or bare"
    )
    arguments = parser.parse_args()
    if arguments.sac_seeds and any(TASKS[name].target is None for name in arguments.names):
        harness.peers_python(arguments.peers)  # installs once, before jobs can race to

    with ThreadPoolExecutor(arguments.jobs) as pool:
        pending = []
        for name in arguments.names:
            task = TASKS[name]
            seeds = range(arguments.seeds)[: task.max_seeds]
            sac_seeds = range(arguments.sac_seeds if task.target is None else 0)
            ours = pool.map(functools.partial(our_run, name, arguments=arguments), seeds)
            sac = pool.map(functools.partial(sac_run, name, arguments=arguments), sac_seeds)
            pending.append((task, ours, sac))
        try:
            print_table([table_row(task, list(ours), list(sac)) for task, ours, sac in pending])
        finally:
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
