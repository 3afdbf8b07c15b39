"""Checks and batches the copies' observations, and adds masks and frame stacks."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfvalue.environments.failures import Fault
from tfvalue.environments.spaces import action_spec, observation_spec
from tfvalue.errors import UsageError, suggestion
from tfvalue.options import EnvironmentOptions


def mask_name(options: EnvironmentOptions) -> str | None:
    """The key under which to look for an action mask."""
    return "action_mask" if options.action_mask is True else options.action_mask or None


def all_true(flags: np.ndarray | np.bool_) -> bool:
    # On a few values this takes a fifth of the time of `flags.all()`.
    return 0 not in flags.tobytes()


def batch_rewards(rewards: Sequence[Any], dtype: type) -> np.ndarray:
    batch: np.ndarray
    try:
        batch = np.array(rewards, dtype).reshape(len(rewards))
    except (TypeError, ValueError):
        batch = _scalars(rewards, dtype)
    if not all_true(np.isfinite(batch)):
        raise Fault(f"returned the reward {batch[~np.isfinite(batch)][0]}; rewards must be finite")
    return batch


def _scalars(rewards: Sequence[Any], dtype: type) -> np.ndarray:
    """Rewards computed from an action may come as arrays of one element, on some steps only."""
    try:
        return np.array([np.asarray(reward).item() for reward in rewards], dtype)
    except (TypeError, ValueError):
        raise Fault(f"returned the rewards {list(rewards)}; each must be one number") from None


class Leaf:
    """One array of a possibly nested observation."""

    def __init__(self, path: tuple, space: Any, count: int) -> None:
        spec = observation_spec(space)
        self.path = path
        self._name = "observation" + "".join(f"[{key!r}]" for key in path)
        self._shape = (count, *spec.shape)
        self._dtype = np.dtype(spec.dtype.as_numpy_dtype)
        is_label = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self._range = (spec.minimum, spec.maximum) if is_label else None

    def gather(self, values: Sequence[Any]) -> np.ndarray:
        """A new array, so an environment may go on to overwrite its own."""
        try:
            for key in self.path:
                values = [value[key] for value in values]
        except (LookupError, TypeError):
            raise Fault(f"returned no {self._name}, which its space declares") from None
        try:
            batch = np.array(values)
        except ValueError:
            raise self._wrong_shape(values) from None
        if batch.shape != self._shape:
            raise self._wrong_shape(values)
        kind = batch.dtype.kind
        if kind not in "fiub":
            raise Fault(f"returned an {self._name} that is not made of numbers")
        if kind == "f" and not all_true(np.isfinite(batch)):
            raise Fault(f"returned NaN or infinity in its {self._name}")
        if self._range and not all_true((batch >= self._range[0]) & (batch <= self._range[1])):
            low, high = self._range
            stray = batch[(batch < low) | (batch > high)][0]
            raise Fault(f"returned {stray} in its {self._name}, whose space is {low} to {high}")
        return batch if batch.dtype is self._dtype else batch.astype(self._dtype)

    def _wrong_shape(self, values: Sequence[Any]) -> Fault:
        declared = self._shape[1:]
        found = next(filter(declared.__ne__, (np.array(v, object).shape for v in values)), "ragged")
        return Fault(f"returned an {self._name} of shape {found}, but its space says {declared}")


def _parts(space: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """A space's arrays, in the order of `tf.nest.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = sorted(space.keys()) if isinstance(space, spaces.Dict) else range(len(space))
        for key in keys:
            yield from _parts(space[key], (*path, key))
    else:
        yield path, space


class Observer:
    """Makes what the agent sees from what `count` copies return.

    `info` is that of a first reset, which shows whether masks come that way.
    """

    def __init__(
        self, space: Any, action_space: Any, options: EnvironmentOptions, info: Mapping, count: int
    ) -> None:
        self._is_dict = isinstance(space, spaces.Dict)
        keys = list(space.keys()) if self._is_dict else []
        self.mask_key = _find_mask(options, action_space, [*keys, *info])
        self.mask_from_info = self.mask_key is not None and self.mask_key not in keys
        if self.mask_key is not None:
            shape = np.shape(info[self.mask_key]) if self.mask_from_info else None
            self._actions = _count_actions(action_space)
            found = (math.prod(shape),) if shape is not None else space[self.mask_key].shape
            if found != (self._actions,):
                raise UsageError(
                    f"The mask {self.mask_key!r} has shape {found}, but there are "
                    f"{self._actions} actions; give one flag for each, or set action_mask=false."
                )
        if self.mask_key and self.mask_from_info:
            parts = space.spaces if self._is_dict else {"observation": space}
            space = spaces.Dict({**parts, self.mask_key: spaces.MultiBinary(self._actions)})
        self._leaves = [Leaf(path, part, count) for path, part in _parts(space)]
        if self.mask_key is not None:
            self._mask_index = [leaf.path for leaf in self._leaves].index((self.mask_key,))

        self._depth = options.frame_stack
        if self._depth > 1:
            space = _stacked(space, self._depth)
            self._stack = np.zeros((count, *space.shape), space.dtype)
        self.spec = observation_spec(space)

    def observe(
        self,
        observations: Sequence[Any],
        infos: Sequence[Mapping],
        first: Collection[int],
        last: Collection[int],
    ) -> list[np.ndarray]:
        """The flat batch. `first` and `last` are the copies whose episodes begin and end here."""
        if self.mask_from_info:
            observations = [
                self._with_mask(observations[copy], info, copy in last)
                for copy, info in enumerate(infos)
            ]
        arrays = [leaf.gather(observations) for leaf in self._leaves]
        if self.mask_key is not None:
            can_act = arrays[self._mask_index].any(axis=1)
            if not all_true(can_act) and not set(np.flatnonzero(~can_act)) <= set(last):
                raise Fault("gave a mask with no legal action; end the episode there instead")
        if self._depth > 1:
            frames = arrays[0]
            self._stack = np.concatenate([self._stack[:, 1:], frames[:, None]], axis=1)
            for copy in first:
                self._stack[copy] = frames[copy]
            return [self._stack]
        return arrays

    def nest(self, arrays: Sequence[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.spec, arrays) if self._leaves[0].path else arrays[0]

    def _with_mask(self, observation: Any, info: Mapping, is_last: bool) -> dict:
        mask = info.get(self.mask_key)
        if mask is None and not is_last:
            raise Fault(f"left {self.mask_key!r} out of its info; give it at every step")
        legal = np.ones(self._actions, bool) if mask is None else np.asarray(mask, bool).ravel()
        parts = observation if self._is_dict else {"observation": observation}
        return {**parts, self.mask_key: legal}


def _find_mask(options: EnvironmentOptions, action_space: Any, keys: list) -> str | None:
    name, named = mask_name(options), isinstance(options.action_mask, str)
    if isinstance(action_space, spaces.Box):
        if named:
            raise UsageError("Continuous actions cannot be masked; leave action_mask unset.")
        return None
    if named and name not in keys:
        raise UsageError(
            f"action_mask={name!r} is a key of neither the observation nor reset's info."
            + suggestion(str(name), map(str, keys))
        )
    return name if name in keys else None


def _count_actions(space: Any) -> int:
    spec = action_spec(space)
    return math.prod(np.full(spec.shape, spec.maximum - spec.minimum + 1).ravel().tolist())


def _stacked(space: Any, depth: int) -> spaces.Box:
    if not isinstance(space, spaces.Box):
        raise UsageError(
            "frame_stack needs a single Box observation with no action mask; "
            "use recurrent=true to give the agent a memory."
        )
    low, high = np.stack([space.low] * depth), np.stack([space.high] * depth)
    return spaces.Box(low, high, dtype=low.dtype.type)
