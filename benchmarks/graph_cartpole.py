"""CartPole (Barto et al. 1983) in TensorFlow operations, to time a loop with no Python in it."""

import tensorflow as tf

from tfvalue.tfagents import (
    BoundedTensorSpec,
    StepType,
    TFEnvironment,
    TimeStep,
    time_step_spec,
)

GRAVITY, FORCE, SECONDS = 9.8, 10.0, 0.02
MASS, POLE_MASS, HALF_LENGTH = 1.1, 0.1, 0.5
MAX_PLACE, MAX_ANGLE, MAX_STEPS = 2.4, 0.2094, 500


class GraphCartPole(TFEnvironment):
    def __init__(self, copies: int = 8) -> None:
        actions = BoundedTensorSpec((), tf.int32, 0, 1)
        super().__init__(time_step_spec(tf.TensorSpec([4])), actions, copies)
        self.generator = tf.random.Generator.from_seed(0)
        self.state = tf.Variable(tf.zeros([copies, 4]))
        self.age = tf.Variable(tf.zeros([copies], tf.int32))

    def _current_time_step(self) -> TimeStep:
        state, age = self.state.read_value(), self.age.read_value()
        is_up = (tf.abs(state[:, 0]) <= MAX_PLACE) & (tf.abs(state[:, 2]) <= MAX_ANGLE)
        later = tf.where(is_up & (age < MAX_STEPS), StepType.MID, StepType.LAST)
        reward, discount = tf.cast(age > 0, tf.float32), tf.cast(is_up, tf.float32)
        return TimeStep(tf.where(age > 0, later, StepType.FIRST), reward, discount, state)

    def _reset(self) -> TimeStep:
        return self._move_to(self.state, tf.ones([self.batch_size], tf.bool))

    def _step(self, action: tf.Tensor) -> TimeStep:
        _, speed, angle, spin = tf.unstack(self.state, axis=1)
        sine, cosine = tf.sin(angle), tf.cos(angle)
        force = tf.where(action == 1, FORCE, -FORCE)
        push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sine) / MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / MASS * cosine**2)
        turn = (GRAVITY * sine - cosine * push) / inertia
        change = [speed, push - POLE_MASS * HALF_LENGTH / MASS * turn * cosine, spin, turn]
        state = self.state + SECONDS * tf.stack(change, axis=1)
        return self._move_to(state, self._current_time_step().is_last())

    def _move_to(self, state: tf.Tensor, restarts: tf.Tensor) -> TimeStep:
        fresh = self.generator.uniform(state.shape, -0.05, 0.05)
        self.state.assign(tf.where(restarts[:, None], fresh, state))
        self.age.assign(tf.where(restarts, 0, self.age + 1))
        return self._current_time_step()
