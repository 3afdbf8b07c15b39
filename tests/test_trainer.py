import concurrent.futures
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tasks import AnySpaces, Bandit, Constant, Cue, Faulty, Masked
from test_environments_tfagents import GraphWalk
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step
from trainers import small, weights, without_clocks

import tfvalue
from tfvalue import tfagents
from tfvalue.errors import DivergenceError, EnvironmentFailure, UsageError


@pytest.fixture(scope="module")
def trained():
    return small(jit_compile=True, steps=400).train()


def test_the_parts_are_those_of_tf_agents(trained):
    assert isinstance(trained.agent, tfagents.TFAgent)
    assert isinstance(trained.replay, tfagents.ReplayBuffer)
    assert isinstance(trained.driver, tfagents.Driver)


def test_steps_rows_and_updates_follow_the_options(trained):
    history = trained.history
    assert trained.step in (400, 401)
    assert (history["step"] // 50).tolist() == list(range(1, 9))
    assert history["updates"].tolist() == ((history["step"] - 20) // 4).tolist()
    assert history["return"].tolist() == history["length"].tolist()
    assert trained.train().train(0).history["step"].tolist() == history["step"].tolist()


def test_evaluation_and_the_cutting_of_a_run_change_nothing(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = small(jit_compile=True, steps=400, eval_every=100)
    for _ in range(4):
        other.train(100).evaluate(3)
    np.testing.assert_equal(weights(other), weights(trained))
    np.testing.assert_equal(without_clocks(other.history), without_clocks(trained.history))
    assert (other.evaluations["step"] // 100).tolist() == [1, 2, 3, 4]
    assert other.driver.compiled_loop.experimental_get_tracing_count() == 1
    assert not list(tmp_path.iterdir())


def test_another_seed_gives_other_weights():
    first, second = (small(seed=seed).q_values([0, 1, 0, 1]) for seed in (0, 1))
    assert not np.allclose(first, second)


def test_act_play_and_evaluate_agree_with_a_plain_loop(trained):
    env, seen = gymnasium.make("CartPole-v1"), []
    observation, _ = env.reset(seed=7)
    for _ in range(trained.evaluate(1, seed=7).lengths[0]):
        seen.append(observation)
        action = trained.act(observation)
        assert type(action) is int
        assert action == trained.q_values(observation).argmax()
        observation, _, terminated, truncated, _ = env.step(action)
    assert terminated or truncated
    played = [moment.observation[0] for moment in trained.play(seed=7)]
    np.testing.assert_array_equal(played, [*seen, observation])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trainer: trainer.act([0, 0]), "shape"),
        (lambda trainer: trainer.act((np.zeros(4), {})), "returns two things"),
        (lambda trainer: trainer.act([0, 0, 0, np.nan]), "NaN"),
        (lambda trainer: trainer.act(np.zeros(4), [1, 0]), "not trained with action masks"),
        (lambda trainer: trainer.quantiles(np.zeros(4), [0.5]), "Try iqn"),
        (lambda trainer: trainer.quantiles(np.zeros(4), [50]), "from 0 to 1"),
        (lambda trainer: trainer.preferences(np.zeros(4)), "pg-dqn"),
        (lambda trainer: trainer.train(-5), "at least 1"),
        (lambda trainer: trainer.evaluate(0), "1 or more"),
    ],
)
def test_a_wrong_call_gets_a_message(trained, call, message):
    with pytest.raises(UsageError, match=message):
        call(trained)


def test_act_obeys_masks_and_the_action_space():
    trainer = small(Masked)
    assert [trainer.act([1], mask) for mask in np.eye(3)] == [0, 1, 2]
    assert trainer.act({"observation": [1], "action_mask": [0, 1, 0]}) == 1
    for space in (spaces.Discrete(2, start=-5), spaces.MultiBinary(2), spaces.Box(2, 3, (1, 2))):
        trainer = small(AnySpaces(spaces.Discrete(3, start=-1), space), None, num_envs=1)
        assert space.contains(trainer.act(-1))


def test_a_recurrent_agent_remembers_until_it_is_reset():
    trainer = small(Cue, "recurrent-iqn")
    fresh = trainer.quantiles([0, 1], [0.1, 0.5, 0.9])
    assert fresh.shape == (3, 2)
    trainer.act([1, 0])
    assert not np.allclose(trainer.quantiles([0, 1], [0.1, 0.5, 0.9]), fresh)
    trainer.reset_state()
    np.testing.assert_array_equal(trainer.quantiles([0, 1], [0.1, 0.5, 0.9]), fresh)


def test_only_true_from_a_callback_stops_training():
    trainer, seen = small(Constant, num_envs=1), []
    stop = [lambda _, row: np.float32(row["step"]) == 100, lambda each, _: seen.append(each.step)]
    assert trainer.train(callbacks=[*stop, lambda _, row: row.pop("step")]).step == 100
    assert seen == [50, 100]
    with concurrent.futures.ThreadPoolExecutor() as threads:  # where signals cannot be caught
        threads.submit(trainer.train).result()
    assert trainer.history["step"].tolist() == [50, 100, 150, 200]


def test_a_run_that_reached_its_target_stays_stopped(tmp_path):
    trainer = small(Constant, out=tmp_path, num_envs=1, eval_every=30, target_score=5).train()
    assert (trainer.step, trainer.reached_target) == (30, True)
    assert trainer.history["step"].tolist() == [30]
    assert tfvalue.load(tmp_path, Constant).train().step == 30
    assert not tfvalue.load(tmp_path, target_score=5.1).reached_target
    assert trainer.train(10).step == 40


def test_evaluation_without_a_time_limit_is_capped_and_says_so(caplog):
    result = small("CliffWalking-v1", eval_max_steps=30).evaluate(2)
    assert (result.lengths, result.capped) == ([30, 30], 2)
    assert "2 of 2 evaluation episodes were cut at 30 steps" in caplog.text


def test_patience_cuts_episodes_that_have_stopped_paying():
    class Fading(Constant):
        def reward(self, action):
            return self.time in (1, 4, 9)

    trainer = small(lambda: Fading(length=12))
    results = [trainer.evaluate(1, patience=patience) for patience in (2, 3, 4, 5)]
    summary = [(result.mean, *result.lengths, result.capped) for result in results]
    assert summary == [(1, 4, 1), (2, 8, 1), (2, 9, 1), (3, 12, 0)]


@pytest.mark.parametrize(
    ("env", "shape"),
    [("ALE/Pong-v5", (4, 84, 84)), ("PongNoFrameskip-v4", (4, 84, 84)), ("Boxing-ram-v0", (128,))],
)
def test_atari_ids_make_a_trainer(env, shape):
    trainer = small(env, num_envs=1)
    assert trainer.agent.time_step_spec.observation.shape == shape
    assert trainer.source.step_limit == 108_000 / 4
    trainer.close()


def test_a_misspelt_id_gets_the_right_one():
    with pytest.raises(UsageError, match="Did you mean 'CartPole-v1'"):
        small("cartpole-v1")


def test_a_failing_environment_names_the_step_and_spares_the_checkpoint(tmp_path):
    env = Faulty(fault="nan observation", at=75)
    trainer = small(env, out=tmp_path, num_envs=1, checkpoint_every=30, jit_compile=True)
    with pytest.raises(EnvironmentFailure, match=r"at step 75: .*NaN"):
        trainer.train()
    assert tfvalue.load(tmp_path).step == 60
    env.fault, env.at = ZeroDivisionError("mine"), 80
    with pytest.raises(EnvironmentFailure, match="at step 79: it raised ZeroDivisionError: mine"):
        trainer.train()
    assert trainer.train().history["step"].tolist() == [50, 100, 150, 200]


def test_an_overflowing_loss_names_the_step_and_spares_the_checkpoint(tmp_path):
    class Jackpot(Constant):
        def reward(self, action):
            return 1e30 if self.episode >= 14 else 1

    options = {"reward_scale": 1, "loss": "squared", "checkpoint_every": 30, "num_envs": 1}
    with pytest.raises(DivergenceError, match=r"loss became NaN or infinite at step \d\d\d?\."):
        small(Jackpot, out=tmp_path, **options).train()
    loaded = tfvalue.load(tmp_path)
    assert loaded.step in (60, 90)
    assert np.isfinite(loaded.q_values([1])).all()


class Countdown(py_environment.PyEnvironment):
    """Three steps that pay 2 each."""

    def observation_spec(self):
        return array_spec.ArraySpec([1], np.float32)

    def action_spec(self):
        return array_spec.BoundedArraySpec([], np.int32, 0, 1)

    def _reset(self):
        self.left = 3
        return time_step.restart(np.float32([3]))

    def _step(self, action):
        self.left -= 1
        kind = time_step.transition if self.left else time_step.termination
        return kind(np.float32([self.left]), 2.0)


def same_step_vector():
    makers = [lambda: Constant(3), lambda: Constant(3), lambda: Constant(3)]
    env = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
    return gymnasium.wrappers.vector.TransformReward(env, lambda reward: 2 * reward)


@pytest.mark.parametrize(
    ("make", "count", "episodes"), [(Countdown, 1, 20), (same_step_vector, 3, 18)]
)
def test_vector_and_tf_agents_environments_train(make, count, episodes):
    trainer = small(make(), num_envs=count, steps=60, eval_every=30).train()
    last = {name: column[-1] for name, column in trainer.history.items()}
    assert (last["step"], last["episodes"], last["return"], last["updates"]) == (
        60,
        episodes,
        6,
        10,
    )
    assert trainer.evaluations["mean"].tolist() == [6, 6]


@pytest.mark.long
def test_an_environment_of_pure_ops_trains_and_resumes_exactly(tmp_path):
    trainer = small(GraphWalk(), out=tmp_path, eval_every=70, jit_compile=True).train(100)
    loaded = tfvalue.load(tmp_path, GraphWalk())
    assert loaded.evaluate(2) == trainer.evaluate(2)
    assert loaded.driver.env.steps == loaded.step
    np.testing.assert_equal(loaded.driver.env.state(), trainer.driver.env.state())
    np.testing.assert_equal(weights(loaded), weights(trainer))
    assert trainer.history["updates"][-1] == 20


def test_the_best_agent_plays_on_an_instance_that_cannot_be_copied(tmp_path):
    def locked_bandit():
        env = Bandit(arms=((2,), (2,), (2,)))
        env.lock = threading.Lock()
        return env

    trainer = small(locked_bandit(), "iqn", out=tmp_path, num_envs=1, steps=50, eval_every=30)
    at_30 = trainer.train(30).q_values([1])
    trainer.train()
    best = tfvalue.load(tmp_path, locked_bandit(), best=True)
    assert (best.step, best.evaluate(3).returns) == (30, [2, 2, 2])
    np.testing.assert_array_equal(best.q_values([1]), at_30)
    assert not np.array_equal(trainer.q_values([1]), at_30)
    assert "after 30 steps" in tfvalue.plot_distribution(best).axes[0].get_title("left")
    with pytest.raises(UsageError, match="without best"):
        best.train()
