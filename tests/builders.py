"""Tiny agents and random experience. Options are pinned, so that tuning defaults moves no test."""

import numpy as np
import tensorflow as tf

import tfvalue
from tfvalue.tfagents import BoundedTensorSpec, StepType, Trajectory, time_step_spec

FIRST, MID, LAST = (int(kind) for kind in (StepType.FIRST, StepType.MID, StepType.LAST))
DISCRETE_HEADS = ["q", "c51", "qr", "iqn"]
HEADS = [*DISCRETE_HEADS, "naf"]
VECTOR = tf.TensorSpec([4], name="observation")
MASKED = {"state": VECTOR, "action_mask": BoundedTensorSpec([3], tf.int32, 0, 1)}
DISCRETE = BoundedTensorSpec([], tf.int64, 0, 2)
CONTINUOUS = BoundedTensorSpec([3], tf.float32, [0, -5, -1], [1, 20, 1])
PINNED = {
    "hidden": (7, 5),
    "layer_norm": True,
    "activation": "relu",
    "normalize_observations": False,
    "reward_scale": 1.0,
    "gamma": 0.9,
    "n_step": 1,
    "num_taus": 2,
    "num_target_taus": 5,
    "num_action_taus": 6,
    "num_cosines": 8,
    "num_quantiles": 4,
    "num_atoms": 9,
    "peak_reach": 2.0,
    "advantage_learning": 0.0,
    "recurrent_size": 6,
    "burn_in": 1,
    "sequence_length": 3,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "learning_rate_decay": 1.0,
    "clip_global_norm": None,
    "target_update_period": 1,
    "target_update_rate": 0.25,
    "jit_compile": False,
}


def _named(head):
    return ("naf", CONTINUOUS) if head == "naf" else ("dqn", DISCRETE)


def make_agent(head="q", observations=VECTOR, actions=None, **options):
    name, usual = _named(head)
    specs = time_step_spec(observations), actions or usual
    return tfvalue.create_agent(name, *specs, head=head, **PINNED | options)


def make_network(head="q", observations=VECTOR, actions=None, **options):
    name, usual = _named(head)
    return tfvalue.create_network(
        name, observations, actions or usual, head=head, **PINNED | options
    )


def scramble(network, seed):
    """New networks give every action nearly the same value, which would hide a wrong choice."""
    random = np.random.default_rng(seed)
    for weight in network.trainable_weights:
        weight.assign(random.normal(0, 0.6, weight.shape))
    return network


def values_of(variables):
    return [variable.numpy().copy() for variable in variables]


def sample(spec, *outer, seed=0):
    """Random arrays [*outer, ...] for a nest of specs."""
    random = np.random.default_rng(seed)

    def draw(leaf):
        shape = [*outer, *leaf.shape]
        if not isinstance(leaf, BoundedTensorSpec):
            array = random.normal(size=shape)
        elif leaf.dtype.is_integer:
            array = random.integers(leaf.minimum, leaf.maximum, shape, endpoint=True)
        else:
            array = random.uniform(leaf.minimum, leaf.maximum, shape)
        return tf.constant(array.astype(leaf.dtype.as_numpy_dtype))

    return tf.nest.map_structure(draw, spec)


def experience_for(agent, batch=10, seed=0):
    """Windows over episodes of 4, 2, 1 and 3 steps. The first and third are truncated."""
    kinds = np.array([FIRST, MID, MID, MID, LAST, FIRST, MID, LAST, FIRST, LAST], np.int32)
    kinds = np.append(kinds, np.int32([FIRST, MID, MID, LAST]))
    discounts = np.ones(len(kinds), np.float32)
    discounts[[6, 12]] = 0
    length = agent.train_sequence_length
    at = (np.arange(batch)[:, None] + np.arange(length)) % len(kinds)
    spec = agent.collect_data_spec
    observation, action, info, reward = sample(
        (spec.observation, spec.action, spec.policy_info, spec.reward), batch, length, seed=seed
    )
    step_type, next_step_type = tf.constant(kinds[at]), tf.constant(np.roll(kinds, -1)[at])
    discount = tf.constant(discounts[at])
    return Trajectory(step_type, observation, action, info, next_step_type, reward, discount)
