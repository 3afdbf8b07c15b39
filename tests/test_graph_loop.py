"""With an environment of TensorFlow operations, the whole loop is one XLA program if it can be."""

import numpy as np
import pytest
import tensorflow as tf
from test_compiled_loop import largest_copy
from test_environments_tfagents import GraphWalk
from trainers import assert_same_runs, small, weights

import tfvalue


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


def test_it_learns_what_the_plain_loop_does():
    whole, plain = (small(Certain(), jit_compile=xla).train(100) for xla in (True, False))

    assert whole.driver.fits_xla
    assert whole.driver.compiled_loop.experimental_get_tracing_count() == 0
    assert whole.history["updates"][-1] == 20
    for name, expected in weights(plain).items():
        np.testing.assert_allclose(weights(whole)[name], expected, atol=1e-5, err_msg=name)


def test_a_resumed_run_is_the_undisturbed_one(tmp_path):
    small(GraphWalk(), out=tmp_path / "whole", jit_compile=True).train()
    small(GraphWalk(), out=tmp_path / "cut", jit_compile=True).train(50)
    tfvalue.load(tmp_path / "cut", GraphWalk()).train()
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize("options", [{}, {"prioritized": True, "train_every": 1}], ids=str)
def test_it_copies_no_replay_table(options):
    driver = small(GraphWalk(), jit_compile=True, replay_capacity=160_000, **options).driver
    time_step = driver.env.current_time_step()
    arguments = time_step, driver.policy.action(time_step), tf.constant(1, tf.int64)
    assert largest_copy([(driver.xla_loop, arguments)]) < 1_000


def test_an_operation_that_xla_lacks_still_trains():
    through_text = Paid(lambda reward: tf.strings.to_number(tf.strings.as_string(reward)))
    trainer = small(through_text, jit_compile=True).train(100)
    assert trainer.driver.fits_xla is False
    assert trainer.history["updates"][-1] == 20


def test_the_environments_assertions_still_fire():
    @tf.function
    def checked(reward):
        tf.debugging.assert_less(reward, 0.5, "too generous")
        return reward

    with pytest.raises(tf.errors.InvalidArgumentError, match="too generous"):
        small(Paid(checked), jit_compile=True).train()


def test_the_environments_own_seed_still_counts():
    def first_return(seed):
        tf.random.set_seed(seed)
        noisy = Paid(lambda reward: tf.random.uniform(reward.shape))
        return small(noisy, jit_compile=True).train(50).history["return"][0]

    try:
        assert first_return(1) == first_return(1) != first_return(2)
    finally:
        tf.random.set_seed(None)
