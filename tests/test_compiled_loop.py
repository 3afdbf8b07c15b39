"""What keeps the compiled loop fast, checked without a clock."""

import math
import os
import re

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from trainers import long_case, small, weights

import tfvalue
from tfvalue import compiling

FLAGS = "XLA_FLAGS"
CAPACITY = 160_000
SMALL = {"hidden": (8, 8), "batch_size": 4, "replay_capacity": CAPACITY, "progress": False}


def largest_copy(calls):
    program = "".join(
        call.experimental_get_compiler_ir(*given)(stage="optimized_hlo") for call, given in calls
    )
    copied = re.findall(r"= \w+\[([\d,]*)\]\S* copy\(", program)
    sizes = [math.prod(int(size) for size in shape.split(",") if size) for shape in copied]
    assert sizes, "the pattern no longer finds XLA's copies"
    return max(sizes)


@pytest.mark.parametrize(
    "options",
    [
        long_case({"num_envs": 1, "n_step": 1}),
        long_case({"num_envs": 8, "frame_stack": 2}),
        long_case({"num_envs": 1, "prioritized": True}),
        {"num_envs": 8, "prioritized": True, "frame_stack": 2},
        long_case({"num_envs": 8, "frame_stack": 2, "overlap": False}),
        long_case({"num_envs": 8, "prioritized": True, "overlap": False}),
        {"num_envs": 8, "prioritized": True, "frame_stack": 2, "overlap": False},
    ],
    ids=str,
)
def test_xla_copies_no_replay_table(options):
    trainer = tfvalue.Trainer("CartPole-v1", "dqn", **SMALL, **options)
    driver = trainer.driver
    time_step = driver.env.current_time_step()
    arguments = (tf.constant(1, tf.int64), time_step, driver.policy.action(time_step), time_step)
    calls = [(driver.learn_and_act, arguments)]
    if trainer.options.overlap:
        calls = [(driver.update_ahead, arguments[:2]), (driver.store_and_act, arguments)]
    assert largest_copy(calls) < 1_000


def test_idle_steps_change_nothing_but_the_time():
    options = {"train_every": 9, "updates_per_train": 2, "jit_compile": True}
    with_idle, without = small(**options), small(**options)
    without._run.loop.cycle.has_idle_steps = False
    with_idle.train(77).train(123)
    without.train(200)

    assert with_idle.driver.store_and_act.experimental_get_tracing_count() == 1
    assert without.driver.store_and_act.experimental_get_tracing_count() == 0
    assert int(with_idle.agent.train_step_counter) == 2 * ((200 - 20) // 9)
    np.testing.assert_equal(weights(with_idle), weights(without))


@pytest.mark.parametrize(("side", "trains_in_xla"), [long_case(6, True), (36, False)])
def test_convolutions_train_outside_xla_loops_and_as_a_plain_graph_would(side, trains_in_xla):
    def pictures():
        space = gymnasium.spaces.Box(0, 255, (3, side, side), np.uint8)
        pattern = np.arange(math.prod(space.shape)).reshape(space.shape)
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("CartPole-v1"), lambda seen: np.uint8(pattern * seen[2] % 256), space
        )

    options = {"optimizer": "sgd", "epsilon_end": 1.0, "steps": 40}
    ours, plain = (small(pictures, **options, jit_compile=jit).train() for jit in (None, False))

    assert ours.agent.uses_xla == trains_in_xla
    assert not ours._run.loop.cycle.is_fused
    assert int(ours.agent.train_step_counter) == 5
    for name, expected in weights(plain).items():
        np.testing.assert_allclose(weights(ours)[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.long
def test_many_trainers_bring_no_warning_of_retracing(caplog):
    for _ in range(6):
        small(hidden=(2,)).train(2)
    assert "retracing" not in caplog.text

    for _ in range(6):  # the warning can be seen from here
        tf.function(lambda: tf.constant(0))()
    assert "retracing" in caplog.text


def test_wide_layers_compile_under_our_flags():
    """On TensorFlow 2.20, two of XLA's passes abort the process here unless they are disabled."""
    options = {"hidden": (1024, 1024), "batch_size": 64, "num_envs": 8, "jit_compile": True}
    assert int(small(**options, overlap=False).train(40).agent.train_step_counter) > 0


@pytest.mark.parametrize("own", [None, "--xla_cpu_prefer_vector_width=128"])
def test_xla_is_started_with_our_flags_and_the_environment_is_left_as_it_was(own, monkeypatch):
    seen = []
    monkeypatch.setattr(compiling, "compiled", lambda _: lambda _: seen.append(os.environ[FLAGS]))
    monkeypatch.delenv(FLAGS, raising=False)
    if own:
        monkeypatch.setenv(FLAGS, own)
    compiling.start_xla.__wrapped__()

    assert seen == [f"{compiling.XLA_FLAGS} {own or ''}"]
    assert os.environ.get(FLAGS) == own
