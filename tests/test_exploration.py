import numpy as np
import pytest
import tensorflow as tf
from builders import CONTINUOUS, FIRST, LAST, MASKED, MID, make_agent, sample, scramble
from numpy.testing import assert_allclose, assert_array_equal

import tfvalue
from tfvalue.tfagents import TimeStep

MANY = 6_000
ALWAYS = {"epsilon_start": 1.0, "epsilon_end": 1.0}


def time_step(observation, kinds):
    ones = tf.ones([len(kinds)])
    return TimeStep(tf.constant(kinds), ones, ones, observation)


def act(agent, kinds=(MID,) * MANY, state=None, observation=None):
    policy = agent.collect_policy
    observation = tf.ones([len(kinds), 4]) if observation is None else observation
    state = policy.get_initial_state(len(kinds)) if state is None else state
    return policy.action(time_step(observation, kinds), state)


def shares(agent):
    return np.bincount(act(agent).action, minlength=3) / MANY


def giving(stream, outputs):
    layer = stream.outputs[0]
    layer.kernel.assign(tf.zeros_like(layer.kernel))
    layer.bias.assign(outputs)


def test_epsilon_holds_and_then_falls_with_the_steps_that_the_policy_takes():
    schedule = {"epsilon_hold_steps": MANY, "epsilon_decay_steps": 2 * MANY}
    agent = make_agent(epsilon_start=0.9, epsilon_end=0.3, **schedule)
    giving(agent.network.head.stream, [0, 1, 0])
    for epsilon in (0.9, 0.9, 0.6, 0.3, 0.3):
        assert_allclose(shares(agent), [epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3], atol=0.025)
    act(agent, [FIRST, MID, LAST])
    assert agent.env_steps == 5 * MANY + 2


def test_the_preference_replaces_the_uniform_draw():
    agent = make_agent(preference=True, epsilon_start=0.5, epsilon_end=0.5)
    giving(agent.network.head.stream, [0, 1, 0])
    giving(agent.network.preference, np.log([0.7, 0.1, 0.2]))
    assert_allclose(shares(agent), [0.35, 0.55, 0.1], atol=0.025)


def test_boltzmann_draws_from_a_softmax():
    agent = make_agent(explorer="boltzmann", boltzmann_temperature=0.5)
    giving(agent.network.head.stream, 0.5 * np.log([0.7, 0.1, 0.2]))
    assert_allclose(shares(agent), [0.7, 0.1, 0.2], atol=0.025)


def test_ucb_tries_everything_and_then_follows_its_bound():
    agent, values, counts = make_agent(explorer="ucb", ucb_gain=2.0), [0.0, 1.0, 0.4], np.zeros(3)
    giving(agent.network.head.stream, values)
    for step in range(25):
        action = act(agent, [MID, LAST]).action[0]
        if step >= 3:
            assert action == np.argmax(values + 2 * np.sqrt(np.log(step) / counts))
        counts[action] += 1
    assert_array_equal(agent.collect_policy.explorer.selections, counts)


@pytest.mark.parametrize(
    "options",
    [ALWAYS, ALWAYS | {"preference": True}, {"explorer": "boltzmann"}, {"explorer": "ucb"}],
    ids=["epsilon", "preference", "boltzmann", "ucb"],
)
def test_no_explorer_picks_an_illegal_action(options):
    agent, observation = make_agent(observations=MASKED, **options), sample(MASKED, 500)
    scramble(agent.network, seed=1)
    mask = observation["action_mask"].numpy()
    for _ in range(2):
        action = act(agent, [MID] * 500, observation=observation).action
        assert_array_equal(mask[np.arange(500), action], mask.any(axis=1))


def test_gaussian_noise_shrinks_and_is_in_half_ranges():
    agent = make_agent("naf", explorer="gaussian", noise_start=0.2, noise_end=0.1, steps=MANY)
    for size in (0.2, 0.1):
        assert_allclose(np.std(act(agent).action, axis=0) / [0.5, 12.5, 1], size, rtol=0.05)


def test_noise_goes_half_way_to_its_end_in_each_half_life():
    sizes = {"noise_start": 0.25, "noise_end": 0.05, "noise_half_life": MANY}
    agent = make_agent("naf", explorer="gaussian", **sizes)
    for size in (0.25, 0.15, 0.1):
        assert_allclose(np.std(act(agent).action, axis=0) / [0.5, 12.5, 1], size, rtol=0.05)


def test_noisy_actions_stay_within_the_bounds():
    action = act(make_agent("naf", noise_start=5.0)).action.numpy()
    assert_array_equal(action.min(axis=0), CONTINUOUS.minimum)
    assert_array_equal(action.max(axis=0), CONTINUOUS.maximum)


def test_ornstein_uhlenbeck_noise_reverts_and_restarts_with_each_episode():
    agent = make_agent("naf", explorer="ou", noise_start=0, noise_end=0, noise_reversion=0.25)
    giving(agent.network.head.stream, np.zeros(10))
    step = act(agent, [MID, FIRST], state=(tf.fill([2, 3], 0.8),))
    assert_allclose(step.state[0], [[0.6] * 3, [0] * 3], rtol=1e-6)
    assert_allclose(step.action, [[0.8, 15, 0.6], [0.5, 7.5, 0]], rtol=1e-6)


def test_the_stored_state_is_the_one_before_acting_and_resets_per_environment():
    agent = make_agent(recurrent="gru")
    step = act(agent, [MID, FIRST], state=(tf.ones([2, 6]), tf.ones([2, 3])))
    assert_array_equal(step.info[0], [[1] * 6, [0] * 6])
    assert_allclose(step.state[0], agent.network.step(tf.ones([2, 4]), step.info)[1][0], atol=1e-6)
    assert_array_equal(step.state[1], tf.one_hot(agent.network.actions.encode(step.action), 3))


def test_a_users_explorer_keeps_state_and_its_variables_are_saved():
    class InTurn(tfvalue.Explorer):
        state_size = 1

        def __init__(self):
            super().__init__()
            self.calls = tf.Variable(0.0)

        def explore(self, choice, state):
            self.calls.assign_add(1)
            return state[:, 0] % 3, state + 1

    agent = make_agent(explorer=InTurn())
    first = act(agent, [FIRST, FIRST])
    assert_array_equal(act(agent, [MID, FIRST], first.state).action, [1, 0])
    assert agent.state()["explorer/0"] == 2
