"""The one-hot code of Discrete and MultiDiscrete observations."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue.spaces import flat_bounds

# With this many zeros for each one, adding up a kernel's rows is quicker than a product.
# Many blocks need more zeros: 32 were about level at 64 blocks, and 16 were a quarter slower.
SPARSE = 16


class Code:
    """`size` entries, in a block for each label of a nest. One out of range has only zeros."""

    def __init__(self, spec: Any) -> None:
        specs = tf.nest.flatten(spec)
        self._low, high = np.hstack([flat_bounds(each).astype(np.int64) for each in specs])
        self._counts = high - self._low + 1
        self.size = int(self._counts.sum())
        blocks = len(self._counts)
        self.is_sparse = self.size / blocks >= max(SPARSE, blocks / 2)

    def places(self, labels: Any) -> tf.Tensor:
        """Where the ones are, [B, labels]; -1 for a block that has none."""
        arrays = tf.nest.flatten(labels)
        flat = [tf.reshape(array, [-1, array.shape[1:].num_elements()]) for array in arrays]
        index = tf.concat([tf.cast(array, tf.int64) for array in flat], axis=1) - self._low
        starts = np.cumsum(self._counts) - self._counts
        return tf.where((index >= 0) & (index < self._counts), starts + index, -1)

    def one_hot(self, labels: Any) -> tf.Tensor:
        places, blocks = self.places(labels), np.arange(len(self._counts))
        if len(blocks) > 1:
            places = tf.gather(places, blocks.repeat(self._counts), axis=1)
        return tf.cast(tf.equal(places, np.arange(self.size)), tf.float32)
