"""Copies of an environment that advance together."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfvalue.environments.failures import Fault

# Gymnasium's (observation, reward, terminated, truncated, info).
type Result = tuple[Any, Any, Any, Any, Mapping]
# The copies to reset, each with its seed.
type Resets = Mapping[int, int | None]
# The info key for a discount that the two flags cannot express.
DISCOUNT = "tfvalue_discount"


def info_keys(mask_key: str | None) -> tuple[str | None, ...]:
    """All that is ever read from an info."""
    return mask_key, "lives", DISCOUNT


class Copies(abc.ABC):
    count: int
    # Whether one copy can be reset and seeded at will while the others go on.
    independent = True
    # What `close` closes. Objects that the user made are not ours to close.
    owned: Sequence[Any] = ()

    @abc.abstractmethod
    def advance(self, actions: np.ndarray, resets: Resets, idle: Collection[int]) -> list[Result]:
        """Resets the copies in `resets`, and steps all others that are not `idle`.

        An idle copy's result means nothing, and it must be reset before it steps again.
        """

    def close(self) -> None:
        for env in self.owned:
            env.close()
        self.owned = ()


class SerialCopies(Copies):
    """Gymnasium environments, stepped one after another."""

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs, self.count = envs, len(envs)
        self._steps = list(enumerate(env.step for env in envs))

    def advance(self, actions: np.ndarray, resets: Resets, idle: Collection[int]) -> list[Result]:
        if not resets and not idle:
            return [step(actions[copy]) for copy, step in self._steps]
        results = {
            copy: first_result(self.envs[copy].reset(seed=resets[copy]))
            if copy in resets
            else step(actions[copy])
            for copy, step in self._steps
            if copy not in idle
        }
        return fill_idle(results, self.count)


class ParallelCopies(Copies):
    """Environments in threads or processes, which all start before any is waited for.

    Each has `send_reset(seed)`, `send_step(action)` and `receive()`. That gives the reply to the
    latest request, even if a failure left earlier replies unread.
    """

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs, self.count = envs, len(envs)

    def advance(self, actions: np.ndarray, resets: Resets, idle: Collection[int]) -> list[Result]:
        busy = {copy: env for copy, env in enumerate(self.envs) if copy not in idle}
        for copy, env in busy.items():
            if copy in resets:
                env.send_reset(resets[copy])
            else:
                env.send_step(actions[copy])
        results = {
            copy: first_result(env.receive()) if copy in resets else env.receive()
            for copy, env in busy.items()
        }
        return fill_idle(results, self.count)


def first_result(reply: Any) -> Result:
    if not (isinstance(reply, tuple | list) and len(reply) == 2 and isinstance(reply[1], dict)):
        raise Fault("returned no info from reset(), as the old Gym did; return (observation, info)")
    return reply[0], 0.0, False, False, reply[1]


def fill_idle(results: Mapping[int, Result], count: int) -> list[Result]:
    """Idle copies repeat a busy one's result, which keeps the batch whole and valid."""
    stand_in = next(iter(results.values()))
    return [results.get(copy, stand_in) for copy in range(count)]
