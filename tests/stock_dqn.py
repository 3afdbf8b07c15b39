"""Tests that need TF_USE_LEGACY_KERAS, as the stock DqnAgent does. test_tf_agents runs them."""

import pytest
import tasks
import tensorflow as tf
import tf_keras
from builders import (
    DISCRETE,
    VECTOR,
    experience_for,
    make_agent,
    scramble,
)
from numpy.testing import assert_allclose
from tf_agents.agents.dqn.dqn_agent import DdqnAgent, DqnAgent
from tf_agents.metrics import tf_metrics
from tf_agents.networks.sequential import Sequential
from tf_agents.utils import common

import tfvalue
from tfvalue.tfagents import time_step_spec


def stock_agent(kind, specs, model, **options):
    options = {"optimizer": tf_keras.optimizers.legacy.Adam(0.03), "gamma": 0.9} | options
    return kind(
        *specs, q_network=model, train_step_counter=tf.Variable(0, dtype=tf.int64), **options
    )


def stock_model(actions=3):
    return Sequential([tf_keras.layers.Dense(5, "relu"), tf_keras.layers.Dense(actions)])


@pytest.mark.parametrize("kind", [tfvalue.UniformReplay, tfvalue.PrioritizedReplay])
def test_the_stock_agent_learns_from_our_driver_and_replay(kind):
    env = tfvalue.make_environment(lambda: tasks.Bandit(((0,), (1,), (2,))), num_envs=2)
    model = stock_model()
    specs = env.time_step_spec(), env.action_spec()
    agent = stock_agent(DqnAgent, specs, model, epsilon_greedy=1.0)
    replay, counted = kind(agent.collect_data_spec, 2, 200), tf_metrics.EnvironmentSteps()
    observers = [replay.add_batch, counted]
    tfvalue.CompiledDriver(env, agent.collect_policy, observers, num_steps=60).run()
    assert counted.result() == 60
    train = common.function(agent.train)
    for experience, info in replay.as_dataset(32, 2, num_parallel_calls=2).take(150):
        train(experience, info.weights)
    assert_allclose(model(tf.ones([1, 1]))[0][0], [0, 1, 2], atol=0.1)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("kind", [DqnAgent, DdqnAgent])
def test_our_loss_is_the_stock_agents_on_equal_weights(kind, loss):
    online, target = stock_model(), stock_model()
    stock = stock_agent(kind, (time_step_spec(VECTOR), DISCRETE), online, target_q_network=target)
    ours = make_agent(
        hidden=(5,), layer_norm=False, double=kind is DdqnAgent, loss=loss, reward_scale=0.5
    )
    for seed, model in enumerate([target, online]):
        ours.initialize()  # the second time, this makes the first weights the target's
        model.set_weights(scramble(ours.network, seed).get_weights())
    experience, weights = experience_for(ours, 14), tf.linspace(0.2, 3.0, 14)
    function = getattr(common, f"element_wise_{loss}_loss")
    expected = stock.loss(
        experience, weights, td_errors_loss_fn=function, gamma=0.9, reward_scale_factor=0.5
    )
    assert_allclose(ours.loss(experience, weights).loss, expected.loss, rtol=1e-5)
