"""A batch is a window of rows: burn-in, trained steps, and n more to bootstrap from."""

import functools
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
        now, ahead = (functools.partial(read, self._start) for read in (self._rows, self._ahead))
        self.action = network.actions.encode(now(experience.action))
        self.observation = island(now, experience.observation)
        self.next_observation = island(ahead, experience.observation, self._n_step.steps)

    def features(self, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """The head's input for each sample and for its bootstrap. What goes unused is pruned.

        The samples' own rows are read last: Keras keeps the activity losses of one call only.
        """
        network, core = self._network, self._network.core
        if core is None:
            next_features = network.features(self.next_observation)
            return network.features(self.observation, training), next_features
        # In three stretches, so that the gradient pays for the middle one alone.
        end = self._start + self.length
        later = self._core_inputs(slice(end, None))
        state = tuple(part[:, 0] for part in self._experience.policy_info)
        if self._start:
            _, state = core.unroll(*self._core_inputs(slice(self._start)), state)
        trained, state = core.unroll(*self._core_inputs(slice(self._start, end), training), state)
        features = tf.concat([trained, core.unroll(*later, state)[0]], axis=1)
        return _flat(trained), self._ahead(0, features, self._n_step.steps)

    def by_sequence(self, samples: tf.Tensor) -> tf.Tensor:
        return tf.reshape(samples, [-1, self.length])

    def _core_inputs(
        self, rows: slice, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """These rows' features [B, T, F] and actions [B, T, A], and which start an episode."""
        network, experience = self._network, self._experience
        observation = island(functools.partial(_flat_rows, rows), experience.observation)
        is_first = experience.step_type[:, rows] == StepType.FIRST
        actions = network.actions.as_vector(network.actions.encode(experience.action[:, rows]))
        features, actions = (
            tf.reshape(array, [-1, is_first.shape[1], array.shape[1]])
            for array in (network.features(observation, training), actions)
        )
        return features, actions, is_first

    def _rows(self, start: int, nest: Any) -> Any:
        return _flat_rows(slice(start, start + self.length), nest)

    def _ahead(self, start: int, nest: Any, steps: tf.Tensor) -> Any:
        if self._network.options.n_step == 1:
            return self._rows(start + 1, nest)
        at = start + tf.range(self.length) + steps
        return tf.nest.map_structure(lambda array: _flat(tf.gather(array, at, batch_dims=1)), nest)


def _flat_rows(rows: slice, nest: Any) -> Any:
    return tf.nest.map_structure(lambda array: _flat(array[:, rows]), nest)


def _flat(array: tf.Tensor) -> tf.Tensor:
    return tf.reshape(array, [-1, *array.shape[2:]])
