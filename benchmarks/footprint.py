"""Start-up time, memory, and how cost grows with the length of a run and the size of replay."""

import functools
import resource
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from unittest import mock

import psutil

import tfvalue
from benchmarks import harness
from benchmarks.harness import Result
from benchmarks.tables import print_table, verdict

# What was measured, its value, and the most that it may be.
type Figure = tuple[str, float, float]


def time_first_update() -> Result:
    import tensorflow  # noqa: F401

    start = time.perf_counter()
    trainer = tfvalue.Trainer("CartPole-v1", progress=False)
    while not int(trainer.agent.train_step_counter):
        trainer.train(128)
    return {"seconds": time.perf_counter() - start}


def fill_atari_replay(steps: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        tfvalue.Trainer(
            "ALE/Pong-v5",
            steps=steps,
            replay_capacity=steps,
            warmup_steps=steps - 1_000,
            epsilon_end=1,
            eval_every=0,
            checkpoint_every=0,  # only the last, of the full replay
            out=f"{folder}/run",
            progress=False,
        ).train()
    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


def watch_long_run(steps: int) -> Result:
    trainer = tfvalue.Trainer(
        "CartPole-v1", steps=steps, replay_capacity=steps // 10, progress=False
    )
    trainer.train(steps // 5)
    import tensorflow as tf

    before = psutil.Process().memory_info().rss
    # Every trace builds a graph.
    with mock.patch.object(
        tf.Graph, "__init__", autospec=True, side_effect=tf.Graph.__init__
    ) as new_graph:
        trainer.train()
    growth = psutil.Process().memory_info().rss - before
    return {"growth_bytes": growth, "traces": new_graph.call_count}


def help_time(steps: int) -> list[Figure]:
    show_help = functools.partial(harness.run, sys.executable, "-m", "tfvalue", "--help")
    seconds = statistics.median(timeit.repeat(show_help, number=1, repeat=5))
    return [("`tfvalue --help`, seconds", seconds, 0.3)]


def first_update(steps: int) -> list[Figure]:
    runs = [harness.call("footprint.time_first_update")["seconds"] for _ in range(3)]
    return [("From TensorFlow's import to the first update, seconds", statistics.median(runs), 5)]


def atari_memory(steps: int) -> list[Figure]:
    """A run of 2,000 steps shows what the process takes with next to no replay."""
    rest, peak = (
        harness.call("footprint.fill_atari_replay", steps=size)["peak_bytes"] / 1e9
        for size in (2_000, steps)
    )
    return [
        (f"Memory that {steps:,} Atari steps and their checkpoint add, GB", peak - rest, 7.5),
        ("Peak memory of that whole process, GB", peak, 7.5),
    ]


def long_run(steps: int) -> list[Figure]:
    result = harness.call("footprint.watch_long_run", steps=steps)
    span = f"from step {steps // 5:,} to {steps:,}"
    return [
        (f"Memory growth {span}, MB", result["growth_bytes"] / 1e6, 20),
        (f"Traces {span}", result["traces"], 0),
    ]


def capacity(steps: int) -> list[Figure]:
    def rate(name: str, size: int) -> float:
        full = {"replay_capacity": size, "warmup_steps": size}
        return harness.call(
            "sides.measure",
            sys.executable,
            library="tfvalue",
            name=name,
            threads=1,
            seconds=5,
            **full,
        )["rate"]

    return [
        (
            f"`{name}` step time with {steps:,} steps in replay, over that with a tenth",
            rate(name, steps // 10) / rate(name, steps),
            1.2,
        )
        for name in ("step", "per")
    ]


CHECKS: dict[str, Callable[[int], list[Figure]]] = {
    "help": help_time,
    "first-update": first_update,
    "atari-memory": atari_memory,
    "long-run": long_run,
    "capacity": capacity,
}


def main() -> None:
    parser = harness.command_parser(__doc__, list(CHECKS), out="footprint")
    parser.add_argument("--steps", type=int, default=1_000_000, help="size of the long checks")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.names:
        figures = CHECKS[name](arguments.steps)
        harness.note(f"{name}: {figures}")
        harness.save(arguments.out / f"{name}.json", {what: value for what, value, _ in figures})
        rows += [
            {
                "Figure": what,
                "Value": f"{value:.3g}",
                "At most": verdict(f"{most:g}", value <= most),
            }
            for what, value, most in figures
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
