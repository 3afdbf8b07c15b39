"""Gymnasium, Atari and TF-Agents environments as batched TF-Agents environments."""

from tfvalue.environments.environment import Environment
from tfvalue.environments.source import Source, make_environment

__all__ = ["Environment", "Source", "make_environment"]
