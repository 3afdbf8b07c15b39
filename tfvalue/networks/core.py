"""The recurrent core, between any torso and any head."""

from typing import Any

import keras
import tensorflow as tf

from tfvalue.networks.cells import GRU, LSTM, State
from tfvalue.networks.recurrence import recur
from tfvalue.options import Options


class Core(keras.layers.Layer):
    """An LSTM or GRU over the features and the previous action, which ends its state.

    Its output joins the features, so that the head sees the present directly.
    """

    def __init__(self, action_size: int, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        is_gru = options.recurrent == "gru"
        self.cell = (GRU if is_gru else LSTM)(options.recurrent_size)
        self.state_sizes = (options.recurrent_size,) * (1 if is_gru else 2) + (action_size,)
        self.built = True

    def step(self, features: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """The next state still ends in the previous action: replace it once one is chosen."""
        inputs = tf.concat([features, state[-1]], axis=1)
        if not self.cell.built:
            self.cell.build(inputs.shape)
        recalled = tf.matmul(state[0], self.cell.recurrent_kernel)
        memory = self.cell.gate(self.cell.project(inputs), recalled, state[:-1])
        return tf.concat([features, memory[0]], axis=1), (*memory, state[-1])

    def unroll(
        self, features: tf.Tensor, actions: tf.Tensor, is_first: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, State]:
        """Steps through [B, T, F] and actions [B, T, A]; an episode's start clears the state.

        Also returns the state after them. No gradient reaches the memory before them.
        """
        goes_on = tf.cast(~is_first, tf.float32)[:, :, None]
        previous = tf.concat([state[-1][:, None], actions[:, :-1]], axis=1) * goes_on
        inputs = keras.ops.swapaxes(tf.concat([features, previous], axis=2), 0, 1)
        projected = tuple(
            tf.reshape(part, [inputs.shape[0], -1, part.shape[1]])
            for part in self.cell.project(tf.reshape(inputs, [-1, inputs.shape[2]]))
        )
        kernel = tf.convert_to_tensor(self.cell.recurrent_kernel)
        goes_on = keras.ops.swapaxes(goes_on, 0, 1)
        memories = recur(self.cell.gate, projected, kernel, goes_on, state[:-1])
        outputs = tf.concat([features, keras.ops.swapaxes(memories[0], 0, 1)], axis=2)
        return outputs, (*(part[-1] for part in memories), actions[:, -1])
