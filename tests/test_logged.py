import numpy as np
import pytest
from gymnasium import spaces
from tasks import AnySpaces, Counter, Masked, box
from trainers import small

import tfvalue
from tfvalue.errors import UsageError
from tfvalue.training import logged

FIRST, MID, LAST = range(3)


def transitions(**changes):
    """An episode that terminates, one that is truncated, and two steps with a gap between."""
    observations = np.array([0, 1, 100, 200, 205])[:, None]
    arrays = {
        "observations": observations,
        "actions": [0, 1, 1, 0, 1],
        "rewards": [1, 2, 3, 4, 5],
        "next_observations": observations + 1,
        "terminated": [0, 1, 0, 0, 0],
        "truncated": [0, 0, 1, 0, 0],
    }
    return {name: value for name, value in (arrays | changes).items() if value is not None}


def stored(trainer):
    return trainer.replay.gather_all()


def test_episodes_and_gaps_end_with_their_true_last_observation(tmp_path):
    np.savez(tmp_path / "log.npz", **transitions())
    small(Counter, num_envs=1, transitions=tmp_path / "log.npz", out=tmp_path / "run")
    trainer = tfvalue.load(tmp_path / "run", Counter)
    rows = stored(trainer)
    assert trainer.step == 0
    assert rows.observation[0, :, 0].numpy().tolist() == [0, 1, 2, 100, 101, 200, 201, 205, 206]
    assert rows.step_type[0].numpy().tolist() == [FIRST, MID, LAST, *[FIRST, LAST] * 3]
    assert rows.reward[0].numpy().tolist() == [1, 2, 0, 3, 0, 4, 0, 5, 0]
    assert rows.discount[0].numpy().tolist() == [1, 0, 1, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("num_envs", [2, 7])
def test_every_transition_is_stored_once_across_the_environments(num_envs):
    rows = stored(small(Counter, num_envs=num_envs, transitions=transitions()))
    real = rows.step_type.numpy()[:, :-1] != LAST
    seen, rewards = rows.observation.numpy()[..., 0], rows.reward.numpy()
    found = zip(seen[:, :-1][real], rewards[:, :-1][real], seen[:, 1:][real], strict=True)
    assert sorted(found) == [(0, 1, 1), (1, 2, 2), (100, 3, 101), (200, 4, 201), (205, 5, 206)]


def test_frames_are_stacked_as_in_training():
    rows = stored(small(Counter, num_envs=1, frame_stack=2, transitions=transitions()))
    assert rows.observation[0, :4, :, 0].numpy().tolist() == [[0, 0], [0, 1], [1, 2], [100, 100]]


def test_the_agent_learns_from_steps_that_it_never_took():
    seen, arms = np.full((200, 1), -1), np.arange(200) % 2
    log = {"observations": seen, "next_observations": seen, "terminated": np.ones(200)}
    log |= {"actions": arms, "rewards": 3 * arms - 1}
    options = {"steps": 10, "warmup_steps": 0, "train_every": 1, "updates_per_train": 40}
    options |= {"replay_capacity": 500, "batch_size": 32, "learning_rate": 0.02, "num_envs": 1}
    trainer = small(lambda: Counter(1, "terminated"), transitions=log, **options).train()
    assert trainer.q_values([-1]) == pytest.approx([-1, 2], abs=0.3)
    assert trainer.replay.recency == 1 < small(Counter).replay.recency


def test_masks_and_nested_observations_are_found_by_name():
    masks = {"action_masks": np.tile([1, 1, 0], (5, 1)), "next_action_masks": np.ones((5, 3))}
    rows = stored(small(Masked, num_envs=1, transitions=transitions(**masks)))
    assert rows.observation["action_mask"][0, :2].numpy().tolist() == [[1, 1, 0], [1, 1, 1]]
    with pytest.raises(UsageError, match="add action_masks"):
        small(Masked, transitions=transitions())

    space = spaces.Dict({"place": box(1), "pair": spaces.Tuple([spaces.Discrete(9), box(1)])})
    parts = {"place": np.zeros(5), "pair/0": np.arange(5), "pair/1": np.ones(5)}
    named = {
        f"{prefix}observations/{key}": array
        for prefix in ("", "next_")
        for key, array in parts.items()
    }
    log = transitions(observations=None, next_observations=None, **named)
    rows = stored(small(AnySpaces(space), num_envs=1, transitions=log))
    assert rows.observation["pair"][0][0].numpy().tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.fixture(scope="module")
def trainer():
    return small(Counter, num_envs=1, replay_capacity=8)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (transitions(), "replay_capacity=9"),
        (transitions(reward=[1]), "Did you mean 'rewards'"),
        (transitions(terminated=None), "also need terminated"),
        (transitions(rewards=[]), "no transitions"),
        (transitions(rewards=[1, 2, np.nan, 4, 5]), "finite"),
        (transitions(rewards=[1, 2, 1e300, 4, 5]), "finite"),
        (transitions(actions=[0, 1, 2, 0, 1]), "from 0 to 1"),
        (transitions(actions=[0, 0.5, 1, 0, 1]), "int64"),
        (transitions(observations=np.zeros((6, 1))), r"should have \(5, 1\)"),
        (transitions(observations=[[0], [1, 2]]), "different shapes"),
        (transitions(action_masks=np.ones((5, 2))), "no action masks"),
        ([(0, 1, 1, 1, False)], "a dict of observations"),
        (__file__, "numpy.savez"),
    ],
)
def test_a_wrong_log_is_refused_whole(trainer, log, message):
    with pytest.raises(UsageError, match=message):
        logged.fill(trainer.replay, trainer.agent, log)
    assert trainer.replay.num_frames() == 0
