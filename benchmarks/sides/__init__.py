"""Each library set up for a workload, and the one stopwatch that times them all."""

import dataclasses
import importlib
import math
import time
from collections.abc import Callable
from typing import Any

from benchmarks.harness import Result
from benchmarks.workloads import WORKLOADS

# Each is imported only in its own process: no environment has them all.
BUILDERS = {
    "tfvalue": ("ours", "build"),
    "tf-agents": ("stock_tf_agents", "build"),
    "sb3": ("baselines", "build_sb3"),
    "sb3-contrib": ("baselines", "build_contrib"),
    "sbx": ("baselines", "build_sbx"),
    "pfrl": ("pfrl", "build"),
}


@dataclasses.dataclass(frozen=True)
class Side:
    train: Callable[[int], object]  # for this many more environment steps
    steps: Callable[[], int]
    updates: Callable[[], int]


def timed(side: Side, steps: int) -> Result:
    """Trains, and reports what the library's own counters say that it did."""
    steps_before, updates_before = side.steps(), side.updates()
    start = time.perf_counter()
    side.train(steps)
    made, updates = side.steps() - steps_before, side.updates() - updates_before
    return {"rate": made / (time.perf_counter() - start), "steps": made, "updates": updates}


def measure(library: str, name: str, threads: int, seconds: float, **changes: Any) -> Result:
    """Environment steps per second, once warm-up and compilation are over."""
    workload = dataclasses.replace(WORKLOADS[name], **changes)
    module, builder = BUILDERS[library]
    side = getattr(importlib.import_module(f"{__name__}.{module}"), builder)(workload, threads)

    def whole_rounds(steps: float) -> int:
        return math.ceil(steps / workload.train_every) * workload.train_every

    side.train(whole_rounds(workload.warmup_steps) + 2 * workload.train_every)
    steps = whole_rounds(16)
    while (rate := timed(side, steps)["rate"]) * seconds > 10 * steps:
        steps *= 2
    return timed(side, whole_rounds(rate * seconds))
