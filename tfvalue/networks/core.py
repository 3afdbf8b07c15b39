"""The recurrent core, between any torso and any head."""

from typing import Any

import keras
import tensorflow as tf

from tfvalue.options import Options

State = tuple[tf.Tensor, ...]


class Core(keras.layers.Layer):
    """An LSTM or GRU. Its output joins its input, so that the head sees the present directly."""

    def __init__(self, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        is_gru = options.recurrent == "gru"
        self.cell = (keras.layers.GRUCell if is_gru else keras.layers.LSTMCell)(
            options.recurrent_size
        )
        self.state_sizes = (options.recurrent_size,) * (1 if is_gru else 2)
        self.built = True

    def step(self, features: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        output, next_state = self.cell(features, list(state))
        return tf.concat([features, output], axis=1), tuple(next_state)

    def unroll(
        self, features: tf.Tensor, state: State, is_first: tf.Tensor, burn_in: int = 0
    ) -> tf.Tensor:
        """Steps through [B, T, F], clearing the state wherever an episode starts.

        No gradient reaches the first `burn_in` steps.
        """
        outputs = []
        steps = zip(tf.unstack(features, axis=1), tf.unstack(is_first, axis=1), strict=True)
        for index, (step_features, starts) in enumerate(steps):
            state = tuple(tf.where(starts[:, None], 0.0, part) for part in state)
            output, state = self.step(step_features, state)
            if index < burn_in:
                output, state = tf.nest.map_structure(tf.stop_gradient, (output, state))
            outputs.append(output)
        return tf.stack(outputs, axis=1)
