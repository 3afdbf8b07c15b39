import numpy as np
import pytest
import tensorflow as tf
from builders import (
    DISCRETE_HEADS,
    HEADS,
    VECTOR,
    experience_for,
    make_agent,
    make_network,
    sample,
    scramble,
)
from numpy.testing import assert_allclose, assert_array_equal

from tfvalue import losses, targets
from tfvalue.heads.streams import MANY_ROWS, Linear
from tfvalue.randomness import Draws, Generator
from tfvalue.tfagents import BoundedTensorSpec

FEATURES = sample(tf.TensorSpec([7]), 10)


def make_head(name, **options):
    return scramble(make_network(name, **options), seed=1).head


def draws(seed=0):
    return Generator(seed, "test").next()


def fix_outputs(head, outputs):
    """Makes the head's stream give `outputs` for any features."""
    layer = head.stream.outputs[0]
    layer.kernel.assign(tf.zeros_like(layer.kernel))
    layer.bias.assign(np.ravel(outputs))


@pytest.mark.parametrize("name", DISCRETE_HEADS)
def test_a_dueling_value_is_the_same_alone_and_in_a_batch(name):
    network = scramble(make_network(name, dueling=True), seed=1)
    observations = sample(VECTOR, 6)
    alone = [network(observations[at : at + 1])[0] for at in range(6)]
    assert_allclose(alone, network(observations), atol=1e-5)


def test_dueling_centres_advantages_for_each_atom():
    head = make_head("qr", dueling=True, num_quantiles=2)
    fix_outputs(head, [[1, 10], [2, 20], [6, 60]])
    value = head.stream.outputs[1]
    value.kernel.assign(tf.zeros_like(value.kernel))
    value.bias.assign([100, 200])
    assert_allclose(head.atoms(FEATURES, None).values[0], [[98, 180], [99, 190], [103, 230]])


def wide_head(name, **options):
    actions = BoundedTensorSpec([], tf.int64, 0, MANY_ROWS)
    return make_head(name, actions=actions, **options)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("switches", [{}, {"dueling": True, "noisy": True}], ids=str)
def test_one_of_many_rows_has_the_values_and_gradients_that_it_has_among_them(switches, xla):
    stream = wide_head("qr", **switches).stream
    action = tf.constant([0, MANY_ROWS, 3, 3, 41, 0, 17, 8, 63, 3], tf.int64)
    sources = [FEATURES, *(weight.value for weight in stream.weights)]

    def with_gradients(forward):
        with tf.GradientTape() as tape:
            tape.watch(FEATURES)
            outputs = forward(Draws(tf.constant(5, tf.uint64)))
            loss = tf.nn.l2_loss(outputs)
        return [outputs, *tape.gradient(loss, sources)]

    def among_all(draws):
        return tf.gather(stream(FEATURES, draws=draws), action, batch_dims=1)

    alone = tf.function(
        lambda: with_gradients(lambda draws: stream.row(FEATURES, action, draws, True)),
        jit_compile=xla,
        autograph=False,
    )
    for ours, wanted in zip(alone(), with_gradients(among_all), strict=True):
        assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4)
    operations = alone.get_concrete_function().graph.get_operations()
    assert max(each.outputs[0].shape[1] for each in operations if each.type == "MatMul") <= 10


@pytest.mark.parametrize("name", ["c51", "qr"])
def test_with_many_actions_a_boundary_rows_action_may_be_any_number(name):
    agent = make_agent(name, actions=BoundedTensorSpec([], tf.int64, 1, MANY_ROWS))
    experience = experience_for(agent)
    padded = tf.where(experience.is_boundary(), -1, experience.action)
    assert agent.loss(experience._replace(action=padded)).loss == agent.loss(experience).loss


@pytest.mark.parametrize(
    "switches",
    [{}, {"dueling": True, "noisy": True, "shared_taus": False}, {"value_rescaling": True}],
    ids=str,
)
def test_iqns_values_of_many_actions_are_the_means_of_their_quantiles(switches):
    head, same_draws = wide_head("iqn", **switches), draws()
    quantiles = head.quantiles(FEATURES, head.taus(FEATURES, 6, same_draws), same_draws)
    assert_allclose(head.q_values(FEATURES, draws()), np.mean(quantiles, axis=2), atol=1e-4)


def test_layer_noise_is_factorised_and_shared_with_the_bias():
    layer = Linear(3, noise_scale=0.5)
    inputs = tf.concat([tf.zeros([1, 4]), tf.eye(4)], axis=0)
    quiet = layer(inputs)
    noise = (layer(inputs, draws=draws()) - quiet).numpy()
    normal = draws().normal([7]).numpy()
    rows, columns = np.split(np.sign(normal) * np.sqrt(np.abs(normal)), [4])
    assert_allclose(noise[0], 0.25 * columns, atol=1e-6)
    assert_allclose(noise[1:] - noise[0], 0.25 * np.outer(rows, columns), atol=1e-6)


@pytest.mark.parametrize("name", HEADS)
def test_noise_follows_its_own_switch_and_not_training(name):
    network, observations = make_network(name, noisy=True), sample(VECTOR, 2)
    assert_array_equal(network(observations, training=True), network(observations))
    first, second = (network.head.stream(FEATURES, draws=draws(seed)) for seed in (0, 1))
    assert not np.allclose(first, second)


def test_iqn_multiplies_features_by_cosines_from_one():
    head, taus = make_head("iqn"), np.float32([0.1, 0.75])
    linear = head.embedding.linear
    for at, tau in enumerate(taus):
        cosines = np.cos(np.pi * np.arange(1, 9) * tau)
        embedded = np.maximum(cosines @ linear.kernel.numpy() + linear.bias.numpy(), 0)
        expected = head.stream(FEATURES * embedded)[:, :, 0]
        assert_allclose(head.quantiles(FEATURES, taus[None], None)[..., at], expected, atol=1e-4)


@pytest.mark.parametrize("shared", [True, False])
def test_iqn_is_trained_on_the_taus_that_it_was_given(shared):
    head = make_head("iqn", shared_taus=shared)
    taus = head.taus(FEATURES, 2, draws())
    assert taus.shape == (1 if shared else 10, 2)
    target = sample(tf.TensorSpec([5]), 10)
    expected, _ = losses.quantile_loss(head.quantiles(FEATURES, taus, None)[:, 1], taus, target, 0)
    fit = head.fit(FEATURES, tf.ones([10], tf.int64), targets.evenly(target), draws(), True)
    assert_allclose(fit.loss, expected, rtol=1e-5)


def test_iqn_ranks_by_distorted_midpoints_unless_it_samples():
    head = make_head("iqn", risk="cvar:0.5")
    midpoints = (tf.range(6.0)[None] + 0.5) / 6
    lower_half, whole = (
        np.mean(head.quantiles(FEATURES, taus, None), axis=2) for taus in (midpoints / 2, midpoints)
    )
    assert_allclose(head.scores(FEATURES, None), lower_half, atol=1e-5)
    assert_allclose(head.scores(FEATURES, draws(), sample_taus=False), lower_half, atol=1e-5)
    assert not np.allclose(head.scores(FEATURES, draws()), lower_half, atol=1e-3)
    assert_allclose(head.q_values(FEATURES), whole, atol=1e-5)


def test_iqn_with_one_width_still_sees_tau_at_an_observation_of_zero():
    network = make_network("iqn", hidden=(9,))
    low, high = network.quantiles(tf.zeros([1, 4]), tf.constant([0.1, 0.8]))[0]
    assert np.all(low != high)


def test_qr_reads_the_quantile_whose_interval_holds_tau():
    head = make_head("qr")
    fix_outputs(head, np.arange(12))
    quantiles = head.quantiles(FEATURES, tf.constant([[0, 0.26, 0.74, 0.99, 1]]), None)
    assert_array_equal(quantiles[0, 1], [4, 5, 6, 7, 7])


def test_c51_inverts_its_cumulative_distribution():
    head = make_head("c51", num_atoms=3, value_min=-2, value_max=6, risk="cvar:0.5")
    fix_outputs(head, np.log([[0.2, 0.5, 0.3], [0.5, 0.01, 0.49], [0.01, 0.98, 0.01]]))
    quantiles = head.quantiles(FEATURES, tf.constant([[0, 0.19, 0.21, 0.69, 0.71, 1]]), None)
    assert_allclose(quantiles[0, 0], [-2, -2, 2, 2, 6, 6])
    assert_allclose(head.q_values(FEATURES)[0], [2.4, 1.96, 2], rtol=1e-5)
    assert head.greedy(FEATURES, None, None)[0] == 2


@pytest.mark.parametrize(
    ("ends", "expected"),
    [({}, [-2, 3]), ({"value_min": -1}, [-1, 3]), ({"value_min": -1, "value_max": 1}, [-1, 1])],
)
def test_open_ends_of_the_c51_support_move_by_what_they_would_clip(ends, expected):
    head = make_head("c51", **ends)
    target = targets.evenly(tf.constant([[-3.0, 5.0], [-100.0, 100.0]]))
    head.adapt(target, valid=tf.constant([1.0, 0.0]))
    assert_allclose(head.support().numpy()[[0, -1]], expected)


def test_naf_is_a_quadratic_with_a_lower_triangular_factor():
    head = make_head("naf", peak_reach=1)
    fix_outputs(head, [2, 0.1, -0.4, 3, 0.2, -0.3, 1, 0.5, -2, 1.5])
    best, diagonal = np.tanh([0.1, -0.4, 3]), np.exp(5 * np.tanh(np.array([0.2, -0.3, 1]) / 5))
    lower = np.diag(diagonal) + np.array([[0, 0, 0], [0.5, 0, 0], [-2, 1.5, 0]])
    actions = sample(tf.TensorSpec([3]), 10)
    expected = [2 - offset @ lower @ lower.T @ offset / 2 for offset in actions.numpy() - best]
    assert_allclose(head.output(FEATURES, actions, None), expected, rtol=1e-5)
    assert_allclose(head.greedy(FEATURES, None, None)[0], best, rtol=1e-6)


def test_naf_with_its_peak_past_a_bound_is_that_parabola_lifted_to_meet_v_at_the_bound():
    head, peak = make_head("naf", peak_reach=4), np.array([3, 0.5, -2])
    fix_outputs(head, [7, *4 * np.arctanh(peak / 4), 0, 0, 0, 0, 0, 0])
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 3)).astype(np.float32)
    expected = 7 - ((actions - peak) ** 2).sum(axis=1) / 2 + (2**2 + 1**2) / 2
    assert_allclose(head.output(FEATURES, actions, None), expected, atol=1e-5)
    assert_allclose(head.greedy(FEATURES, None, None)[0], [1, 0.5, -1], rtol=1e-6)


@pytest.mark.parametrize("reach", [1, 4])
def test_no_action_within_the_bounds_beats_nafs_greedy_one(reach):
    head, features = make_head("naf", peak_reach=reach), sample(tf.TensorSpec([7]), 2_000)
    actions = np.random.default_rng(0).uniform(-1.5, 1.5, (2_000, 3)).astype(np.float32).clip(-1, 1)
    value = head.output(features, head.greedy(features, None, None), None)
    assert_allclose(value, head.parts(features, None)[0])
    assert (head.output(features, actions, None) <= value).numpy().all()


def test_naf_cannot_overflow_its_exponent():
    head = make_head("naf")
    fix_outputs(head, [0, 0, 0, 0, 1e4, 1e4, 1e4, 0, 0, 0])
    assert np.isfinite(head.output(FEATURES, tf.ones([10, 3]), None)).all()
