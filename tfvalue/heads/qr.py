"""QR-DQN: returns at fixed quantile levels (Dabney et al. 2017, arXiv 1710.10044)."""

import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import DistributionalHead, Fit
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class QuantileHead(DistributionalHead):
    allowed_losses = ("pinball", "huber")

    def stream_shape(self) -> tuple[int, int]:
        return self.num_actions, self.options.num_quantiles

    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        return targets.evenly(self.from_output(self.stream(features, draws=draws)))

    def quantiles(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        count = self.options.num_quantiles
        nearest = tf.one_hot(tf.minimum(tf.cast(taus * count, tf.int32), count - 1), count)
        return tf.matmul(self.atoms(features, draws).values, nearest, transpose_b=True)

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        outputs = self.stream.row(features, action, draws, training)
        midpoints = self.taus(features, self.options.num_quantiles, None)
        return self.regress_quantiles(outputs, midpoints, target)
