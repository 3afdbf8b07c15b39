"""One expected return per action (Mnih et al. 2015)."""

import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import DiscreteHead, Fit
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class QHead(DiscreteHead):
    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        return targets.evenly(self.q_values(features, draws)[:, :, None])

    def q_values(self, features: tf.Tensor, draws: Draws | None = None) -> tf.Tensor:
        # XLA vectorises along the last axis, so the atoms' axis of one must not be there.
        outputs = tf.squeeze(self.stream(features, draws=draws), 2)
        return self.from_output(self._narrowed(outputs, outputs))

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        outputs = self.stream(features, draws=draws, training=training)
        taken = self._narrowed(self.taken(outputs, action), tf.squeeze(outputs, 2))
        return self.regress(taken[:, 0], target)

    def _narrowed(self, some: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Moves some of the outputs [B, A] towards their best, as advantage learning asks.

        The stream must then widen the gaps between actions, which lifts them out of its own error.
        """
        if not self.options.advantage_learning:
            return some
        gaps = tf.reduce_max(outputs, axis=1, keepdims=True) - some
        return some + tf.stop_gradient(self.options.advantage_learning * gaps)
