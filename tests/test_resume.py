import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from tasks import Constant
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from trainers import assert_same_runs, long_case, small, weights

import tfvalue
from tfvalue.errors import UsageError
from tfvalue.runs import RunFolder


def train_with_a_snapshot(folder, env="CartPole-v1", agent="dqn", **options):
    """Leaves "whole", and "cut": as after a crash, with a row logged since its checkpoint."""
    options = {"checkpoint_every": 130, "eval_every": 70, "eval_max_steps": 20} | options
    trainer = small(env, agent, out=folder / "whole", **options)

    def snapshot(trainer, row):
        if row["step"] // 50 == 3:
            shutil.copytree(trainer.out, folder / "cut")

    return trainer.train(callbacks=[snapshot])


def dropout_model(input_shape, num_actions):
    layers = keras.layers
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(input_shape), *hidden, layers.Dense(num_actions)])


SHORT_GAMES = {"max_num_frames_per_episode": 160, "img_height": 36, "img_width": 36}
RUNS = {
    "recurrent, prioritized, noisy, masked": (
        "Taxi-v4",
        "recurrent-iqn",
        {"burn_in": 2, "sequence_length": 3, "prioritized": True, "noisy": True},
    ),
    "overlapped": ("CartPole-v1", "dqn", {"overlap": True, "train_every": 1, "jit_compile": True}),
    "continuous": ("Pendulum-v1", "naf", {"explorer": "ou"}),
    "preference, own model": (
        "CartPole-v1",
        "pg-dqn",
        {"preference_joint": False, "model": dropout_model},
    ),
    "pixels": ("ALE/Breakout-v5", "dqn", {"env_kwargs": SHORT_GAMES, "num_envs": 1}),
}
LONG_RUNS = ("preference, own model", "pixels")


@pytest.mark.parametrize("name", [long_case(name) if name in LONG_RUNS else name for name in RUNS])
def test_a_resumed_run_is_the_undisturbed_one(name, tmp_path):
    env, agent, options = RUNS[name]
    train_with_a_snapshot(tmp_path, env, agent, **options).close()
    resumed = tfvalue.load(tmp_path / "cut")
    assert resumed.step in (130, 131)
    resumed.train().close()
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_a_thousand_steps_and_a_thousand_in_a_new_process_are_two_thousand(tmp_path):
    options = {"steps": 2_000, "num_envs": 3, "log_every": 250, "jit_compile": True}
    options |= {"epsilon_start": 1, "epsilon_end": 0.2, "epsilon_decay_steps": 1_600}
    options |= {"learning_rate": 0.01, "learning_rate_decay": 0.5, "prioritized": True}
    options |= {"importance_start": 0.4, "importance_end": 1, "checkpoint_every": 1_000}
    trainer = small(out=tmp_path / "whole", **options)

    def snapshot(trainer, row):
        if row["step"] // 250 == 5:
            shutil.copytree(trainer.out, tmp_path / "cut")

    trainer.train(callbacks=[snapshot])
    script = "import sys, tfvalue; print(tfvalue.load(sys.argv[1]).step); "
    script += "tfvalue.load(sys.argv[1]).train()"
    command = [sys.executable, "-c", script, tmp_path / "cut"]
    plain = {name: text for name, text in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    process = subprocess.run(command, capture_output=True, text=True, env=plain, timeout=200)
    assert process.stderr == ""
    assert 1_000 <= int(process.stdout) < 1_003
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")

    log = RunFolder(tmp_path / "cut").log()
    assert (log["step"] // 250).tolist() == list(range(1, 9))
    for name, start, end, steps in [
        ("epsilon", 1, 0.2, 1_600),
        ("learning_rate", 0.01, 0.005, 2_000),
        ("importance", 0.4, 1, 2_000),
    ]:
        assert log[name] == pytest.approx(np.interp(log["step"], [0, steps], [start, end]))


class Cycling(tfvalue.Explorer):
    def __init__(self):
        super().__init__()
        self.turn = tf.Variable(0, dtype=tf.int64)

    def explore(self, choice, state):
        return (choice.greedy + self.turn.assign_add(1) // 7) % 2, state

    def metrics(self, step):
        return {"turn": self.turn}


class Halving(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.01 * 0.5 ** tf.cast(step // 20, tf.float32)


class OwnSGD(keras.optimizers.SGD):
    pass


def test_objects_that_cannot_be_stored_are_asked_for_again(tmp_path):
    def objects():
        return {"explorer": Cycling(), "optimizer": OwnSGD(Halving(), momentum=0.5)}

    trainer = train_with_a_snapshot(tmp_path, **objects())
    assert trainer.history["learning_rate"][-1] == pytest.approx(0.0025)
    assert trainer.history["turn"][-1] > 100
    bare = tfvalue.load(tmp_path / "whole")
    assert bare.evaluate(2) == trainer.evaluate(2)
    with pytest.raises(UsageError, match=r"load\(folder, explorer=...\)"):
        bare.train()
    tfvalue.load(tmp_path / "cut", **objects()).train()
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_a_stock_replay_keeps_its_rows(tmp_path):
    def replay(spec, num_envs):
        return TFUniformReplayBuffer(spec, num_envs, max_length=200)

    trainer = small(out=tmp_path, replay=replay, learning_rate=Halving()).train(100)
    assert trainer.history["updates"][-1] == 20
    loaded = tfvalue.load(tmp_path, replay=replay, learning_rate=Halving())
    rows = [[each.numpy() for each in run.replay.variables()] for run in (trainer, loaded)]
    np.testing.assert_equal(*rows)
    assert int(loaded.replay.num_frames()) >= 100
    np.testing.assert_equal(weights(loaded), weights(trainer))


def test_keras_optimizers_and_schedules_come_back_by_themselves(tmp_path):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([5], [0.5, 0.25])
    optimizer = keras.optimizers.RMSprop(schedule, rho=0.7)
    small(out=tmp_path / "a", optimizer=optimizer)
    assert tfvalue.load(tmp_path / "a").options.optimizer.get_config() == optimizer.get_config()
    with pytest.raises(UsageError, match="optimizer object keeps its own"):
        tfvalue.load(tmp_path / "a", learning_rate=0.1)
    small(out=tmp_path / "b", learning_rate=schedule)
    assert tfvalue.load(tmp_path / "b").options.learning_rate.get_config() == schedule.get_config()


def test_signals_save_and_stop_even_during_an_evaluation(tmp_path):
    alarms, steps = {}, []

    class Alarmed(gymnasium.Wrapper):
        def step(self, action):
            steps.append(action)
            for number in alarms.pop(len(steps), ()):
                signal.raise_signal(number)
            return self.env.step(action)

    def make():
        return Alarmed(Constant())

    options = {"num_envs": 1, "eval_every": 100, "eval_episodes": 1, "warmup_steps": 500}
    trainer = small(make, out=tmp_path / "cut", **options)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    alarms |= {60: [signal.SIGINT], 102: [signal.SIGTERM]}
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert 60 <= tfvalue.load(tmp_path / "cut").step == trainer.step <= 100
    with pytest.raises(SystemExit, match="143"):
        trainer.train()
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    resumed = tfvalue.load(tmp_path / "cut", make)
    assert (resumed.step, resumed.evaluations["step"].size) == (100, 0)
    assert resumed.train().evaluations["step"].tolist() == [100, 200]
    assert resumed.history["step"].tolist() == [50, 100, 150, 200]

    alarms[len(steps) + 3] = [signal.SIGINT, signal.SIGTERM]  # a second does not wait
    with pytest.raises(SystemExit):
        resumed.train(50)
    assert tfvalue.load(tmp_path / "cut").step == 200


@pytest.mark.long
def test_a_run_survives_being_killed():
    command = [sys.executable, "-m", "benchmarks.crashes", "--kills", "2"]
    root = Path(__file__).parent.parent
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    assert "are identical, with 16 log rows" in process.stdout
