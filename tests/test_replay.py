import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from builders import FIRST, LAST, MID, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfvalue.errors import UsageError
from tfvalue.replay import PrioritizedReplay, UniformReplay
from tfvalue.replay.sum_tree import SumTree
from tfvalue.tfagents import BoundedTensorSpec, Trajectory

KINDS = [UniformReplay, PrioritizedReplay]


def data_spec(observation):
    kind, number = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
    return Trajectory(kind, observation, tf.TensorSpec([], tf.int64), (), kind, number, number)


def rows(kinds, observations, ids):
    kinds, ones = tf.constant(kinds, tf.int32), tf.ones([len(kinds)])
    return Trajectory(kinds, observations, tf.constant(ids, tf.int64), (), kinds, ones, ones)


class History:
    """Feeds a replay, and keeps in lists all that the policy saw. A row's action is its id."""

    def __init__(self, replay):
        self.replay, self.kinds, self.stacks = replay, [], []
        self.priorities, self.highest = {}, 1.0
        replay.clear()

    def add(self, ends):
        lanes, stack = self.replay.batch_size, self.replay.frame_stack
        for lane in range(lanes):
            row = len(self.kinds)
            starts = row < lanes or self.kinds[row - lanes] == LAST
            self.kinds.append(FIRST if starts else LAST if ends[lane] else MID)
            self.stacks.append([row] * stack if starts else [*self.stacks[row - lanes][1:], row])
        stacks = tf.constant(self.stacks[-lanes:], tf.float32)
        ids = list(range(len(self.kinds)))[-lanes:]
        self.replay.add_batch(rows(self.kinds[-lanes:], stacks, ids))
        self.priorities = {row: self.priorities.get(row, self.highest) for row in self.starts()}

    def starts(self):
        replay, lanes = self.replay, self.replay.batch_size
        lost = len(self.kinds) - replay.capacity // lanes * lanes
        first = lost + (replay.frame_stack - 1) * lanes if lost > 0 else 0
        end = len(self.kinds) - (replay.num_steps - 1) * lanes
        return [row for row in range(first, end) if self.kinds[row] != LAST]

    def update(self, row, error):
        self.replay.update_priorities([row], [error])
        if row in self.priorities:
            self.priorities[row] = (abs(error) + 0.25) ** 0.5
            self.highest = max(self.highest, self.priorities[row])

    def check(self):
        replay = self.replay
        assert bool(replay.can_sample()) == bool(self.priorities)
        if not self.priorities:
            return
        windows, info = tf.nest.map_structure(np.asarray, replay.sample(512))
        assert set(info.ids) == set(self.priorities)
        ids = info.ids[:, None] + replay.batch_size * np.arange(replay.num_steps)
        assert_array_equal(windows.action, ids)
        assert_array_equal(windows.step_type, np.array(self.kinds)[ids])
        assert_array_equal(windows.observation, np.array(self.stacks)[ids])
        priorities = np.array([self.priorities[row] for row in info.ids])
        assert_allclose(info.probabilities, priorities / sum(self.priorities.values()), rtol=1e-5)
        assert_allclose(info.weights, (priorities.min() / priorities) ** 0.7, rtol=1e-5)


@functools.cache
def compiled_replay(kind, lanes, capacity, num_steps, stack):
    extra = {"exponent": 0.5, "floor": 0.25, "importance": 0.7} if kind is PrioritizedReplay else {}
    return kind(data_spec(tf.TensorSpec([stack])), lanes, capacity, num_steps, stack, **extra)


EVENT = st.tuples(st.tuples(*[st.booleans()] * 3), st.integers(0, 60), st.integers(-20, 20))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 10, 2, 4), (3, 20, 3, 1), (2, 8, 1, 2)], ids=str)
@settings(max_examples=8)
@given(events=st.lists(EVENT, min_size=14, max_size=26))
def test_every_whole_window_and_no_other_is_drawn_as_the_policy_saw_it(kind, shape, events):
    history = History(compiled_replay(kind, *shape))
    for ends, row, error in events:
        history.add(ends)
        if kind is PrioritizedReplay:
            history.update(row % (len(history.kinds) + 3), float(error))
        history.check()


def filled(kind, count, capacity, **options):
    replay = kind(data_spec(tf.TensorSpec([])), 1, capacity, **options)
    for row in range(count):
        replay.add_batch(rows([MID], tf.constant([float(row)]), [row]))
    return replay


def test_priorities_set_the_proportions_and_the_weights():
    replay = filled(PrioritizedReplay, 5, 8, exponent=1.0, floor=0.0, importance=1.0)
    replay.update_priorities([0, 1, 2, 3], [1.0, 2.0, 3.0, 4.0])
    _, info = replay.sample(100)
    assert_array_equal(np.bincount(info.ids), [10, 20, 30, 40])  # exact, because stratified
    assert_allclose(info.weights, 1 / (info.ids.numpy() + 1), rtol=1e-6)
    replay.update_priorities([0, 1, 2, 3], [np.nan, np.inf, 0.0, 0.0])
    _, info = replay.sample(100)
    assert set(info.ids.numpy()) == {0, 1}
    assert np.isfinite(info.weights).all()


def test_recency_makes_each_window_likelier_than_the_one_before():
    replay = filled(UniformReplay, 11, 5, recency=16)  # windows start at rows 6 to 9
    _, info = replay.sample(60_000)
    shares = np.bincount(info.ids, minlength=11) / 60_000
    assert_allclose(shares[6:10], np.array([1, 2, 4, 8]) / 15, atol=0.006)
    assert shares[6:10].sum() == pytest.approx(1)
    assert_allclose(info.probabilities, 2.0 ** (info.ids.numpy() - 6) / 15, rtol=1e-5)


@pytest.mark.parametrize(("kind", "recency"), [(UniformReplay, 0.5), (PrioritizedReplay, 2)])
def test_a_recency_that_cannot_apply_is_refused(kind, recency):
    with pytest.raises(UsageError, match="recency"):
        filled(kind, 0, 8, recency=recency)


def test_a_million_priority_updates_leave_only_written_rows_to_draw():
    replay, random = filled(PrioritizedReplay, 300, 1_000), np.random.default_rng(0)
    for _ in range(100):
        replay.update_priorities(random.integers(0, 999, 10**4), 10 ** random.uniform(-9, 9, 10**4))
    replay.add_batch(rows([MID], tf.constant([300.0]), [300]))
    assert replay.sample(2_000)[1].ids.numpy().max() == 299
    replay.update_priorities(np.arange(300), np.zeros(300))
    assert_array_equal(np.bincount(replay.sample(3_000)[1].ids), [10] * 300)


@given(st.dictionaries(st.integers(0, 299), st.floats(1e-12, 1e12), min_size=1, max_size=20))
def test_the_sum_tree_inverts_the_cumulative_sum(weights):
    tree, leaves = SumTree(300), sorted(weights)
    sizes = np.array([weights[leaf] for leaf in leaves])
    tree.set(tf.constant(leaves, tf.int64), tf.constant(sizes))
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    found = tree.find(tf.constant([*middles, 0, 1], tf.float64))[0].numpy()
    wide = sizes > 1e-12 * sizes.sum()
    assert_array_equal(found[:-2][wide], np.array(leaves)[wide])
    assert set(found) <= set(leaves)


def test_every_type_comes_back_exactly():
    kinds = [tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64]
    observation = {kind.name: BoundedTensorSpec([2, 3], kind, kind.min, kind.max) for kind in kinds}
    observation |= {
        kind.name: tf.TensorSpec([5], kind) for kind in (tf.float16, tf.float32, tf.float64)
    }
    observation["nested"] = (BoundedTensorSpec([], tf.int32, -9, 9), tf.TensorSpec([4], tf.bool))
    replay, stored = UniformReplay(data_spec(observation), 1, 4, 1), sample(observation, 1)
    replay.add_batch(rows([FIRST], stored, [0]))
    drawn = replay.sample(1)[0].observation
    tf.nest.map_structure(lambda a, b: assert_array_equal(a[:, 0], b, strict=True), drawn, stored)


def test_the_replay_buffer_interface():
    replay = filled(UniformReplay, 8, 6, num_steps=3)
    assert replay.num_frames() == 6
    assert_array_equal(replay.gather_all().action, [[2, 3, 4, 5, 6, 7]])
    in_order = replay.as_dataset(num_steps=2, single_deterministic_pass=True)
    assert_array_equal([window.action for window in in_order], [[2, 3], [4, 5], [6, 7]])
    assert replay.get_next()[0].action.shape == ()
    assert replay.get_next(num_steps=2)[0].action.shape == (2,)
    first, second = replay.get_next(5, 2, time_stacked=False)[0]
    assert_array_equal(second.action - first.action, [1] * 5)
    with pytest.raises(UsageError, match="num_steps"):
        replay.sample(5, 4)
    replay.clear()
    with pytest.raises(tf.errors.InvalidArgumentError, match="no whole window"):
        replay.get_next()


@pytest.mark.parametrize("kind", KINDS)
def test_a_capacity_that_cannot_work_is_refused_with_one_that_can(kind):
    spec = data_spec(tf.TensorSpec([4, 84, 84], tf.uint8))
    with pytest.raises(UsageError, match="replay_capacity to") as refusal:
        kind(spec, 8, 10**10, frame_stack=4)
    gigabytes = float(re.search(r"needs ([\d,.]+) GB", str(refusal.value))[1].replace(",", ""))
    assert 84 * 84 < gigabytes * 1e9 / 10**10 < 7_500  # bytes a step: each frame is stored once
    with pytest.raises(UsageError, match="Raise it to 56"):
        kind(spec, 8, 55, num_steps=3, frame_stack=4)
