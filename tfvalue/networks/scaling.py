"""Running statistics that make learning independent of the units of observations and rewards."""

from typing import Any

import keras
import tensorflow as tf

from tfvalue.compiling import island

MAX_DEVIATIONS = 10.0
MAX_SCALED_REWARD = 10.0


class Standardize(keras.layers.Layer):
    """Centres and scales its input by the statistics of all batches so far.

    Each entry of the last axis has its own mean and spread. With `pixels`, each pixel has its own
    mean, which takes away a still background, and all share one spread.
    """

    def __init__(self, pixels: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pixels = pixels

    def build(self, input_shape: tuple) -> None:
        means, spreads = (input_shape[1:], ()) if self.pixels else (input_shape[-1:],) * 2
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.mean = self.add_weight(means, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(spreads, "ones", trainable=False, name="variance")

    def adapt(self, inputs: tf.Tensor) -> None:
        self.count.assign_add(1.0)
        rate = 1 / self.count
        mean, variance = tf.nn.moments(inputs, list(range(inputs.shape.rank - self.mean.ndim)))
        shift = mean - self.mean
        added = self._pooled(rate * variance + rate * (1 - rate) * shift**2)
        self.variance.assign((1 - rate) * self.variance + added)
        self.mean.assign_add(rate * shift)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # The floor is relative, and keeps a constant's rounding error from being magnified.
        variance = self.variance + self._pooled(tf.square(1e-5 * self.mean)) + 1e-30
        return island(_standard, inputs, tf.convert_to_tensor(self.mean), tf.math.rsqrt(variance))

    def _pooled(self, variance: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(variance) if self.pixels else variance


def _standard(inputs: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value((inputs - mean) * scale, -MAX_DEVIATIONS, MAX_DEVIATIONS)


class RewardUnit(keras.layers.Layer):
    """The reward that the network counts as 1: fixed, or adapted to the rewards trained on.

    Adapted, it is their root mean square, but never so small that a rare reward becomes huge.
    """

    def __init__(self, reward_scale: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reward_scale = reward_scale
        if reward_scale is None:  # batches seen, mean square, largest size
            self.statistics = self.add_weight((3,), "zeros", trainable=False, name="statistics")
        self.built = True

    def size(self) -> tf.Tensor:
        if self.reward_scale is not None:
            return tf.constant(1 / self.reward_scale)
        _, mean_square, peak = tf.unstack(self.statistics)
        return tf.where(peak > 0, tf.maximum(tf.sqrt(mean_square), peak / MAX_SCALED_REWARD), 1.0)

    def adapt(self, rewards: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
        """Returns the factor that keeps learned values the same in the environment's units."""
        before = self.size()
        count, mean_square, peak = tf.unstack(self.statistics)
        batch = tf.reduce_sum(tf.square(rewards) * valid) / tf.maximum(tf.reduce_sum(valid), 1.0)
        mean_square += (batch - mean_square) / (count + 1)
        new_peak = tf.maximum(peak, tf.reduce_max(tf.abs(rewards) * valid))
        self.statistics.assign(tf.stack([count + 1, mean_square, new_peak]))
        return tf.where(peak > 0, before / self.size(), 1.0)
