"""The TFAgent."""

from typing import Any

import tensorflow as tf

from tfvalue import keras_import, recipes, spaces
from tfvalue.agents import placement
from tfvalue.agents.policies import CollectPolicy, GreedyPolicy, Untracked
from tfvalue.compiling import compiled, xla_islands
from tfvalue.exploration import Explorer, make_explorer
from tfvalue.learner import Learner
from tfvalue.networks import ValueNetwork
from tfvalue.options import Options
from tfvalue.randomness import seeded_keras
from tfvalue.tfagents import LossInfo, TFAgent, TimeStep, Trajectory, tensor_spec
from tfvalue.values import check_options


class ValueAgent(TFAgent):
    """Every value-based agent. Trains on windows of `train_sequence_length` rows.

    Attributes:
        env_steps: The count that schedules follow. The collect policy advances it, unless
            `counts_steps` is false and you do.
        allows_xla: Whether XLA can compile the network, and the options let it.
        uses_xla: Whether `train` is compiled by XLA or runs as a plain graph.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        options: Options,
        train_step_counter: tf.Variable | None = None,
        counts_steps: bool = True,
    ) -> None:
        placement.set_threads(options.threads)
        observation_spec = time_step_spec.observation
        self.device = placement.choose_device(observation_spec, options)
        with tf.device(self.device), seeded_keras(options.seed):
            network = keras_import.build_network(observation_spec, action_spec, options)
            if train_step_counter is None:
                train_step_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.env_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._learner = Untracked(Learner(network, train_step_counter, self.env_steps))
            self.allows_xla = placement.allows_xla(network)
            explorer = make_explorer(network.actions, options)
            collect_policy = CollectPolicy(
                time_step_spec,
                network,
                explorer,
                self.env_steps,
                counts_steps,
                self._compile_acting,
            )
            super().__init__(
                time_step_spec,
                action_spec,
                GreedyPolicy(time_step_spec, network),
                collect_policy,
                train_sequence_length=network.options.window_length,
                train_step_counter=train_step_counter,
            )
        is_slower = placement.trains_faster_without_xla(network, self.device)
        self.uses_xla = self.allows_xla and not is_slower
        self._tracked = list(self.state().values())
        self._compiled = Untracked(self.compile(self._update))

    @property
    def learner(self) -> Learner:
        return self._learner.value

    @property
    def network(self) -> ValueNetwork:
        return self.learner.network

    @property
    def options(self) -> Options:
        return self.network.options

    def state(self) -> dict[str, tf.Variable]:
        """Every variable, under the name that checkpoints store it by."""
        groups = self.learner.state() | {
            "network": self.network.variables,
            "explorer": self.collect_policy.explorer.variables,
            "acting_random": [self.collect_policy.random.counter],
            "counters": [self.env_steps, self.train_step_counter],
        }
        return {
            f"{group}/{index}": variable if isinstance(variable, tf.Variable) else variable.value
            for group, variables in groups.items()
            for index, variable in enumerate(variables)
        }

    def compile(self, function: Any) -> Any:
        """Compiles a function that trains this agent, to run on its device."""
        return self._compile(function, self.uses_xla)

    def _compile_acting(self, function: Any) -> Any:
        # A user's explorer may keep state in Python, or use an operation that XLA lacks.
        is_own = isinstance(self.options.explorer, Explorer)
        return function if is_own else self._compile(function, self.allows_xla)

    def _compile(self, function: Any, xla: bool) -> Any:
        function = compiled(function, xla)

        def on_device(*arguments: Any) -> Any:
            with tf.device(self.device), xla_islands(self.allows_xla and not xla):
                return function(*arguments)

        return on_device

    def _initialize(self) -> None:
        self.learner.target.follow(1.0)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None = None) -> LossInfo:
        return self._compiled.value(experience, _as_tensor(weights))

    def _loss(
        self, experience: Trajectory, weights: tf.Tensor | None = None, training: bool = False
    ) -> LossInfo:
        return self.learner.loss(experience, _as_tensor(weights), training)

    def _update(self, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        info = self.learner.update(experience, weights)
        if self.learner.preference_descent is not None:
            info.extra.metrics.update(self.learner.update_preference(experience))
        return info


def create_agent(
    agent: str | None,
    time_step_spec: TimeStep,
    action_spec: Any,
    *,
    recipe: str | None = None,
    train_step_counter: tf.Variable | None = None,
    **options: Any,
) -> ValueAgent:
    """An agent for your own TF-Agents loop. Its schedules run over the option `steps`."""
    time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
    task = spaces.describe_task(time_step_spec.observation, action_spec, check_options(options))
    _, resolved = recipes.resolve(agent, recipe, task, options)
    return ValueAgent(time_step_spec, action_spec, resolved, train_step_counter)


def create_network(
    agent: str | None, observation_spec: Any, action_spec: Any, **options: Any
) -> ValueNetwork:
    """The named agent's Keras model alone."""
    observation_spec, action_spec = tensor_spec.from_spec((observation_spec, action_spec))
    task = spaces.describe_task(observation_spec, action_spec, check_options(options))
    _, resolved = recipes.resolve(agent, None, task, options)
    with seeded_keras(resolved.seed):
        return keras_import.build_network(observation_spec, action_spec, resolved)


def _as_tensor(weights: Any) -> tf.Tensor | None:
    return None if weights is None else tf.cast(weights, tf.float32)
