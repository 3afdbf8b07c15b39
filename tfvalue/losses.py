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
    if not threshold:
        return _pinball_loss(predicted, taus, target)
    error = target[:, None, :] - predicted[:, :, None]
    asymmetry = tf.abs(taus[:, :, None] - tf.cast(error < 0, tf.float32))
    loss = tf.reduce_sum(asymmetry * huber(error, threshold), axis=[1, 2])
    return loss / (threshold * target.shape[1]), tf.reduce_mean(tf.abs(error), axis=[1, 2])


def _pinball_loss(
    predicted: tf.Tensor, taus: tf.Tensor, target: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A pair's loss is tau * error + relu(-error), and only the second term needs the pairs."""
    overshoot = tf.reduce_mean(tf.nn.relu(predicted[:, :, None] - target[:, None, :]), axis=2)
    error = tf.reduce_mean(target, axis=1, keepdims=True) - predicted
    size = tf.abs(error + 2 * overshoot)  # rounding could take it below zero
    return tf.reduce_sum(taus * error + overshoot, axis=1), tf.reduce_mean(size, axis=1)


def project(values: tf.Tensor, weights: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Shares each atom [B, M] between its neighbours on an even support [N] (arXiv 1707.06887)."""
    batch_size, count = tf.shape(values)[0], support.shape[0]
    steps = (values - support[0]) / (support[-1] - support[0]) * (count - 1)
    # XLA stores a reduction's result. Without one, it would work out the returns for each atom.
    position = tf.clip_by_value(tf.reduce_sum([steps, tf.zeros_like(steps)], axis=0), 0, count - 1)
    below = tf.clip_by_value(tf.cast(position, tf.int32), 0, count - 2)
    share_above = position - tf.cast(below, tf.float32)
    places = below + count * tf.range(batch_size)[:, None]
    projected = tf.math.unsorted_segment_sum(
        tf.stack([weights * (1 - share_above), weights * share_above]),
        tf.stack([places, places + 1]),
        batch_size * count,
    )
    return tf.reshape(projected, [-1, count])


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
