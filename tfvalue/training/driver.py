"""The Trainer's driver, which learns as it goes: step, store, update as is due, act."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfvalue.compiling import HOST, can_compile, compiled, has_checks_or_seeds
from tfvalue.drivers import CompiledDriver, real_steps
from tfvalue.environments.environment import Environment, HostEnvironment
from tfvalue.tfagents import PolicyStep, TimeStep, from_transition, tensor_spec
from tfvalue.training.cycle import Cycle


class Plan(NamedTuple):
    """What one step hands to the next."""

    remaining: tf.Tensor
    is_idle: tf.Tensor  # no update can fall due on the next step
    step: PolicyStep


class LearningDriver(CompiledDriver):
    """Launching an XLA call costs more than a small update does, and more for every variable that
    it takes. So a step is one call if it can be, and an idle step's leaves out the learner.

    With `overlap`, the updates are a call of their own, made while the environments step. Without
    it, an environment of TensorFlow operations can let the whole loop be one call.
    """

    def __init__(self, env: Environment, cycle: Cycle) -> None:
        super().__init__(env, cycle.agent.collect_policy)
        # The next action is chosen in the same call as the update before it. It waits here between
        # runs, so that how a run is cut into calls changes nothing.
        self.planned: PolicyStep | None = None
        # So does the time step that it answers, if the environment would have to compute that
        # again: it might round otherwise, or draw new noise.
        self.seen: TimeStep | None = None
        self._cycle = cycle
        # Called eagerly, TF-Agents' `action` would warn of retracing at every fifth Trainer.
        self._first_action = compiled(self.policy.action, xla=False)
        self._act = cycle.fuse(self.policy.action)
        self.store_and_act = cycle.fuse(self._store_and_act)
        self.learn_and_act = cycle.fuse_updates(self._learn_and_act)
        self.update_ahead = cycle.fuse_updates(self._update_ahead)
        self.xla_loop = compiled(self._loop)

    @property
    def fits_xla(self) -> bool:
        """Whether the whole loop, with the environment's steps, runs as one XLA program."""
        is_asked = bool(self._cycle.options.jit_compile)  # never by default: XLA hides a bad index
        return is_asked and self._is_flat() and self._xla_keeps_the_steps

    def current_time_step(self) -> TimeStep:
        return self._remember(self.seen or self.env.current_time_step())

    def _remember(self, time_step: TimeStep) -> TimeStep:
        if not isinstance(self.env, HostEnvironment):
            self.seen = time_step
        return time_step

    def _run(self, time_step: TimeStep, state: Any, budget: tf.Tensor) -> tuple[TimeStep, Any]:
        step = self.planned or self._first_action(time_step, self._or_initial(state))
        self.planned = self.seen = None  # until the loop ends well
        loop = self.xla_loop if self.fits_xla else self.compiled_loop
        with self._executor():
            time_step, step = loop(time_step, step, budget)
        self.planned = step
        return self._remember(time_step), step.state

    def _is_flat(self) -> bool:
        """Whether the loop is the outermost function, and only steps and calls XLA in turn."""
        is_observed = self.observers or self.transition_observers
        is_serial = not (self._cycle.options.overlap or is_observed)
        return is_serial and self._cycle.is_all_xla and tf.executing_eagerly()

    def _executor(self) -> contextlib.AbstractContextManager:
        if isinstance(self.env, HostEnvironment) and self._is_flat():
            # This executor is faster, but deadlocks on nested plain-graph functions.
            return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
        return contextlib.nullcontext()

    @functools.cached_property
    def _xla_keeps_the_steps(self) -> bool:
        """Whether XLA can compile the environment's steps with the updates, and change nothing."""
        if isinstance(self.env, HostEnvironment) or not self._cycle.is_fused:
            return False
        with tf.device(HOST):
            specs = self.env.time_step_spec(), self.policy.policy_step_spec
            time_step, step = tensor_spec.zero_spec_nest(specs, outer_dims=[self.env.batch_size])
            if has_checks_or_seeds(self.env.step, step.action):
                return False
            return can_compile(self.xla_loop, time_step, step, tf.constant(0, tf.int64))

    def _loop(self, time_step: TimeStep, step: PolicyStep, budget: tf.Tensor) -> tuple:
        idle = functools.partial(self._step_then, self.store_and_act)
        busy: Callable = functools.partial(self._step_then, self.learn_and_act)
        if self._cycle.options.overlap:
            busy = self._learn_while_stepping

        def idle_then_busy(time_step: TimeStep, plan: Plan) -> tuple[TimeStep, Plan]:
            time_step, plan = _while(lambda is_idle: is_idle, idle, time_step, plan)
            return _while(tf.logical_not, busy, time_step, plan)

        plan = Plan(budget, self._cycle.is_idle(), step)
        if self._cycle.has_idle_steps:
            time_step, plan = _while(lambda _: True, idle_then_busy, time_step, plan)
        else:
            time_step, plan = _while(tf.logical_not, busy, time_step, plan)
        return time_step, plan.step

    def _step_then(self, react: Callable, time_step: TimeStep, plan: Plan) -> tuple[TimeStep, Plan]:
        next_time_step = self._advance(time_step, plan.step)
        # A plain graph would otherwise count a step on which the environment fails.
        with tf.control_dependencies([next_time_step.reward]):
            return next_time_step, react(plan.remaining, time_step, plan.step, next_time_step)

    def _learn_while_stepping(self, time_step: TimeStep, plan: Plan) -> tuple[TimeStep, Plan]:
        """The updates and the environments share nothing, so TensorFlow runs them side by side.

        Storing and acting share variables with the updates, and so wait for them.
        """
        remaining = self.update_ahead(plan.remaining, time_step)
        return self._step_then(self.store_and_act, time_step, plan._replace(remaining=remaining))

    def _update_ahead(self, remaining: tf.Tensor, time_step: TimeStep) -> tf.Tensor:
        return self._update(remaining, self._cycle.agent.env_steps.read_value(), time_step)

    def _update(self, remaining: tf.Tensor, start: tf.Tensor, time_step: TimeStep) -> tf.Tensor:
        """Returns the steps that remain: none, once the losses have diverged."""
        self._cycle.update(start, real_steps(time_step))
        return tf.where(self._cycle.losses_are_finite(), remaining, 0)

    def _store_and_act(
        self, remaining: tf.Tensor, time_step: TimeStep, step: PolicyStep, next_time_step: TimeStep
    ) -> Plan:
        self._cycle.store(from_transition(time_step, step, next_time_step))
        return self._plan(remaining - real_steps(time_step), next_time_step, step)

    def _learn_and_act(
        self, remaining: tf.Tensor, time_step: TimeStep, step: PolicyStep, next_time_step: TimeStep
    ) -> Plan:
        start = self._cycle.agent.env_steps.read_value()
        self._cycle.store(from_transition(time_step, step, next_time_step))
        remaining = self._update(remaining - real_steps(time_step), start, time_step)
        return self._plan(remaining, next_time_step, step)

    def _plan(self, remaining: tf.Tensor, time_step: TimeStep, previous: PolicyStep) -> Plan:
        return Plan(remaining, self._cycle.is_idle(), self._act(time_step, previous.state))


def _while(applies: Callable, body: Callable, time_step: TimeStep, plan: Plan) -> Any:
    return tf.while_loop(
        lambda _, plan: (plan.remaining > 0) & applies(plan.is_idle),
        body,
        (time_step, plan),
        parallel_iterations=1,
    )
