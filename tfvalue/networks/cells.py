"""Keras' recurrent cells, split into the part that waits for the previous step and the rest.

`project` takes inputs [B, F] alone. `gate` takes its result, the last output times
`recurrent_kernel`, and the memory, and gives the next memory. That starts with the output.
"""

import keras
import numpy as np
import tensorflow as tf

type State = tuple[tf.Tensor, ...]


class LSTM(keras.layers.LSTMCell):
    def project(self, inputs: tf.Tensor) -> State:
        return (tf.nn.bias_add(tf.matmul(inputs, self.kernel), self.bias),)

    def gate(self, projected: State, recalled: tf.Tensor, memory: State) -> State:
        # A sigmoid is a tanh of half the size. One tanh of all four gates is quickest under XLA.
        sizes = np.array([0.5, 0.5, 1, 0.5], np.float32).repeat(self.units)
        gates = sizes * tf.tanh(sizes * (projected[0] + recalled)) + (1 - sizes)
        admitted, kept, candidate, shown = tf.split(gates, 4, axis=1)
        carry = kept * memory[1] + admitted * candidate
        return shown * tf.tanh(carry), carry


class GRU(keras.layers.GRUCell):
    def project(self, inputs: tf.Tensor) -> State:
        """Ends in the bias that the reset gate scales, so that `gate` needs no weights."""
        bias, recalled_bias = tf.unstack(self.bias)
        gates, candidate = self._split(tf.nn.bias_add(tf.matmul(inputs, self.kernel), bias))
        gates_bias, candidate_bias = self._split(recalled_bias)
        return gates + gates_bias, candidate, tf.zeros_like(candidate) + candidate_bias

    def gate(self, projected: State, recalled: tf.Tensor, memory: State) -> State:
        gates, candidate, bias = projected
        recalled_gates, recalled_candidate = self._split(recalled)
        kept, reset = tf.split(0.5 * tf.tanh(0.5 * (gates + recalled_gates)) + 0.5, 2, axis=1)
        candidate = tf.tanh(candidate + reset * (recalled_candidate + bias))
        return (candidate + kept * (memory[0] - candidate),)

    def _split(self, array: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(array, [2 * self.units, self.units], axis=-1)
