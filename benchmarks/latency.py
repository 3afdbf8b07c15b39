"""Prints the time of one call to an exported policy, at batch 1 and 256, for each format."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness, runtimes, tables

BATCH_SIZES = (1, 256)
WARMUP_CALLS = 20


def time_calls(format: str, path: str, inputs: str, calls: int) -> harness.Result:
    """Median microseconds from NumPy inputs to a NumPy action, by batch size."""
    step, arrays, medians = runtimes.RUNTIMES[format](path), dict(np.load(inputs)), {}
    for size in BATCH_SIZES:
        batch, seconds = {name: array[:size] for name, array in arrays.items()}, []
        for _ in range(WARMUP_CALLS + calls):
            start = time.perf_counter()
            np.asarray(step(**batch)["action"])
            seconds.append(time.perf_counter() - start)
        medians[str(size)] = 1e6 * statistics.median(seconds[WARMUP_CALLS:])
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1", help="its observation must be one array")
    parser.add_argument("--agent", help="the default is the command's")
    parser.add_argument("--calls", type=int, default=1_000)
    arguments = parser.parse_args()

    from tfvalue import Trainer  # not at the top: the timed processes import this module too
    from tfvalue.export import FORMATS

    trainer = Trainer(arguments.env, arguments.agent, steps=1_000, progress=False).train()
    size = max(BATCH_SIZES)
    state = trainer.agent.network.initial_state(size)
    arrays = {"observation": trainer.replay.spread(size).observation[:, 0]}
    arrays |= {f"state_{at}": part for at, part in enumerate(state)}
    table = []
    with tempfile.TemporaryDirectory() as folder:
        inputs = str(Path(folder, "inputs.npz"))
        np.savez(inputs, **arrays)
        for name, kind in FORMATS.items():
            path = str(trainer.export(Path(folder, name + kind.suffix), name))
            medians = harness.call(
                "latency.time_calls", format=name, path=path, inputs=inputs, calls=arguments.calls
            )
            cells = {f"batch {size} (µs)": f"{medians[str(size)]:,.0f}" for size in BATCH_SIZES}
            table.append({"format": name} | cells)
    tables.print_table(table)


if __name__ == "__main__":
    main()
