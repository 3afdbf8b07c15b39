"""The greedy network behind a NumPy interface, for `act`, evaluation and recording."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue import spaces
from tfvalue.agents import ValueAgent
from tfvalue.compiling import compiled
from tfvalue.errors import UsageError


class Actor:
    def __init__(self, agent: ValueAgent) -> None:
        self._agent, self._network = agent, agent.network
        self._spec = self._network.observation_spec
        self._leaves = tf.nest.flatten(self._spec)
        self._compiled: dict[tuple, Callable] = {}

    def initial_state(self, batch_size: int) -> tuple[np.ndarray, ...]:
        specs = self._network.state_spec
        return tuple(np.zeros([batch_size, *spec.shape], np.float32) for spec in specs)

    def __call__(self, observation: Any, state: Any) -> tuple[np.ndarray, Any]:
        action, *next_state = self._run(self._act, observation, state)
        return action, tuple(next_state)

    def q_values(self, observation: Any, state: Any) -> np.ndarray:
        if self._network.actions.continuous:
            raise UsageError("q_values needs discrete actions, and these are continuous.")
        return self._run(self._q_values, observation, state)[0]

    def quantiles(self, observation: Any, state: Any, taus: Any) -> np.ndarray:
        levels = np.atleast_1d(np.asarray(taus, np.float32))
        if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise UsageError(f"taus must be a list of numbers from 0 to 1; got {taus}.")
        return self._run(self._quantiles, observation, state, levels)[0]

    def preferences(self, observation: Any, state: Any) -> np.ndarray:
        if self._network.preference is None:
            raise UsageError("This agent learns no preference. Try pg-dqn, or preference=True.")
        return self._run(self._preferences, observation, state)[0]

    def batch_of_one(self, observation: Any, action_mask: Any = None) -> Any:
        """Checks one observation as the environment gave it, and adds the batch axis."""
        key = self._network.mask_key
        if key is None and action_mask is not None:
            raise UsageError("This agent was not trained with action masks.")
        if key is not None and not (isinstance(observation, dict) and key in observation):
            observation = (
                observation if isinstance(observation, dict) else {"observation": observation}
            )
            observation = {**observation, key: np.ones(self._spec[key].shape)}
        if action_mask is not None:
            observation = {**observation, key: action_mask}
        return _batch_of_one(observation, self._spec)

    def _act(self, observation: Any, state: Any) -> list[tf.Tensor]:
        decision = self._network.decide(observation, state)
        return [decision["action"], *decision["state"]]

    def _q_values(self, observation: Any, state: Any) -> list[tf.Tensor]:
        return [self._network.decide(observation, state)["q_values"]]

    def _quantiles(self, observation: Any, state: Any, taus: tf.Tensor) -> list[tf.Tensor]:
        return [self._network.quantiles(observation, taus, state)]

    def _preferences(self, observation: Any, state: Any) -> list[tf.Tensor]:
        features, _ = self._network.step(observation, state)
        mask = self._network.mask(observation)
        return [tf.nn.softmax(self._network.preference_logits(features, mask))]

    def _run(self, method: Callable, observation: Any, state: Any, *more: Any) -> list[np.ndarray]:
        leaves = (
            [observation] if isinstance(observation, np.ndarray) else tf.nest.flatten(observation)
        )
        tensors = [tf.constant(array) for array in (*leaves, *state, *more)]
        key = (method, len(leaves[0]), *map(len, more))
        if key not in self._compiled:
            self._compiled[key] = self._trace(method, len(state), tensors)
        return [tensor.numpy() for tensor in self._compiled[key](*tensors)]

    def _trace(self, method: Callable, state_size: int, tensors: list[tf.Tensor]) -> Callable:
        """A concrete function of flat tensors: calling one costs a third of a tf.function."""
        count = len(self._leaves)

        def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
            observation = tf.nest.pack_sequence_as(self._spec, tensors[:count])
            with tf.device(self._agent.device):
                state = tuple(tensors[count : count + state_size])
                return method(observation, state, *tensors[count + state_size :])

        xla = self._agent.allows_xla and "CPU:0" in self._agent.device
        return compiled(flat, xla).get_concrete_function(*tensors)


def _batch_of_one(observation: Any, spec: Any) -> Any:
    if isinstance(spec, dict):
        if not isinstance(observation, dict) or observation.keys() != spec.keys():
            raise UsageError(f"The observation must be a dict with the keys {', '.join(spec)}.")
        return {key: _batch_of_one(observation[key], part) for key, part in spec.items()}
    if isinstance(spec, tuple):
        if not isinstance(observation, tuple | list | np.ndarray) or len(observation) != len(spec):
            raise UsageError(f"The observation must be a tuple of {len(spec)}.")
        return tuple(map(_batch_of_one, observation, spec))
    try:
        array = np.asarray(observation, spec.dtype.as_numpy_dtype)
    except (TypeError, ValueError):
        raise UsageError(
            f"The observation must be numbers of shape {spec.shape}; `reset` returns two things."
        ) from None
    if array.shape != tuple(spec.shape):
        raise UsageError(f"The observation has shape {array.shape}; the agent takes {spec.shape}.")
    if spaces.is_categorical(spec):
        if (array < spec.minimum).any() or (array > spec.maximum).any():
            raise UsageError(
                f"The observation {array} is outside {spec.minimum} to {spec.maximum}."
            )
    elif not np.isfinite(array).all():
        raise UsageError("The observation holds NaN or infinity.")
    return array[None]
