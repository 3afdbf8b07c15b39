"""Whole training runs on tasks whose right answers are known."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tasks
import tensorflow as tf
from builders import LAST
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from oracle import softmax
from trainers import long_case

import tfvalue
from tfvalue import recipes
from tfvalue.errors import UsageError
from tfvalue.learner.windows import Window

ONE = tasks.vector(1)
SMALL = {
    "steps": 3_000,
    "num_envs": 4,
    "warmup_steps": 100,
    "train_every": 2,
    "hidden": (24,),
    "batch_size": 32,
    "learning_rate": 0.01,
    "learning_rate_decay": 0.0,
    "target_update_rate": 0.2,
    "gamma": 0.9,
    "n_step": 1,
    "epsilon_end": 1.0,
    "num_cosines": 16,
    "recurrent_size": 8,
    "burn_in": 1,
    "sequence_length": 2,
}


def with_defaults(env, agent=None, **options):
    return tfvalue.Trainer(env, agent, progress=False, **options).train()


def trained(env, agent="dqn", **options):
    return with_defaults(env, agent, **SMALL | options)


def untrained(env, name="dqn", **options):
    specs = env.time_step_spec(), env.action_spec()
    return tfvalue.create_agent(name, *specs, **SMALL | options, jit_compile=False)


def filled_replay(env, agent, count, frame_stack=1):
    """Cheaper to compile than a Trainer."""
    spec, length = agent.collect_data_spec, agent.train_sequence_length
    replay = tfvalue.UniformReplay(spec, env.batch_size, 500, length, frame_stack)
    tfvalue.CompiledDriver(env, agent.collect_policy, [replay.add_batch], num_steps=count).run()
    return replay


@pytest.fixture(scope="module")
def experiences():
    """Agents with the same rows can share them, and the time that collecting takes to compile."""
    return {}


@pytest.mark.parametrize("name", recipes.AGENTS)
def test_a_time_limit_keeps_the_bootstrap(name, experiences):
    actions = tasks.box(1, -1, 1) if name == "naf" else 2
    env = tfvalue.make_environment(lambda: tasks.Constant(actions=actions))
    options = {"n_step": 2, "target_update_rate": 0.5, "learning_rate": 0.03, "steps": 200}
    agent = untrained(env, name, **options)
    rows = repr(agent.collect_data_spec)
    if rows not in experiences:
        experiences[rows], _ = filled_replay(env, agent, 100).sample(96)
    for update in range(200):
        agent.env_steps.assign(update)  # the learning rate decays by it
        metrics = agent.train(experiences[rows]).extra.metrics
    assert float(metrics["q"]) == pytest.approx(10, abs=0.6)


def test_termination_wins_over_a_time_limit():
    trainer = trained(lambda: tasks.Constant(end="both"))
    assert_allclose(trainer.q_values(ONE), 1 / (1 - 0.9 * 0.8), atol=0.25)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in recipes.AGENTS if name != "naf"])
def test_defaults_value_a_long_shot_at_its_mean(name):
    # IQN learns a rare outcome late, and Munchausen multiplies the early mistake by ten.
    switches = recipes.AGENTS[name]
    steps = (
        24_000 if "munchausen" in switches else 8_000 if switches.get("head") == "iqn" else 3_000
    )
    trainer = with_defaults(tasks.LongShot, name, steps=steps)
    assert trainer.q_values(ONE)[1] == pytest.approx(2, abs=0.5)
    assert trainer.act(ONE) == 1


def test_returns_stop_at_a_truncation_and_bootstrap_from_the_true_last_frames():
    def counter():
        return tasks.Counter(length=2, rewards=(1, 100))

    env = tfvalue.make_environment(counter, frame_stack=2)
    agent = untrained(env, n_step=3, gamma=0.5)
    replay = filled_replay(env, agent, 8, frame_stack=2)
    window = Window(replay.sample(300)[0], agent.network)
    stacks = window.observation[..., 0], window.next_observation[..., 0]
    rows = np.column_stack([*stacks, window.reward, window.discount])
    assert_array_equal(
        np.unique(rows, axis=0)[:3],
        [[0, 0, 1, 2, 1.5, 0.25], [0, 1, 1, 2, 1, 0.5], [100, 100, 101, 102, 150, 0.25]],
    )


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_every_autoreset_mode_trains_on_the_same_transitions(mode):
    makers = [lambda: tasks.Counter(3), lambda: tasks.Counter(5)]
    env = tfvalue.make_environment(gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    agent = untrained(env)
    replay = filled_replay(env, agent, 19)
    window = Window(replay.sample(300)[0], agent.network)
    pairs = np.unique(np.hstack([window.observation, window.next_observation]), axis=0)
    starts = [0, 1, 2, 3, 4, 100, 101, 102, 103, 200, 201]  # the last two are still open
    assert_array_equal(pairs, [[start, start + 1] for start in starts])
    assert agent.env_steps == np.sum(replay.gather_all().step_type != LAST) == 19


@pytest.mark.parametrize(
    "options",
    [long_case({"prioritized": True}), {"advantage_learning": 0.7, "recency": 5}],
    ids=str,
)
def test_the_optimal_values_of_a_chain(options):
    trainer = trained(tasks.Chain, double=True, **options)
    values = [trainer.q_values(state) for state in range(4)]
    assert_allclose(values, tasks.Chain().optimal_q(0.9), atol=0.01)


@pytest.mark.parametrize("name", [long_case("c51"), long_case("qr-dqn"), "iqn"])
def test_a_bandits_quantiles_and_the_cautious_choice(name):
    trainer = trained(tasks.Bandit, name, risk="cvar:0.25")
    assert_allclose(trainer.quantiles(ONE, [0.1, 0.9]), [[1, 0], [1, 10]], atol=0.5)
    assert trainer.act(ONE) == 0
    assert_allclose(trainer.q_values(ONE), [1, 5], atol=0.5)  # so a neutral agent takes the other


def test_naf_finds_an_off_centre_optimum_and_its_coupling():
    curvature = np.array([[2, 0.8, -0.5], [0.8, 1, 0.3], [-0.5, 0.3, 1.5]])
    task = (0, -5, -1), (1, 20, 1), (0.7, 2, 0.3), curvature
    trainer = trained(lambda: tasks.Quadratic(*task), "naf", noise_start=0.3, noise_end=0.3)
    assert_allclose((trainer.act(ONE) - task[2]) / [1, 25, 2], 0, atol=0.01)
    network, env = trainer.agent.network, tasks.Quadratic(*task)
    actions = np.random.default_rng(0).uniform(*task[:2], (20, 3))
    features = network.features(tf.ones([20, 1]))
    values = network.head.output(features, network.actions.encode(actions), None)
    expected = [env.reward(action) for action in actions]
    assert_allclose(values * network.reward_unit.size(), expected, rtol=0.03, atol=0.03)


def test_an_unbounded_box_is_refused():
    with pytest.raises(UsageError, match="finite bounds"):
        tfvalue.Trainer(lambda: tasks.Constant(actions=tasks.box(2)))


def three_arms():
    return tasks.Bandit(((10,), (30,), (20,)))


def test_the_preference_becomes_a_softmax_of_the_values():
    apart = {"preference_joint": False, "preference_learning_rate": 0.01, "preference_every": 4}
    trainer = trained(three_arms, "pg-dqn", temperature=10, **apart)
    assert_allclose(trainer.preferences(ONE), softmax(np.array([1, 3, 2])), atol=0.01)


@pytest.mark.long
def test_the_learned_temperature_reaches_its_entropy():
    trainer = trained(three_arms, "pg-dqn", entropy_ratio=0.6, temperature_learning_rate=0.01)
    preferences, temperature = trainer.preferences(ONE), trainer.history["temperature"][-1]
    assert -preferences @ np.log(preferences) == pytest.approx(0.6 * np.log(3), abs=0.02)
    assert_allclose(preferences, softmax(np.array([10, 30, 20]) / temperature), atol=0.02)


def test_illegal_actions_are_never_taken_or_bootstrapped_from():
    trainer = trained(tasks.Masked, steps=1_500)  # the task raises on an illegal action
    assert_allclose(trainer.q_values(tasks.vector(0)), 0.9, atol=0.02)
    assert trainer.options.advantage_learning == 0
    assert trainer.evaluate(2).mean == 1
    assert trainer.act(tasks.vector(1), action_mask=[0, 1, 0]) == 1


def test_a_recurrent_agent_remembers_a_cue():
    options = {"steps": 1_500, "burn_in": 0, "sequence_length": 9, "batch_size": 16}
    assert trained(tasks.Cue, recurrent="gru", **options).evaluate(30).mean == 1


@pytest.mark.long
def test_by_default_only_a_recurrent_agent_remembers_a_cue():
    recurrent = with_defaults(tasks.Cue, "recurrent-iqn", steps=3_000)
    assert recurrent.evaluate(30).mean == 1
    assert abs(trained(tasks.Cue, steps=1_000, jit_compile=False).evaluate(30).mean) < 0.5


@pytest.mark.parametrize(("observations", "rewards"), [(1e3, 1e-3), long_case(1e-3, 1e3)])
def test_defaults_learn_in_any_units(observations, rewards):
    def cue():
        return tasks.Scaled(tasks.Cue(delay=0), observations, rewards)

    trainer = with_defaults(cue, steps=1_500)
    values = [trainer.q_values(tasks.vector(sign, 1) * observations) for sign in (-1, 1)]
    assert_allclose(np.array(values) / rewards, [[1, -1], [-1, 1]], atol=0.1)


def test_discrete_spaces_that_start_below_zero():
    def bandit():
        env, space = tasks.Bandit(((3,), (1,), (2,)), start=-1), spaces.Discrete(3, start=-1)
        return gymnasium.wrappers.TransformObservation(env, lambda _: -1, space)

    trainer = trained(bandit, steps=1_000)
    assert_allclose(trainer.q_values(-1), [3, 1, 2], atol=0.05)
    assert trainer.act(-1) == -1


@pytest.mark.parametrize(
    "env",
    [
        long_case("FrozenLake-v1"),
        "Blackjack-v1",
        spaces.Box(0, 11, (6, 4, 4), np.int32),
        long_case(spaces.Box(-1, 1, (3,), np.float64)),
        long_case(spaces.Box(0, 255, (3, 36, 40), np.uint8)),
    ],
    ids=["FrozenLake", "Blackjack", "board", "float64", "channels first"],
)
def test_defaults_train_on_any_observations(env):
    trainer = with_defaults(
        env if isinstance(env, str) else lambda: tasks.AnySpaces(env), steps=120
    )
    assert trainer.history["updates"][-1] > 0
    assert np.isfinite([trainer.history["loss"][-1], trainer.evaluate(1).mean]).all()


SECOND_DEVICE = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import tasks, tfvalue
trainer = tfvalue.Trainer(
    lambda: tasks.Bandit(((1,), (3,))), "dqn", device="CPU:1", prioritized=True, preference=True,
    steps=600, hidden=(8,), learning_rate=0.03, progress=False,
).train()
assert trainer.agent.uses_xla
assert {each.device[-5:] for each in trainer.agent.state().values()} == {"CPU:1"}
assert {each.device[-5:] for each in trainer.replay.state().values()} == {"CPU:0"}
assert abs(trainer.q_values([1]) - [1, 3]).max() < 0.2
assert trainer.evaluate(2).mean == 3

env = tfvalue.make_environment("CartPole-v1")
policy = tfvalue.create_agent("dqn", env.time_step_spec(), env.action_spec()).collect_policy
with tf.device("CPU:1"):  # as a GPU would be chosen for a stock loop
    tf.function(policy.action)(env.reset())
assert policy.steps == 1

from test_environments_tfagents import GraphWalk
with tf.device("CPU:1"):
    walk = GraphWalk()
trainer = tfvalue.Trainer(walk, steps=60, hidden=(8,), progress=False).train()
assert (trainer.driver.fits_xla, trainer.driver.env.steps) == (False, trainer.step)
"""


@pytest.mark.long
def test_the_network_can_live_on_another_device_than_the_replay():
    command, folder = [sys.executable, "-c", SECOND_DEVICE], Path(__file__).parent
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr[-2_000:]
