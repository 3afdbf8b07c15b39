"""NAF: Q is a quadratic in a continuous action (Gu et al. 2016, arXiv 1603.00748)."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfvalue import targets
from tfvalue.heads.base import Fit, Head
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms

MAX_EXPONENT = 5.0


class NormalizedAdvantageHead(Head):
    """Q = V - |L^T (a - mu)|^2 / 2, for actions in [-1, 1].

    With `peak_reach` above 1, the quadratic may peak past a bound. Then mu is that bound, and Q
    still climbs where it meets it, as it does wherever more force would be better.
    """

    continuous = True
    refused: ClassVar[dict[str, str]] = {
        "dueling": "NAF already splits Q into a value and an advantage",
        "preference": "a preference is a softmax over discrete actions",
        "munchausen": "its log-policy is a softmax over discrete actions",
    }

    def stream_shape(self) -> tuple[int, int]:
        size = self.num_actions
        return 1, 1 + size + size * (size + 1) // 2

    def parts(
        self, features: tf.Tensor, draws: Draws | None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """V [B], the peak [B, D] and the entries of L: its diagonal, then the rest row by row."""
        outputs = self.stream(features, draws=draws, training=training)[:, 0]
        size = self.num_actions
        peak = _softly_within(self.options.peak_reach, outputs[:, 1 : 1 + size])
        return outputs[:, 0], peak, outputs[:, 1 + size :]

    def output(
        self, features: tf.Tensor, action: tf.Tensor, draws: Draws | None, training: bool = False
    ) -> tf.Tensor:
        value, peak, entries = self.parts(features, draws, training)
        best = tf.clip_by_value(peak, -1.0, 1.0)
        size, offset = self.num_actions, action - best
        diagonal = tf.exp(_softly_within(MAX_EXPONENT, entries[:, :size]))
        slope = tf.square(diagonal) * (peak - best)
        projected = diagonal * offset
        if size > 1:
            rows, columns = (np.eye(size, dtype=np.float32)[at] for at in np.tril_indices(size, -1))
            projected += tf.matmul(entries[:, size:] * tf.matmul(offset, rows.T), columns)
        return value + tf.reduce_sum(slope * offset - 0.5 * tf.square(projected), axis=1)

    def greedy(self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws | None) -> tf.Tensor:
        return tf.clip_by_value(self.parts(features, draws)[1], -1.0, 1.0)

    def bootstrap(self, features: tf.Tensor, policy: tf.Tensor, draws: Draws | None) -> Atoms:
        # Without double Q the action is this network's own mu, where Q is V.
        double = self.options.double
        output = self.output(features, policy, draws) if double else self.parts(features, draws)[0]
        return targets.evenly(self.from_output(output)[:, None])

    def value_weights(self) -> list[tuple[keras.Variable, Any]]:
        only_value = np.eye(1, self.stream_shape()[1], dtype=np.float32)[0]
        return [(weight, only_value) for weight in self.stream.output_weights()]

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        return self.regress(self.output(features, action, draws, training), target)


def _softly_within(limit: float, outputs: tf.Tensor) -> tf.Tensor:
    return limit * tf.tanh(outputs / limit)
