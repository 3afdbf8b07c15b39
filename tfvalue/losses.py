"""Per-sample losses. The leading axis is always the batch."""

import tensorflow as tf


def huber(error: tf.Tensor, threshold: float) -> tf.Tensor:
    """Half the square up to `threshold`, and a straight line beyond it."""
    size = tf.abs(error)
    quadratic = tf.minimum(size, threshold)
    return quadratic * (size - 0.5 * quadratic)


def quantile_loss(
    predicted: tf.Tensor, taus: tf.Tensor, target: tf.Tensor, threshold: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Quantile regression (arXiv 1806.06923, equation 3). Threshold 0 is the pinball loss.

    Takes predictions [B, N] at `taus` [B or 1, N] and target samples [B, M]. Returns the loss [B],
    summed over N and averaged over M, and the mean absolute error over all pairs [B].
    """
    error = target[:, None, :] - predicted[:, :, None]
    asymmetry = tf.abs(taus[:, :, None] - tf.cast(error < 0, tf.float32))
    size = huber(error, threshold) / threshold if threshold else tf.abs(error)
    loss = tf.reduce_sum(asymmetry * size, axis=[1, 2]) / target.shape[1]
    return loss, tf.reduce_mean(tf.abs(error), axis=[1, 2])


def project(values: tf.Tensor, weights: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Shares each atom [B, M] between its neighbours on an even support [N] (arXiv 1707.06887)."""
    clipped = tf.clip_by_value(values, support[0], support[-1])
    distance = tf.abs(clipped[:, :, None] - support) / (support[1] - support[0])
    return tf.reduce_sum(weights[:, :, None] * tf.nn.relu(1 - distance), axis=1)


def preference_loss(
    log_preference: tf.Tensor, q_values: tf.Tensor, temperature: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Minus the preferred advantage and entropy bonus (arXiv 2206.09627), and the entropy.

    Takes [B, A] and returns [B] twice. The minimum is at softmax(q_values / temperature).
    """
    preference = tf.exp(log_preference)
    baseline = tf.reduce_sum(preference * q_values, axis=1, keepdims=True)
    advantage = tf.stop_gradient(q_values - baseline)
    entropy = -tf.reduce_sum(preference * log_preference, axis=1)
    return -tf.reduce_sum(preference * advantage, axis=1) - temperature * entropy, entropy
