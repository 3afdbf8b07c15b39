"""Checks every named agent in every format: 1,000 real observations, in a fresh process."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tfvalue
from benchmarks import harness, runtimes, tables
from tfvalue import recipes

STEPS, BATCH_SIZE = 10, 100


def record(trainer: Any) -> dict[str, np.ndarray]:
    """Observations from the replay, and the agent's answers to them in a row of batches."""
    import tensorflow as tf

    seen = trainer.replay.spread(STEPS * BATCH_SIZE).observation[:, 0].numpy()
    observations = seen.reshape(STEPS, BATCH_SIZE, *seen.shape[1:])
    network, actions = trainer.agent.network, []
    state = network.initial_state(BATCH_SIZE)
    first = {f"state_{at}": part.numpy() for at, part in enumerate(state)}
    for batch in observations:
        decision = network.decide(tf.constant(batch), state)
        state = decision["state"]
        actions.append(decision["action"].numpy())
    return first | {"observation": observations, "action": np.array(actions)}


def measure(trainers: dict[str, Any], folder: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """The result of `runtimes.replay` for each name and format."""
    from tfvalue.export import FORMATS

    recordings: dict[str, Any] = {name: record(trainer) for name, trainer in trainers.items()}
    jobs = {}
    for format in runtimes.RUNTIMES:  # keras comes last, because it imports tfvalue
        for name, trainer in trainers.items():
            path = trainer.export(folder / f"{name}-{format}{FORMATS[format].suffix}", format)
            np.savez(f"{path}.npz", **recordings[name])
            jobs[name, format] = f"{format}={path}"
    output = harness.run(sys.executable, runtimes.__file__, *jobs.values())
    return dict(zip(jobs, map(json.loads, output.splitlines()), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(recipes.AGENTS))
    parser.add_argument("--env", help="the default is CartPole-v1, and Pendulum-v1 for naf")
    parser.add_argument("--steps", type=int, default=2_000, help="of training, before exporting")
    arguments = parser.parse_args()

    trainers = {}
    for name in arguments.agents:
        env = arguments.env or ("Pendulum-v1" if name == "naf" else "CartPole-v1")
        trainers[name] = tfvalue.Trainer(env, name, steps=arguments.steps, progress=False).train()
    with tempfile.TemporaryDirectory() as folder:
        results = measure(trainers, Path(folder))
    cells = {job: "{equal:,} of {of:,}".format(**result) for job, result in results.items()}
    tables.print_table(
        [
            {"agent": name} | {each: cells[name, each] for each in runtimes.RUNTIMES}
            for name in trainers
        ]
    )
    sys.exit(any(result["equal"] < result["of"] for result in results.values()))


if __name__ == "__main__":
    main()
