"""Explorers for discrete actions."""

import tensorflow as tf

from tfvalue import schedules
from tfvalue.exploration.base import Choice, Explorer
from tfvalue.options import Options


class EpsilonGreedy(Explorer):
    """Greedy, or with probability epsilon a draw from the proposal."""

    def __init__(self, num_actions: int, options: Options) -> None:
        super().__init__()
        self._options = options

    def epsilon(self, step: tf.Tensor) -> tf.Tensor:
        options = self._options
        duration = options.epsilon_decay_steps
        if duration is None:
            duration = round(options.epsilon_decay_share * options.steps)
        return schedules.linear(
            step, options.epsilon_start, options.epsilon_end, duration, options.epsilon_hold_steps
        )

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        explores = choice.draws.uniform([tf.size(choice.greedy, tf.int64)]) < self.epsilon(
            choice.step
        )
        return tf.where(explores, choice.draws.categorical(choice.proposal), choice.greedy), state

    def metrics(self, step: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"epsilon": self.epsilon(step)}


class Boltzmann(Explorer):
    """Draws from softmax(scores / temperature)."""

    def __init__(self, num_actions: int, options: Options) -> None:
        super().__init__()
        self._temperature = options.boltzmann_temperature

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        assert choice.scores is not None
        return choice.draws.categorical(choice.scores / self._temperature), state


class UpperConfidenceBound(Explorer):
    """Adds gain x sqrt(log(all selections) / selections of the action) to each score."""

    def __init__(self, num_actions: int, options: Options) -> None:
        super().__init__()
        self._gain = options.ucb_gain
        self.selections = tf.Variable(tf.zeros([num_actions], tf.int64), trainable=False)

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        counts = tf.cast(self.selections, tf.float32)
        bonus = self._gain * tf.sqrt(tf.math.log(tf.reduce_sum(counts)) / counts)
        untried_first = tf.where(counts > 0, bonus, 1e20)
        action = tf.argmax(choice.scores + untried_first, axis=1)
        chosen = tf.one_hot(action, counts.shape[0], dtype=tf.int64)
        self.selections.assign_add(
            tf.reduce_sum(chosen * tf.cast(choice.playing, tf.int64)[:, None], axis=0)
        )
        return action, state
