"""Draws indices in proportion to their weights, in logarithmic time."""

import numpy as np
import tensorflow as tf

FAN_OUT = 16  # few levels matter more than little arithmetic


class SumTree(tf.Module):
    """Each level is [nodes, FAN_OUT], leaves first. Sums are recomputed, so errors cannot build."""

    def __init__(self, size: int) -> None:
        super().__init__(name="sum_tree")
        self.levels: list[tf.Variable] = []
        while size > 1 or not self.levels:
            size = -(-size // FAN_OUT)
            self.levels.append(tf.Variable(tf.zeros([size, FAN_OUT], tf.float64), trainable=False))

    def total(self) -> tf.Tensor:
        return tf.reduce_sum(self.levels[-1])

    def get(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(self.levels[0].value(), _split(indices))

    def set(self, indices: tf.Tensor, weights: tf.Tensor) -> None:
        for level in self.levels:
            level.scatter_nd_update(_split(indices), weights)
            indices //= FAN_OUT
            weights = tf.reduce_sum(tf.gather(level, indices), axis=1)

    def find(self, fractions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The leaf at each fraction of the total, and its weight: never zero, despite rounding."""
        remaining = fractions * self.total()
        indices = tf.zeros_like(fractions, tf.int64)
        before = np.triu(np.ones([FAN_OUT, FAN_OUT]), 1)
        for level in reversed(self.levels):
            weights = tf.gather(level, indices)
            starts = tf.matmul(weights, before)
            reached = (starts <= remaining[:, None]) & (weights > 0)
            child = tf.reduce_max(tf.where(reached, tf.range(FAN_OUT, dtype=tf.int64), 0), axis=1)
            remaining -= tf.reduce_max(tf.where(reached, starts, 0), axis=1)
            indices = indices * FAN_OUT + child
        # From the rows just read: XLA would copy the leaves to serve a second read.
        return indices, tf.gather(weights, child, batch_dims=1)


def _split(indices: tf.Tensor) -> tf.Tensor:
    return tf.stack([indices // FAN_OUT, indices % FAN_OUT], axis=1)
