"""Prioritized replay (Schaul et al. 2016, arXiv 1511.05952)."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfvalue.compiling import HOST, compiled
from tfvalue.errors import UsageError
from tfvalue.randomness import Draws
from tfvalue.replay.sum_tree import SumTree
from tfvalue.replay.uniform import SampleInfo, UniformReplay
from tfvalue.tfagents import StepType, Trajectory

_LARGEST_ERROR = 1e30


class PrioritizedReplay(UniformReplay):
    """Draws windows, stratified, in proportion to (error + floor) ** exponent.

    A new window has the highest priority so far. Importance weights are (1 / probability) **
    `importance`, over the batch's largest; `importance` is a number or a function that gives one.
    The other arguments are those of UniformReplay.
    """

    def __init__(
        self,
        *args: Any,
        exponent: float = 0.6,
        floor: float = 0.01,
        importance: float | Callable[[], tf.Tensor] = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.recency != 1:
            raise UsageError("recency and prioritized both decide what is drawn. Choose one.")
        self._exponent, self._floor, self._importance = exponent, floor, importance
        self._compiled_update = compiled(self._update)

    def sample(
        self, batch_size: int, num_steps: int | None = None
    ) -> tuple[Trajectory, SampleInfo]:
        rows, info = super().sample(batch_size, num_steps)
        # Outside the compiled draw, because a schedule may read a variable on another device.
        importance = self._importance() if callable(self._importance) else self._importance
        return rows, info._replace(weights=info.weights**importance)

    def update_priorities(self, ids: tf.Tensor, errors: tf.Tensor) -> None:
        """Takes `SampleInfo.ids` and `LossInfo.extra.priority`. Overwritten rows are skipped."""
        with tf.device(HOST):
            self._compiled_update(tf.cast(ids, tf.int64), tf.cast(errors, tf.float64))

    def can_sample(self) -> tf.Tensor:
        return self.tree.total() > 0

    def _build_index(self) -> None:
        self._slots = self.length * self.batch_size
        self.tree = SumTree(self._slots + 1)  # the last leaf takes the writes that are dropped
        self.highest = tf.Variable(0, dtype=tf.float64, trainable=False)

    def _index_state(self) -> dict[str, tf.Variable]:
        levels = {f"level_{index}": level for index, level in enumerate(self.tree.levels)}
        return {"highest": self.highest, **levels}

    def _index(self, time: tf.Tensor, rows: Trajectory) -> None:
        """Retires the start that this write broke, and admits the one whose window it completed."""
        completed = time - self.num_steps + 1
        lanes = tf.range(self.batch_size, dtype=tf.int64)
        step_types = self._read(completed + tf.zeros_like(lanes), lanes).step_type
        admitted = (step_types != StepType.LAST) & (completed >= 0)
        priorities = tf.where(admitted, tf.maximum(self.highest, 1.0), 0)
        oldest = self._oldest_start()
        # The first overwrite breaks a whole stack's worth of starts at once.
        retired = [self._ids(oldest - back) for back in range(1, self.frame_stack + 1)]
        ids = tf.concat([*retired, self._ids(completed)], axis=0)
        none = tf.zeros([self.frame_stack * self.batch_size], tf.float64)
        self._set(ids, tf.concat([none, priorities], axis=0), ids >= 0)

    def _draw(self, count: int, draws: Draws) -> SampleInfo:
        slots, priorities = self.tree.find(draws.stratified(count, tf.float64))
        newest = self.time * self.batch_size - 1
        weights = tf.cast(tf.reduce_min(priorities) / priorities, tf.float32)
        probabilities = tf.cast(priorities / self.tree.total(), tf.float32)
        return SampleInfo(newest - (newest - slots) % self._slots, probabilities, weights)

    def _update(self, ids: tf.Tensor, errors: tf.Tensor) -> None:
        sizes = tf.abs(errors)
        sizes = tf.where(sizes < _LARGEST_ERROR, sizes, _LARGEST_ERROR)  # NaN too
        priorities = tf.maximum((sizes + self._floor) ** self._exponent, 1e-30)
        times = ids // self.batch_size
        is_start = self.tree.get(ids % self._slots) > 0
        current = (times >= self._oldest_start()) & (times < self.time) & is_start
        self._set(ids, priorities, current)
        self.highest.assign(
            tf.maximum(self.highest, tf.reduce_max(tf.where(current, priorities, 0)))
        )

    def _set(self, ids: tf.Tensor, priorities: tf.Tensor, kept: tf.Tensor) -> None:
        self.tree.set(tf.where(kept, ids % self._slots, self._slots), tf.where(kept, priorities, 0))
