"""The temperature of preference-guided exploration (Huang et al., arXiv 2206.09627)."""

import keras
import tensorflow as tf

from tfvalue.options import Options

_LOG_LIMIT = 14.0  # keeps it finite when the target entropy is out of reach


class Temperature:
    """Fixed, or learned in log space from 1 so that the entropy meets its target."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.variables: list[keras.Variable] = []
        if options.temperature is None:
            self._log = keras.Variable(0.0, name="log_temperature")
            self._optimizer = keras.optimizers.Adam(options.temperature_learning_rate)
            self._optimizer.build([self._log])
            self.variables = [self._log, *self._optimizer.variables]

    def value(self, reward_unit: tf.Tensor) -> tf.Tensor:
        """In the units of learning."""
        fixed = self._options.temperature
        return tf.exp(self._log) if fixed is None else fixed / reward_unit

    def update(self, entropy: tf.Tensor, uniform_entropy: tf.Tensor) -> None:
        if self._options.temperature is None:
            self._optimizer.apply([entropy - self._options.entropy_ratio * uniform_entropy])
            self._log.assign(tf.clip_by_value(self._log, -_LOG_LIMIT, _LOG_LIMIT))
