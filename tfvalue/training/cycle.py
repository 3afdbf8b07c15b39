"""What follows each environment step inside the compiled loop: store, then update as is due."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfvalue import schedules
from tfvalue.agents import ValueAgent, placement
from tfvalue.compiling import HOST, compiled
from tfvalue.drivers import real_steps
from tfvalue.errors import UsageError
from tfvalue.replay import PrioritizedReplay, UniformReplay
from tfvalue.tfagents import ReplayBuffer, Trajectory
from tfvalue.training.episodes import RecentEpisodes

VALUE_METRICS = ("loss", "q")
PREFERENCE_METRICS = ("preference_loss", "entropy", "temperature")


class Training(NamedTuple):
    """A round of `updates` calls of `train` falls due every `period` steps."""

    train: Callable[[], None]
    period: int
    updates: int


class Cycle:
    def __init__(self, agent: ValueAgent, num_envs: int) -> None:
        self.agent, self.options, self._num_envs = agent, agent.options, num_envs
        self.replay = self._make_replay(num_envs)
        self.episodes = RecentEpisodes(num_envs)
        self._names = VALUE_METRICS + PREFERENCE_METRICS * self.options.preference
        # For each metric, its sum and count since the last log row.
        self.totals = tf.Variable(tf.zeros([2, len(self._names)], tf.float64), trainable=False)
        self._update = agent.compile(agent.learner.update)
        self._update_preference = agent.compile(agent.learner.update_preference)

        # One XLA call cannot reach variables on two devices, and may not suit a user's buffer.
        is_together = agent.device == HOST and isinstance(self.replay, UniformReplay)
        self._can_fuse = agent.allows_xla and is_together
        self.is_all_xla = self._can_fuse and agent.uses_xla
        # Inside an XLA loop, a convolution's gradient runs twenty times slower on a CPU.
        self.is_fused = self.is_all_xla and not placement.has_convolutions(agent.network)

        self.store = self.fuse(self._store)
        options, values = self.options, self._recorded(self._train_values)
        self._trainings = [Training(values, options.train_every, options.updates_per_train)]
        if agent.learner.preference_descent is not None:
            preference = self._recorded(self._train_preference)
            self._trainings.append(Training(preference, options.preference_every, 1))
        self.has_idle_steps = all(training.period > num_envs for training in self._trainings)

    def state(self) -> dict[str, tf.Variable]:
        episodes = self.episodes
        return {
            "totals": self.totals,
            "open_episodes": episodes.open,
            "recent_episodes": episodes.recent,
            "episode_count": episodes.count,
        }

    def fuse(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As one XLA call, if acting and replay can share one."""
        return compiled(function) if self._can_fuse else function

    def fuse_updates(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As one XLA call, if a loop of updates can be in it too."""
        return compiled(function) if self.is_fused else function

    def is_idle(self) -> tf.Tensor:
        """Whether no update can fall due on the next step."""
        if not self.has_idle_steps:
            return tf.constant(False)
        steps = self.agent.env_steps
        return tf.reduce_all(self._rounds(steps + self._num_envs) == self._rounds(steps))

    def update(self, start: tf.Tensor, steps: tf.Tensor) -> None:
        """Makes the updates that fall due in so many steps after the count `start`."""
        # One row more than a window, in case the first is a boundary.
        ready = self.replay.num_frames() > self.options.window_length * self._num_envs
        due = tf.where(ready, self._rounds(start + steps) - self._rounds(start), 0)
        for index, training in enumerate(self._trainings):
            _repeat(training.train, due[index] * training.updates)

    def losses_are_finite(self) -> tf.Tensor:
        return tf.reduce_all(tf.math.is_finite(self.totals))

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call."""
        sums, counts = self.totals.numpy().tolist()
        self.totals.assign(np.zeros(self.totals.shape))
        rows = zip(self._names, sums, counts, strict=True)
        return {name: total / count if count else math.nan for name, total, count in rows}

    def importance(self) -> tf.Tensor:
        options = self.options
        start, end = options.importance_start, options.importance_end
        if not options.importance_weights:
            start = end = 0.0
        return schedules.linear(self.agent.env_steps, start, end, options.steps)

    def _store(self, rows: Trajectory) -> None:
        self.replay.add_batch(rows)
        self.episodes.observe(rows)
        self.agent.env_steps.assign_add(real_steps(rows))

    def _rounds(self, steps: tf.Tensor) -> tf.Tensor:
        periods = [training.period for training in self._trainings]
        return tf.maximum(steps - self.options.warmup_steps, 0) // periods

    def _recorded(self, train: Callable[[], dict[str, tf.Tensor]]) -> Callable[[], None]:
        def train_and_record() -> None:
            metrics = train()
            sums = tf.stack([metrics.get(name, 0.0) for name in self._names])
            counts = [float(name in metrics) for name in self._names]
            self.totals.assign_add(tf.cast(tf.stack([sums, counts]), tf.float64))

        return self.fuse(train_and_record) if self.agent.uses_xla else train_and_record

    def _train_values(self) -> dict[str, tf.Tensor]:
        experience, info = self._sample()
        prioritized = isinstance(self.replay, PrioritizedReplay)
        report = self._update(experience, info.weights if prioritized else None).extra
        if prioritized:
            self.replay.update_priorities(info.ids, report.priority)
        return report.metrics

    def _train_preference(self) -> dict[str, tf.Tensor]:
        return self._update_preference(self._sample()[0])

    def _sample(self) -> tuple[Trajectory, Any]:
        size, length = self.options.batch_size, self.options.window_length
        if isinstance(self.replay, UniformReplay):
            return self.replay.sample(size, length)
        return self.replay._get_next(size, length, True)  # the public one only adds a warning

    def _make_replay(self, num_envs: int) -> ReplayBuffer:
        options, spec = self.options, self.agent.collect_data_spec
        own: Any = options.replay
        if own is not None:
            if options.recency != 1:
                raise UsageError("recency cannot reach your own replay. Make the replay with it.")
            replay = own(spec, num_envs)
            if options.prioritized and not isinstance(replay, PrioritizedReplay):
                raise UsageError("With your own replay, prioritized needs a PrioritizedReplay.")
            return replay
        make: Any = UniformReplay
        if options.prioritized:
            make = functools.partial(
                PrioritizedReplay,
                exponent=options.priority_exponent,
                floor=options.priority_floor,
                importance=self.importance,
            )
        length, stack = options.window_length, options.frame_stack
        capacity = options.replay_capacity
        return make(spec, num_envs, capacity, length, stack, options.seed, options.recency)


def _repeat(function: Callable[[], None], count: tf.Tensor) -> None:
    def body(remaining: tf.Tensor) -> list[tf.Tensor]:
        function()
        return [remaining - 1]

    tf.while_loop(lambda remaining: remaining > 0, body, [count], parallel_iterations=1)
