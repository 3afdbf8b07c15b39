"""A TF-Agents Driver whose whole loop is one compiled function."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfvalue.compiling import compiled
from tfvalue.environments.environment import Environment
from tfvalue.tfagents import (
    Driver,
    PolicyStep,
    StepType,
    TFEnvironment,
    TFPolicy,
    TimeStep,
    Trajectory,
    from_transition,
)


def real_steps(rows: TimeStep | Trajectory) -> tf.Tensor:
    """How many environments step from here. The others have ended an episode, and reset."""
    return tf.math.count_nonzero(rows.step_type != StepType.LAST)


class CompiledDriver(Driver):
    """Stands in for DynamicStepDriver.

    Args:
        num_steps: Steps per `run`, summed over the environments. Resets do not count.
    """

    def __init__(
        self,
        env: TFEnvironment,
        policy: TFPolicy,
        observers: Sequence[Callable[[Trajectory], Any]] | None = None,
        transition_observers: Sequence[Callable[[Any], Any]] | None = None,
        num_steps: int = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        self.num_steps = num_steps
        self._traced_observers: list[Any] | None = None
        self._traced_loop: Any = None

    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Any = None,
        num_steps: int | None = None,
    ) -> tuple[TimeStep, Any]:
        """Returns the last time step and the policy's state."""
        if time_step is None:
            time_step = self.current_time_step()
        budget = tf.constant(self.num_steps if num_steps is None else num_steps, tf.int64)
        try:
            return self._run(time_step, policy_state, budget)
        except tf.errors.OpError:
            if isinstance(self.env, Environment):
                self.env.raise_failure()
            raise

    @property
    def compiled_loop(self) -> Any:
        """Made anew if the observers have changed."""
        observers = [*self.observers, None, *self.transition_observers]
        if observers != self._traced_observers:
            self._traced_observers, self._traced_loop = observers, compiled(self._loop, xla=False)
        return self._traced_loop

    def current_time_step(self) -> TimeStep:
        """Where `run` starts, unless it is given a time step."""
        return self.env.current_time_step()

    def _run(self, time_step: TimeStep, state: Any, budget: tf.Tensor) -> tuple[TimeStep, Any]:
        return self.compiled_loop(time_step, self._or_initial(state), budget)

    def _loop(self, time_step: TimeStep, state: Any, budget: tf.Tensor) -> tuple[TimeStep, Any]:
        def body(remaining: tf.Tensor, time_step: TimeStep, state: Any) -> tuple:
            step = self.policy.action(time_step, state)
            return remaining - real_steps(time_step), self._advance(time_step, step), step.state

        _, time_step, state = tf.while_loop(
            lambda remaining, *_: remaining > 0,
            body,
            (budget, time_step, state),
            parallel_iterations=1,
        )
        return time_step, state

    def _advance(self, time_step: TimeStep, step: PolicyStep) -> TimeStep:
        next_time_step = self.env.step(step.action)
        for observer in self.observers:
            observer(from_transition(time_step, step, next_time_step))
        for observer in self.transition_observers:
            observer((time_step, step, next_time_step))
        return next_time_step

    def _or_initial(self, state: Any) -> Any:
        return self.policy.get_initial_state(self.env.batch_size) if state is None else state
