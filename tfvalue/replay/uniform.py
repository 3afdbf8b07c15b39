"""A TF-Agents ReplayBuffer that XLA can compile."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfvalue.compiling import HOST, compiled
from tfvalue.errors import UsageError
from tfvalue.randomness import Draws, Generator
from tfvalue.replay.storage import Storage
from tfvalue.tfagents import ReplayBuffer, StepType, Trajectory


class SampleInfo(NamedTuple):
    ids: tf.Tensor  # [B], of each window's first row; never reused
    probabilities: tf.Tensor
    weights: tf.Tensor  # importance weights, to pass to `agent.train`


class UniformReplay(ReplayBuffer):
    """Draws windows of `num_steps` rows, none of which starts on an episode's boundary row.

    Args:
        data_spec: A Trajectory of specs, such as `agent.collect_data_spec`.
        batch_size: The number of environments.
        capacity: Rows kept, summed over the environments.
        num_steps: The longest window that will be drawn: `agent.train_sequence_length`.
        frame_stack: If above 1, observations are stacks of that many frames, oldest first, that
            repeat an episode's first frame. Each frame is then stored once.
        recency: How many times as often the newest window is drawn as the oldest. The chance
            grows exponentially between them.
    """

    def __init__(
        self,
        data_spec: Trajectory,
        batch_size: int,
        capacity: int,
        num_steps: int = 2,
        frame_stack: int = 1,
        seed: int = 0,
        recency: float = 1.0,
    ) -> None:
        super().__init__(data_spec, capacity, stateful_dataset=True)
        self.batch_size, self.num_steps, self.frame_stack = batch_size, num_steps, frame_stack
        self.length, self.recency = capacity // batch_size, recency
        if not 1 <= recency < math.inf:
            raise UsageError(f"recency must be a number from 1 up; got {recency}.")
        # One row more than a window, in case the first is a boundary.
        needed = (num_steps + frame_stack) * batch_size
        if capacity < needed:
            raise UsageError(
                f"replay_capacity is {capacity:,}, too small for one window from each "
                f"environment. Raise it to {needed:,} or more."
            )
        specs = tf.nest.flatten(data_spec)
        if frame_stack > 1:
            stack = data_spec.observation
            frame = tf.TensorSpec(stack.shape[1:], stack.dtype)
            specs = tf.nest.flatten(data_spec._replace(observation=frame))
        with tf.device(HOST):
            self.storage = Storage(specs, self.length, batch_size)
            self.time = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.random = Generator(seed, "replay")
            self._build_index()
        self._compiled_add = compiled(self._add)
        self._compiled_sample = compiled(self._sample)
        self._compiled_spread = compiled(self._spread)

    def sample(
        self, batch_size: int, num_steps: int | None = None
    ) -> tuple[Trajectory, SampleInfo]:
        """Windows [batch_size, num_steps]. Meaningful only when `can_sample()`."""
        if (num_steps or 0) > self.num_steps:
            raise UsageError(
                f"To draw windows of {num_steps}, make the replay with that num_steps."
            )
        with tf.device(HOST):
            return self._compiled_sample(batch_size, num_steps or self.num_steps)

    def spread(self, count: int) -> Trajectory:
        """Rows [count, 1] from oldest to newest, without disturbing the random draws."""
        with tf.device(HOST):
            return self._compiled_spread(count)

    def can_sample(self) -> tf.Tensor:
        first, end = self._start_range()
        return end > first

    def state(self) -> dict[str, tf.Variable]:
        """Every variable but the rows themselves, by name."""
        return {"time": self.time, "random": self.random.counter, **self._index_state()}

    # The index: which rows may start a window, and how they are drawn.

    def _build_index(self) -> None:
        # The ids of the rows that are no boundary, in order, and how many came before each time.
        # The last entry of `starts` takes the writes for boundary rows.
        self.starts = tf.Variable(tf.zeros([self.length * self.batch_size + 1], tf.int64), False)
        self.starts_before = tf.Variable(tf.zeros([self.length + 1], tf.int64), False)
        # Kept apart, because XLA copies a whole table that is read just before it is written.
        self.start_count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def _index_state(self) -> dict[str, tf.Variable]:
        return {
            "starts": self.starts,
            "starts_before": self.starts_before,
            "count": self.start_count,
        }

    def _index(self, time: tf.Tensor, rows: Trajectory) -> None:
        is_start = rows.step_type != StepType.LAST
        counts = tf.cast(is_start, tf.int64)
        total = self.start_count.assign_add(tf.reduce_sum(counts))
        before = total - tf.reduce_sum(counts)
        spare = self.starts.shape[0] - 1
        places = tf.where(is_start, (before + tf.cumsum(counts, exclusive=True)) % spare, spare)
        self.starts.scatter_nd_update(places[:, None], self._ids(time))
        self.starts_before.scatter_nd_update([[(time + 1) % (self.length + 1)]], [total])

    def _draw(self, count: int, draws: Draws) -> SampleInfo:
        first, end = self._start_range()
        total = tf.cast(end - first, tf.float64)
        places, chances = _places(draws.uniform([count], tf.float64), total, self.recency)
        ids = tf.gather(self.starts, (first + places) % (self.starts.shape[0] - 1))
        return SampleInfo(ids, tf.cast(chances, tf.float32), tf.ones([count]))

    def _start_range(self) -> tuple[tf.Tensor, tf.Tensor]:
        end = tf.maximum(self.time - self.num_steps + 1, 0)
        return self._starts_before(self._oldest_start()), self._starts_before(end)

    def _starts_before(self, time: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.starts_before, time % (self.length + 1))

    # The rows.

    def _ids(self, time: tf.Tensor) -> tf.Tensor:
        return time * self.batch_size + tf.range(self.batch_size, dtype=tf.int64)

    def _oldest_start(self) -> tf.Tensor:
        """The first time whose row, and every frame of whose stack, is still there."""
        overwritten = self.time - self.length
        return tf.where(overwritten > 0, overwritten + self.frame_stack - 1, 0)

    def _add(self, rows: Trajectory) -> None:
        time = self.time.assign_add(1) - 1
        if self.frame_stack > 1:
            rows = rows._replace(observation=rows.observation[:, -1])
        self.storage.write(time, tf.nest.flatten(rows))
        self._index(time, rows)

    def _sample(self, count: int, num_steps: int) -> tuple[Trajectory, SampleInfo]:
        info = self._draw(count, self.random.next())
        times = info.ids[:, None] // self.batch_size + tf.range(num_steps, dtype=tf.int64)
        return self._rows(times, info.ids[:, None] % self.batch_size), info

    def _spread(self, count: int) -> Trajectory:
        places = tf.range(count, dtype=tf.int64)[:, None]
        oldest = self._oldest_start()
        return self._rows(oldest + places * (self.time - oldest) // count, places % self.batch_size)

    def _rows(self, times: tf.Tensor, lanes: tf.Tensor) -> Trajectory:
        """The rows at `times` [B, T] of the environments `lanes` [B, 1]."""
        rows = self._read(times, lanes)
        if self.frame_stack == 1:
            return rows
        frame_times = [times]
        for _ in range(self.frame_stack - 1):
            is_first = self._read(frame_times[0], lanes).step_type == StepType.FIRST
            frame_times.insert(0, tf.maximum(frame_times[0] - tf.cast(~is_first, tf.int64), 0))
        frames = self._read(tf.stack(frame_times, axis=2), lanes[:, :, None]).observation
        return rows._replace(observation=frames)

    def _read(self, times: tf.Tensor, lanes: tf.Tensor) -> Trajectory:
        return tf.nest.pack_sequence_as(self.data_spec, self.storage.read(times, lanes))

    # TF-Agents' interface.

    def _num_frames(self) -> tf.Tensor:
        return tf.minimum(self.time, self.length) * self.batch_size

    def _add_batch(self, items: Trajectory) -> None:
        with tf.device(HOST):
            self._compiled_add(items)

    def _get_next(
        self, sample_batch_size: int | None, num_steps: int | None, time_stacked: bool = True
    ) -> tuple[Any, SampleInfo]:
        tf.debugging.Assert(self.can_sample(), ["The replay holds no whole window yet."])
        rows, info = self.sample(sample_batch_size or 1, num_steps or 1)
        steps = [_pick(rows, (slice(None), step)) for step in range(num_steps or 1)]
        picked = steps[0] if num_steps is None else rows if time_stacked else tuple(steps)
        return _pick((picked, info), 0) if sample_batch_size is None else (picked, info)

    def _as_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: int | None,
    ) -> tf.data.Dataset:
        if sequence_preprocess_fn is not None:
            raise UsageError(
                "This replay takes no sequence_preprocess_fn. Map the dataset instead."
            )
        # Never in parallel, whatever was asked: draws would lose their seeded order.
        return tf.data.Dataset.counter().map(lambda _: self._get_next(sample_batch_size, num_steps))

    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: int | None,
    ) -> tf.data.Dataset:
        def lane_by_lane(lane: Trajectory) -> tf.data.Dataset:
            rows = tf.data.Dataset.from_tensor_slices(lane)
            return rows.batch(num_steps, drop_remainder=True) if num_steps else rows

        dataset = tf.data.Dataset.from_tensor_slices(self._gather_all()).flat_map(lane_by_lane)
        return dataset.batch(sample_batch_size) if sample_batch_size else dataset

    def _gather_all(self) -> Trajectory:
        times = tf.range(self._oldest_start(), self.time)
        lanes = tf.range(self.batch_size, dtype=tf.int64)[:, None]
        return self._rows(times + tf.zeros_like(lanes), lanes)

    def _clear(self) -> None:
        for variable in (self.time, *self._index_state().values()):
            variable.assign(tf.zeros_like(variable))


def _places(uniform: tf.Tensor, total: tf.Tensor, ratio: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Places below `total`, and their chances, which grow as ratio ** (place / total)."""
    if ratio == 1:
        return tf.cast(uniform * total, tf.int64), tf.ones_like(uniform) / total
    rate = math.log(ratio) / total
    places = tf.minimum(tf.floor(tf.math.log1p(uniform * (ratio - 1)) / rate), total - 1)
    return tf.cast(places, tf.int64), tf.exp(rate * places) * tf.math.expm1(rate) / (ratio - 1)


def _pick(nest: Any, index: Any) -> Any:
    return tf.nest.map_structure(lambda array: array[index], nest)
