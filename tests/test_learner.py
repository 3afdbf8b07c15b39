import keras
import numpy as np
import pytest
import tensorflow as tf
from builders import (
    DISCRETE_HEADS,
    HEADS,
    LAST,
    MASKED,
    MID,
    VECTOR,
    experience_for,
    make_agent,
    make_network,
    sample,
    scramble,
    values_of,
)
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, softmax

from tfvalue.errors import UsageError
from tfvalue.heads import DistributionalHead

MUNCHAUSEN = {"munchausen": True, "munchausen_temperature": 0.5, "munchausen_clip": -0.7}
RULES = [
    *((head, {}) for head in HEADS),
    *(
        (head, {"double": True, "n_step": 3, "reward_scale": 0.5, "reward_clip": 0.8})
        for head in HEADS
    ),
    *((head, {"recurrent": "gru", "n_step": 2, "value_rescaling": True}) for head in HEADS),
    *((head, {"loss": "huber", "huber_threshold": 0.7}) for head in ("q", "qr", "iqn", "naf")),
    *((head, MUNCHAUSEN | {"observations": MASKED, "n_step": 2}) for head in DISCRETE_HEADS),
    *((head, {"risk": "cvar:0.3", "observations": MASKED}) for head in ("c51", "qr", "iqn")),
    ("q", {"observations": MASKED, "double": True, "dueling": True, "reduction": "sum"}),
    ("q", MUNCHAUSEN | {"double": True, "recurrent": "lstm"}),
    ("q", {"advantage_learning": 0.8, "observations": MASKED, "double": True, "dueling": True}),
    ("q", MUNCHAUSEN | {"advantage_learning": 0.6, "value_rescaling": True}),
]


def describe(value):
    return ("-".join(value) or "plain") if isinstance(value, dict) else None


def with_other_target(head="q", **options):
    """An agent, and a separate network that has its target's weights."""
    agent = make_agent(head, **options)
    target = scramble(make_network(head, **options), seed=2)
    agent.network.set_weights(target.get_weights())
    agent.initialize()
    scramble(agent.network, seed=1)
    return agent, target


def steps_taken(agent, experience):
    """What one update subtracts from each trainable weight."""
    weights = agent.network.trainable_weights
    before = values_of(weights)
    agent.learner.update(experience, None)
    return [old - new for old, new in zip(before, values_of(weights), strict=True)]


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize(("head", "options"), RULES, ids=describe)
def test_loss_and_priorities_match_the_oracle(head, options, monkeypatch):
    taus = DistributionalHead.taus
    monkeypatch.setattr(DistributionalHead, "taus", lambda *given: taus(*given[:3], None))
    ends = {"value_min": -3, "value_max": 4} if head == "c51" else {}
    agent, target = with_other_target(head, **options, **ends)
    experience, weights = experience_for(agent, 14), np.linspace(0.2, 3, 14)
    losses, priorities = Oracle(agent.network, target, experience).losses_and_priorities()

    info = agent.loss(experience, weights)
    count = 1 if options.get("reduction") == "sum" else 14
    assert_allclose(info.loss, losses @ weights / count, rtol=2e-4)
    assert_allclose(info.extra.priority, priorities, rtol=1e-3, atol=1e-4)


def test_the_target_ignores_an_illegal_action_worth_more():
    agent = make_agent(observations=MASKED)
    output = agent.network.head.stream.outputs[0]
    output.kernel.assign(tf.zeros_like(output.kernel))
    output.bias.assign([1, 0, 100])
    agent.initialize()
    experience = experience_for(agent, 1)
    experience.observation["action_mask"] = tf.constant([[[1, 1, 1], [1, 1, 0]]])
    experience = experience._replace(action=tf.ones([1, 2], tf.int64), reward=tf.zeros([1, 2]))
    assert_allclose(agent.loss(experience).extra.priority, [0.9])


@pytest.mark.parametrize("advantage_learning", [0, 0.9])
def test_the_gradient_reaches_the_taken_action_and_not_the_target(advantage_learning):
    agent = make_agent(double=True, advantage_learning=advantage_learning)
    experience = experience_for(agent, 4)
    bias = agent.network.head.stream.outputs[0].bias
    before = bias.numpy().copy()
    now, later = (agent.network(experience.observation[:, at]).numpy() for at in (0, 1))
    taken = np.eye(3)[experience.action[:, 0]]
    errors = experience.reward[:, 0].numpy() + 0.9 * later.max(axis=1) - (now * taken).sum(axis=1)
    agent.train(experience)
    assert_allclose(bias.numpy() - before, 0.1 * 2 * errors @ taken / 4, atol=1e-6)
    assert agent.train_step_counter == 1


def test_rows_that_end_an_episode_teach_nothing():
    agent = make_agent("c51", reward_scale=None)
    experience = experience_for(agent, 2)._replace(step_type=tf.constant([[LAST, MID]] * 2))
    parts = agent.network.torso.weights + agent.network.head.weights
    before = flat(parts)
    agent.learner.update(experience, None)
    assert agent.network.reward_unit.size() == 1
    assert_array_equal(flat(parts), before)


def test_the_three_clippings():
    def gradients(**clipping):
        agent, _ = with_other_target(learning_rate=1.0, **clipping)
        return steps_taken(agent, experience_for(agent))

    free = gradients()
    norms = np.array([np.linalg.norm(each) for each in free])
    limit = float(np.median(norms))
    expected = {
        "clip_value": np.clip(flat(free), -limit / 4, limit / 4),
        "clip_norm": flat(map(np.multiply, free, np.minimum(limit / norms, 1))),
        "clip_global_norm": flat(free) * limit / np.linalg.norm(norms),
    }
    for name, wanted in expected.items():
        assert not np.allclose(wanted, flat(free), atol=1e-3)
        size = limit / 4 if name == "clip_value" else limit
        assert_allclose(flat(gradients(**{name: size})), wanted, atol=1e-5)


@pytest.mark.parametrize(("period", "rate"), [(1, 0.25), (3, 1.0), (2, 0.85)])
def test_the_target_follows_by_its_rate_at_its_period(period, rate):
    agent = make_agent(target_update_period=period, target_update_rate=rate, batch_norm=True)
    expected = flat(agent.network.weights)
    for update in range(1, 7):
        assert_allclose(flat(agent.learner.target.variables), expected, atol=1e-6)
        agent.train(experience_for(agent, seed=update))
        if update % period == 0:
            expected += rate * (flat(agent.network.weights) - expected)


def test_a_model_with_batch_norm_and_dropout():
    layers = keras.layers
    body = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(3)]
    model = keras.Sequential([keras.Input([4]), *body])
    agent = make_agent(model=model, target_update_period=2, target_update_rate=1.0)
    network, target, observations = agent.network, agent.learner.target, sample(VECTOR, 5)
    experience, initial = experience_for(agent), network(observations)

    def target_values():
        with target.in_use():
            return network(observations)

    agent.train(experience)
    assert_array_equal(target_values(), initial)
    agent.train(experience)
    assert_array_equal(network(observations), network(observations))
    assert_array_equal(target_values(), network(observations))
    assert_array_equal(flat(target.variables), flat(network.weights))
    assert any("moving_mean" in weight.path and np.any(weight) for weight in network.weights)
    assert not {id(weight.value) for weight in network.weights} & set(map(id, target.variables))
    assert agent.loss(experience).loss == agent.loss(experience).loss


def test_a_models_regularisers_are_added_for_the_trained_observations():
    def loss(**regularisers):
        layer = keras.layers.Dense(3, kernel_initializer="ones", **regularisers)
        agent = make_agent(model=keras.Sequential([keras.Input([4]), layer]))
        return agent.loss(experience_for(agent, 1)).loss

    l2 = keras.regularizers.L2(0.5)
    observation = experience_for(make_agent(), 1).observation[0, 0].numpy()
    plain = loss()
    assert_allclose(loss(kernel_regularizer=l2) - plain, 0.5 * 12, rtol=1e-5)
    activity = 0.5 * 3 * observation.sum() ** 2
    assert_allclose(loss(activity_regularizer=l2) - plain, activity, rtol=1e-3)


@pytest.mark.parametrize(("head", "factor"), [*((head, 40.0) for head in HEADS), ("c51", 1e9)])
def test_a_new_reward_unit_keeps_the_values_of_both_networks(head, factor):
    switches = {"noisy": True, "dueling": head != "naf", "reward_scale": None}
    agent, _ = with_other_target(head, learning_rate=0, target_update_period=99, **switches)
    network, experience = agent.network, experience_for(agent)
    features = sample(tf.TensorSpec([7]), 5)
    network.head.adapt = lambda *_: None  # C51's support would also grow

    def values():
        if head != "naf":
            return network.head.q_values(features) * network.reward_unit.size()
        value, best, _ = network.head.parts(features, None)
        return flat([value * network.reward_unit.size(), best])

    def after_update(rewards):
        agent.learner.update(experience._replace(reward=rewards), None)
        with agent.learner.target.in_use():
            of_target = values()
        return flat([values(), of_target]), network.reward_unit.size()

    before, unit = after_update(experience.reward)
    after, new_unit = after_update(experience.reward * factor)
    assert new_unit > unit * factor / 2
    assert_allclose(after, before, rtol=1e-4, atol=1e-5)


def test_the_learning_rate_follows_environment_steps_or_a_keras_schedule():
    def size(env_steps=0, **options):
        agent = make_agent(steps=100, **options)
        agent.env_steps.assign(env_steps)
        return np.linalg.norm(flat(steps_taken(agent, experience_for(agent))))

    schedule = keras.optimizers.schedules.ExponentialDecay(0.2, 1, 0.5)
    sizes = [
        size(50, learning_rate_decay=0.2),
        size(500, learning_rate_decay=0.2),
        size(learning_rate=schedule),
        size(optimizer=keras.optimizers.SGD(0.3)),
    ]
    assert_allclose(np.array(sizes) / size(), [0.6, 0.2, 2, 3], rtol=1e-3)


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_a_named_optimizer_steps_as_it_does_in_keras(name):
    options = {"learning_rate": 0.01, "optimizer_kwargs": {"epsilon": 1e-3}}
    agent, plain = make_agent(optimizer=name, **options), make_agent(learning_rate=1.0)
    reference = type(keras.optimizers.get(name))(0.01, epsilon=1e-3)
    copies = [keras.Variable(value) for value in values_of(agent.network.trainable_weights)]
    experience = experience_for(agent)._replace(discount=tf.zeros([10, 2]))
    for _ in range(3):
        plain.network.set_weights(agent.network.get_weights())
        reference.apply(list(map(tf.constant, steps_taken(plain, experience))), copies)
        agent.learner.update(experience, None)
    assert_allclose(flat(agent.network.trainable_weights), flat(copies), atol=1e-4)


def test_the_preference_learns_from_the_targets_values_at_the_current_state():
    agent, target = with_other_target(preference=True, temperature=0.5, reward_scale=2.0)
    network, experience = agent.network, experience_for(agent, 4)
    observations = experience.observation[:, 0]
    logits = network.preference_logits(network.features(observations), None).numpy()
    preference = softmax(logits)
    soft = 2 * (target(observations).numpy() - 0.5 * np.log(preference))
    ascent = preference * (soft - (preference * soft).sum(axis=1, keepdims=True))
    bias = network.preference.outputs[0].bias
    expected = bias.numpy() + 0.1 * ascent.mean(axis=0)
    metrics = agent.learner.update(experience, None).extra.metrics
    assert_allclose(bias, expected, atol=1e-5)
    assert_allclose(metrics["temperature"], 0.5)


def test_a_separate_preference_moves_the_torso_and_not_the_head():
    agent = make_agent(preference=True, preference_joint=False, preference_learning_rate=0.1)
    network, experience = scramble(agent.network, seed=1), experience_for(agent)
    parts = network.torso, network.head, network.preference

    def moved(update, *arguments):
        before = [flat(part.weights) for part in parts]
        update(experience, *arguments)
        return list(map(lambda old, part: (old != flat(part.weights)).any(), before, parts))

    assert moved(agent.learner.update, None) == [True, True, False]
    assert moved(agent.learner.update_preference) == [True, False, True]


def test_an_optimizer_object_trains_the_values_and_a_copy_the_preference():
    optimizer = keras.optimizers.SGD(0.3)
    learner = make_agent(preference=True, preference_joint=False, optimizer=optimizer).learner
    assert learner.descent.optimizer is optimizer is not learner.preference_descent.optimizer


def test_windows_of_the_wrong_length_are_refused():
    with pytest.raises(UsageError, match=r"\[batch, 4\]"):
        make_agent(n_step=3).train(experience_for(make_agent()))
