"""TF-Agents environments behind Gymnasium's interfaces."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector.utils import batch_space

from tfvalue.environments.copies import DISCOUNT
from tfvalue.environments.spaces import space_of
from tfvalue.tfagents import StepType, TFEnvironment, TimeStep, tensor_spec


class SingleAdapter(gymnasium.Env):
    """An unbatched PyEnvironment."""

    def __init__(self, env: Any) -> None:
        self.env, self.render_mode = env, "rgb_array"
        self.observation_space = space_of(env.observation_spec())
        self.action_space = space_of(env.action_spec(), actions=True)
        self._action_dtype = _action_dtype(env)

    @classmethod
    def around(cls, make: Callable[[], Any]) -> "SingleAdapter":
        return cls(make())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        _seed(self.env, seed)
        return self.env.reset().observation, {}

    def step(self, action: Any) -> tuple:
        return _result(self.env.step(np.asarray(action, self._action_dtype)))

    def render(self) -> Any:
        return self.env.render("rgb_array")

    def close(self) -> None:
        self.env.close()


class BatchAdapter(gymnasium.vector.VectorEnv):
    """A batched PyEnvironment or a TFEnvironment. Both reset on the step after the last."""

    def __init__(self, env: Any) -> None:
        self.env, self.num_envs = env, int(env.batch_size)
        self.single_observation_space = space_of(env.observation_spec())
        self.single_action_space = space_of(env.action_spec(), actions=True)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._action_dtype = _action_dtype(env)
        self._step = tf.function(env.step) if isinstance(env, TFEnvironment) else env.step

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple:
        _seed(self.env, seed)
        return tf.nest.map_structure(np.asarray, self.env.reset().observation), {}

    def step(self, actions: Any) -> tuple:
        time_step = self._step(np.asarray(actions, self._action_dtype))
        return _result(tf.nest.map_structure(np.asarray, time_step))


def held_state(holder: Any, seen: set[int] | None = None) -> list[Any]:
    """The variables and random generators of a TFEnvironment, in a repeatable order."""
    seen = set() if seen is None else seen
    if id(holder) in seen:
        return []
    seen.add(id(holder))
    if isinstance(holder, tf.Variable | tf.random.Generator):
        return [holder]
    if isinstance(holder, TFEnvironment | tf.Module):
        holder = vars(holder)
    if isinstance(holder, Mapping):
        holder = holder.values()
    elif not isinstance(holder, list | tuple):
        return []
    return [found for part in holder for found in held_state(part, seen)]


def _seed(env: Any, seed: int | None) -> None:
    if seed is None:
        return
    if isinstance(env, TFEnvironment):
        generators = [each for each in held_state(env) if isinstance(each, tf.random.Generator)]
        for number, generator in enumerate(generators):
            generator.reset_from_seed(seed + (number << 64))
    else:
        with contextlib.suppress(NotImplementedError):
            env.seed(seed)


def _action_dtype(env: Any) -> Any:
    return tf.nest.flatten(tensor_spec.from_spec(env.action_spec()))[0].dtype.as_numpy_dtype


def _result(time_step: TimeStep) -> tuple:
    last, discount = time_step.step_type == StepType.LAST, time_step.discount
    flags = last & (discount == 0), last & (discount != 0)
    return time_step.observation, time_step.reward, *flags, {DISCOUNT: discount}
