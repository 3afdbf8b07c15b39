"""One expected return per action (Mnih et al. 2015)."""

import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import DiscreteHead, Fit
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class QHead(DiscreteHead):
    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        return targets.evenly(self.from_output(self.stream(features, draws=draws)))

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        outputs = self.stream(features, draws=draws, training=training)
        return self.regress(self.taken(outputs, action)[:, 0], target)
