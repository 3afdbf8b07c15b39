"""Users' Keras models in: objects, functions that build them, and files."""

import dataclasses
import functools
import math
from typing import Any

import tensorflow as tf

from tfvalue import spaces
from tfvalue.errors import UsageError
from tfvalue.keras_import.adoption import adopt
from tfvalue.keras_import.files import holds_bytecode, save_model
from tfvalue.keras_import.models import as_model, cut, without_optimizer
from tfvalue.networks import ValueNetwork
from tfvalue.networks.own import usual_shape
from tfvalue.options import Options

__all__ = ["build_network", "holds_bytecode", "save_model"]


def build_network(observation_spec: Any, action_spec: Any, options: Options) -> ValueNetwork:
    """The agent's network, whose `options.model` and `.head_model` are Keras 3 models or None."""
    build = functools.partial(ValueNetwork, observation_spec, action_spec)
    if options.model is not None:
        mask_key = spaces.mask_key(observation_spec, options.action_mask)
        shapes = tf.nest.map_structure(usual_shape, spaces.without_mask(observation_spec, mask_key))
        size = spaces.Actions(action_spec).size
        model = as_model(options.model, lambda: (shapes, size), options.trust_model)
        if isinstance(model, ValueNetwork):
            return adopt(model, observation_spec, action_spec, options)
        options = dataclasses.replace(options, model=model)
        if options.model_layer:
            if not model.built:  # a Sequential without an Input has no graph until it is called
                build(dataclasses.replace(options, head_model=None, model_role="torso"))
            model = cut(model, options.model_layer)
        options = dataclasses.replace(options, model=without_optimizer(model))

    if options.head_model is not None:

        def sizes() -> tuple[tuple[int], int]:
            plain = build(dataclasses.replace(options, head_model=None))
            return (plain.feature_size,), math.prod(plain.head.stream_shape())

        head_model = as_model(options.head_model, sizes, options.trust_model)
        if isinstance(head_model, ValueNetwork):
            raise UsageError("head_model is a whole exported network. Pass it as model instead.")
        options = dataclasses.replace(options, head_model=without_optimizer(head_model))
    return build(options)
