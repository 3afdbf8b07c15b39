"""Users' Keras models in."""

from typing import Any

from tfvalue.networks import ValueNetwork
from tfvalue.options import Options


def build_network(observation_spec: Any, action_spec: Any, options: Options) -> ValueNetwork:
    return ValueNetwork(observation_spec, action_spec, options)
