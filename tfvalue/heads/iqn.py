"""IQN: the return at any quantile level (Dabney et al. 2018, arXiv 1806.06923)."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import DistributionalHead, Fit
from tfvalue.heads.streams import Linear
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class CosineEmbedding(keras.layers.Layer):
    """phi(tau) = ReLU(Dense(cos(pi i tau))) for i = 1..num_cosines: [B, N] to [B, N, units]."""

    def __init__(self, units: int, num_cosines: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_cosines = num_cosines
        self.linear = Linear(units)

    def build(self, input_shape: tuple) -> None:
        self.linear.build((None, self.num_cosines))

    def call(self, taus: tf.Tensor) -> tf.Tensor:
        multiples = tf.range(1, self.num_cosines + 1, dtype=tf.float32)
        cosines = tf.cos(tf.reshape(taus, [-1, 1]) * (math.pi * multiples))
        embedded = tf.nn.relu(self.linear(cosines))
        return tf.reshape(embedded, [-1, _count(taus), self.linear.units])


class ImplicitQuantileHead(DistributionalHead):
    """Z(s, tau) = f(psi(s) * phi(tau)). The features are psi(s), and the stream is f."""

    allowed_losses = ("pinball", "huber")

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        self.embedding = CosineEmbedding(input_shape[-1], self.options.num_cosines)
        self.embedding.build((None, None))

    def outputs(
        self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None, training: bool = False
    ) -> tf.Tensor:
        outputs = self.stream(self._mixed(features, taus), draws=draws, training=training)
        return tf.transpose(tf.reshape(outputs, [-1, _count(taus), self.num_actions]), [0, 2, 1])

    def quantiles(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        return self.from_output(self.outputs(features, taus, draws))

    def mean_quantile(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        if self.options.value_rescaling or not self.stream.is_wide:
            return super().mean_quantile(features, taus, draws)
        # The last layer is linear, so the mean can come before it.
        means = self.stream(self._mixed(features, taus), draws=draws, pool=taus.shape[1])
        return tf.squeeze(means, 2)

    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        taus = self.taus(features, self.options.num_target_taus, draws)
        return targets.evenly(self.quantiles(features, taus, draws))

    def q_values(self, features: tf.Tensor, draws: Draws | None = None) -> tf.Tensor:
        return self.risk_values(features, "neutral", draws, sample_taus=True)

    def scores(
        self, features: tf.Tensor, draws: Draws | None, sample_taus: bool = True
    ) -> tf.Tensor:
        return self.risk_values(features, self.options.risk, draws, sample_taus)

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        taus = self.taus(features, self.options.num_taus, draws)
        outputs = self.taken(self.outputs(features, taus, draws, training), action)
        return self.regress_quantiles(outputs, taus, target)

    def _mixed(self, features: tf.Tensor, taus: tf.Tensor) -> tf.Tensor:
        return tf.reshape(features[:, None] * self.embedding(taus), [-1, features.shape[-1]])


def _count(taus: tf.Tensor) -> Any:
    """The number of taus. Only an export leaves it open."""
    return taus.shape[1] or tf.shape(taus)[1]
