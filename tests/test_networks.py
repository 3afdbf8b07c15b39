import keras
import numpy as np
import pytest
import tensorflow as tf
from builders import (
    DISCRETE,
    MASKED,
    experience_for,
    make_agent,
    make_network,
    sample,
    scramble,
    values_of,
)
from numpy.testing import assert_allclose, assert_array_equal

from tfvalue.errors import UsageError
from tfvalue.networks.convolutions import AdaptiveMaxPool
from tfvalue.networks.labels import Code
from tfvalue.networks.scaling import RewardUnit, Standardize
from tfvalue.tfagents import BoundedTensorSpec


def test_standardising_uses_the_statistics_of_all_batches():
    layer, random = Standardize(), np.random.default_rng(0)
    batches = np.float32([random.normal([shift, 1e4], [1, 1e3], (8, 2)) for shift in range(5)])
    layer.build((None, 2))
    for batch in batches:
        layer.adapt(tf.constant(batch))
    rows = batches.reshape(-1, 2)
    assert_allclose(layer(rows), (rows - rows.mean(axis=0)) / rows.std(axis=0), atol=1e-4)


def test_a_constant_input_standardises_to_nothing():
    layer, constant = Standardize(), tf.constant([[0, 1e-8, 0.1, 12345.678]] * 7)
    layer.build((None, 4))
    layer.adapt(constant)
    assert_allclose(layer(constant), 0, atol=0.02)


def test_the_reward_unit_is_a_root_mean_square_with_a_floor_for_rare_rewards():
    unit = RewardUnit(None)
    unit.adapt(tf.constant([3.0, -3.0, 1e6]), tf.constant([1.0, 1.0, 0.0]))
    ratio = unit.adapt(tf.constant([1.0, 9.0]), tf.ones([2]))
    assert_allclose([unit.size(), ratio], [5, 3 / 5], rtol=1e-6)
    rare = RewardUnit(None)
    rare.adapt(tf.one_hot(0, 10_000) * 50, tf.ones([10_000]))
    assert rare.size() == 5


def test_labels_are_one_hot_from_their_own_minimum():
    spec = BoundedTensorSpec([2], tf.int64, [-1, 5], [1, 6], name="categorical")
    network = make_network(observations=spec, hidden=(5,))
    features = network.features(tf.constant([[-1, 6], [1, 5], [2, 4]], tf.int64))
    assert_array_equal(features, [[1, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 0, 0, 0, 0]])


@pytest.mark.parametrize("xla", [False, True])
def test_many_labels_give_the_values_and_gradients_of_a_one_hot_product(xla):
    cells = BoundedTensorSpec([2], tf.int64, [-3, 5], [26, 24], name="categorical")
    spec = (BoundedTensorSpec([], tf.int32, 1, 40), cells)
    network = scramble(make_network(observations=spec, layer_norm=False, hidden=(7, 5)), seed=1)
    # Both ends of each range, a repeat, and labels just outside.
    labels = np.array([[1, -3, 5], [40, 26, 24], [40, 0, 5], [0, 27, 4], [41, -4, 25]])
    observation = tf.constant(labels[:, 0], tf.int32), tf.constant(labels[:, 1:])
    ranges = (1, 41), (-3, 27), (5, 25)
    code = np.hstack([labels[:, [at]] == np.arange(*ends) for at, ends in enumerate(ranges)])

    kernel, bias = (weight.value for weight in network.torso.weights)

    @tf.function(jit_compile=xla)
    def features_and_gradient():
        with tf.GradientTape() as tape:
            features = network.features(observation)
            loss = tf.nn.l2_loss(features)
        return features, tf.convert_to_tensor(tape.gradient(loss, kernel))

    features, gradient = features_and_gradient()
    wanted = np.maximum(code @ kernel.numpy() + bias.numpy(), 0)
    assert_allclose(features, wanted, atol=1e-6)
    assert_allclose(gradient, code.T @ wanted, atol=1e-5)
    graph = features_and_gradient.get_concrete_function().graph
    assert "MatMul" not in {operation.type for operation in graph.get_operations()}


@pytest.mark.parametrize(
    ("blocks", "labels", "looks_up"),
    [(1, 15, False), (16, 16, True), (64, 16, False), (64, 32, True)],
)
def test_rows_are_looked_up_only_where_that_is_quicker(blocks, labels, looks_up):
    assert Code(BoundedTensorSpec([blocks], tf.int64, 1, labels)).is_sparse == looks_up


def test_channels_first_and_last_are_the_same_picture():
    first, last = (
        make_network(observations=BoundedTensorSpec(shape, tf.uint8, 0, 255))
        for shape in ([3, 36, 40], [36, 40, 3])
    )
    pictures = sample(last.observation_spec, 2)
    assert_allclose(first(tf.transpose(pictures, [0, 3, 1, 2])), last(pictures), atol=1e-6)


def test_adaptive_pooling_covers_the_picture_with_overlapping_windows():
    picture = tf.reshape(tf.range(15.0, 0, -1), [1, 5, 3, 1])
    assert_array_equal(AdaptiveMaxPool(2)(picture)[0, :, :, 0], [[15, 14], [9, 8]])


def test_impala_trains_and_only_training_normalises_its_kernels():
    spec = BoundedTensorSpec([36, 36, 1], tf.uint8, 0, 255)
    agent = make_agent(observations=spec, torso="impala", spectral_norm=True, learning_rate=0)
    layers = agent.network._flatten_layers()
    kernels = [
        layer.kernel for layer in layers if isinstance(layer, keras.layers.SpectralNormalization)
    ]
    before, experience = values_of(kernels), experience_for(agent, 2)
    agent.network(experience.observation[:, 0])
    assert len(kernels) == 12
    assert all(map(np.array_equal, before, kernels))
    assert np.isfinite(agent.learner.update(experience, None).loss)
    assert not any(map(np.array_equal, before, kernels))


def test_the_greedy_action_is_the_best_legal_one():
    network = scramble(make_network(observations=MASKED), seed=1)
    observation = sample(MASKED, 40)
    decision, mask = network.decide(observation), observation["action_mask"].numpy()
    allowed = np.where(mask.any(axis=1, keepdims=True), mask, 1)
    expected = np.where(allowed, decision["q_values"], -np.inf).argmax(axis=1)
    assert_array_equal(decision["action"], expected)
    assert (expected != np.argmax(decision["q_values"], axis=1)).any()


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(UsageError, match="one entry for each"):
        make_network(observations=MASKED, actions=BoundedTensorSpec([], DISCRETE.dtype, 0, 4))


def test_the_seed_decides_the_weights():
    same, again, other = (
        np.concatenate([np.ravel(weight) for weight in network.weights])
        for network in (make_network("iqn", recurrent=True, seed=seed) for seed in (1, 1, 2))
    )
    assert_array_equal(same, again)
    assert not np.array_equal(same, other)
