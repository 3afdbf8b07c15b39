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

        def advance(previous: tuple[Any, State], row: tuple[Any, Any]) -> tuple[Any, State]:
            step_features, starts = row
            cleared = tuple(tf.where(starts[:, None], 0.0, part) for part in previous[1])
            output, next_state = self.cell(step_features, list(cleared))
            return output, tuple(next_state)

        def scan(steps: slice, state: State) -> tuple[tf.Tensor, State]:
            rows = tf.transpose(features[:, steps], [1, 0, 2]), tf.transpose(is_first[:, steps])
            outputs, states = tf.scan(advance, rows, (state[0], state), parallel_iterations=1)
            return outputs, tuple(part[-1] for part in states)

        outputs = []
        if burn_in:
            warm_up, state = tf.nest.map_structure(tf.stop_gradient, scan(slice(burn_in), state))
            outputs.append(warm_up)
        outputs.append(scan(slice(burn_in, None), state)[0])
        return tf.concat([features, tf.transpose(tf.concat(outputs, axis=0), [1, 0, 2])], axis=2)
