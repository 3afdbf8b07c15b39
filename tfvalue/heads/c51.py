"""C51: probabilities on an even support (Bellemare et al. 2017, arXiv 1707.06887)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfvalue import losses
from tfvalue.heads.base import DistributionalHead, Fit
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class CategoricalHead(DistributionalHead):
    """An end of the support that the options leave open moves out by whatever it would clip."""

    allowed_losses = ("cross_entropy",)

    def stream_shape(self) -> tuple[int, int]:
        return self.num_actions, self.options.num_atoms

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        options, scale = self.options, self.options.reward_scale or 1.0
        low, high = (
            None if end is None else float(self.to_output(tf.constant(end * scale)))
            for end in (options.value_min, options.value_max)
        )
        low = min(-1.0, (high or 0) - 1) if low is None else low
        high = max(1.0, low + 1) if high is None else high
        self.ends = self.add_weight((2,), "zeros", trainable=False, name="support")
        self.ends.assign([low, high])

    def support(self) -> tf.Tensor:
        fractions = np.linspace(0, 1, self.options.num_atoms, dtype=np.float32)
        return self.ends[0] + (self.ends[1] - self.ends[0]) * fractions

    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        probabilities = tf.nn.softmax(self.stream(features, draws=draws))
        return Atoms(self.from_output(self.support())[None], probabilities)

    def quantiles(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        cumulative = tf.cumsum(self.atoms(features, draws).weights, axis=2)[:, :, None, :-1]
        below = tf.reduce_sum(tf.cast(cumulative < taus[:, None, :, None], tf.float32), axis=3)
        spacing = (self.ends[1] - self.ends[0]) / (self.options.num_atoms - 1)
        return self.from_output(self.ends[0] + spacing * below)

    def adapt(self, target: Atoms, valid: tf.Tensor) -> None:
        outputs = self.to_output(target.values)
        mass = target.weights * valid[:, None] / tf.maximum(tf.reduce_sum(valid), 1.0)
        under = tf.reduce_sum(mass * tf.nn.relu(self.ends[0] - outputs))
        over = tf.reduce_sum(mass * tf.nn.relu(outputs - self.ends[1]))
        is_open = [float(end is None) for end in (self.options.value_min, self.options.value_max)]
        self.ends.assign_add(tf.stack([-under, over]) * is_open)

    def value_weights(self) -> list[tuple[keras.Variable, Any]]:
        return [(self.ends, 1.0)]

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        logits = self.stream.row(features, action, draws, training)
        log_predicted = tf.nn.log_softmax(logits)
        wanted = losses.project(self.to_output(target.values), target.weights, self.support())
        cross_entropy = -tf.reduce_sum(wanted * log_predicted, axis=1)
        divergence = cross_entropy + tf.reduce_sum(tf.math.xlogy(wanted, wanted), axis=1)
        value = Atoms(self.from_output(self.support()), tf.exp(log_predicted)).mean()
        return Fit(cross_entropy, tf.nn.relu(divergence), value)
