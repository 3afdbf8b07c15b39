"""The greedy and the exploring TFPolicy."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfvalue import targets
from tfvalue.compiling import compiled
from tfvalue.exploration import Choice, Explorer
from tfvalue.heads import DiscreteHead
from tfvalue.networks import ValueNetwork
from tfvalue.randomness import Generator
from tfvalue.tfagents import PolicyStep, TFPolicy, TimeStep, tfp


class Untracked:
    """Hides an object from TensorFlow's checkpoints, which cannot walk Keras 3 reliably."""

    def __init__(self, value: Any) -> None:
        self.value = value


class NetworkPolicy(TFPolicy):
    """Acts through `compiler`'s version of `_choose`, so that it is quick under any driver."""

    def __init__(
        self, time_step_spec: TimeStep, network: ValueNetwork, compiler: Callable, **specs: Any
    ) -> None:
        super().__init__(time_step_spec, network.actions.spec, clip=False, **specs)
        self._network = Untracked(network)
        self._compiled = Untracked(compiler(self._choose))
        # Keras 3 layers are not tf.Modules: `variables()` and `update()` need the real variables.
        self._weights = [variable.value for variable in network.variables]

    @property
    def network(self) -> ValueNetwork:
        return self._network.value

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self._compiled.value(time_step, tuple(policy_state))

    def _choose(self, time_step: TimeStep, policy_state: tuple) -> PolicyStep:
        raise NotImplementedError


class GreedyPolicy(NetworkPolicy):
    """Deterministic: no exploration, no noise, and taus at their midpoints."""

    def __init__(self, time_step_spec: TimeStep, network: ValueNetwork) -> None:
        # Without XLA, a saved policy takes batches of any size without compiling again.
        compiler = functools.partial(compiled, xla=False)
        super().__init__(time_step_spec, network, compiler, policy_state_spec=network.state_spec)

    def _choose(self, time_step: TimeStep, policy_state: tuple) -> PolicyStep:
        decision = self.network.decide(time_step.observation, policy_state)
        return PolicyStep(decision["action"], decision["state"], ())

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))


class CollectPolicy(NetworkPolicy):
    """Explores. Its state is the core's, then the explorer's; its info is the core's before acting.

    If `counts_steps`, it advances `steps`, so that schedules run under any driver.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        network: ValueNetwork,
        explorer: Explorer,
        steps: tf.Variable,
        counts_steps: bool,
        compiler: Callable,
    ) -> None:
        size = explorer.state_size
        explorer_spec = (tf.TensorSpec([size], name="explorer_state"),) if size else ()
        super().__init__(
            time_step_spec,
            network,
            compiler,
            policy_state_spec=network.state_spec + explorer_spec,
            info_spec=network.state_spec,
        )
        self.explorer, self.steps, self._counts_steps = explorer, steps, counts_steps
        self.random = Generator(network.options.seed, "acting")

    def _choose(self, time_step: TimeStep, policy_state: tuple) -> PolicyStep:
        network, draws = self.network, self.random.next()
        core_state = policy_state[: len(network.state_spec)]
        features, next_state = network.step(time_step.observation, core_state)
        playing = ~time_step.is_last()

        scores = proposal = None
        if isinstance(network.head, DiscreteHead):
            mask = network.mask(time_step.observation)
            scores = network.head.scores(features, draws, network.options.sample_action_taus)
            scores = targets.legal(scores, mask)
            greedy, proposal = tf.argmax(scores, axis=1), network.preference_logits(features, mask)
        else:
            greedy = network.head.greedy(features, None, draws)
        choice = Choice(greedy, scores, proposal, playing, tf.identity(self.steps), draws)

        has_state = self.explorer.state_size > 0
        state = policy_state[-1] if has_state else tf.zeros([tf.shape(greedy)[0], 0])
        action, state = self.explorer.explore(choice, state)
        if self._counts_steps:
            self.steps.assign_add(tf.math.count_nonzero(playing))
        action = tf.cast(action, greedy.dtype)
        next_state = network.remember(next_state, action) + (state,) * has_state
        return PolicyStep(network.actions.decode(action), next_state, core_state)
