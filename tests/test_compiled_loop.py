"""What keeps the compiled loop fast, checked without a clock."""

import math
import re

import pytest
import tensorflow as tf

import tfvalue

CAPACITY = 160_000
SMALL = {"hidden": (8, 8), "batch_size": 4, "replay_capacity": CAPACITY, "progress": False}


@pytest.mark.parametrize(
    "options",
    [
        {"num_envs": 1, "n_step": 1},
        {"num_envs": 8, "frame_stack": 2},
        {"num_envs": 1, "prioritized": True},
        {"num_envs": 8, "prioritized": True, "frame_stack": 2},
    ],
    ids=str,
)
def test_xla_copies_no_replay_table(options):
    trainer = tfvalue.Trainer("CartPole-v1", "dqn", **SMALL, **options)
    driver = trainer.driver
    time_step = driver.env.current_time_step()
    arguments = (tf.constant(1, tf.int64), time_step, driver.policy.action(time_step), time_step)
    program = driver.busy_step.experimental_get_compiler_ir(*arguments)(stage="optimized_hlo")

    copied = re.findall(r"= \w+\[([\d,]*)\]\S* copy\(", program)
    sizes = [math.prod(int(size) for size in shape.split(",") if size) for shape in copied]
    assert sizes, "the pattern no longer finds XLA's copies"
    assert max(sizes) < 1_000
