"""Small trainers, and what two runs must share to count as the same."""

import numpy as np
import pytest

import tfvalue
from tfvalue.runs import RunFolder

# Pinned, so that tuning the defaults changes no test. The plain graph is the quicker to compile.
SMALL = {
    **{"steps": 200, "num_envs": 2, "hidden": (8,), "batch_size": 4, "n_step": 2},
    **{"warmup_steps": 20, "train_every": 4, "updates_per_train": 1, "replay_capacity": 120},
    **{"log_every": 50, "eval_every": 0, "eval_episodes": 2, "checkpoint_every": 0},
    **{"progress": False, "jit_compile": False},
}
CLOCKS = ("seconds", "steps_per_second")


def small(env="CartPole-v1", agent="dqn", **options):
    return tfvalue.Trainer(env, agent, **SMALL | options)


def long_case(*values):
    """A further case of a test, left to `pytest -m long`: each Trainer takes seconds to compile."""
    return pytest.param(*values, marks=pytest.mark.long)


def weights(trainer):
    return {name: variable.numpy() for name, variable in trainer.agent.state().items()}


def without_clocks(table):
    return {name: table[name] for name in table if name not in CLOCKS}


def assert_same_runs(first, second):
    first, second = RunFolder(first), RunFolder(second)
    with np.load(first.checkpoint) as one, np.load(second.checkpoint) as other:
        assert one["agent/counters/1"] > 0, "nothing was learned"
        np.testing.assert_equal(without_clocks(one), without_clocks(other))
    for read in (RunFolder.log, RunFolder.evaluations):
        np.testing.assert_equal(without_clocks(read(first)), without_clocks(read(second)))
