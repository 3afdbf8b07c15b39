"""The NumPy side of training's environment: time steps, seeds, and exact resume."""

import contextlib
import math
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfvalue.environments import spaces
from tfvalue.environments.copies import DISCOUNT, Copies, Resets, Result
from tfvalue.environments.failures import explain
from tfvalue.environments.observations import Observer, batch_rewards
from tfvalue.errors import UsageError
from tfvalue.options import EnvironmentOptions

FIRST, MID, LAST = range(3)
# An episode that outgrows either limit is truncated on resuming, instead of replayed.
MOST_LOGGED_TICKS = 100_000
MOST_LOGGED_BYTES = 2**26
TICKS_PER_TRIM = 1_024
# As the tick at which a copy was seeded: it cannot be replayed, and its next reset is seeded.
NEVER = -(2**62)


class Batch:
    """Steps copies as TF-Agents does. A tick is one step or reset of the whole batch.

    `current` is the flat time step: step types, rewards, discounts, then the observation's arrays.
    Those arrays are never written to again, because TensorFlow may share their memory.

    A copy's state is its last seed and the actions since, so `restore` plays those again.
    """

    def __init__(
        self,
        copies: Copies,
        observation_space: Any,
        action_space: Any,
        options: EnvironmentOptions,
        seed: int,
        steps_per_seed: int,
    ) -> None:
        if options.max_episode_steps and not copies.independent:
            raise UsageError(
                "max_episode_steps cannot reset single copies of this batched environment; "
                "give the copies a time limit of their own."
            )
        self.copies, self.steps = copies, 0
        self._all = range(copies.count)
        self._seed, self._steps_per_seed = seed, steps_per_seed
        self._limit = options.max_episode_steps or math.inf
        self._life_loss = options.life_loss
        self.action_spec = spaces.action_spec(action_space)
        self._convert = spaces.action_converter(action_space)
        shape, dtype = self.action_spec.shape, self.action_spec.dtype.as_numpy_dtype
        self.no_actions = np.zeros((copies.count, *shape), dtype)
        self._all_mid = np.full(copies.count, MID, np.int32)
        self._undiscounted = np.ones(copies.count, np.float32)

        self._tick = 0
        self._log: list[bytes] = []
        self._log_limit = min(MOST_LOGGED_TICKS, MOST_LOGGED_BYTES // self.no_actions.nbytes)
        self._seeded_at = [NEVER] * copies.count
        self._deadlines = [math.inf] * copies.count
        self._next_deadline = math.inf
        self._lives = [0] * copies.count
        self._ended = list(self._all)
        self.current: list[np.ndarray] = []

        try:
            resets = self._next_resets()
            results = copies.advance(self._convert(self.no_actions), resets, ())
            info = results[0][4]
            if self._life_loss and "lives" not in info:
                raise UsageError("life_loss needs info['lives'], as Atari gives; turn it off.")
            self.observer = Observer(observation_space, action_space, options, info, copies.count)
            self._absorb(results, resets)
        except UsageError:
            raise
        except Exception as error:
            raise explain(error, "on its first reset") from error

    def step(self, actions: np.ndarray) -> list[np.ndarray]:
        self._tick += 1
        self._log.append(actions.tobytes())
        if not self._tick % TICKS_PER_TRIM:
            self._trim_log()
        try:
            resets = self._next_resets() if self._ended else {}
            self._absorb(self.copies.advance(self._convert(actions), resets, ()), resets)
        except BaseException as error:
            self._truncate(self._all)
            if isinstance(error, Exception):
                raise explain(error, f"at step {self.steps + 1:,}") from error
            raise
        self.steps += self.copies.count - len(resets)
        return self.current

    def reset(self) -> list[np.ndarray]:
        """Starts new episodes, unless all have only just started."""
        if (self.current[0] == FIRST).all():
            return self.current
        self._truncate(self._all)
        return self.step(self.no_actions)

    def state(self) -> dict[str, np.ndarray]:
        self._trim_log()
        actions = np.frombuffer(b"".join(self._log), self.no_actions.dtype)
        return {
            "counters": np.array([self._seed, self._tick, self.steps], np.int64),
            "seeded_at": np.array(self._seeded_at, np.int64),
            "actions": actions.reshape(-1, *self.no_actions.shape),
            **{f"time_step_{index}": array for index, array in enumerate(self.current)},
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        saved = [np.array(state.get(f"time_step_{index}")) for index in range(len(self.current))]
        if [array.shape for array in saved] != [array.shape for array in self.current]:
            raise UsageError(
                "The saved environment had other observations or another number of copies; "
                "pass the one that the run was trained on."
            )
        self._seed, tick, self.steps = state["counters"].tolist()
        self._seeded_at = state["seeded_at"].tolist()
        actions = np.asarray(state["actions"], self.no_actions.dtype)
        reproduced = []
        # Other actions were legal in the episode that was saved, so a copy that strays may raise.
        with contextlib.suppress(Exception):
            reproduced = [
                copy
                for copy in self._replay(actions, tick)
                if all(
                    np.array_equal(a[copy], b[copy])
                    for a, b in zip(saved, self.current, strict=True)
                )
            ]
        self.current, self._tick = saved, tick
        self._log = [row.tobytes() for row in actions]
        self._truncate([copy for copy in self._all if copy not in reproduced])

    def _replay(self, actions: np.ndarray, end: int) -> list[int]:
        """Plays each copy from its seed up to the tick `end`. Returns those that it could play."""
        starts = {c: tick for c, tick in enumerate(self._seeded_at) if tick >= end - len(actions)}
        if not starts or not self.copies.independent:
            return []
        idle = set(self._all)
        for tick in range(min(starts.values()), end + 1):
            self._tick = tick
            resets: dict[int, int | None] = {c: None for c in self._ended if c not in idle}
            resets |= {copy: self._seed_for(copy) for copy in starts if starts[copy] == tick}
            idle -= resets.keys()
            row = actions[tick - end - 1] if end - tick < len(actions) else self.no_actions
            self._absorb(self.copies.advance(self._convert(row), resets, idle), resets, idle)
        return list(starts)

    def _seed_for(self, copy: int) -> int:
        return zlib.crc32(b"%d %d %d" % (self._seed, copy, self._tick)) >> 1

    def _next_resets(self) -> Resets:
        resets: dict[int, int | None] = dict.fromkeys(self._ended)
        for copy in resets:
            if self._tick - self._seeded_at[copy] >= self._steps_per_seed:
                self._seeded_at[copy] = self._tick
                resets[copy] = self._seed_for(copy)
        return resets

    def _absorb(self, results: list[Result], resets: Resets, idle: Collection[int] = ()) -> None:
        """Makes the copies' results the current time step."""
        observations, rewards, terminated, truncated, infos = zip(*results, strict=False)
        step_types, discounts = self._all_mid.copy(), self._undiscounted.copy()
        if resets:
            for copy in resets:
                step_types[copy] = FIRST
                self._deadlines[copy] = self._tick + self._limit
            self._next_deadline = min(self._deadlines)
        ended = []
        if any(terminated) or any(truncated) or self._tick >= self._next_deadline:
            for copy in self._all:
                if terminated[copy] or truncated[copy] or self._tick >= self._deadlines[copy]:
                    ended.append(copy)
                    step_types[copy] = LAST
                    discounts[copy] = not terminated[copy]
        if self._life_loss or any(infos):
            for copy, info in enumerate(infos):
                if DISCOUNT in info and copy not in resets:
                    discounts[copy] = info[DISCOUNT]
                if self._life_loss and "lives" in info:
                    if info["lives"] < self._lives[copy] and copy not in resets:
                        discounts[copy] = 0
                    self._lives[copy] = info["lives"]
        arrays = self.observer.observe(observations, infos, resets, [*ended, *idle])
        self.current = [step_types, batch_rewards(rewards, np.float32), discounts, *arrays]
        self._ended = ended

    def _truncate(self, copies: Collection[int]) -> None:
        """Ends these copies' open episodes where they stand."""
        step_types, rewards, discounts, *arrays = self.current
        step_types, discounts = step_types.copy(), discounts.copy()
        for copy in copies:
            self._seeded_at[copy] = NEVER
            if step_types[copy] != LAST:
                step_types[copy], discounts[copy] = LAST, 1
        self.current = [step_types, rewards, discounts, *arrays]
        self._ended = np.flatnonzero(step_types == LAST).tolist()

    def _trim_log(self) -> None:
        ages = [self._tick - tick for tick in self._seeded_at]
        needed = max((age for age in ages if age <= self._log_limit), default=0)
        del self._log[: max(0, len(self._log) - needed)]
