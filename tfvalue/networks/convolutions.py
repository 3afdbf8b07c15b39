"""Convolutional torsos, from pictures [B, H, W, C] to flat features."""

import math
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tfvalue.options import Options


class AdaptiveMaxPool(layers.Layer):
    """Pools to `size` x `size`, over windows that cover the input evenly."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, pictures: tf.Tensor) -> tf.Tensor:
        for axis in (1, 2):
            stride = pictures.shape[axis] / self.size
            pools = []
            for index in range(self.size):
                window = slice(math.floor(index * stride), math.ceil((index + 1) * stride))
                pools.append(tf.reduce_max(pictures[(slice(None),) * axis + (window,)], axis))
            pictures = tf.stack(pools, axis)
        return pictures

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.size, self.size, input_shape[3]


def convolutions(kind: str, shape: tuple[int, ...], options: Options) -> keras.Model:
    pictures = keras.Input(shape)
    build = _board if kind == "board" else _impala if options.torso == "impala" else _nature
    return keras.Model(pictures, layers.Flatten()(build(pictures, options)))


def _board(maps: Any, options: Options) -> Any:
    """One layer, as in MinAtar (Young and Tian 2019). A tiny board keeps its edges."""
    padding = "same" if min(maps.shape[1:3]) < 8 else "valid"
    return layers.Conv2D(16 * options.torso_width, 3, padding=padding, activation="relu")(maps)


def _nature(maps: Any, options: Options) -> Any:
    """Mnih et al. 2015."""
    for filters, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        maps = layers.Conv2D(filters * options.torso_width, size, stride, activation="relu")(maps)
    return maps


def _impala(maps: Any, options: Options) -> Any:
    """Espeholt et al. 2018, with BTR's pooling and spectral normalisation (arXiv 2411.03820)."""
    for base_filters in (16, 32, 32):
        filters = base_filters * options.torso_width
        maps = layers.Conv2D(filters, 3, padding="same")(maps)
        maps = layers.MaxPooling2D(3, 2, padding="same")(maps)
        for _block in range(2):
            residual = maps
            for _layer in range(2):
                convolution = layers.Conv2D(filters, 3, padding="same")
                if options.spectral_norm:
                    convolution = layers.SpectralNormalization(convolution)
                residual = convolution(layers.ReLU()(residual))
            maps = layers.Add()([maps, residual])
    return AdaptiveMaxPool(6)(layers.ReLU()(maps))
