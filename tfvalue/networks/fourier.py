"""A first layer of waves. A dense layer is slow to learn values that vary sharply with the state.

These are learned Fourier features (Li and Pathak 2021, arXiv 2112.03257).
"""

import math
from typing import Any

import keras
import tensorflow as tf


class FourierFeatures(keras.layers.Layer):
    """Takes [B, F] to [B, F + units]: the inputs, then waves of learned direction and phase.

    On standardised inputs, a wave's angle starts with a deviation of `scale` radians.
    """

    def __init__(self, units: int, scale: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.scale = units, scale

    def build(self, input_shape: tuple) -> None:
        size = input_shape[-1]
        directions = keras.initializers.RandomNormal(stddev=self.scale / math.sqrt(size))
        phases = keras.initializers.RandomUniform(-math.pi, math.pi)
        self.kernel = self.add_weight((size, self.units), directions, name="kernel")
        self.bias = self.add_weight((self.units,), phases, name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        angles = tf.nn.bias_add(tf.matmul(inputs, self.kernel), self.bias)
        return tf.concat([inputs, wave(angles)], axis=1)


def wave(angles: tf.Tensor) -> tf.Tensor:
    """Two parabolas that are within 0.06 of a sine. XLA's own sine is slow on a CPU."""
    turns = angles * (1 / math.tau)
    turns -= tf.floor(turns + 0.5)
    return 8 * turns * (1 - 2 * tf.abs(turns))
