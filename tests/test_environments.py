import subprocess
import sys
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given
from hypothesis import strategies as st
from tasks import AnySpaces, Bandit, Constant, Counter, Faulty, Masked, Task, box, vector

from tfvalue.environments import Source, batch, make_environment
from tfvalue.errors import EnvironmentFailure, UsageError
from tfvalue.options import Options

FIRST, MID, LAST = range(3)

# Unless it is forked, each worker imports TensorFlow again.
forked = partial(AsyncVectorEnv, context="fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def rollout(env, ticks, start=0):
    """Time steps stacked as [1 + ticks, copies, ...], under actions that vary by tick and copy."""
    steps = [env.pyenv.current_time_step()]
    for tick in range(start, start + ticks):
        steps.append(env.pyenv.step((tick // 2 + np.arange(env.batch_size)) % 2))
    return tf.nest.map_structure(lambda *arrays: np.stack(arrays), *steps)


def assert_same(left, right):
    tf.nest.map_structure(np.testing.assert_array_equal, left, right)


def cartpole():
    return gymnasium.make("CartPole-v1")


def test_the_last_step_has_the_true_last_observation():
    steps = rollout(make_environment(Counter), 5)
    assert steps.observation.ravel().tolist() == [0, 1, 2, 3, 100, 101]
    assert steps.step_type.ravel().tolist() == [FIRST, MID, MID, LAST, FIRST, MID]
    assert steps.reward.ravel().tolist() == [0, 1, 1, 1, 0, 1]


@pytest.mark.parametrize(("end", "discount"), [("truncated", 1), ("terminated", 0), ("both", 0)])
def test_only_termination_zeroes_the_discount(end, discount):
    steps = rollout(make_environment(Constant(2, end)), 3)
    assert steps.discount.ravel().tolist() == [1, 1, discount, 1]


def test_max_episode_steps_truncates_and_resets_are_not_counted():
    env = make_environment(Counter, env_kwargs={"length": 9}, max_episode_steps=2, num_envs=3)
    steps = rollout(env, 5)
    assert steps.observation[:, 2, 0].tolist() == [0, 1, 2, 100, 101, 102]
    assert steps.step_type[:, 2].tolist() == [FIRST, MID, LAST] * 2
    assert steps.discount.all()
    assert env.steps == 3 * 4


def test_reset_starts_new_episodes_but_wastes_none():
    env = make_environment(Counter)
    assert env.reset().observation.numpy().item() == 0
    env.step([0])
    assert env.reset().observation.numpy().item() == 100


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_every_autoreset_mode_gives_the_same_transitions(kind, mode):
    makers = [lambda: Counter(3), lambda: Counter(5, "terminated", rewards=(2,))]
    vector_env = (forked if kind == "async" else SyncVectorEnv)(makers, autoreset_mode=mode)
    env = make_environment(VectorWrapper(vector_env) if kind == "wrapped" else vector_env)
    steps = rollout(env, 23)
    vector_env.close()
    assert steps.step_type[:, 0].tolist() == [FIRST, MID, MID, LAST] * 6
    assert steps.step_type[:, 1].tolist() == [FIRST, MID, MID, MID, MID, LAST] * 4
    assert steps.reward[:, 1].tolist() == [0, 2, 2, 2, 2, 2] * 4
    assert steps.discount.T.tolist() == [[1] * 24, [1, 1, 1, 1, 1, 0] * 4]
    episode, time = np.divmod(steps.observation[..., 0], 100)
    assert time.T.tolist() == [[0, 1, 2, 3] * 6, [0, 1, 2, 3, 4, 5] * 4]
    assert_same(np.diff(episode, axis=0) > 0, steps.step_type[1:] == FIRST)
    assert env.steps == 18 + 20


def test_throwaway_steps_are_legal():
    class FirstIsIllegal(Task):
        def info(self):
            return {"action_mask": [0, 1]}

        def reward(self, action):
            assert action == 1
            return 1

    makers = [lambda: FirstIsIllegal(2), lambda: FirstIsIllegal(3)]
    env = make_environment(VectorWrapper(SyncVectorEnv(makers, autoreset_mode="SameStep")))
    for _ in range(12):
        env.pyenv.step(1 - env.pyenv.current_time_step().is_last())
    assert env.steps == 8 + 9


def test_a_vector_environment_that_ignores_partial_resets_is_caught():
    class Deaf(gymnasium.vector.VectorEnv):
        def __init__(self):
            inner = SyncVectorEnv([Counter, lambda: Counter(9)], autoreset_mode="SameStep")
            vars(self).update(vars(inner), step=inner.step, reset=lambda **_: inner.reset())

    with pytest.raises(EnvironmentFailure, match="reset_mask"):
        rollout(make_environment(Deaf()), 5)


@given(st.integers(1, 6), st.integers(2, 5))
def test_frame_stacks_start_from_the_repeated_first_frame(length, depth):
    env = make_environment(Counter(length), frame_stack=depth)
    expected = [
        [100 * episode + max(0, time - age) for age in reversed(range(depth))]
        for episode in range(3)
        for time in range(length + 1)
    ]
    assert env.observation_spec().shape == (depth, 1)
    assert rollout(env, len(expected) - 1).observation[:, 0, :, 0].tolist() == expected


def test_an_observation_that_is_overwritten_in_place_is_copied():
    class Reuser(Counter):
        buffer = vector(0)

        def observe(self):
            self.buffer[:] = super().observe()
            return self.buffer

    assert rollout(make_environment(Reuser), 3).observation.ravel().tolist() == [0, 1, 2, 3]


def test_nested_observations_match_their_spec_in_a_graph():
    space = spaces.Dict(
        z=spaces.Discrete(3, start=-1),
        board=spaces.Box(0, 9, (6, 4, 5), np.int32),
        parts=spaces.Tuple([spaces.MultiDiscrete([2, 7], start=[1, -3]), spaces.MultiBinary(4)]),
        precise=spaces.Box(-1, 1, (2,), np.float64),
        flags=spaces.Box(0, 1, (7,), bool),
        image=spaces.Box(0, 255, (40, 50), np.uint8),
        small=box(5),
    )
    env = make_environment(lambda: AnySpaces(space), num_envs=3)
    spec = env.observation_spec()
    assert (spec["z"].minimum, spec["z"].maximum, spec["z"].dtype) == (-1, 1, tf.int64)
    assert (spec["parts"][0].name, spec["parts"][0].maximum.tolist()) == ("categorical", [2, 3])
    step = tf.function(env.step).get_concrete_function(tf.TensorSpec([3], tf.int64))
    traced = tf.nest.map_structure(lambda t: (t.shape, t.dtype), step.structured_outputs)
    assert traced == tf.nest.map_structure(lambda s: ([3, *s.shape], s.dtype), env.time_step_spec())
    assert [op.type for op in step.graph.get_operations()].count("PyFunc") == 1
    time_step = tf.nest.map_structure(np.asarray, step(tf.zeros(3, tf.int64)))
    assert_same(time_step, env.pyenv.current_time_step())
    assert space.contains(tf.nest.map_structure(lambda array: array[2], time_step.observation))


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Discrete(3, start=-1), -1, -1),
        (spaces.MultiDiscrete([[2, 3]], np.int8, start=[[1, -1]]), [2, -1], [[2, -1]]),
        (spaces.MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (spaces.Box(-0.1, 0.1, (2,), np.float64), vector(0.1, -7), [0.1, -0.1]),
        (spaces.Box(0, 5, (1, 2), np.int32), [[2.9, 9]], [[3, 5]]),
        (spaces.Box(0, 1, ()), 0.5, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Casting input x")
def test_actions_arrive_in_the_spaces_own_terms(space, action, expected):
    source = Source(AnySpaces(box(1), space))
    action = np.asarray(action, source.action_spec.dtype.as_numpy_dtype)
    assert action.shape == source.action_spec.shape
    assert space.contains(source.to_user_action(action))
    assert_same(source.to_user_action(action), np.array(expected))
    assert source.open(Options(), 0).step(action[None]).step_type == MID


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize(("key", "option"), [("action_mask", True), ("legal", "legal")])
def test_masks_are_part_of_the_observation(where, key, option):
    env = make_environment(Masked(where, key), action_mask=option)
    assert (env.mask_key, env.mask_from_info) == (key, where == "info")
    observation = rollout(env, 2).observation
    assert set(observation) == {key, "observation" if where == "info" else "state"}
    assert observation[key][:, 0].tolist() == [[1, 1, 1], [1, 1, 0], [0, 0, 0]]
    assert make_environment(Masked(where, key), action_mask=False).mask_key is None


@pytest.mark.parametrize(
    ("later", "message"), [({"action_mask": [0, 0]}, "no legal action"), ({}, "left 'action_mask'")]
)
def test_only_a_last_step_may_lack_a_legal_action(later, message):
    class Forgetful(Task):
        def info(self):
            return later if self.time else {"action_mask": [1, 1]}

    assert make_environment(Forgetful(1)).step([0]).is_last()
    with pytest.raises(EnvironmentFailure, match=message):
        make_environment(Forgetful(2)).step([0])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (KeyError("no\nsuch joint"), "raised KeyError: .*such joint"),
        ("nan observation", "NaN or infinity in its observation"),
        ("nan reward", "reward nan"),
        ("infinite reward", "reward inf"),
        ("shape", r"shape \(2,\), but its space says \(1,\)"),
        ("four values", "old Gym"),
    ],
)
def test_a_failure_names_its_cause_and_step_and_truncates(fault, message):
    env = make_environment(SyncVectorEnv([lambda: Counter(9), lambda: Faulty(Counter(9), fault)]))
    with pytest.raises(EnvironmentFailure, match=f"at step 5: .*{message}") as caught:
        rollout(env, 3)
    assert caught.value.__cause__ is not None
    steps = rollout(env, 2)
    assert steps.step_type.T.tolist() == [[LAST, FIRST, MID]] * 2
    assert steps.observation[..., 0].T.tolist() == [[2, 100, 101]] * 2
    assert steps.discount.all()


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("nan reward", EnvironmentFailure), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_inside_a_graph_is_kept(fault, kind):
    env = make_environment(Faulty(fault=fault, at=1))
    with pytest.raises(tf.errors.OpError):
        tf.function(env.step)(tf.zeros(1, tf.int64))
    with pytest.raises(kind):
        env.raise_failure()
    assert env.failure is None


def test_a_bad_first_reset_is_explained():
    class OldReset(Task):
        def reset(self, **_):
            return vector(0)

    class Stray(Task):
        observation_space = spaces.Discrete(3, start=-1)

        def observe(self):
            return 2

    with pytest.raises(EnvironmentFailure, match=r"first reset.*old Gym"):
        make_environment(OldReset)
    with pytest.raises(EnvironmentFailure, match=r"returned 2 .* -1 to 1"):
        make_environment(Stray)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPoel-v1", {}, "Did you mean 'CartPole-v1'"),
        ("Pendulum-v0", {}, "Did you mean 'Pendulum-v1'"),
        ("no_such_package:Thing-v0", {}, "Cannot import 'no_such_package'"),
        ("./my_env.py:Thing-v0", {}, "not as a file"),
        ("tasks:Quadratic", {}, "Have tasks call gymnasium.register"),
        ("CartPole-v1", {"env_kwargs": {"gravty": 1}}, "gravty"),
        ("CartPole-v1", {"gamma": 0.5}, "not an option of the environment"),
        ("CartPole-v1", {"life_loss": True}, "life_loss needs"),
        ("FrozenLake-v1", {"frame_stack": 2}, "single Box"),
        ("Pendulum-v1", {"action_mask": "legal"}, "cannot be masked"),
        (Masked, {"action_mask": "action_msk"}, "Did you mean 'action_mask'"),
        (Counter(), {"env_kwargs": {"length": 2}}, "needs an id or a function"),
        (Counter(), {"num_envs": 2}, "num_envs must be 1"),
        (Counter(), {"subprocesses": True}, "needs an id"),
        (SyncVectorEnv([partial(gymnasium.Wrapper, Counter())] * 2), {}, "same object"),
        (VectorWrapper(SyncVectorEnv([Counter])), {"max_episode_steps": 2}, "of their own"),
        (partial(lambda _: Counter(), threading.Lock()), {"subprocesses": True}, "cannot be sent"),
        (AnySpaces(spaces.Text(3)), {}, "Text observations"),
        (AnySpaces(box(1), spaces.Dict(a=spaces.Discrete(2))), {}, "Dict actions"),
        (lambda: None, {}, "NoneType is not an environment"),
    ],
)
def test_what_cannot_work_gets_one_line(env, options, message):
    with pytest.raises(UsageError, match=message) as caught:
        make_environment(env, **options)
    assert "\n" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(UsageError, match="uv run --extra box2d"):
        Source("LunarLander-v3")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["CartPole", "CartPole-v0", "gymnasium.envs:CartPole-v1"])
def test_ids_make_no_warnings(name):
    assert make_environment(name).observation_spec().shape == (4,)


def test_only_our_own_copies_are_closed_and_a_shared_one_counts_once():
    closed = []

    class Closing(Task):
        def close(self):
            closed.append(self)

    shared = Closing()
    for given_env in (shared, lambda: gymnasium.Wrapper(shared)):
        env = Source(given_env).open(Options(num_envs=3), 0)
        env.close()
        assert (env.batch_size, closed) == (1, [])
    make_environment(Closing, num_envs=3).close()
    assert len(set(closed)) == 3


def test_seeds_differ_by_run_copy_and_episode():
    runs = [rollout(make_environment("CartPole-v1", num_envs=3, seed=s), 99) for s in (0, 0, 1)]
    assert_same(runs[0], runs[1])
    starts = np.concatenate([run.observation[run.step_type == FIRST] for run in runs[1:]])
    assert len(np.unique(starts, axis=0)) == len(starts) > 6


RESUMABLE = {
    "id": ("CartPole-v1", {"num_envs": 3, "frame_stack": 2, "max_episode_steps": 19}),
    "masks": ("Taxi-v4", {"num_envs": 2, "max_episode_steps": 7}),
    "one step": (Bandit, {"num_envs": 2}),
    "continuous": (lambda: AnySpaces(box(3), box(1, 0, 1)), {}),
    "subprocesses": (lambda: gymnasium.make("CartPole-v1"), {"num_envs": 2, "subprocesses": True}),
    "sync": (lambda: SyncVectorEnv([cartpole] * 3), {}),
    **{
        f"async {mode.value}": (lambda m=mode: forked([cartpole] * 2, autoreset_mode=m), {})
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize("kind", RESUMABLE)
def test_resuming_is_exact(kind):
    given_env, options = RESUMABLE[kind]
    straight, resumed = (make_environment(given_env, seed=seed, **options) for seed in (1, 2))
    for stop in (0, 41, 82):
        state = straight.state()
        assert all(array.dtype.kind in "fiub" for array in state.values())
        resumed.restore(state)
        assert_same(rollout(resumed, 41, stop), rollout(straight, 41, stop))
        assert_same(resumed.state(), straight.state())
    straight.close()
    resumed.close()


def test_only_a_copy_that_does_not_reproduce_is_truncated():
    def make():
        return SyncVectorEnv([lambda: Counter(3, "terminated"), lambda: Constant(3)])

    saved, resumed = make_environment(make), make_environment(make)
    rollout(saved, 9)
    resumed.restore(saved.state())
    steps = rollout(resumed, 1)
    assert steps.step_type.T.tolist() == [[LAST, FIRST], [MID, MID]]
    assert (steps.observation[0, 0], steps.discount[0, 0]) == (201, 1)


def test_a_vector_environment_without_partial_resets_resumes_from_new_episodes():
    saved, resumed = (make_environment(gymnasium.make_vec("CartPole-v1", 3)) for _ in range(2))
    rollout(saved, 2)
    resumed.restore(saved.state())
    assert rollout(resumed, 2).step_type.T.tolist() == [[LAST, FIRST, MID]] * 3


def test_the_action_log_is_bounded(monkeypatch):
    monkeypatch.setattr(batch, "MOST_LOGGED_TICKS", 10)
    env = make_environment(Constant(length=99))
    rollout(env, 10)
    env.restore(env.state())
    assert env.current_time_step().is_mid()
    rollout(env, 1)
    assert len(env.state()["actions"]) == 0
    env.restore(env.state())
    assert env.current_time_step().is_last()


def test_the_state_of_another_environment_is_refused():
    with pytest.raises(UsageError, match="number of copies"):
        make_environment(Counter, num_envs=2).restore(make_environment(Counter).state())


def test_subprocesses_report_failures_and_go_on():
    def make():
        print("chatter")
        return Faulty(Counter(9), ZeroDivisionError("stuck"), at=2)

    env = make_environment(make, num_envs=2, subprocesses=True)
    rollout(env, 1)
    with pytest.raises(EnvironmentFailure, match="step 3: it raised ZeroDivisionError: stuck"):
        rollout(env, 1)
    assert rollout(env, 2).observation[..., 0].T.tolist() == [[1, 100, 101]] * 2
    env.close()


def test_a_subprocess_that_dies_is_reported():
    class Dying(Task):
        def reward(self, action):
            sys.exit(7)

    env = make_environment(Dying, subprocesses=True)
    with pytest.raises(EnvironmentFailure, match="exit code 7"):
        env.step([0])
    env.close()


SCRIPT = """
import sys, gymnasium, numpy as np, tfvalue
env = tfvalue.make_environment(lambda: gymnasium.make("CartPole-v1"), subprocesses=True)
env.restore(np.load(sys.argv[1]))
print(env.step([1]).observation.numpy().tolist())
tfvalue.make_environment("ALE/Pong-v5").step([0])
"""


def test_a_new_process_resumes_quietly_with_no_main_guard(tmp_path):
    env = make_environment("CartPole-v1", seed=5)
    rollout(env, 4)
    np.savez(tmp_path / "state.npz", **env.state())
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", "state.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    expected = f"{env.step([1]).observation.numpy().tolist()}\n"
    assert (done.stdout, done.stderr) == (expected, "")
