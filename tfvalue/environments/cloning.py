"""Deep copies of environments, where they are sound."""

import copy
import os
import pickle
import types
from typing import Any

import gymnasium

from tfvalue.tfagents import TFEnvironment


def clone(envs: list[Any]) -> list[Any] | None:
    """None if the environments hold something that a copy would lose, share or break."""
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            _Inspector(nowhere).dump(envs)
        return copy.deepcopy(envs)
    except Exception:
        return None


class _Inspector(pickle.Pickler):
    """Visits all that a deep copy would. It has to come first, as a half-made copy can do harm."""

    def persistent_id(self, held: Any) -> str | None:
        if isinstance(held, type | types.FunctionType):
            return "shared"
        # A finaliser would release the original's pipe or simulator too.
        has_finaliser = hasattr(type(held), "__del__")
        if has_finaliser and not isinstance(held, gymnasium.vector.VectorEnv):
            raise pickle.PicklingError
        # An EzPickle is rebuilt from its arguments, which loses every later change.
        if isinstance(held, gymnasium.utils.EzPickle | TFEnvironment):
            raise pickle.PicklingError
        return None
