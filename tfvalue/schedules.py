"""Values that change with the step count."""

import tensorflow as tf


def linear(step: tf.Tensor, start: float, end: float, duration: int, hold: int = 0) -> tf.Tensor:
    """`start` for `hold` steps, then a straight line over `duration` steps, then `end`."""
    if start == end:
        return tf.constant(start, tf.float32)
    remaining = tf.cast(hold + duration - step, tf.float32) / max(duration, 1)
    return end + (start - end) * tf.clip_by_value(remaining, 0.0, 1.0)


def halving(step: tf.Tensor, start: float, end: float, half_life: int) -> tf.Tensor:
    """From `start`, going half of the remaining way to `end` in every `half_life` steps."""
    return end + (start - end) * 0.5 ** (tf.cast(step, tf.float32) / half_life)
