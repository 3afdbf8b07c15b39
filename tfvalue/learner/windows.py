"""A batch is a window of rows: burn-in, trained steps, and n more to bootstrap from."""

from typing import Any

import tensorflow as tf

from tfvalue import returns
from tfvalue.compiling import island
from tfvalue.errors import UsageError
from tfvalue.networks import ValueNetwork
from tfvalue.tfagents import StepType, Trajectory


class Window:
    """Reads experience [B, burn-in + T + n] as B x T samples, flattened along one axis.

    A feed-forward network has no burn-in and T = 1.
    """

    def __init__(self, experience: Trajectory, network: ValueNetwork) -> None:
        options = network.options
        if experience.reward.shape[1:] != [options.window_length]:
            raise UsageError(
                f"Experience must have shape [batch, {options.window_length}], the agent's "
                f"train_sequence_length; got {experience.reward.shape}."
            )
        self._experience, self._network = experience, network
        self._start, self.length = options.window

        later = slice(self._start, None)
        reward = experience.reward[:, later]
        if options.reward_clip is not None:
            reward = tf.clip_by_value(reward, -options.reward_clip, options.reward_clip)
        is_last = experience.step_type[:, later] == StepType.LAST
        self._n_step = returns.n_step(
            reward, experience.discount[:, later], is_last, options.gamma, options.n_step
        )

        self.valid = tf.cast(_flat(~is_last[:, : self.length]), tf.float32)
        self.first_reward = _flat(reward[:, : self.length])
        self.reward, self.discount = _flat(self._n_step.reward), _flat(self._n_step.discount)
        self.action = network.actions.encode(self._now(experience.action))
        self.observation = island(self._now, experience.observation)
        self.next_observation = island(self._ahead, experience.observation, self._n_step.steps)

    def features(self, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """The head's input for each sample and for its bootstrap. What goes unused is pruned."""
        network, experience = self._network, self._experience
        if network.core is None:
            # Keras keeps the activity losses of the last call only.
            next_features = network.features(self.next_observation)
            return network.features(self.observation, training), next_features
        rows = tf.nest.map_structure(_flat, experience.observation)
        features = network.features(rows, training)
        features = tf.reshape(features, [-1, experience.reward.shape[1], features.shape[1]])
        stored = tuple(part[:, 0] for part in experience.policy_info)
        is_first = experience.step_type == StepType.FIRST
        actions = network.actions.as_vector(network.actions.encode(experience.action))
        actions = tf.reshape(actions, [-1, experience.reward.shape[1], network.actions.size])
        features = network.core.unroll(features, actions, stored, is_first, burn_in=self._start)
        return self._now(features), self._ahead(features, self._n_step.steps)

    def by_sequence(self, samples: tf.Tensor) -> tf.Tensor:
        return tf.reshape(samples, [-1, self.length])

    def _now(self, rows: Any, later: int = 0) -> Any:
        trained = slice(self._start + later, self._start + later + self.length)
        return tf.nest.map_structure(lambda array: _flat(array[:, trained]), rows)

    def _ahead(self, rows: Any, steps: tf.Tensor) -> Any:
        if self._network.options.n_step == 1:
            return self._now(rows, later=1)
        at = self._start + tf.range(self.length) + steps
        return tf.nest.map_structure(lambda array: _flat(tf.gather(array, at, batch_dims=1)), rows)


def _flat(array: tf.Tensor) -> tf.Tensor:
    return tf.reshape(array, [-1, *array.shape[2:]])
