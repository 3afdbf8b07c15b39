"""With an environment of TensorFlow operations, the whole loop can be one XLA program."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from test_compiled_loop import largest_copy
from test_environments_tfagents import GraphWalk
from trainers import long_case, small, weights

import tfvalue
from tfvalue.training.loop import Loop


class Paid(GraphWalk):
    """Its rewards go through a function."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def _step(self, action):
        step = super()._step(action)
        return step._replace(reward=self.change(step.reward))


class Certain(GraphWalk):
    """Observes its time. A generator would draw other numbers under XLA than without."""

    def _go(self, time, reward):
        super()._go(time, reward)
        self.noise.assign(tf.cast(time, tf.float32) / 7)
        return self._current_time_step()


class Noisy(GraphWalk):
    """Every reading of its observation draws new noise, which each graph rounds in its own way."""

    def _current_time_step(self):
        observation = tf.sin(self.generator.normal([2, 1]) * 777.7 + 0.3) / 0.7
        return super()._current_time_step()._replace(observation=observation)


def test_it_learns_what_the_plain_loop_does():
    whole, plain = (small(Certain(), jit_compile=xla).train(100) for xla in (True, False))

    assert whole.driver.fits_xla
    assert whole.driver.compiled_loop.experimental_get_tracing_count() == 0
    assert whole.history["updates"][-1] == 20
    for name, expected in weights(plain).items():
        np.testing.assert_allclose(weights(whole)[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("xla", [long_case(True), False])
def test_a_resumed_run_is_the_undisturbed_one(xla, tmp_path):
    whole = small(Noisy(), jit_compile=xla).train()
    cut = small(Noisy(), out=tmp_path, jit_compile=xla)
    for _ in range(20):
        cut.train(5)
    resumed = tfvalue.load(tmp_path, Noisy()).train()

    assert resumed.driver.fits_xla == xla
    np.testing.assert_equal(weights(resumed), weights(whole))


def test_the_next_call_starts_from_the_observation_that_was_acted_on():
    trainer, pairs = small(Noisy()), []

    def record(transition):
        before, _, after = transition
        tf.numpy_function(pairs.append, [[before.observation, after.observation]], [])

    trainer.driver.transition_observers.append(record)
    trainer.train(2).train(2)
    np.testing.assert_array_equal(pairs[0][1], pairs[1][0])


def test_a_checkpoint_without_the_time_step_resumes(tmp_path, monkeypatch):
    entries = Loop.entries
    monkeypatch.setattr(
        Loop, "entries", lambda loop: (pair for pair in entries(loop) if "seen/" not in pair[0])
    )
    whole = small(GraphWalk(), out=tmp_path / "whole").train(100)
    resumed = tfvalue.load(shutil.copytree(whole.out, tmp_path / "cut"), GraphWalk()).train()
    np.testing.assert_equal(weights(resumed), weights(whole.train()))


def test_a_models_dropout_does_not_keep_the_steps_out():
    layers = [keras.Input([1]), keras.layers.Dense(8), keras.layers.Dropout(0.5)]
    model = keras.Sequential([*layers, keras.layers.Dense(2)])
    assert small(GraphWalk(), model=model, jit_compile=True).driver.fits_xla


@pytest.mark.parametrize(
    "options", [long_case({}), {"prioritized": True, "train_every": 1}], ids=str
)
def test_it_copies_no_replay_table(options):
    trainer = small(GraphWalk(), jit_compile=True, replay_capacity=160_000, **options)
    driver = trainer.driver
    assert driver.fits_xla
    time_step = driver.env.current_time_step()
    arguments = time_step, driver.policy.action(time_step), tf.constant(1, tf.int64)
    assert largest_copy([(driver.xla_loop, arguments)]) < 1_000


@pytest.mark.parametrize(
    "change",
    [
        lambda reward: tf.random.uniform(reward.shape),
        lambda reward: tf.random.stateless_uniform(reward.shape, [3, 0]),
        lambda reward: tf.debugging.check_numerics(reward, "reward"),
    ],
    ids=["global-seed", "own-seed", "check"],
)
def test_steps_that_xla_would_change_stay_a_plain_graph(change):
    assert not small(Paid(change), jit_compile=True).driver.fits_xla


def test_steps_that_xla_lacks_train_as_a_plain_graph():
    env = Paid(lambda reward: tf.strings.to_number(tf.strings.as_string(reward)))
    trainer = small(env, jit_compile=True).train(100)
    assert not trainer.driver.fits_xla
    assert trainer.history["updates"][-1] == 20


@pytest.mark.long
def test_steps_may_hold_shapes_that_depend_on_values():
    def count_paid(reward):
        return reward + tf.cast(tf.size(tf.boolean_mask(reward, reward > 0.5)), tf.float32)

    trainer = small(Paid(count_paid), jit_compile=True).train(100)
    assert trainer.driver.fits_xla
    assert trainer.history["updates"][-1] == 20


def test_the_environments_assertions_still_fire():
    @tf.function
    def checked(reward):
        tf.debugging.assert_less(reward, 0.5, "too generous")
        return reward

    with pytest.raises(tf.errors.InvalidArgumentError, match="too generous"):
        small(Paid(checked), jit_compile=True).train()


def test_mistakes_that_xla_hides_are_errors_by_default():
    mistakes = {
        r"is not in \[0, 2\)": lambda paid: tf.gather([1, 2], 2 * paid),
        "division by zero": lambda paid: 1 // paid,
    }

    def making(*made):
        def change(reward):
            paid = tf.cast(reward, tf.int32)
            return tf.cast(sum(mistake(paid) for mistake in made), tf.float32)

        return Paid(change)

    assert small(making(*mistakes.values()), jit_compile=True).train(100).step >= 100
    for message, mistake in mistakes.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            small(making(mistake), jit_compile=None).train()
