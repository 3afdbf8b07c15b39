"""One expected return per action (Mnih et al. 2015)."""

import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import DiscreteHead, Fit
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class QHead(DiscreteHead):
    def outputs(
        self, features: tf.Tensor, draws: Draws | None, training: bool = False
    ) -> tf.Tensor:
        """[B, A, 1]. With advantage learning (Baird 1999), the stream must widen each action's gap
        to the best, which lifts it out of the stream's own error. The gaps are narrowed again here.
        """
        outputs = self.stream(features, draws=draws, training=training)
        if not self.options.advantage_learning:
            return outputs
        gaps = tf.reduce_max(outputs, axis=1, keepdims=True) - outputs
        return outputs + tf.stop_gradient(self.options.advantage_learning * gaps)

    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        return targets.evenly(self.from_output(self.outputs(features, draws)))

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        outputs = self.outputs(features, draws, training)
        return self.regress(self.taken(outputs, action)[:, 0], target)
