"""The options that other tests leave at their defaults: each of these fails if one is ignored."""

import numpy as np
import pytest
import tensorflow as tf
from builders import (
    DISCRETE,
    MID,
    VECTOR,
    experience_for,
    make_agent,
    make_network,
    sample,
    scramble,
)
from keras import Input, Sequential, layers
from numpy.testing import assert_allclose
from oracle import Oracle
from tasks import Counter
from trainers import small

import tfvalue
from tfvalue.tfagents import BoundedTensorSpec, TimeStep


def count_layers(network, kind):
    return sum(isinstance(layer, kind) for layer in network._flatten_layers())


@pytest.mark.parametrize(
    ("option", "kind", "count"),
    [("layer_norm", layers.LayerNormalization, 2), ("batch_norm", layers.BatchNormalization, 1)],
)
def test_a_normalisation_adds_its_layers(option, kind, count):
    assert [count_layers(make_network(**{option: on}), kind) for on in (False, True)] == [0, count]


@pytest.mark.parametrize("normalize", [False, True])
def test_normalize_observations_removes_their_units(normalize):
    def q_values(scale):
        network = scramble(make_network(normalize_observations=normalize), seed=1)
        observations = scale * sample(VECTOR, 50)
        network.adapt(observations)
        return network(observations)

    assert np.allclose(q_values(1), q_values(100), atol=1e-2) == normalize


@pytest.mark.parametrize(("side", "torso"), [(6, "nature"), (36, "nature"), (36, "impala")])
def test_torso_width_multiplies_the_filters(side, torso):
    spec = BoundedTensorSpec([side, side, 3], tf.uint8, 0, 255)

    def filters(width):
        network = make_network(observations=spec, torso=torso, torso_width=width)
        return [weight.shape[-1] for weight in network.trainable_weights if weight.ndim == 4]

    assert filters(3) == [3 * count for count in filters(1)] != []


@pytest.mark.parametrize(
    ("activation", "expected"), [("relu", [0, 2]), ("silu", [-0.2689, 1.7616])]
)
def test_the_activation_follows_each_dense_layer(activation, expected):
    network = make_network(hidden=(2, 5), layer_norm=False, activation=activation)
    network.torso.dense[0].linear.bias.assign([-1.0, 2.0])
    assert_allclose(network.features(tf.zeros([1, 4]))[0], expected, atol=1e-4)


def test_fourier_features_are_the_inputs_and_near_sines_of_the_asked_frequency():
    network = make_network(hidden=(900, 5), fourier_scale=3.0)
    layer, observations = network.torso.dense[0], sample(VECTOR, 300)
    angles = observations.numpy() @ layer.kernel.numpy()
    features = network.features(observations).numpy()

    assert angles.std() == pytest.approx(3.0, rel=0.1)
    assert_allclose(features[:, :4], observations)
    assert_allclose(features[:, 4:], np.sin(angles + layer.bias.numpy()), atol=0.06)


def test_defaults_keep_waves_and_silu_for_inputs_of_known_size():
    def chosen(**options):
        made = tfvalue.create_network("dqn", VECTOR, DISCRETE, **options).options
        return made.fourier_scale, made.activation

    assert chosen() == (1.5, "silu")
    assert chosen(normalize_observations=False, layer_norm=False) == (None, "relu")
    assert chosen(normalize_observations=False, fourier_scale=2) == (2, "silu")


@pytest.mark.parametrize(
    ("spec", "agent", "given", "scale"),
    [
        (tf.TensorSpec([6]), "dqn", {}, 1.5),
        (tf.TensorSpec([7]), "dqn", {}, 0.4),
        (tf.TensorSpec([7]), "iqn", {}, 1.0),
        ({"a": tf.TensorSpec([4]), "b": tf.TensorSpec([3])}, "dqn", {}, 0.4),
        (tf.TensorSpec([7]), "dqn", {"fourier_scale": 2}, 2),
        (tf.TensorSpec([7]), "dqn", {"normalize_observations": False}, None),
        (tf.TensorSpec([7]), "r2d2", {}, None),
    ],
)
def test_many_inputs_get_longer_waves(spec, agent, given, scale):
    assert tfvalue.create_network(agent, spec, DISCRETE, **given).options.fourier_scale == scale


def test_stacked_frames_count_as_inputs():
    assert tfvalue.Trainer("CartPole-v1", frame_stack=2).agent.options.fourier_scale == 0.4


@pytest.mark.parametrize(("steps", "decay"), [(4_000, 2_000), (50_000, 12_000), (100_000, None)])
def test_vector_tasks_explore_for_longer_on_a_short_run(steps, decay):
    network = tfvalue.create_network("dqn", VECTOR, DISCRETE, steps=steps)
    assert network.options.epsilon_decay_steps == decay


def test_epsilon_decay_share_stretches_the_decay_with_the_run():
    agent = make_agent(steps=20_000, epsilon_decay_share=0.4, epsilon_start=1, epsilon_end=0)
    epsilon = agent.collect_policy.explorer.epsilon(tf.constant(6_000, tf.int64))
    assert_allclose(epsilon, 0.25)


def test_noisy_scale_sets_the_first_noise():
    layer = make_network(noisy=True, noisy_scale=0.2).head.stream.outputs[0]
    assert_allclose(layer.kernel_noise, 0.2 / np.sqrt(5), rtol=1e-6)  # it has five inputs


def test_num_cosines_sizes_the_embedding():
    assert make_network("iqn", num_cosines=11).head.embedding.linear.kernel.shape == (11, 7)


def test_model_role_makes_a_fitting_model_a_torso():
    def is_whole(**role):
        model, observations = Sequential([Input([4]), layers.Dense(3)]), sample(VECTOR, 5)
        return np.allclose(make_network(model=model, **role)(observations), model(observations))

    assert is_whole()
    assert not is_whole(model_role="torso")


def collect(agent, observations):
    ones = tf.ones(len(observations))
    step = TimeStep(tf.fill(ones.shape, MID), ones, ones, observations)
    return agent.collect_policy.action(step).action.numpy()


@pytest.mark.parametrize("sampled", [False, True])
def test_without_sample_action_taus_collecting_is_greedy(sampled):
    options = {"epsilon_start": 0, "epsilon_end": 0, "num_action_taus": 1, "shared_taus": False}
    agent = make_agent("iqn", sample_action_taus=sampled, **options)
    network, observations = scramble(agent.network, seed=1), tf.ones([200, 4])
    # At the midpoint the second action leads, but only just.
    network.head.stream.outputs[0].bias.assign_sub(network(observations)[0] - [0, 1e-3, 0])
    assert (collect(agent, observations) != 1).any() == sampled


@pytest.mark.parametrize(("gain", "actions"), [(0, 1), (1e4, 3)])
def test_ucb_gain_weighs_the_bonus(gain, actions):
    agent = make_agent(explorer="ucb", ucb_gain=gain)
    taken = [collect(agent, tf.ones([1, 4])).item() for _ in range(6)]
    assert len(set(taken[3:])) == actions  # each is tried once first


def test_munchausen_scale_weighs_the_bonus():
    agent = make_agent(munchausen=True, munchausen_scale=0.3, munchausen_temperature=0.5)
    experience = experience_for(agent)
    losses, _ = Oracle(agent.network, agent.network, experience).losses_and_priorities()
    assert_allclose(agent.loss(experience).loss, losses.mean(), rtol=2e-4)


def test_priority_max_share_mixes_a_sequences_mean_and_largest_error():
    def priority(share):
        agent = make_agent(recurrent="gru", priority_max_share=share)
        return agent.loss(experience_for(agent, 1)).extra.priority.numpy().item()

    mean, mixed, largest = map(priority, (0, 0.25, 1))
    assert mean < largest
    assert mixed == pytest.approx(0.75 * mean + 0.25 * largest, rel=1e-5)


def test_the_temperatures_logarithm_moves_by_its_learning_rate():
    agent = make_agent(preference=True, temperature_learning_rate=0.2)
    agent.learner.update(experience_for(agent), None)
    assert_allclose(np.log(agent.learner.temperature.value(1.0)), -0.2, rtol=1e-3)


@pytest.mark.parametrize(("corrected", "exponent"), [(True, 0.3), (False, 0)])
def test_priorities_and_their_weights_follow_the_options(corrected, exponent):
    seen = np.arange(2.0)[:, None]
    log = {"observations": seen, "next_observations": seen, "terminated": np.ones(2)}
    log |= {"actions": np.zeros(2), "rewards": np.zeros(2)}
    options = {"prioritized": True, "priority_exponent": 0.5, "priority_floor": 1, "steps": 100}
    options |= {"importance_start": 0.2, "importance_end": 0.6, "importance_weights": corrected}
    trainer = small(Counter, transitions=log, num_envs=1, n_step=1, **options)
    trainer.agent.env_steps.assign(25)
    trainer.replay.update_priorities(np.unique(trainer.replay.sample(8)[1].ids), [0.0, 8.0])
    info = trainer.replay.sample(8)[1]  # priorities of 1 and 3
    assert_allclose(np.unique(info.probabilities), [0.25, 0.75], rtol=1e-6)
    assert_allclose([np.min(info.weights), np.max(info.weights)], [3**-exponent, 1], rtol=1e-6)


def test_the_size_and_number_of_updates_follow_the_options():
    sizes = set()

    class Watched(tfvalue.UniformReplay):
        def sample(self, batch_size, num_steps=None):
            sizes.add(batch_size)
            return super().sample(batch_size, num_steps)

    options = {"steps": 80, "warmup_steps": 20, "train_every": 10, "updates_per_train": 3}
    options |= {"preference_joint": False, "preference_every": 15, "batch_size": 7, "num_envs": 1}
    trainer = small(agent="pg-dqn", replay=lambda *given: Watched(*given, 100, 3), **options)
    trainer.train()
    assert sizes == {7}
    assert trainer.history["updates"][-1] == 60 // 10 * 3
    assert int(trainer.agent.learner.preference_descent.optimizer.iterations) == 60 // 15


def test_recency_reaches_the_built_in_replay_and_no_other():
    assert small(recency=4).replay.recency == 4
    with pytest.raises(tfvalue.errors.UsageError, match="your own replay"):
        small(recency=4, replay=lambda *given: tfvalue.UniformReplay(*given, 100, 3))


def test_threads_reach_tensorflow(monkeypatch):
    counts = []  # the real one cannot be called once TensorFlow has run
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", counts.append)
    small(threads=3)
    assert set(counts) == {3}


@pytest.mark.parametrize("jit_compile", [False, True])
def test_jit_compile_chooses_xla(jit_compile):
    assert make_agent(jit_compile=jit_compile).uses_xla is jit_compile
