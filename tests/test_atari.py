import numpy as np
import pytest
from test_environments import FIRST, LAST, MID, assert_same, rollout
from test_evaluation import Fixed

from tfvalue.environments import Source, ids, make_environment
from tfvalue.errors import UsageError
from tfvalue.evaluation import evaluate, play
from tfvalue.options import Options

SHORT = {"max_num_frames_per_episode": 120}
FIRE = 1


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ALE/Pong-v5", (4, 84, 84)),
        ("PongNoFrameskip-v4", (4, 84, 84)),
        ("Boxing-ram-v0", (128,)),
        ("ALE/MsPacman-ram-v5", (128,)),
    ],
)
def test_frames_are_skipped_once(name, shape):
    no_waiting = {} if "ram" in name else {"noop_max": 1}
    steps = rollout(make_environment(name, env_kwargs=SHORT | no_waiting), 31)
    assert steps.step_type.ravel().tolist() == [FIRST, *[MID] * 29, LAST, FIRST]
    assert steps.discount.all()
    assert (steps.observation.shape[2:], steps.observation.dtype) == (shape, np.uint8)


@pytest.mark.parametrize(
    ("name", "is_sticky"),
    [("ALE/Pong-v5", True), ("Pong-v0", True), ("PongNoFrameskip-v4", False), ("Pong-v4", False)],
)
def test_actions_stick_as_the_id_says(name, is_sticky):
    settings = ids.look_up(name, {}).make.keywords
    assert settings["repeat_action_probability"] == (0.25 if is_sticky else 0)


def test_scores_are_game_points():
    result = evaluate(Source("ALE/SpaceInvaders-v5"), Options(), Fixed(FIRE), 1, 0)
    assert result.mean > 100
    assert result.mean % 5 == 0


@pytest.mark.parametrize("name", ["ALE/Breakout-v5", "Breakout-ram-v4"])
def test_a_lost_life_ends_the_bootstrap_but_not_the_game(name):
    env, stops = make_environment(name, life_loss=True).pyenv, []
    while not env.current_time_step().is_last():
        step = env.step([FIRE])
        if step.discount == 0:
            stops.append(step.step_type.item())
    assert stops == [MID] * 4 + [LAST]


def test_fire_is_not_pressed_for_the_agent():
    env = make_environment("ALE/Breakout-v5", life_loss=True).pyenv
    assert all(env.step([0]).discount == 1 for _ in range(100))


@pytest.mark.parametrize("name", ["ALE/Boxing-v5", "Boxing-ram-v0"])
def test_resuming_is_exact_across_games_that_share_a_seed(name):
    straight, resumed = (
        make_environment(name, num_envs=2, env_kwargs=SHORT, seed=seed) for seed in (1, 2)
    )
    assert (rollout(straight, 70).step_type == LAST).sum() == 4
    resumed.restore(straight.state())
    assert_same(rollout(resumed, 40), rollout(straight, 40))


def test_recorded_frames_follow_the_game_that_is_played():
    source, options = Source("ALE/Boxing-v5", SHORT), Options(frame_stack=4)
    plain = list(play(source, options, Fixed(3), 1, 5))
    recorded = list(play(source, options, Fixed(3), 1, 5, render=True))
    assert_same([m.observation for m in recorded], [m.observation for m in plain])
    assert recorded[0].frame.shape == (210, 160, 3)
    screens, seen = [m.frame for m in recorded], [m.observation[0, -1] for m in recorded]
    screen_moved, seen_moved = (np.diff(x, axis=0).reshape(len(x) - 1, -1) for x in (screens, seen))
    assert screen_moved.any()
    assert_same(screen_moved.any(axis=1), seen_moved.any(axis=1))


def test_settings_are_honoured_or_refused():
    source = Source("ALE/Pong-v5", {"full_action_space": True, "img_height": 42})
    assert (source.action_spec.maximum, source.observation_spec.shape) == (17, (42, 84))
    assert (source.atari, Source("ALE/Pong-v5", {"obs_type": "ram"}).atari) == ("pixels", "ram")
    with pytest.raises(UsageError, match="difficulty=1"):
        Source("ALE/Pong-v5", {"difficulty": 1})
    with pytest.raises(UsageError, match="Did you mean 'ALE/Pong-v5'"):
        Source("pong")
    with pytest.raises(UsageError, match="Did you mean 'Boxing-ram-v0'"):
        Source("boxing-ram-v0")
