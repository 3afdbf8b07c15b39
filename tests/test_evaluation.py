import multiprocessing
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tasks import Constant, Counter, Cue, Faulty, Masked, Task, vector
from test_environments import assert_same, cartpole, forked, rollout

from tfvalue.environments import Source
from tfvalue.errors import EnvironmentFailure, UsageError
from tfvalue.evaluation import evaluate, play
from tfvalue.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


class Fixed:
    def __init__(self, action):
        self.action, self.sizes = action, set()

    def initial_state(self, batch_size):
        self.sizes.add(batch_size)
        return (np.full((batch_size, 1), self.action),)

    def __call__(self, observation, state):
        return state[0][:, 0], state


class Leaning(Fixed):
    """Pushes the cart the way the pole leans."""

    def __init__(self):
        super().__init__(0)

    def __call__(self, observation, state):
        return (observation[:, 2] > 0).astype(np.int64), state


def plain_loop(seed):
    env, total, over = cartpole(), 0, False
    observation, _ = env.reset(seed=seed)
    while not over:
        observation, reward, terminated, truncated, _ = env.step(int(observation[2] > 0))
        total, over = total + reward, terminated or truncated
    return total


def locked_cartpole():
    env = cartpole()
    env.lock = threading.Lock()
    return env


GIVEN = {
    "id": lambda: "CartPole-v1",
    "function": lambda: cartpole,
    "instance": cartpole,
    "instance that cannot be copied": locked_cartpole,
    "sync": lambda: SyncVectorEnv([cartpole] * 3),
    "wrapped": lambda: gymnasium.vector.VectorWrapper(SyncVectorEnv([cartpole] * 3)),
    **{
        f"async {mode.value}": lambda m=mode: forked([cartpole] * 2, autoreset_mode=m)
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize("kind", GIVEN)
def test_it_meets_a_plain_loops_episodes_and_leaves_training_untouched(kind):
    options = Options(num_envs=2, max_episode_steps=None if kind == "wrapped" else 30)
    actor = Leaning()
    source = Source(GIVEN[kind]())
    env, undisturbed = source.open(options, 3), Source(GIVEN[kind]()).open(options, 3)
    assert_same(rollout(env, 37), rollout(undisturbed, 37))
    result = evaluate(source, options, actor, 35, 100, env)
    expected = [plain_loop(100 + episode) for episode in range(35)]
    assert result.returns == result.lengths == expected
    assert (result.mean, result.std, result.capped) == (np.mean(expected), np.std(expected), 0)
    assert len(actor.sizes) == 1
    assert_same(rollout(env, 40), rollout(undisturbed, 40))


def test_short_episodes_are_not_favoured():
    source = Source(SyncVectorEnv([lambda: Counter(1), lambda: Counter(9)]))
    assert evaluate(source, Options(), Fixed(0), 5, 0).returns == [1, 9, 1, 9, 1]


def test_an_endless_episode_is_capped_and_it_says_so(caplog):
    result = evaluate(Source("CliffWalking-v1"), Options(eval_max_steps=50), Fixed(0), 2, 0)
    assert (result.returns, result.capped) == ([-50, -50], 2)
    assert "2 of 2 evaluation episodes were cut at 50 steps" in caplog.text


@pytest.mark.parametrize(
    ("limit", "options", "length", "capped"),
    [
        (20, {"eval_max_steps": 5, "max_episode_steps": 7}, 20, 0),
        (None, {"eval_max_steps": 5, "max_episode_steps": 7}, 7, 1),
        (None, {"eval_max_steps": 30}, 30, 0),
    ],
)
def test_which_cap_applies(limit, options, length, capped):
    env = gymnasium.wrappers.TimeLimit(Constant(30), limit) if limit else Constant(30)
    result = evaluate(Source(env), Options(**options), Fixed(0), 1, 0)
    assert (result.lengths, result.capped) == ([length], capped)


def test_the_actors_state_lasts_one_episode():
    class Remembering(Fixed):
        def __call__(self, observation, state):
            memory = state[0] + observation[:, :1]
            return (memory[:, 0] > 0).astype(np.int64), (memory,)

    assert evaluate(Source(Cue), Options(), Remembering(0), 70, 0).returns == [1] * 70


def test_play_shows_what_training_would_see():
    stacked = play(Source(Counter), Options(frame_stack=2), Fixed(0), 1, 0)
    assert [m.observation.ravel().tolist() for m in stacked] == [[0, 0], [0, 1], [1, 2], [2, 3]]
    masked = play(Source(Masked), Options(), Fixed(0), 1, 0)
    assert [moment.observation["action_mask"].sum() for moment in masked] == [3, 2, 0]


@pytest.mark.parametrize("kind", ["id", "function", "instance"])
def test_play_renders_the_same_episodes(kind):
    source = Source(GIVEN[kind]())
    frames = [m.frame for m in play(source, Options(), Leaning(), 1, 4, render=True)]
    assert len(frames) == plain_loop(4) + 1
    assert frames[0].shape == (400, 600, 3)
    assert (frames[0] != frames[-1]).any()


def test_global_randomness_is_left_as_it_was():
    class Noisy(Task):
        def observe(self):
            return vector(np.random.rand())

    source = Source(Noisy)
    np.random.seed(0)
    evaluate(source, Options(), Fixed(0), 2, 0)
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_an_instances_pipe_survives():
    env = Counter()
    env.pipe, other_end = multiprocessing.Pipe()
    evaluate(Source(env), Options(), Fixed(0), 1, 0)
    env.pipe.send("open")
    assert other_end.recv() == "open"


def test_failures_and_bad_requests_are_explained():
    with pytest.raises(EnvironmentFailure, match=r"step 3 of an evaluation episode: .*NaN"):
        evaluate(Source(Faulty), Options(), Fixed(0), 2, 0)
    with pytest.raises(UsageError, match="0 episodes"):
        evaluate(Source(Counter), Options(), Fixed(0), 0, 0)
    with pytest.raises(UsageError, match="rgb_array"):
        next(play(Source(Counter), Options(), Fixed(0), 1, 0, render=True))
