"""The one-hot code of Discrete and MultiDiscrete observations."""

import numpy as np
import tensorflow as tf

# With this many zeros for each one, adding up a kernel's rows is quicker than a product.
SPARSE = 16


class Code:
    """`size` entries, in a block for each label of some arrays. One out of range has only zeros."""

    def __init__(self, specs: list[tf.TensorSpec]) -> None:
        self._low = np.concatenate([_each(spec.minimum, spec) for spec in specs])
        self._counts = np.concatenate([_each(spec.maximum, spec) for spec in specs]) - self._low + 1
        self.size = int(self._counts.sum())
        self.is_sparse = self.size >= SPARSE * len(self._counts)

    def places(self, arrays: list[tf.Tensor]) -> tf.Tensor:
        """Where the ones are, [B, labels]; -1 for a block that has none."""
        flat = [tf.reshape(array, [-1, array.shape[1:].num_elements()]) for array in arrays]
        index = tf.concat([tf.cast(array, tf.int64) for array in flat], axis=1) - self._low
        starts = np.cumsum(self._counts) - self._counts
        return tf.where((index >= 0) & (index < self._counts), starts + index, -1)

    def one_hot(self, arrays: list[tf.Tensor]) -> tf.Tensor:
        places, blocks = self.places(arrays), np.arange(len(self._counts))
        if len(blocks) > 1:
            places = tf.gather(places, blocks.repeat(self._counts), axis=1)
        return tf.cast(tf.equal(places, np.arange(self.size)), tf.float32)


def _each(bound: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    return np.broadcast_to(bound, spec.shape).ravel().astype(np.int64)
