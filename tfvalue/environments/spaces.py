"""Gymnasium spaces to TensorFlow specs and back, and actions in a space's own terms."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfvalue.errors import UsageError
from tfvalue.tfagents import BoundedTensorSpec, tensor_spec

# A TF-Agents spec does not say whether an integer is a label or a quantity. Past this many values
# it is taken for a quantity.
MOST_LABELS = 1_024


def observation_spec(space: Any) -> Any:
    match space:
        case spaces.Box():
            return _bounded(space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return _bounded((), np.int64, space.start, int(space.start) + int(space.n) - 1)
        case spaces.MultiDiscrete():
            last = space.start + (space.nvec - 1)
            return _bounded(space.shape, np.int64, space.start, last, name="categorical")
        case spaces.MultiBinary():
            return _bounded(space.shape, np.int8, 0, 1)
        case spaces.Dict() if space.spaces:
            return {key: observation_spec(part) for key, part in space.spaces.items()}
        case spaces.Tuple() if space.spaces:
            return tuple(observation_spec(part) for part in space.spaces)
    raise UsageError(
        f"{type(space).__name__} observations are not supported; wrap the environment to give "
        "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def action_spec(space: Any) -> BoundedTensorSpec:
    match space:
        case spaces.Box():
            with np.errstate(over="ignore"):
                return _bounded(space.shape, np.float32, space.low, space.high)
        case spaces.Discrete():
            return observation_spec(space)
        case spaces.MultiDiscrete():
            first = space.start.ravel()
            return _bounded(first.shape, np.int64, first, first + (space.nvec.ravel() - 1))
        case spaces.MultiBinary():
            return _bounded((int(np.prod(space.shape)),), np.int64, 0, 1)
    raise UsageError(
        f"{type(space).__name__} actions are not supported; wrap the environment to take "
        "Gymnasium's Discrete, MultiDiscrete, MultiBinary or Box."
    )


def _bounded(shape: Any, dtype: Any, low: Any, high: Any, name: str | None = None) -> Any:
    return BoundedTensorSpec(shape, dtype, np.asarray(low, dtype), np.asarray(high, dtype), name)


def action_converter(space: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from a batch of the spec's actions to a batch that `space` contains."""
    dtype, shape = space.dtype, (-1, *space.shape)
    if isinstance(space, spaces.Discrete):
        return lambda actions: actions.astype(dtype)
    if not isinstance(space, spaces.Box):
        return lambda actions: actions.astype(dtype).reshape(shape)
    low, high, whole = space.low, space.high, dtype.kind != "f"

    def convert(actions: np.ndarray) -> np.ndarray:
        # A bound rounded to float32 can lie outside a float64 space.
        inside = np.minimum(np.maximum(actions, low), high)
        return (np.rint(inside) if whole else inside).astype(dtype, copy=False)

    return convert


def space_of(spec: Any, *, actions: bool = False) -> spaces.Space:
    """The Gymnasium space for a nest of TF-Agents specs."""
    if isinstance(spec, Mapping):
        return spaces.Dict({key: space_of(part) for key, part in spec.items()})
    if isinstance(spec, list | tuple):
        return spaces.Tuple([space_of(part) for part in spec])
    spec = tensor_spec.from_spec(spec)
    shape, dtype = tuple(spec.shape), spec.dtype.as_numpy_dtype
    if spec.dtype == tf.bool:
        return spaces.MultiBinary(shape) if shape else spaces.Discrete(2)
    if not isinstance(spec, BoundedTensorSpec):
        least, most = (
            (spec.dtype.min, spec.dtype.max) if spec.dtype.is_integer else (-np.inf, np.inf)
        )
        return spaces.Box(least, most, shape, dtype)
    low, high = np.full(shape, spec.minimum), np.full(shape, spec.maximum)
    if spec.dtype.is_integer:
        if not shape and (actions or int(high) - int(low) < MOST_LABELS):
            return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
        if actions or spec.name == "categorical":
            return spaces.MultiDiscrete(high.astype(np.int64) - low + 1, start=low)
    return spaces.Box(low, high, shape, dtype)
