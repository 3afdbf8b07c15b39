"""Noise for continuous actions, which span -1 to 1 here."""

import tensorflow as tf

from tfvalue import schedules
from tfvalue.exploration.base import Choice, Explorer
from tfvalue.options import Options


class GaussianNoise(Explorer):
    def __init__(self, num_actions: int, options: Options) -> None:
        super().__init__()
        self._options = options

    def size(self, step: tf.Tensor) -> tf.Tensor:
        options = self._options
        start, end = options.noise_start, options.noise_end
        if options.noise_half_life is None:
            return schedules.linear(step, start, end, options.steps)
        return schedules.halving(step, start, end, options.noise_half_life)

    def noise(self, choice: Choice) -> tf.Tensor:
        shape = [tf.shape(choice.greedy, tf.int64)[0], choice.greedy.shape[1]]
        return self.size(choice.step) * choice.draws.normal(shape)

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return choice.greedy + self.noise(choice), state

    def metrics(self, step: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"noise": self.size(step)}


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """Noise that persists from step to step, and drifts back to zero."""

    def __init__(self, num_actions: int, options: Options) -> None:
        super().__init__(num_actions, options)
        self.state_size = num_actions

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        state = (1 - self._options.noise_reversion) * state + self.noise(choice)
        return choice.greedy + state, state
