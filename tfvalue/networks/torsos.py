"""Torsos: from raw observations to flat features [B, F]."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfvalue import spaces
from tfvalue.compiling import island
from tfvalue.errors import UsageError
from tfvalue.heads.streams import Hidden
from tfvalue.networks.convolutions import convolutions
from tfvalue.networks.fourier import FourierFeatures
from tfvalue.networks.labels import Code
from tfvalue.networks.scaling import Standardize
from tfvalue.options import Options

PIXEL_SAMPLES = 4  # from each batch: pictures are large, and their statistics accumulate


class ArrayEncoder(keras.layers.Layer):
    """Reads one array of an observation in the way that suits its kind."""

    def __init__(self, spec: tf.TensorSpec, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec, self.kind = spec, spaces.kind_of(spec)
        self.is_picture = self.kind in ("board", "pixels")
        is_binary = self.kind == "categorical" or (
            not spec.dtype.is_floating and _spans_zero_to_one(spec)
        )
        normalize = options.normalize_observations and not is_binary
        self.standardize = Standardize(pixels=self.kind == "pixels") if normalize else None
        self.batch_norm = None
        if options.batch_norm:
            self.batch_norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        if self.kind == "categorical":
            self.code = Code(spec)
            if self.code.size > spaces.MAX_CATEGORIES:
                raise UsageError(
                    f"An observation has {self.code.size:,} labels, and the limit is "
                    f"{spaces.MAX_CATEGORIES:,}. Use a Box, or your own model with an Embedding."
                )
        if self.is_picture:
            shape = self.numbers(tf.zeros([1, *spec.shape], spec.dtype)).shape[1:]
            self.convolutions = convolutions(self.kind, tuple(shape), options)
        self.built = True

    def numbers(self, array: tf.Tensor) -> tf.Tensor:
        """The array as floats: [B, H, W, C] for a picture, else [B, F]."""
        shape = tuple(self.spec.shape)
        if self.kind == "categorical":
            return self.code.one_hot(array)
        numbers = tf.cast(array, tf.float32)
        if self.is_picture:
            channels = spaces.channel_axes(shape) or ()
            sides = [axis for axis in range(len(shape)) if axis not in channels]
            numbers = tf.transpose(numbers, [0, *(axis + 1 for axis in (*sides, *channels))])
            layout = [*(shape[axis] for axis in sides), math.prod(shape[at] for at in channels)]
        else:
            layout = [math.prod(shape)]
        numbers = tf.reshape(numbers, [-1, *layout])
        is_byte = self.spec.dtype == tf.uint8 and np.max(getattr(self.spec, "maximum", 255)) == 255
        return numbers * (1 / 255) if is_byte else numbers

    def adapt(self, array: tf.Tensor) -> None:
        if self.standardize is not None:
            seen = array[:PIXEL_SAMPLES] if self.kind == "pixels" else array
            self.standardize.adapt(island(self.numbers, seen))

    def encode(self, array: tf.Tensor, training: bool) -> tf.Tensor:
        numbers = island(self.numbers, array)
        if self.standardize is not None:
            numbers = self.standardize(numbers)
        if self.batch_norm is not None:
            numbers = self.batch_norm(numbers, training=training)
        return self.convolutions(numbers, training=training) if self.is_picture else numbers


class BuiltInEncoder(keras.layers.Layer):
    """Reads each array of a nested observation and joins the results.

    If they would be a one-hot code and nothing else, that is its `code`.
    """

    def __init__(self, observation_spec: Any, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.arrays = [ArrayEncoder(spec, options) for spec in tf.nest.flatten(observation_spec)]
        self.has_pictures = any(array.is_picture for array in self.arrays)
        is_labels = all(array.kind == "categorical" for array in self.arrays)
        self.code = Code(observation_spec) if is_labels and not options.batch_norm else None
        self.built = True

    def adapt(self, observation: Any) -> None:
        for encoder, array in zip(self.arrays, tf.nest.flatten(observation), strict=True):
            encoder.adapt(array)

    def encode(self, observation: Any, training: bool) -> tf.Tensor:
        pairs = zip(self.arrays, tf.nest.flatten(observation), strict=True)
        return tf.concat([encoder.encode(array, training) for encoder, array in pairs], axis=1)


class Torso(keras.layers.Layer):
    """An encoder, then all dense layers but the head's.

    An encoder is a layer with `encode(observation, training)` and `adapt(observation)`.
    """

    def __init__(self, encoder: keras.Layer, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder
        widths = () if options.model_role == "q_network" else options.hidden[:-1]
        is_raw = isinstance(encoder, BuiltInEncoder) and not encoder.has_pictures
        if options.head == "iqn" and is_raw:
            # IQN multiplies features by tau's embedding, so a raw input of zero would erase tau.
            widths = widths or options.hidden
        self.dense = [
            FourierFeatures(width, options.fourier_scale)
            if options.fourier_scale and index == 0
            else Hidden(width, options)
            for index, width in enumerate(widths)
        ]
        code = encoder.code if is_raw else None
        self._looks_up = bool(code and code.is_sparse and widths and not options.fourier_scale)
        if self._looks_up:
            self.dense[0].build((None, encoder.code.size))
        self.built = True

    def features(self, observation: Any, training: bool = False) -> tf.Tensor:
        if self._looks_up:
            features = self.encoder.code.places(observation)
        else:
            features = self.encoder.encode(observation, training)
        for layer in self.dense:
            features = layer(features)
        return features


def _spans_zero_to_one(spec: tf.TensorSpec) -> bool:
    low, high = getattr(spec, "minimum", -1), getattr(spec, "maximum", 2)
    return spec.dtype == tf.bool or bool(np.min(low) >= 0 and np.max(high) <= 1)
