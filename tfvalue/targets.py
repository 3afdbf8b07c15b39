"""The Bellman backup, written once: every bootstrap is a weighted set of atoms."""

from typing import NamedTuple

import tensorflow as tf

ILLEGAL = -1e30  # finite, so that zero times it is zero
_RESCALING_SLOPE = 1e-3


class Atoms(NamedTuple):
    """A distribution along the last axis. The weights broadcast against the values."""

    values: tf.Tensor
    weights: tf.Tensor

    def mean(self) -> tf.Tensor:
        return tf.reduce_sum(self.values * self.weights, axis=-1)


def evenly(values: tf.Tensor) -> Atoms:
    return Atoms(values, tf.constant(1 / values.shape[-1]))


def legal(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Scores [B, A] in which no illegal action can win."""
    return scores if mask is None else tf.where(mask, scores, ILLEGAL)


def under_policy(atoms: Atoms, policy: tf.Tensor) -> Atoms:
    """Averages atoms [B, A, N] over action probabilities [B, A]."""

    def average(tensor: tf.Tensor) -> tf.Tensor:
        by_action = tensor.shape.rank == 3
        return tf.reduce_sum(tensor * policy[:, :, None], axis=1) if by_action else tensor

    return Atoms(average(atoms.values), average(atoms.weights))


def backup(bootstrap: Atoms, reward: tf.Tensor, discount: tf.Tensor) -> Atoms:
    """Takes atoms [B, N], rewards [B] and discounts [B]."""
    return Atoms(reward[:, None] + discount[:, None] * bootstrap.values, bootstrap.weights)


def log_policy(q_values: tf.Tensor, mask: tf.Tensor | None, temperature: float) -> tf.Tensor:
    """Munchausen's softmax policy (arXiv 2007.14430), as log-probabilities [B, A]."""
    return tf.nn.log_softmax(legal(q_values / temperature, mask))


def squash(value: tf.Tensor) -> tf.Tensor:
    """R2D2's value rescaling (Pohlen et al. 2018, arXiv 1805.11593)."""
    return tf.sign(value) * (tf.sqrt(tf.abs(value) + 1) - 1) + _RESCALING_SLOPE * value


def unsquash(squashed: tf.Tensor) -> tf.Tensor:
    # The quadratic's root in the form that does not cancel in float32.
    shifted = tf.abs(squashed) + 1 + _RESCALING_SLOPE
    root = 2 * shifted / (tf.sqrt(1 + 4 * _RESCALING_SLOPE * shifted) + 1)
    return tf.sign(squashed) * (root**2 - 1)
