"""A user's Keras model as the encoder."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfvalue.options import Options


class OwnEncoder(keras.layers.Layer):
    def __init__(self, observation_spec: Any, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model: Any = options.model
        self.built = True

    def adapt(self, observation: Any) -> None:
        pass

    def encode(self, observation: Any, training: bool) -> tf.Tensor:
        inputs = tf.nest.map_structure(lambda array: tf.cast(array, tf.float32), observation)
        outputs = tf.cast(self.model(inputs, training=training), tf.float32)
        return tf.reshape(outputs, [-1, math.prod(outputs.shape[1:])])
