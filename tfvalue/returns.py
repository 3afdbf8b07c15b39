"""n-step returns over windows of TF-Agents rows."""

from typing import NamedTuple

import tensorflow as tf


class NStep(NamedTuple):
    reward: tf.Tensor  # the discounted sum of the rewards
    discount: tf.Tensor  # multiplies the bootstrap
    steps: tf.Tensor  # how many rows later the bootstrap's observation is


def n_step(
    reward: tf.Tensor, discount: tf.Tensor, is_last: tf.Tensor, gamma: float, n: int
) -> NStep:
    """Takes windows [B, T + n] and returns [B, T]: one n-step return from each of the first T rows.

    A row that `is_last` holds an episode's true last observation and no transition, so a return
    stops there. Termination has already zeroed the discount of the row before; truncation has not.
    """
    length = reward.shape[1] - n
    total, factor = reward[:, :length], gamma * discount[:, :length]
    steps = tf.ones_like(total, tf.int32)
    going = tf.ones_like(total, tf.bool)
    for ahead in range(1, n):
        rows = slice(ahead, ahead + length)
        going &= ~is_last[:, rows]
        total = tf.where(going, total + factor * reward[:, rows], total)
        factor = tf.where(going, factor * gamma * discount[:, rows], factor)
        steps += tf.cast(going, tf.int32)
    return NStep(total, factor, steps)
