"""Fills a replay from transitions that a user logged."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue import spaces
from tfvalue.agents import ValueAgent
from tfvalue.compiling import compiled
from tfvalue.errors import UsageError, suggestion
from tfvalue.tfagents import ReplayBuffer, StepType, Trajectory

type Transitions = str | os.PathLike | Mapping[str, Any]

REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminated")
OPTIONAL = ("truncated", "action_masks", "next_action_masks")


def fill(replay: ReplayBuffer, agent: ValueAgent, transitions: Transitions) -> None:
    """Stores every transition. Those that follow on from each other make n-step windows."""
    lanes = agent.options.num_envs
    rows = _as_rows(_checked(_read(transitions), agent), lanes)
    length = rows.reward.shape[0]
    needed = int(replay.num_frames()) + length * lanes
    if needed > replay.capacity:
        raise UsageError(f"These transitions need replay_capacity={needed:_} or more.")
    stack = agent.options.frame_stack

    def add_all(rows: Trajectory) -> None:
        def add(time: tf.Tensor) -> list[tf.Tensor]:
            batch = tf.nest.map_structure(lambda array: array[time], rows)
            if stack > 1:
                batch = batch._replace(observation=tf.stack([batch.observation] * stack, axis=1))
            replay.add_batch(batch._replace(policy_info=agent.network.initial_state(lanes)))
            return [time + 1]

        tf.while_loop(lambda time: time < length, add, [0], parallel_iterations=1)

    compiled(add_all, xla=False)(rows)


def _read(transitions: Transitions) -> dict[str, Any]:
    """Arrays by name. A name like "observations/position" is a key of a Dict or Tuple."""
    if not isinstance(transitions, Mapping | str | os.PathLike):
        raise UsageError(f"transitions must be an .npz file, or a dict of {', '.join(REQUIRED)}.")
    if not isinstance(transitions, Mapping):
        try:
            with np.load(transitions, allow_pickle=False) as file:
                return _read(file)
        except OSError as error:
            raise UsageError(f"Cannot read {transitions}: {error.strerror or error}.") from error
        except Exception as error:  # NumPy has many ways to say that a file is not its own
            raise UsageError(
                f"{transitions} is not an .npz of plain arrays. Write it with numpy.savez."
            ) from error
    arrays: dict[str, Any] = {}
    for name, array in transitions.items():
        *parents, leaf = name.split("/")
        table = arrays
        for parent in parents:
            table = table.setdefault(parent, {})
        table[leaf] = array
    return arrays


def _checked(arrays: Mapping[str, Any], agent: ValueAgent) -> dict[str, Any]:
    for name in arrays.keys() - {*REQUIRED, *OPTIONAL}:
        raise UsageError(f"Unknown array {name!r}.{suggestion(name, REQUIRED + OPTIONAL)}")
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise UsageError(f"Transitions also need {', '.join(missing)}.")
    count = np.size(arrays["rewards"])
    if count == 0:
        raise UsageError("There are no transitions.")
    spec, key = agent.network.observation_spec, agent.network.mask_key
    if agent.options.frame_stack > 1:
        spec = tf.TensorSpec(spec.shape[1:], spec.dtype)
    flag = tf.TensorSpec([], tf.bool)
    given = {"truncated": np.zeros(count, bool), **arrays}
    for prefix in ("", "next_"):
        observations, masks = given[f"{prefix}observations"], given.get(f"{prefix}action_masks")
        if key is None and masks is not None:
            raise UsageError("The environment has no action masks; leave them out.")
        if key is not None and not (isinstance(observations, dict) and key in observations):
            if masks is None:
                raise UsageError(f"The environment has action masks: add {prefix}action_masks.")
            named = (
                observations if isinstance(observations, dict) else {"observation": observations}
            )
            given[f"{prefix}observations"] = {**named, key: masks}
    specs = {
        "observations": spec,
        "next_observations": spec,
        "actions": agent.action_spec,
        "rewards": tf.TensorSpec([], tf.float32),
        "terminated": flag,
        "truncated": flag,
    }
    return {name: _conform(given[name], specs[name], count, name) for name in specs}


def _conform(value: Any, spec: Any, count: int, name: str) -> Any:
    if isinstance(spec, dict | tuple):
        keys = list(spec) if isinstance(spec, dict) else [str(at) for at in range(len(spec))]
        parts = dict(zip(keys, value, strict=False)) if isinstance(value, tuple) else value
        if not isinstance(parts, Mapping) or set(parts) != set(keys):
            raise UsageError(f"{name} needs one array for each of {', '.join(keys)}.")
        specs = spec.values() if isinstance(spec, dict) else spec
        conformed = {
            key: _conform(parts[key], part, count, f"{name}/{key}")
            for key, part in zip(keys, specs, strict=True)
        }
        return conformed if isinstance(spec, dict) else tuple(conformed.values())
    try:
        array, shape = np.asarray(value), (count, *spec.shape)
    except ValueError:
        raise UsageError(f"{name} has rows of different shapes.") from None
    if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
        raise UsageError(f"{name} has shape {array.shape}, and should have {shape}.")
    if array.dtype.kind not in "biuf" or not (np.abs(array) <= tf.float32.max).all():
        raise UsageError(f"{name} must hold finite numbers.")
    converted = array.astype(spec.dtype.as_numpy_dtype).reshape(shape)
    if not spec.dtype.is_floating and (converted != array.reshape(shape)).any():
        raise UsageError(f"{name} holds values that are not of the type {spec.dtype.name}.")
    if (name == "actions" or spaces.is_categorical(spec)) and (
        (converted < spec.minimum).any() or (converted > spec.maximum).any()
    ):
        raise UsageError(f"{name} must lie from {spec.minimum} to {spec.maximum}.")
    return converted


def _as_rows(data: dict[str, Any], lanes: int) -> Trajectory:
    """Rows [time, lanes]. Each run of consecutive transitions ends with a boundary row."""
    count = len(data["rewards"])
    ends = data["terminated"] | data["truncated"]
    pairs = zip(
        *map(tf.nest.flatten, (data["observations"], data["next_observations"])), strict=True
    )
    for current, following in pairs:
        ends[:-1] |= (following[:-1] != current[1:]).any(axis=tuple(range(1, current.ndim)))
    shares = np.array_split(np.arange(count), lanes)
    ends[[share[-1] for share in shares if share.size]] = True
    starts = np.concatenate([[True], ends[:-1]])

    # Row i < count is transition i, and row count + i is the boundary after it.
    orders = [
        np.insert(share, np.flatnonzero(ends[share]) + 1, share[ends[share]] + count)
        for share in shares
    ]
    order = np.full([max(map(len, orders)), lanes], 2 * count - 1)
    for lane, lane_order in enumerate(orders):
        order[: len(lane_order), lane] = lane_order

    def rows(transitions: np.ndarray, boundaries: Any) -> np.ndarray:
        boundaries = np.broadcast_to(boundaries, transitions.shape).astype(transitions.dtype)
        return np.concatenate([transitions, boundaries])[order]

    return Trajectory(
        step_type=rows(np.where(starts, StepType.FIRST, StepType.MID), StepType.LAST),
        observation=tf.nest.map_structure(rows, data["observations"], data["next_observations"]),
        action=rows(data["actions"], data["actions"]),
        policy_info=(),
        next_step_type=rows(np.where(ends, StepType.LAST, StepType.MID), StepType.FIRST),
        reward=rows(data["rewards"], 0),
        discount=rows(1 - data["terminated"].astype(np.float32), 1),
    )
