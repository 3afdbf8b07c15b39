"""Gymnasium, Atari and TF-Agents environments as batched TF-Agents environments."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Environment", "Source", "make_environment"]

if TYPE_CHECKING:
    from tfvalue.environments.environment import Environment
    from tfvalue.environments.source import Source, make_environment


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `ids` can refuse a wrong id without loading TensorFlow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("tfvalue.environments.source"), name)
