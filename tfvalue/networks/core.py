"""The recurrent core, between any torso and any head."""

from typing import Any

import keras
import tensorflow as tf

from tfvalue.options import Options

type State = tuple[tf.Tensor, ...]


class Core(keras.layers.Layer):
    """An LSTM or GRU over the features and the previous action, which ends its state.

    Its output joins the features, so that the head sees the present directly.
    """

    def __init__(self, action_size: int, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        is_gru = options.recurrent == "gru"
        self.cell = (keras.layers.GRUCell if is_gru else keras.layers.LSTMCell)(
            options.recurrent_size
        )
        self.state_sizes = (options.recurrent_size,) * (1 if is_gru else 2) + (action_size,)
        self.built = True

    def step(self, features: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """The next state still ends in the previous action: replace it once one is chosen."""
        output, next_state = self._advance(features, state)
        return tf.concat([features, output], axis=1), (*next_state, state[-1])

    def unroll(
        self,
        features: tf.Tensor,
        actions: tf.Tensor,
        state: State,
        is_first: tf.Tensor,
        burn_in: int = 0,
    ) -> tf.Tensor:
        """Steps through [B, T, F] and actions [B, T, A]; an episode's start clears the state.

        No gradient reaches the first `burn_in` steps.
        """

        def advance(previous: tuple[Any, State], row: list[tf.Tensor]) -> tuple[Any, State]:
            step_features, action, starts = row
            cleared = tuple(tf.where(starts[:, None], 0.0, part) for part in previous[1])
            output, next_state = self._advance(step_features, cleared)
            return output, (*next_state, action)

        def scan(steps: slice, state: State) -> tuple[tf.Tensor, State]:
            rows = [
                keras.ops.swapaxes(array[:, steps], 0, 1) for array in (features, actions, is_first)
            ]
            outputs, states = tf.scan(advance, rows, (state[0], state), parallel_iterations=1)
            return outputs, tuple(part[-1] for part in states)

        outputs = []
        if burn_in:
            warm_up, state = tf.nest.map_structure(tf.stop_gradient, scan(slice(burn_in), state))
            outputs.append(warm_up)
        outputs.append(scan(slice(burn_in, None), state)[0])
        return tf.concat([features, tf.transpose(tf.concat(outputs, axis=0), [1, 0, 2])], axis=2)

    def _advance(self, features: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        return self.cell(tf.concat([features, state[-1]], axis=1), list(state[:-1]))
