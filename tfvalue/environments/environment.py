"""The batched TFEnvironment that training steps."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue.environments import spaces
from tfvalue.environments.adapters import BatchAdapter, held_state
from tfvalue.environments.batch import Batch
from tfvalue.environments.copies import Copies
from tfvalue.environments.crossing import call_numpy
from tfvalue.environments.observations import Observer
from tfvalue.environments.vector import VectorCopies
from tfvalue.errors import UsageError
from tfvalue.options import EnvironmentOptions
from tfvalue.tfagents import (
    PyEnvironment,
    StepType,
    TFEnvironment,
    TimeStep,
    tensor_spec,
    time_step_spec,
)


class Environment(TFEnvironment):
    """A TFEnvironment that can also be saved, restored and asked why it failed."""

    def __init__(self, copies: Copies, observer: Observer, action_spec: Any) -> None:
        super().__init__(time_step_spec(observer.spec), action_spec, copies.count)
        self.mask_key, self.mask_from_info = observer.mask_key, observer.mask_from_info
        self.failure: BaseException | None = None
        self._copies, self._observer = copies, observer

    @property
    @abc.abstractmethod
    def steps(self) -> int:
        """Steps taken, summed over the copies. Resets do not count."""

    @abc.abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """Plain arrays from which `restore` can go on, in this process or another."""

    @abc.abstractmethod
    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Returns to a state. An episode that does not reproduce ends there, as truncated."""

    def raise_failure(self) -> None:
        """Raises, once, the exception that aborted a step inside a graph, if there was one."""
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure from failure.__cause__

    @contextlib.contextmanager
    def lend(self) -> Iterator[Copies]:
        """Hands over the copies, and afterwards puts them back as they were."""
        state = self.state()
        try:
            yield self._copies
        finally:
            self.restore(state)

    def close(self) -> None:
        self._copies.close()

    def _pack(self, flat: Sequence[Any]) -> TimeStep:
        return TimeStep(*flat[:3], self._observer.nest(flat[3:]))


class HostEnvironment(Environment):
    """Copies that run in Python. In a graph, each step is a single `tf.numpy_function`."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.copies, batch.observer, batch.action_spec)
        self._batch = batch
        self.pyenv = NumpyView(batch)

    @property
    def steps(self) -> int:
        return self._batch.steps

    def state(self) -> dict[str, np.ndarray]:
        return self._batch.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._batch.restore(state)

    def _current_time_step(self) -> TimeStep:
        return self._call(lambda: self._batch.current)

    def _reset(self) -> TimeStep:
        return self._call(self._batch.reset)

    def _step(self, action: Any) -> TimeStep:
        like = self._batch.no_actions
        action = tf.cast(action, like.dtype)
        if action.shape != like.shape:
            action = tf.reshape(action, like.shape)
        return self._call(self._batch.step, action)

    def _call(self, function: Callable[..., list[np.ndarray]], *inputs: tf.Tensor) -> TimeStep:
        if tf.executing_eagerly():
            arrays = function(*(tensor.numpy() for tensor in inputs))
            return self._pack([tf.constant(array) for array in arrays])

        def guarded(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return function(*arrays)
            except BaseException as error:
                self.failure = error
                # This becomes an OutOfRangeError, the one kind that TensorFlow does not log.
                raise StopIteration(str(error)) from None

        return self._pack(call_numpy(guarded, inputs, self._batch.current))


class NumpyView(PyEnvironment):
    """The same copies as a batched PyEnvironment."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self._batch = batch
        self._current_time_step = self.current_time_step()

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._batch.copies.count

    def observation_spec(self) -> Any:
        return tensor_spec.to_nest_array_spec(self._batch.observer.spec)

    def action_spec(self) -> Any:
        return tensor_spec.to_nest_array_spec(self._batch.action_spec)

    def current_time_step(self) -> TimeStep:
        flat = self._batch.current
        return TimeStep(*flat[:3], self._batch.observer.nest(flat[3:]))

    def close(self) -> None:
        self._batch.copies.close()

    def _reset(self) -> TimeStep:
        self._batch.reset()
        return self.current_time_step()

    def _step(self, action: Any) -> TimeStep:
        like = self._batch.no_actions
        self._batch.step(np.asarray(action, like.dtype).reshape(like.shape))
        return self.current_time_step()


class GraphEnvironment(Environment):
    """A user's TFEnvironment, which steps with no Python. Its state is its variables."""

    def __init__(self, adapter: BatchAdapter, options: EnvironmentOptions, seed: int) -> None:
        defaults = EnvironmentOptions()
        for name in ("frame_stack", "life_loss", "max_episode_steps", "subprocesses"):
            if getattr(options, name) != getattr(defaults, name):
                raise UsageError(f"{name} cannot be added to a TFEnvironment; build it in there.")
        space, action_space = adapter.single_observation_space, adapter.single_action_space
        observer = Observer(space, action_space, options, {}, adapter.num_envs)
        copies = VectorCopies(adapter, observer.mask_key)
        super().__init__(copies, observer, spaces.action_spec(action_space))
        self._env = adapter.env
        adapter.reset(seed=seed)
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._variables = [self._steps] + [
            each.state if isinstance(each, tf.random.Generator) else each
            for each in held_state(self._env)
        ]

    @property
    def steps(self) -> int:
        return int(self._steps)

    def state(self) -> dict[str, np.ndarray]:
        return {f"variable_{i}": np.array(each.numpy()) for i, each in enumerate(self._variables)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for index, variable in enumerate(self._variables):
            variable.assign(state[f"variable_{index}"])

    def _current_time_step(self) -> TimeStep:
        return self._conform(self._env.current_time_step())

    def _reset(self) -> TimeStep:
        return self._conform(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        spec = self._env.action_spec()
        action = tf.reshape(tf.cast(action, spec.dtype), [self.batch_size, *spec.shape])
        time_step = self._conform(self._env.step(action))
        self._steps.assign_add(tf.math.count_nonzero(time_step.step_type != StepType.FIRST))
        return time_step

    def _conform(self, time_step: TimeStep) -> TimeStep:
        """Gives it our dtypes and static shapes."""
        pairs = zip(tf.nest.flatten(time_step), tf.nest.flatten(self.time_step_spec()), strict=True)
        return self._pack(
            [
                tf.reshape(tf.cast(tensor, spec.dtype), [self.batch_size, *spec.shape])
                for tensor, spec in pairs
            ]
        )
