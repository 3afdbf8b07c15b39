"""What networks need to know of observation and action specs, and those specs as plain data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue.errors import UsageError
from tfvalue.recipes import Task
from tfvalue.tfagents import BoundedTensorSpec

MAX_ACTIONS = 4_096
MAX_CATEGORIES = 65_536
MIN_IMAGE_SIDE = 36  # the smallest input that the Nature convolutions take


def is_categorical(spec: tf.TensorSpec) -> bool:
    """Whether an observation holds labels (Discrete, MultiDiscrete) rather than amounts."""
    if not (spec.dtype.is_integer and isinstance(spec, BoundedTensorSpec)):
        return False
    labels = int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1
    return spec.name == "categorical" or (spec.shape.rank == 0 and labels <= MAX_CATEGORIES)


def flat_bounds(spec: BoundedTensorSpec) -> np.ndarray:
    """The minimum and the maximum of each entry, [2, entries]."""
    return np.stack(
        [np.broadcast_to(end, spec.shape).ravel() for end in (spec.minimum, spec.maximum)]
    )


def channel_axes(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes that are not a picture's height and width, or None if it is no picture."""
    if len(shape) == 2:
        return () if min(shape) >= MIN_IMAGE_SIDE else None
    if len(shape) == 3:
        square_first = shape[0] == shape[1]
        square_last = shape[1] == shape[2]
        first = square_last if square_first != square_last else shape[0] < shape[2]
        axes: tuple[int, ...] = (0,) if first else (2,)
    elif len(shape) == 4:  # a stack of frames
        axes = (0, *(axis + 1 for axis in channel_axes(shape[1:]) or (2,)))
    else:
        return None
    sides = [size for axis, size in enumerate(shape) if axis not in axes]
    return axes if min(sides) >= 3 else None


def kind_of(spec: tf.TensorSpec) -> str:
    """How one observation array is read: categorical, vector, board or pixels."""
    if is_categorical(spec):
        return "categorical"
    axes = channel_axes(tuple(spec.shape))
    if axes is None:
        return "vector"
    sides = [size for axis, size in enumerate(spec.shape) if axis not in axes]
    return "pixels" if min(sides) >= MIN_IMAGE_SIDE else "board"


def mask_key(observation_spec: Any, action_mask: bool | str) -> str | None:
    """The key of a dict observation that holds the action mask."""
    key = "action_mask" if action_mask is True else action_mask or None
    return key if isinstance(observation_spec, dict) and key in observation_spec else None


def without_mask(observation: Any, key: str | None) -> Any:
    """The observation (or its spec) as the environment gave it."""
    if key is None:
        return observation
    rest = {name: value for name, value in observation.items() if name != key}
    return rest["observation"] if set(rest) == {"observation"} else rest or observation


def describe_task(
    observation_spec: Any, action_spec: Any, given: Mapping[str, Any], atari: str | None = None
) -> Task:
    """`given` holds the user's options."""
    key = mask_key(observation_spec, given.get("action_mask", True))
    leaves = tf.nest.flatten(without_mask(observation_spec, key))
    kinds = {kind_of(spec) for spec in leaves}
    return Task(
        observations=atari or min(kinds, key=["pixels", "board", "vector", "categorical"].index),
        continuous=Actions(action_spec).continuous,
        observation_numbers=sum(spec.shape.num_elements() for spec in leaves),
        observation_bytes=sum(spec.shape.num_elements() * spec.dtype.size for spec in leaves),
        atari=atari is not None,
        has_mask=key is not None,
    )


class Actions:
    """Maps an environment's actions to an index from 0 or a flat vector in [-1, 1], and back."""

    def __init__(self, spec: Any) -> None:
        if not isinstance(spec, BoundedTensorSpec):
            raise UsageError(f"Actions must be one array with bounds; got {spec}.")
        self.spec = spec
        self.continuous = spec.dtype.is_floating
        self._low, self._high = flat_bounds(spec)
        if self.continuous:
            self.size = self._low.size
            if max(np.abs(self._low).max(), np.abs(self._high).max()) > 1e30:
                raise UsageError(
                    "Continuous actions need finite bounds. Give the Box a low and a high."
                )
            return
        self._counts = self._high.astype(np.int64) - self._low + 1
        self.size = math.prod(self._counts.tolist())
        if self.size > MAX_ACTIONS:
            raise UsageError(
                f"There are {self.size:,} distinct actions, and the limit is {MAX_ACTIONS:,}. "
                "Use fewer, or a Box."
            )
        self._strides = self.size // np.cumprod(self._counts)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(action, [-1, self._low.size])
        if self.continuous:
            middle, radius = self._middle_and_radius()
            return (tf.cast(flat, tf.float32) - middle) / np.where(radius > 0, radius, 1)
        return tf.reduce_sum((tf.cast(flat, tf.int64) - self._low) * self._strides, axis=1)

    def decode(self, encoded: tf.Tensor) -> tf.Tensor:
        if self.continuous:
            middle, radius = self._middle_and_radius()
            flat = tf.cast(middle + radius * encoded, self.spec.dtype)
            flat = tf.minimum(tf.maximum(flat, self._low), self._high)
        elif self._low.size == 1:
            flat = encoded + int(self._low[0])
        else:
            every_action = np.arange(self.size)[:, None] // self._strides % self._counts + self._low
            flat = tf.gather(every_action, encoded)
        return tf.reshape(tf.cast(flat, self.spec.dtype), [-1, *self.spec.shape])

    def as_vector(self, encoded: tf.Tensor) -> tf.Tensor:
        """[B, size], as a network's input."""
        return (
            tf.clip_by_value(encoded, -1, 1) if self.continuous else tf.one_hot(encoded, self.size)
        )

    def _middle_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._low.astype(np.float32), self._high.astype(np.float32)
        return (high + low) / 2, (high - low) / 2


def spec_to_data(spec: Any) -> dict[str, Any]:
    """A nest of specs as JSON data. Only bounds that the networks use are kept."""
    if isinstance(spec, dict):
        return {"keys": list(spec), "items": [spec_to_data(item) for item in spec.values()]}
    if isinstance(spec, tuple | list):
        return {"items": [spec_to_data(item) for item in spec]}
    data = {"shape": spec.shape.as_list(), "type": spec.dtype.name, "label": spec.name}
    if isinstance(spec, BoundedTensorSpec):
        bounds = [np.asarray(bound) for bound in (spec.minimum, spec.maximum)]
        if all(np.isfinite(bound).all() for bound in bounds):
            data["bounds"] = [
                (bound.flat[0] if (bound == bound.flat[0]).all() else bound).tolist()
                for bound in bounds
            ]
    return data


def spec_from_data(data: dict[str, Any]) -> Any:
    if "items" in data:
        items = [spec_from_data(item) for item in data["items"]]
        return dict(zip(data["keys"], items, strict=True)) if "keys" in data else tuple(items)
    if "bounds" in data:
        return BoundedTensorSpec(data["shape"], data["type"], *data["bounds"], name=data["label"])
    return tf.TensorSpec(data["shape"], data["type"], name=data["label"])


def batched(spec: Any, size: int | None = None) -> Any:
    """Plain specs with a leading batch axis."""
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec([size, *leaf.shape], leaf.dtype), spec)
