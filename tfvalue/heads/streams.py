"""The dense layers of every head, and the one home of the dueling and noisy switches."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfvalue.errors import UsageError
from tfvalue.options import Options
from tfvalue.randomness import Draws

# From this many rows, the last layer is most of the work, and skipping some of it pays.
MANY_ROWS = 64


class Linear(keras.layers.Layer):
    """A dense layer, with factorised Gaussian noise (arXiv 1706.10295) if it has a `noise_scale`.

    The noise has its own switch: it is on when the call is given `draws`. Integer inputs stand for
    rows of zeros and ones: they are the places of the ones, and -1 is no place.
    """

    def __init__(self, units: int, noise_scale: float = 0, gain: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.noise_scale, self.gain = units, noise_scale, gain

    def build(self, input_shape: tuple) -> None:
        shape = (input_shape[-1], self.units)
        bound = 1 / math.sqrt(shape[0])
        uniform = keras.initializers.RandomUniform
        size = self.gain * bound
        self.kernel = self.add_weight(shape, uniform(-size, size), name="kernel")
        self.bias = self.add_weight(shape[1:], uniform(-size, size), name="bias")
        if self.noise_scale:
            noise = keras.initializers.Constant(self.noise_scale * bound)
            self.kernel_noise = self.add_weight(shape, noise, name="kernel_noise")
            self.bias_noise = self.add_weight(shape[1:], noise, name="bias_noise")

    def call(self, inputs: tf.Tensor, draws: Draws | None = None) -> tf.Tensor:
        kernel, bias = self.drawn(draws)
        product = _add_rows if inputs.dtype.is_integer else tf.matmul
        return tf.nn.bias_add(product(inputs, kernel), bias)

    def drawn(self, draws: Draws | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and the bias, with their noise."""
        kernel, bias = self.kernel, self.bias
        if self.noise_scale and draws is not None:
            noise = _signed_root(draws.normal([sum(kernel.shape)]))
            rows, columns = tf.split(noise, list(kernel.shape))
            kernel = kernel + self.kernel_noise * rows[:, None] * columns
            bias = bias + self.bias_noise * columns
        return kernel, bias


def _add_rows(places: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    rows = tf.gather(tf.convert_to_tensor(kernel), tf.maximum(places, 0))
    return tf.reduce_sum(rows * tf.cast(places >= 0, tf.float32)[:, :, None], axis=1)


def _signed_root(numbers: tf.Tensor) -> tf.Tensor:
    # XLA stores a root, but would draw a `sign` anew for every weight and output that it touches.
    return tf.sqrt(tf.nn.relu(numbers)) - tf.sqrt(tf.nn.relu(-numbers))


class Hidden(keras.layers.Layer):
    """Linear, then layer normalisation if asked for, then the activation."""

    def __init__(self, units: int, options: Options, noise_scale: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = Linear(units, noise_scale)
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5) if options.layer_norm else None
        self.activation = options.activation

    def build(self, input_shape: tuple) -> None:
        self.linear.build(input_shape)
        if self.norm is not None:
            self.norm.build((None, self.linear.units))

    def call(self, inputs: tf.Tensor, draws: Draws | None = None) -> tf.Tensor:
        outputs = self.linear(inputs, draws=draws)
        outputs = outputs if self.norm is None else self.norm(outputs)
        # tf.nn.silu has a custom gradient, which a SavedModel cannot keep without a warning.
        return tf.nn.relu(outputs) if self.activation == "relu" else outputs * tf.sigmoid(outputs)


class Stream(keras.layers.Layer):
    """Features [B, F] to `rows` x `columns` outputs each: for example, actions x atoms.

    `own` stands in for the built-in layers. When dueling, the rows are a value plus centred
    advantages (Wang et al. 2016, equation 9), for each sample and column apart.
    """

    def __init__(
        self, rows: int, columns: int, options: Options, own: keras.Layer | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.shape = (rows, columns)
        self.own = own
        self.is_wide = own is None and rows >= MANY_ROWS
        noise = options.noisy_scale if options.noisy else 0
        sizes = [] if own is not None else [rows * columns] + [columns] * options.dueling
        self.hidden = [Hidden(options.hidden[-1], options, noise) for _ in sizes]
        self.outputs = [Linear(size, noise, gain=0.1) for size in sizes]

    def build(self, input_shape: tuple) -> None:
        for hidden, output in zip(self.hidden, self.outputs, strict=True):
            hidden.build(input_shape)
            output.build((None, hidden.linear.units))
        if self.own is None:
            return
        given = tuple(self.own(tf.zeros([1, input_shape[-1]])).shape[1:])
        if math.prod(given) != math.prod(self.shape):
            raise UsageError(
                f"The model's output has shape {given}, but this head needs "
                f"({math.prod(self.shape)},). Change its last layer, or use it as a torso with "
                "model_role='torso' or model_layer=NAME."
            )

    def call(
        self, features: tf.Tensor, draws: Draws | None = None, training: bool = False, pool: int = 1
    ) -> tf.Tensor:
        """With `pool`, the built-in layers give one mean for every so many samples."""
        if self.own is not None:
            outputs = tf.cast(self.own(features, training=training), tf.float32)
            return tf.reshape(outputs, [-1, *self.shape])
        advantage, *value = (
            output(_pooled(hidden(features, draws=draws), pool), draws=draws)
            for hidden, output in zip(self.hidden, self.outputs, strict=True)
        )
        advantage = tf.reshape(advantage, [-1, *self.shape])
        if not value:
            return advantage
        return value[0][:, None] + advantage - tf.reduce_mean(advantage, axis=1, keepdims=True)

    def row(
        self, features: tf.Tensor, index: tf.Tensor, draws: Draws | None, training: bool
    ) -> tf.Tensor:
        """One row for each sample, [B, columns]. A wide stream skips the rest."""
        if not self.is_wide:
            return pick_rows(self(features, draws=draws, training=training), index)
        rows, columns = self.shape
        index = tf.clip_by_value(index, 0, rows - 1)  # a boundary row's action may be any number
        hidden = self.hidden[0](features, draws=draws)
        kernel, bias = (
            tf.reshape(weight, [-1, rows, columns]) for weight in self.outputs[0].drawn(draws)
        )
        value = 0.0
        if len(self.outputs) > 1:
            value = self.outputs[1](self.hidden[1](features, draws=draws), draws=draws)
            value -= hidden @ tf.reduce_mean(kernel, axis=1) + tf.reduce_mean(bias, axis=1)
        # Along the first axis, or XLA would transpose the whole kernel and its gradient.
        places = index[:, None] + rows * tf.range(hidden.shape[1], dtype=index.dtype)
        blocks = tf.gather(tf.reshape(kernel, [-1, columns]), places)
        product = tf.reduce_sum(hidden[:, :, None] * blocks, axis=1)
        return value + product + tf.gather(bias[0], index)

    def output_weights(self) -> list[keras.Variable]:
        return [weight for output in self.outputs for weight in output.weights]


def pick_rows(outputs: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Picks [B, N] from [B, rows, N]. A product, because a gather's gradient is a slow scatter."""
    return tf.reduce_sum(outputs * tf.one_hot(index, outputs.shape[1])[:, :, None], axis=1)


def _pooled(units: tf.Tensor, pool: int) -> tf.Tensor:
    if pool == 1:
        return units
    return tf.reduce_mean(tf.reshape(units, [-1, pool, units.shape[1]]), axis=1)
