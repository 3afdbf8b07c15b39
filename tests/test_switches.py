"""Every pair of switches trains on every head, or is refused by name."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from builders import (
    CONTINUOUS,
    DISCRETE,
    HEADS,
    MASKED,
    experience_for,
    make_agent,
    make_network,
    values_of,
)

from tfvalue import recipes
from tfvalue.errors import UsageError
from tfvalue.networks.pairings import check_pairings
from tfvalue.tfagents import TimeStep
from tfvalue.values import check_options

# Prioritized replay is a sampler and the weights that every row below is trained with.
SWITCHES = {
    "advantage_learning": {"advantage_learning": 0.5},
    "double": {"double": True},
    "dueling": {"dueling": True},
    "noisy": {"noisy": True},
    "munchausen": {"munchausen": True},
    "risk": {"risk": "wang:-0.75"},
    "n_step": {"n_step": 2},
    "value_rescaling": {"value_rescaling": True},
    "adaptive": {"reward_scale": None, "normalize_observations": True},
    "batch_norm": {"batch_norm": True},
    "unshared_taus": {"shared_taus": False},
    "huber": {"loss": "huber"},
    "mask": {"observations": MASKED},
    "lstm": {"recurrent": "lstm"},
    "gru": {"recurrent": "gru"},
    "preference": {"preference": True, "preference_joint": True},
    "separate_preference": {"preference": True, "preference_joint": False},
    "ucb": {"explorer": "ucb"},
    "boltzmann": {"explorer": "boltzmann"},
}
REFUSED = {
    "q": {"risk"},
    "c51": {"huber", "advantage_learning"},
    "qr": {"advantage_learning"},
    "iqn": {"advantage_learning"},
    "naf": {
        *("dueling", "munchausen", "risk", "mask", "advantage_learning"),
        *("preference", "separate_preference", "ucb", "boltzmann"),
    },
}
REFUSED_PAIRS = [
    ("risk", "munchausen"),
    *itertools.product(["preference", "separate_preference"], ["ucb", "boltzmann"]),
]


def options_of(names):
    return {option: value for name in names for option, value in SWITCHES[name].items()}


def can_meet(first, second):
    is_refused = (first, second) in REFUSED_PAIRS or (second, first) in REFUSED_PAIRS
    return not (is_refused or SWITCHES[first].keys() & SWITCHES[second].keys())


def covering(head):
    """A few sets of switches that between them hold every pair that the head allows."""
    names = [name for name in SWITCHES if name not in REFUSED[head]]
    missing = [pair for pair in itertools.combinations(names, 2) if can_meet(*pair)]
    while missing:
        chosen = list(missing[0])
        for name in [*itertools.chain(*missing)]:
            if all(can_meet(name, other) for other in chosen):
                chosen.append(name)
        missing = [pair for pair in missing if not set(pair) <= set(chosen)]
        yield pytest.param(head, chosen, id="-".join([head, *chosen]))


@pytest.fixture
def eagerly():
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.mark.parametrize(("head", "names"), [row for head in HEADS for row in covering(head)])
def test_switches_act_and_train_together(head, names, eagerly):
    agent = make_agent(head, sequence_length=2, preference_learning_rate=0.1, **options_of(names))
    experience, weights = experience_for(agent), agent.network.trainable_weights
    before = values_of(weights)
    info = agent.train(experience, tf.linspace(0.5, 1.0, 10))
    assert np.isfinite([info.loss, *info.extra.priority, *info.extra.metrics.values()]).all()
    assert all(np.isfinite(variable).all() for variable in agent.state().values())
    assert not any(map(np.array_equal, before, weights))

    rows = tf.nest.map_structure(lambda array: array[:, 0], experience._replace(policy_info=()))
    time_step = TimeStep(rows.step_type, rows.reward, rows.discount, rows.observation)
    spec = agent.action_spec
    for policy in (agent.policy, agent.collect_policy):
        action = policy.action(time_step, policy.get_initial_state(10)).action.numpy()
        assert ((spec.minimum <= action) & (action <= spec.maximum)).all()


@pytest.mark.parametrize(
    ("head", "names"),
    [(head, [name]) for head in HEADS for name in sorted(REFUSED[head])]
    + [("iqn", list(pair)) for pair in REFUSED_PAIRS],
    ids=str,
)
def test_what_has_no_meaning_is_refused_by_name(head, names):
    with pytest.raises(UsageError) as refusal:
        make_agent(head, **options_of(names))
    assert all(name.removeprefix("separate_") in str(refusal.value) for name in names)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("head", "options", "words"),
    [
        ("naf", {"actions": DISCRETE}, "needs continuous"),
        ("iqn", {"actions": CONTINUOUS}, "Try naf"),
        ("ign", {}, "Did you mean 'iqn'"),
        ("q", {"loss": "huber", "huber_threshold": 0}, "zero everywhere"),
        ("c51", {"value_min": 2, "value_max": 2}, "below value_max"),
        ("c51", {"value_min": 0, "reward_scale": None}, "fixed reward_scale"),
        ("q", {"recurrent": True, "burn_in": 1, "sequence_length": 1}, "sequence_length"),
    ],
)
def test_options_that_cannot_work(head, options, words):
    with pytest.raises(UsageError, match=words):
        make_network(head, **options)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [(name, "paper") for name in recipes.AGENTS] + [(None, name) for name in recipes.RECIPES],
)
def test_published_settings_are_valid_together(name, recipe):
    task = recipes.Task(continuous=name == "naf")
    _, options = recipes.resolve(name, recipe, task, {})
    assert check_options(vars(options)) == vars(options)
    check_pairings(options, task.continuous)
