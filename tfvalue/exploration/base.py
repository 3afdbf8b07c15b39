"""The interface of an explorer."""

import dataclasses

import tensorflow as tf

from tfvalue.randomness import Draws


@dataclasses.dataclass(frozen=True)
class Choice:
    """What an explorer chooses from, for a batch of B environments.

    Attributes:
        greedy: The best action: an index [B] from 0, or a vector [B, D] in [-1, 1].
        scores: [B, A] in the units of learning, very negative where illegal; None if continuous.
        proposal: Logits [B, A] to explore by: the learned preference, else uniform over the legal
            actions; None if continuous.
        playing: [B], false where the episode is over and the action will be ignored.
        step: Environment steps so far.
        draws: Seeded random numbers that survive a resume.
    """

    greedy: tf.Tensor
    scores: tf.Tensor | None
    proposal: tf.Tensor | None
    playing: tf.Tensor
    step: tf.Tensor
    draws: Draws


class Explorer(tf.Module):
    """Chooses the actions that are collected. Write it in TensorFlow ops.

    Variables that it holds are checkpointed. `state_size` floats are kept for each environment,
    and zeroed when an episode starts.
    """

    state_size = 0

    def explore(self, choice: Choice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns an action like `choice.greedy`, and the next state [B, state_size]."""
        raise NotImplementedError

    def metrics(self, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Numbers to log."""
        return {}
