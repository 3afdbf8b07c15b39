"""Our parts under stock TF-Agents, and its parts under ours."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from builders import (
    FIRST,
    LAST,
    PINNED,
    VECTOR,
    experience_for,
    make_agent,
    sample,
    scramble,
    values_of,
)
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies import PolicySaver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step as steps
from tf_agents.utils import common

import tfvalue
from tfvalue.tfagents import PyEnvironment, TFPyEnvironment

FAST = {"optimizer": "adam", "learning_rate": 0.03, "epsilon_start": 1.0, "epsilon_end": 1.0}


class StockBandit(PyEnvironment):
    """One step, which pays the action."""

    def observation_spec(self):
        return ArraySpec([1], np.float32)

    def action_spec(self):
        return BoundedArraySpec([], np.int32, 0, 2)

    def _reset(self):
        return steps.restart(np.ones(1, np.float32))

    def _step(self, action):
        if self.current_time_step().is_last():
            return self._reset()
        return steps.termination(np.ones(1, np.float32), float(action))


def agent_for(env, name="dqn", **options):
    specs = env.time_step_spec(), env.action_spec()
    return tfvalue.create_agent(name, *specs, **PINNED | FAST | options)


def first_steps(count=20):
    return steps.restart(sample(VECTOR, count), count)


@pytest.mark.parametrize(
    ("name", "options"), [("dqn", {"jit_compile": True, "n_step": 2}), ("recurrent-iqn", {})]
)
def test_our_agent_learns_in_a_stock_loop(name, options):
    env = TFPyEnvironment(StockBandit())
    agent = agent_for(env, name, **options)
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, 200)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=60)
    common.function(driver.run)()
    assert agent.env_steps == 60
    train = common.function(agent.train)
    for experience, _ in replay.as_dataset(32, agent.train_sequence_length).take(150):
        train(experience)
    assert agent.train_step_counter == 150
    assert_allclose(agent.network(tf.ones([1, 1]))[0], [0, 1, 2], atol=0.25)
    assert agent.policy.action(env.reset(), agent.policy.get_initial_state(1)).action == 2


def test_our_policy_collects_under_py_driver():
    env, rows = StockBandit(), []
    agent = agent_for(env, "r2d2")
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    driver = PyDriver(env, policy, [rows.append], max_episodes=20)
    driver.run(env.reset(), policy.get_initial_state(1))
    played = [row for row in rows if not row.is_boundary()]
    assert {(int(row.action), float(row.reward)) for row in played} == {(0, 0), (1, 1), (2, 2)}
    assert len(played) == agent.env_steps == 20


def test_checkpointer_restores_an_agent_and_a_replay_to_go_on_exactly(tmp_path):
    def build(seed):
        switches = {"noisy": True, "preference": True, "reward_scale": None}
        agent = make_agent("iqn", optimizer="adam", seed=seed, **switches)
        replay = tfvalue.PrioritizedReplay(agent.collect_data_spec, 10, 50, seed=seed)
        checkpointer = common.Checkpointer(str(tmp_path), agent=agent, replay=replay)
        return agent, replay, checkpointer

    def update(agent, replay):
        experience, info = replay.sample(4)
        report = agent.learner.update(experience, info.weights).extra
        replay.update_priorities(info.ids, report.priority)
        action = agent.collect_policy.action(first_steps()).action
        return [action, *values_of(agent.state().values())]

    agent, replay, checkpointer = build(seed=0)
    for seed in range(3):
        replay.add_batch(tf.nest.map_structure(lambda x: x[:, 0], experience_for(agent, seed=seed)))
    update(agent, replay)
    checkpointer.save(1)
    restored = build(seed=1)[:2]
    tf.nest.map_structure(assert_array_equal, update(*restored), update(agent, replay))


@pytest.mark.parametrize(("head", "options"), [("iqn", {"recurrent": "gru"}), ("naf", {})])
def test_policy_saver_keeps_the_greedy_and_the_collect_policy(head, options, tmp_path):
    agent = make_agent(head, **options)
    scramble(agent.network, seed=1)
    policy = agent.policy if options else agent.collect_policy
    PolicySaver(policy).save(str(tmp_path))
    saved = tf.saved_model.load(str(tmp_path))
    theirs, ours = (
        each.action(first_steps(), each.get_initial_state(20)) for each in (saved, policy)
    )
    assert_allclose(theirs.action, ours.action, atol=1e-5)
    for their_part, our_part in zip(theirs.state, ours.state, strict=True):
        assert_allclose(their_part, our_part, atol=1e-5)


def test_a_policy_has_its_variables_and_updates_from_another():
    source, copy = make_agent(seed=1), make_agent(seed=2)
    assert len(source.policy.variables()) == len(source.network.weights)
    copy.policy.update(source.policy)
    assert_array_equal(copy.network(sample(VECTOR, 3)), source.network(sample(VECTOR, 3)))
    step = first_steps()
    assert_array_equal(
        copy.policy.distribution(step).action.mode(), source.policy.action(step).action
    )


def test_our_driver_writes_the_rows_that_the_stock_one_does():
    def collect(kind):
        env = TFPyEnvironment(StockBandit())
        agent = agent_for(env)
        replay = tfvalue.UniformReplay(agent.collect_data_spec, 1, 50)
        driver = kind(env, agent.collect_policy, [replay.add_batch], num_steps=3)
        driver.run(*driver.run())
        return replay.gather_all()

    ours = collect(tfvalue.CompiledDriver)
    assert_array_equal(ours.step_type[0], [FIRST, LAST] * 5 + [FIRST])
    tf.nest.map_structure(assert_array_equal, ours, collect(DynamicStepDriver))


def test_beside_the_stock_dqn_agent():
    tests = Path(__file__).with_name("stock_dqn.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests],
        env=os.environ | {"TF_USE_LEGACY_KERAS": "1"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stdout[-4_000:]


def test_a_users_explorer_runs_as_python_in_an_eager_loop():
    class Scripted(tfvalue.Explorer):
        def explore(self, choice, state):
            return tf.fill([1], self.action), state

    env, explorer = TFPyEnvironment(StockBandit()), Scripted()
    policy = agent_for(env, explorer=explorer, jit_compile=True).collect_policy
    for explorer.action in (2, 1):
        assert policy.action(env.reset()).action.numpy().tolist() == [explorer.action]
