"""A TF-Agents Driver whose whole loop is one compiled function."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfvalue.compiling import compiled
from tfvalue.environments.environment import Environment, HostEnvironment
from tfvalue.tfagents import (
    Driver,
    PolicyStep,
    TFEnvironment,
    TFPolicy,
    TimeStep,
    Trajectory,
    from_transition,
)


class CompiledDriver(Driver):
    """Stands in for DynamicStepDriver, and can also learn as it goes.

    Args:
        num_steps: Steps per `run`, summed over the environments. Resets do not count.
        learn: Called in the graph with each Trajectory, after the observers and before the next
            action is chosen. It returns whether to go on.
        fuse: Compile `learn` and the next action together, as one XLA call.
    """

    def __init__(
        self,
        env: TFEnvironment,
        policy: TFPolicy,
        observers: Sequence[Callable[[Trajectory], Any]] | None = None,
        transition_observers: Sequence[Callable[[Any], Any]] | None = None,
        num_steps: int = 1,
        learn: Callable[[Trajectory], tf.Tensor] | None = None,
        fuse: bool = False,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        self.num_steps = num_steps
        # When learning, the next action is chosen in the same call as the update before it. It
        # waits here between runs, so that how a run is cut into calls changes nothing.
        self.planned: PolicyStep | None = None
        self._learn = learn
        self._is_fused = fuse
        self._act = compiled(policy.action, xla=False)
        self._react = compiled(self._learn_and_act) if fuse else self._learn_and_act
        self._loops: dict[tuple[int, ...], Any] = {}

    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Any = None,
        num_steps: int | None = None,
    ) -> tuple[TimeStep, Any]:
        """Returns the last time step and the policy's state."""
        if time_step is None:
            time_step = self.env.current_time_step()
        if policy_state is None:
            policy_state = self.policy.get_initial_state(self.env.batch_size)
        carried = policy_state
        if self._learn is not None:
            carried = self.planned or self._act(time_step, policy_state)
            self.planned = None  # until the loop ends well
        budget = tf.constant(self.num_steps if num_steps is None else num_steps, tf.int64)
        try:
            with tf.experimental.function_executor_type(self._executor()):
                time_step, carried = self._loop()(time_step, carried, budget)
        except tf.errors.OpError:
            if isinstance(self.env, Environment):
                self.env.raise_failure()
            raise
        if self._learn is None:
            return time_step, carried
        self.planned = carried
        return time_step, carried.state

    @property
    def trace_count(self) -> int:
        return sum(loop.experimental_get_tracing_count() for loop in self._loops.values())

    def _executor(self) -> str:
        """The single-threaded executor is faster, but deadlocks on nested plain-graph functions."""
        is_flat = self._is_fused and not self.observers and not self.transition_observers
        is_ours = isinstance(self.env, HostEnvironment) and tf.executing_eagerly()
        return "SINGLE_THREADED_EXECUTOR" if is_flat and is_ours else ""

    def _loop(self) -> Any:
        """Traced anew if observers were added."""
        key = tuple(map(id, [*self.observers, *self.transition_observers]))
        if key not in self._loops:
            self._loops[key] = compiled(self._run, xla=False)
        return self._loops[key]

    def _run(self, time_step: TimeStep, carried: Any, budget: tf.Tensor) -> tuple[TimeStep, Any]:
        def body(remaining: tf.Tensor, time_step: TimeStep, carried: Any) -> tuple:
            step = carried if self._learn else self.policy.action(time_step, carried)
            next_time_step = self.env.step(step.action)
            for observer in self.observers:
                observer(from_transition(time_step, step, next_time_step))
            for observer in self.transition_observers:
                observer((time_step, step, next_time_step))
            if self._learn is None:
                return remaining - _real_steps(time_step), next_time_step, step.state
            remaining, step = self._react(remaining, time_step, step, next_time_step)
            return remaining, next_time_step, step

        _, time_step, carried = tf.while_loop(
            lambda remaining, *_: remaining > 0,
            body,
            (budget, time_step, carried),
            parallel_iterations=1,
        )
        return time_step, carried

    def _learn_and_act(
        self, remaining: tf.Tensor, time_step: TimeStep, step: PolicyStep, next_time_step: TimeStep
    ) -> tuple[tf.Tensor, PolicyStep]:
        assert self._learn is not None
        goes_on = self._learn(from_transition(time_step, step, next_time_step))
        remaining = tf.where(goes_on, remaining - _real_steps(time_step), 0)
        return remaining, self.policy.action(next_time_step, step.state)


def _real_steps(time_step: TimeStep) -> tf.Tensor:
    return tf.math.count_nonzero(~time_step.is_last())
