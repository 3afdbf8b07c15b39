import numpy as np
import pytest
import tensorflow as tf
from tasks import Counter
from test_environments import FIRST, LAST, MID, assert_same, rollout
from test_evaluation import Fixed
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step

from tfvalue import tfagents
from tfvalue.environments import Source, make_environment
from tfvalue.errors import UsageError
from tfvalue.evaluation import evaluate
from tfvalue.options import Options


class PyWalk(tfagents.PyEnvironment):
    """Three steps that pay their action, at discount 0.5."""

    def __init__(self):
        super().__init__(handle_auto_reset=True)

    def observation_spec(self):
        return {"time": ArraySpec((1,), np.float32)}

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 1)

    def _reset(self):
        self.time = 0
        return time_step.restart({"time": np.zeros(1, np.float32)})

    def _step(self, action):
        assert action.dtype == np.int32
        self.time += 1
        observation = {"time": np.full(1, self.time, np.float32)}
        if self.time == 3:
            return time_step.termination(observation, action)
        return time_step.transition(observation, action, 0.5)


class GraphWalk(tfagents.TFEnvironment):
    """Two copies, of 2 and 4 steps. They observe noise, and pay their action plus that noise."""

    def __init__(self):
        spec = time_step.time_step_spec(tf.TensorSpec([1]))
        super().__init__(spec, tfagents.BoundedTensorSpec((), tf.int32, 0, 1), 2)
        self.parts = {"time": tf.Variable([0, 0]), "reward": tf.Variable([0.0, 0.0])}
        self.noise = tf.Variable([0.0, 0.0])
        self.generator = tf.random.Generator.from_non_deterministic_state()

    def _current_time_step(self):
        time = self.parts["time"]
        step_type = tf.where(time == 0, FIRST, tf.where(time == [2, 4], LAST, MID))
        reward = self.parts["reward"].read_value()
        return tfagents.TimeStep(step_type, reward, tf.ones(2), self.noise[:, None])

    def _reset(self):
        return self._go(tf.zeros(2, tf.int32), tf.zeros(2))

    def _step(self, action):
        time = (self.parts["time"] + 1) % [3, 5]
        return self._go(time, tf.where(time == 0, 0.0, tf.cast(action, tf.float32) + self.noise))

    def _go(self, time, reward):
        self.parts["time"].assign(time)
        self.parts["reward"].assign(reward)
        self.noise.assign(self.generator.uniform([2], 0, 0.01))
        return self._current_time_step()


def two_walks():
    return tfagents.BatchedPyEnvironment([PyWalk(), PyWalk()], multithreading=False)


@pytest.mark.parametrize(
    "make",
    [
        PyWalk,
        lambda: tfagents.TFPyEnvironment(two_walks()),
        lambda: make_environment(PyWalk),
    ],
)
@pytest.mark.parametrize("is_made", [False, True])
def test_tf_agents_environments_keep_their_time_steps(make, is_made):
    source, options = Source(make() if is_made else make), Options(num_envs=2)
    env = source.open(options, 0)
    rollout(env, 1)
    assert evaluate(source, options, Fixed(1), 3, 0, env).returns == [3, 3, 3]
    steps = rollout(env, 4, start=1)
    assert steps.observation["time"][:, 0, 0].tolist() == [1, 2, 3, 0, 1]
    assert steps.step_type[:, 0].tolist() == [MID, MID, LAST, FIRST, MID]
    assert steps.discount[:, 0].tolist() == [0.5, 0.5, 0, 1, 0.5]
    assert steps.reward[:, 0].tolist() == [0, 0, 1, 0, 0]


def test_a_batch_that_can_be_neither_copied_nor_replayed_is_truncated_by_evaluation():
    source = Source(PyEnvironmentBaseWrapper(two_walks()))
    env = source.open(Options(), 0)
    assert rollout(env, 5).step_type[:, 1].tolist() == [FIRST, MID, MID, LAST, FIRST, MID]
    assert evaluate(source, Options(), Fixed(1), 3, 0, env).returns == [3, 3, 3]
    assert rollout(env, 2).step_type[:, 1].tolist() == [LAST, FIRST, MID]


def test_an_environment_of_operations_runs_with_no_python_and_resumes():
    first, second = make_environment(GraphWalk), make_environment(GraphWalk())
    action = tf.ones(2, tf.int64)
    step = tf.function(first.step).get_concrete_function(action)
    assert not [op for op in step.graph.get_operations() if "PyFunc" in op.type]
    assert [step(action).step_type.numpy().tolist() for _ in range(3)] == [[1, 1], [2, 1], [0, 1]]
    second.restore(first.state())
    assert second.steps == 5
    assert_same(second.step(action), step(action))
    with pytest.raises(UsageError, match="frame_stack"):
        make_environment(GraphWalk, frame_stack=2)


def test_an_environment_of_operations_is_evaluated_and_put_back():
    source = Source(GraphWalk())
    env = source.open(Options(), 0)
    env.step([1, 1])
    before = env.state()
    first, second = (evaluate(source, Options(), Fixed(1), 3, 7, env) for _ in range(2))
    assert first == second
    assert first.returns == pytest.approx([2, 4, 2], abs=0.04)
    assert_same(env.state(), before)


def test_stock_drivers_can_step_it():
    env = make_environment(Counter, num_envs=2)
    metric = AverageReturnMetric(batch_size=2)
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    tf.function(DynamicStepDriver(env, policy, [metric], num_steps=12).run, autograph=False)()
    assert (metric.result(), env.steps) == (3, 12)

    pyenv, seen = make_environment(Counter).pyenv, []
    policy = RandomPyPolicy(pyenv.time_step_spec(), pyenv.action_spec())
    PyDriver(pyenv, policy, [seen.append], max_steps=4).run(pyenv.reset())
    assert [row.observation.item() for row in seen] == [0, 1, 2, 3, 100]
