"""Keras models: torso, optional recurrent core, head."""

from tfvalue.networks.network import ValueNetwork

__all__ = ["ValueNetwork"]
