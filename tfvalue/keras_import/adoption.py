"""A network that tfvalue exported, as the start of a new agent."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfvalue import spaces
from tfvalue.errors import UsageError
from tfvalue.networks import ValueNetwork
from tfvalue.options import Options
from tfvalue.recipes import AGENTS

# Asking for one of these that the network lacks is refused.
SWITCHES = (
    *("dueling", "noisy", "recurrent", "normalize_observations", "batch_norm", "value_rescaling"),
    *("head_model", "advantage_learning"),
)
# The options that decide which weights there are, and what they mean.
SHAPING = (
    *SWITCHES,
    *("hidden", "layer_norm", "torso", "torso_width", "spectral_norm", "recurrent_size"),
    *("num_cosines", "num_quantiles", "num_atoms", "value_min", "value_max", "reward_scale"),
    *("model", "model_role", "model_layer", "activation", "fourier_scale", "peak_reach"),
)


def adopt(
    saved: ValueNetwork, observation_spec: Any, action_spec: Any, options: Options
) -> ValueNetwork:
    """A network with the saved one's shape and weights, and the caller's way of learning."""
    _check_options(saved.options, options)
    shaping = {name: getattr(saved.options, name) for name in SHAPING}
    ours, theirs = (
        _spaces(observation_spec, action_spec),
        _spaces(saved.observation_spec, saved.actions.spec),
    )
    if ours != theirs:
        raise UsageError(f"The exported network is for {theirs}, but the environment has {ours}.")
    network = ValueNetwork(observation_spec, action_spec, dataclasses.replace(options, **shaping))
    for name in ("torso", "core", "head", "reward_unit", "preference"):
        new, old = getattr(network, name), getattr(saved, name)
        if new is None or old is None:
            continue
        if [each.shape for each in new.weights] != [each.shape for each in old.weights]:
            raise UsageError(
                "The exported network read observations of another type or range. "
                f"Give the environment its space: {saved.observation_spec}."
            )
        for weight, source in zip(new.weights, old.weights, strict=True):
            weight.assign(source)
            weight.trainable = source.trainable
    return network


def _check_options(saved: Options, asked: Options) -> None:
    if asked.model_layer or asked.head_model is not None:
        raise UsageError("An exported network is used whole. Drop model_layer and head_model.")
    kind = saved.head, bool(saved.recurrent)
    if (asked.head, bool(asked.recurrent)) != kind:
        kinds = {name: (its.get("head", "q"), "recurrent" in its) for name, its in AGENTS.items()}
        alike = [f"the agent {name}" for name in kinds if kinds[name] == kind]
        raise UsageError(
            f"The exported network has head={saved.head} and recurrent={saved.recurrent}, but this "
            f"agent has head={asked.head} and recurrent={asked.recurrent}. "
            f"Use {alike[0] if alike else 'the same options'}."
        )
    for switch in SWITCHES:
        if getattr(asked, switch) and not getattr(saved, switch):
            raise UsageError(f"The exported network was built without {switch}. Turn it off.")


def _spaces(observation_spec: Any, action_spec: Any) -> str:
    shapes = tf.nest.map_structure(lambda spec: tuple(spec.shape), observation_spec)
    if isinstance(shapes, dict):
        shapes = dict(sorted(shapes.items()))
    return f"observations of shape {shapes} and {spaces.Actions(action_spec).size} actions"
