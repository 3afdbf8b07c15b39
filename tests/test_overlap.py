"""Updates that are made while the environments step."""

import numpy as np
import pytest
import tensorflow as tf
from tasks import Constant, Faulty
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import from_transition
from trainers import long_case, small, weights

import tfvalue
from tfvalue.errors import DivergenceError, EnvironmentFailure

EVERY_STEP = {"overlap": True, "train_every": 1}


def stock_replay(spec, num_envs):
    return TFUniformReplayBuffer(spec, num_envs, max_length=60)


def ancestors(operation):
    found, waiting = set(), [operation]
    while waiting:
        current = waiting.pop()
        before = {tensor.op for tensor in current.inputs} | set(current.control_inputs)
        waiting += before - found
        found |= before
    return found


@pytest.mark.parametrize(
    ("jit_compile", "train_every"),
    [(True, 9), long_case(True, 1), long_case(False, 1), long_case(False, 9)],
)
def test_a_run_is_a_plain_loop_that_updates_before_it_steps(jit_compile, train_every):
    options = {"overlap": True, "train_every": train_every, "prioritized": True}
    ours, plain = (small(**options, jit_compile=jit_compile) for _ in range(2))
    ours.train(77).train(43)

    agent, replay, env = plain.agent, plain.replay, plain.driver.env
    time_step = env.current_time_step()
    step = agent.collect_policy.action(time_step)
    while agent.env_steps < ours.step:
        taken = np.count_nonzero(~time_step.is_last())
        due = max(int(agent.env_steps) + taken - 20, 0) // train_every
        while agent.train_step_counter < due:
            experience, info = replay.sample(4)
            replay.update_priorities(info.ids, agent.train(experience, info.weights).extra.priority)
        last, time_step = time_step, env.step(step.action)
        replay.add_batch(from_transition(last, step, time_step))
        agent.env_steps.assign_add(taken)
        step = agent.collect_policy.action(time_step)

    assert int(ours.agent.train_step_counter) == (ours.step - 20) // train_every
    for name, expected in weights(plain).items():
        np.testing.assert_allclose(weights(ours)[name], expected, atol=1e-4, err_msg=name)
    np.testing.assert_array_equal(ours.driver.planned.action, step.action)


def test_neither_the_updates_nor_the_environments_wait_for_the_other():
    driver = small(**EVERY_STEP, jit_compile=True).driver
    time_step = driver.env.current_time_step()
    arguments = time_step, driver.policy.action(time_step), tf.constant(1, tf.int64)
    graph = driver.compiled_loop.get_concrete_function(*arguments).graph
    (loop,) = (each for each in graph.get_operations() if each.type == "While")
    body = graph._get_function(loop.get_attr("body").name).graph.get_operations()

    (step,) = (each for each in body if each.type == "PyFunc")
    updates, store_and_act = (each for each in body if each.type == "StatefulPartitionedCall")
    assert step not in ancestors(updates)
    assert updates not in ancestors(step)
    assert {step, updates} <= ancestors(store_and_act)


def test_a_stock_replay_gets_every_row_and_update():
    trainer = small(**EVERY_STEP, replay=stock_replay).train(50)
    assert int(trainer.agent.train_step_counter) == trainer.step - 20
    rows = trainer.replay.gather_all()
    assert np.count_nonzero(~rows.is_boundary()) == trainer.step


def test_an_overflowing_loss_stops_the_loop_at_that_step():
    class Jackpot(Constant):
        def reward(self, action):
            return 1e30

    trainer = small(Jackpot, **EVERY_STEP, reward_scale=1, loss="squared", num_envs=1)
    with pytest.raises(DivergenceError, match="at step 21"):
        trainer.train()


def test_training_goes_on_after_an_environment_fails_beside_an_update():
    env = Faulty(fault=ZeroDivisionError("mine"), at=75)
    trainer = small(env, **EVERY_STEP, num_envs=1, jit_compile=True)
    with pytest.raises(EnvironmentFailure, match="at step 75: it raised ZeroDivisionError: mine"):
        trainer.train()
    assert trainer.step == 74
    assert trainer.train().step == 200
    assert int(trainer.agent.train_step_counter) in (180, 181)  # that update may be made twice


def test_a_stored_run_can_turn_it_off_and_loses_no_update(tmp_path):
    small(**EVERY_STEP, out=tmp_path).train(100)
    trainer = tfvalue.load(tmp_path, overlap=False).train()
    assert not trainer.options.overlap
    assert int(trainer.agent.train_step_counter) == trainer.step - 20
