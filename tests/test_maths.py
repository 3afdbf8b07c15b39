import random
from statistics import NormalDist

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfvalue import losses, returns, risk, schedules, spaces, targets
from tfvalue.compiling import compiled
from tfvalue.errors import UsageError
from tfvalue.randomness import Generator, seeded_keras
from tfvalue.tfagents import BoundedTensorSpec


def floats(values):
    return tf.constant(values, tf.float32)


def test_huber_is_half_a_square_and_then_a_line():
    assert_allclose(losses.huber(floats([-5, -1, 0, 2, 3]), 2.0), [8, 0.5, 0, 2, 4])


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        # The errors are -1, 1, 4 at tau 0.25, and -3, -1, 2 at tau 0.9.
        (0.0, (0.75 * 1 + 0.25 * 1 + 0.25 * 4 + 0.1 * 3 + 0.1 * 1 + 0.9 * 2) / 3),
        (2.0, (0.75 * 0.5 + 0.25 * 0.5 + 0.25 * 6 + 0.1 * 4 + 0.1 * 0.5 + 0.9 * 2) / 2 / 3),
    ],
)
def test_quantile_loss_sums_over_predictions_and_averages_over_targets(threshold, expected):
    predicted, taus, target = floats([[1, 3]]), floats([[0.25, 0.9]]), floats([[0, 2, 5]])
    loss, error = losses.quantile_loss(predicted, taus, target, threshold)
    assert_allclose(loss, [expected], rtol=1e-6)
    assert_allclose(error, [2])


@given(st.integers(0, 1_000), st.sampled_from([1, 3]))
def test_the_pinball_loss_and_its_gradient_are_those_of_every_pair(seed, rows_of_taus):
    random = np.random.default_rng(seed)
    predicted, target = floats(random.normal(size=(3, 4))), floats(random.normal(size=(3, 5)))
    taus = floats(random.uniform(size=(rows_of_taus, 4)))
    with tf.GradientTape() as tape:
        tape.watch(predicted)
        loss, size = losses.quantile_loss(predicted, taus, target, 0.0)
    errors = target.numpy()[:, None] - predicted.numpy()[:, :, None]
    slopes = taus.numpy()[:, :, None] - (errors < 0)
    assert_allclose(loss, (slopes * errors).mean(2).sum(1), atol=1e-5)
    assert_allclose(size, np.abs(errors).mean((1, 2)), atol=1e-5)
    assert_allclose(tape.gradient(loss, predicted), -slopes.mean(2), atol=1e-5)


def test_a_prediction_equal_to_large_targets_gets_no_negative_priority():
    values = floats(np.random.default_rng(0).uniform(1e6, 1e7, (200, 1)))
    _, size = losses.quantile_loss(values, floats([[0.5]]), tf.tile(values, [1, 7]), 0.0)
    assert np.min(size) >= 0


@pytest.mark.parametrize("xla", [True, False])
def test_projection_keeps_rows_apart_and_passes_on_what_is_not_a_number(xla):
    values = floats([[4, np.inf], [np.nan, 1], [-np.inf, 0]])
    project = compiled(losses.project, xla)
    projected = project(values, floats([[0.25, 0.75]]), floats([0, 1, 2, 3])).numpy()
    assert_allclose(projected[[0, 2]], [[0, 0, 0, 1], [1, 0, 0, 0]])
    assert np.isnan(projected[1]).any()


def test_projection_splits_keeps_and_clips_atoms():
    values, weights = floats([[-9, 0.5, 2, 7]]), floats([[0.1, 0.4, 0.3, 0.2]])
    projected = losses.project(values, weights, floats([0, 2, 4]))
    assert_allclose(projected, [[0.1 + 0.3, 0.1 + 0.3, 0.2]], rtol=1e-6)


@given(st.lists(st.floats(-3, 5, width=32), min_size=1, max_size=6))
def test_projection_keeps_mass_and_mean(values):
    support = tf.linspace(-3.0, 5.0, 7)
    projected = losses.project(floats([values]), floats([[1 / len(values)]]), support).numpy()
    assert_allclose(
        [projected.sum(), projected[0] @ support.numpy()], [1, np.mean(values)], atol=1e-5
    )


def test_preference_loss_has_the_gradient_of_the_soft_objective():
    logits, q_values = floats([[0.3, -1, 2]]), floats([[1, 4, 2]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss, entropy = losses.preference_loss(tf.nn.log_softmax(logits), q_values, 0.5)
    preference = tf.nn.softmax(logits).numpy()[0]
    soft = q_values.numpy()[0] - 0.5 * np.log(preference)
    expected = -preference * (soft - preference @ soft)
    assert_allclose(tape.gradient(loss, logits)[0], expected, atol=1e-6)
    assert_allclose(entropy, [-preference @ np.log(preference)], rtol=1e-6)


@pytest.mark.parametrize(("last_discount", "discounts"), [(1, [0.25, 0.5]), (0, [0, 0])])
def test_n_step_stops_at_the_end_and_only_termination_drops_the_bootstrap(last_discount, discounts):
    reward, discount = floats([[1, 1, 0, 100, 100]]), floats([[1, last_discount, 1, 1, 1]])
    is_last = tf.constant([[False, False, True, False, False]])
    result = returns.n_step(reward, discount, is_last, 0.5, 3)
    assert_array_equal(np.array(result)[:, 0], [[1.5, 1], discounts, [2, 1]])


def test_illegal_actions_get_no_probability_however_good():
    mask = tf.constant([[True, True, False]])
    log_policy = targets.log_policy(floats([[0, np.log(3) / 2, 100]]), mask, 0.5)
    assert_allclose(np.exp(log_policy), [[0.25, 0.75, 0]], rtol=1e-6)


def test_value_rescaling_and_its_inverse():
    assert_allclose(targets.squash(floats([-8, 0, 99])), [-2.008, 0, 9.099], rtol=1e-6)
    values = floats([-1e6, -30, -0.01, 0, 0.5, 1e3, 1e8])
    assert_allclose(targets.unsquash(targets.squash(values)), values, rtol=1e-5, atol=1e-6)


NORMAL = NormalDist()


@pytest.mark.parametrize(
    ("measure", "formula"),
    [
        ("neutral", lambda tau: tau),
        ("cvar:0.25", lambda tau: tau / 4),
        ("wang:-0.75", lambda tau: NORMAL.cdf(NORMAL.inv_cdf(tau) - 0.75)),
        ("cpw:0.5", lambda tau: tau**0.5 / (tau**0.5 + (1 - tau) ** 0.5) ** 2),
        ("power:1", lambda tau: tau**0.5),
        ("power:-2", lambda tau: 1 - (1 - tau) ** (1 / 3)),
    ],
)
def test_risk_measures(measure, formula):
    taus = [0.01, 0.3, 0.5, 0.95]
    assert_allclose(risk.distort(floats(taus), measure), list(map(formula, taus)), rtol=1e-4)
    assert np.isfinite(risk.distort(floats([0, 1]), measure)).all()


def test_a_schedule_holds_falls_and_holds():
    steps = tf.constant([0, 10, 15, 30, 10**12], tf.int64)
    assert_allclose(schedules.linear(steps, 1.0, 0.2, 20, 10), [1, 1, 0.8, 0.2, 0.2], rtol=1e-6)
    assert_allclose(schedules.linear(steps, 1.0, 0.2, 0, 10), [1, 0.2, 0.2, 0.2, 0.2], rtol=1e-6)


def test_draws_depend_on_seed_purpose_step_and_call_but_not_on_xla():
    def first(generator):
        return generator.next().uniform([5])

    generator = Generator(1, "a")
    draws = generator.next()
    rows = [draws.uniform([5]), draws.uniform([5]), first(generator)]
    rows += [first(Generator(2, "a")), first(Generator(1, "b"))]
    assert len(np.unique(rows)) == 25
    assert_array_equal(tf.function(first, jit_compile=True)(Generator(1, "a")), rows[0])


def test_draws_have_their_distributions():
    draws = Generator(0, "test").next()
    uniform, normal = np.sort(draws.uniform([20_000])), draws.normal([20_000]).numpy()
    assert_allclose(uniform, np.linspace(0, 1, 20_000), atol=0.015)
    assert_allclose([normal.mean(), normal.std()], [0, 1], atol=0.03)
    assert_array_equal(np.floor(draws.stratified(7) * 7), np.arange(7))
    picks = draws.categorical(floats([[0, np.log(3), targets.ILLEGAL]] * 20_000))
    assert_allclose(np.bincount(picks) / 20_000, [0.25, 0.75], atol=0.015)


def test_successive_steps_draw_independently():
    generator = Generator(0, "test")
    series = np.array([generator.next().uniform([2]) for _ in range(600)])
    correlations = np.corrcoef([series[1:, 0], series[:-1, 0], series[1:, 1], series[:-1, 1]])
    assert_allclose(correlations, np.eye(4), atol=0.15)


def test_seeding_keras_leaves_the_users_generator_alone():
    before = random.getstate()
    with seeded_keras(3):
        assert random.random() == random.Random(3).random()
    assert random.getstate() == before


@pytest.mark.parametrize("dtype", [tf.int64, tf.int32, tf.int8])
def test_discrete_actions_count_from_zero(dtype):
    single = spaces.Actions(BoundedTensorSpec([], dtype, -1, 1))
    assert_array_equal(single.decode(tf.range(3, dtype=tf.int64)), [-1, 0, 1])
    assert_array_equal(single.encode(tf.constant([1, -1], dtype)), [2, 0])
    several = spaces.Actions(BoundedTensorSpec([2], dtype, [-1, 5], [1, 6]))
    every = several.decode(tf.range(6, dtype=tf.int64))
    assert_array_equal(every, [[-1, 5], [-1, 6], [0, 5], [0, 6], [1, 5], [1, 6]])
    assert_array_equal(several.encode(every), np.arange(6))


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
def test_continuous_actions_span_their_own_bounds(dtype):
    actions = spaces.Actions(BoundedTensorSpec([3], dtype, [0, -5, 2], [1, 20, 2]))
    decoded = actions.decode(floats([[0.5, -1, 0.3], [-7, 7, 0]]))
    assert_allclose(decoded, [[0.75, -5, 2], [0, 20, 2]])
    assert_allclose(actions.encode(decoded), [[0.5, -1, 0], [-1, 1, 0]])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (BoundedTensorSpec([2], tf.float32, -np.inf, 1), "finite bounds"),
        (BoundedTensorSpec([70], tf.int64, 0, 1), "the limit is 4,096"),
        ({"a": BoundedTensorSpec([], tf.int64, 0, 1)}, "one array"),
    ],
)
def test_unusable_actions_are_refused(spec, words):
    with pytest.raises(UsageError, match=words):
        spaces.Actions(spec)


@pytest.mark.parametrize(
    ("shape", "kind", "channels"),
    [
        ((5,), "vector", None),
        ((4, 6), "vector", None),
        ((6, 4, 4), "board", (0,)),
        ((10, 10, 4), "board", (2,)),
        ((40, 50), "pixels", ()),
        ((3, 40, 50), "pixels", (0,)),
        ((40, 50, 3), "pixels", (2,)),
        ((4, 40, 40, 3), "pixels", (0, 3)),
    ],
)
def test_how_an_array_is_read(shape, kind, channels):
    assert (spaces.kind_of(tf.TensorSpec(shape)), spaces.channel_axes(shape)) == (kind, channels)
