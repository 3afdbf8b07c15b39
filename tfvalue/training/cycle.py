"""What follows each environment step inside the compiled loop: store, then update as is due."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfvalue import schedules
from tfvalue.agents import ValueAgent
from tfvalue.errors import UsageError
from tfvalue.replay import PrioritizedReplay, UniformReplay
from tfvalue.tfagents import ReplayBuffer, Trajectory
from tfvalue.training.episodes import RecentEpisodes

VALUE_METRICS = ("loss", "q")
PREFERENCE_METRICS = ("preference_loss", "entropy", "temperature")


class Cycle:
    def __init__(self, agent: ValueAgent, num_envs: int) -> None:
        self.agent, self.options = agent, agent.options
        self.replay = self._make_replay(num_envs)
        self.episodes = RecentEpisodes(num_envs)
        self._names = VALUE_METRICS + PREFERENCE_METRICS * self.options.preference
        # For each metric, its sum and count since the last log row.
        self.totals = tf.Variable(tf.zeros([2, len(self._names)], tf.float64), trainable=False)
        self._update = agent.compile(agent.learner.update)
        self._update_preference = agent.compile(agent.learner.update_preference)

    def state(self) -> dict[str, tf.Variable]:
        episodes = self.episodes
        return {
            "totals": self.totals,
            "open_episodes": episodes.open,
            "recent_episodes": episodes.recent,
            "episode_count": episodes.count,
        }

    def __call__(self, rows: Trajectory) -> tf.Tensor:
        """Returns whether the losses are still finite."""
        options = self.options
        self.replay.add_batch(rows)
        self.episodes.observe(rows)
        taken = tf.math.count_nonzero(~rows.is_boundary())
        steps = self.agent.env_steps.assign_add(taken)
        # One row more than a window, in case the first is a boundary.
        ready = self.replay.num_frames() > options.window_length * rows.reward.shape[0]

        def rounds(every: int) -> tf.Tensor:
            so_far = (
                tf.maximum([steps - taken, steps] - tf.constant(options.warmup_steps, tf.int64), 0)
                // every
            )
            return tf.where(ready, so_far[1] - so_far[0], 0)

        self._repeat(rounds(options.train_every) * options.updates_per_train, self._train_values)
        if options.preference and not options.preference_joint:
            self._repeat(rounds(options.preference_every), self._train_preference)
        return self.is_finite()

    def is_finite(self) -> tf.Tensor:
        return tf.reduce_all(tf.math.is_finite(self.totals))

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call."""
        sums, counts = self.totals.numpy().tolist()
        self.totals.assign(tf.zeros_like(self.totals))
        rows = zip(self._names, sums, counts, strict=True)
        return {name: total / count if count else math.nan for name, total, count in rows}

    def importance(self) -> tf.Tensor:
        options = self.options
        start, end = options.importance_start, options.importance_end
        if not options.importance_weights:
            start = end = 0.0
        return schedules.linear(self.agent.env_steps, start, end, options.steps)

    def _repeat(self, count: tf.Tensor, train: Callable[[], dict[str, tf.Tensor]]) -> None:
        def body(remaining: tf.Tensor) -> list[tf.Tensor]:
            metrics = train()
            sums = tf.stack([metrics.get(name, 0.0) for name in self._names])
            counts = [float(name in metrics) for name in self._names]
            self.totals.assign_add(tf.cast(tf.stack([sums, counts]), tf.float64))
            return [remaining - 1]

        tf.while_loop(lambda remaining: remaining > 0, body, [count], parallel_iterations=1)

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
        return make(spec, num_envs, options.replay_capacity, length, stack, options.seed)
