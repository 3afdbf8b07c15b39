"""From a Gymnasium id to a function that makes the environment."""

import dataclasses
import functools
import importlib
import os
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfvalue.environments import atari
from tfvalue.errors import UsageError, suggestion


@dataclasses.dataclass(frozen=True)
class Registered:
    make: Callable[..., Any]
    atari: str | None = None
    step_limit: int | None = None


def look_up(env_id: str, env_kwargs: dict) -> Registered:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    module, _, name = env_id.rpartition(":")
    if re.search(r"[/\\]|^\.|\.py$", module):
        raise UsageError(f"Name {module!r} as `import` does, not as a file: like my_env:MyEnv-v0.")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(
                f"Cannot import {module!r} for {env_id!r} ({error}); "
                "install it, or put its folder on PYTHONPATH."
            ) from error
    spec = gymnasium.registry.get(name)
    if spec is None:
        atari.register_games()
    is_game = spec is None or str(spec.entry_point).startswith("ale_py.")
    game = atari.find_game(name) if is_game else None
    if game is None:
        return Registered(_maker(spec or _unversioned(name, module), env_kwargs))
    settings = game.kwargs | env_kwargs
    if settings["obs_type"] == "ram":
        return Registered(_maker(game, env_kwargs), "ram", atari.step_limit(settings))
    return Registered(atari.pixel_maker(settings), "pixels", atari.step_limit(settings))


def _maker(spec: EnvSpec, env_kwargs: dict) -> Callable[..., Any]:
    # We check each step ourselves, and these two wrappers would only add time and warnings.
    lean = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    return functools.partial(gymnasium.make, lean, **env_kwargs)


def _unversioned(name: str, module: str) -> EnvSpec:
    """The newest version for an id that names none. Any other id is unknown."""
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {_without_version(spec.id).lower(): spec for spec in specs}
    stem = _without_version(name)
    namesake = newest.get(f"ale/{stem.lower()}") or newest.get(stem.lower())
    if namesake and _without_version(namesake.id) == name:
        return namesake
    hint = f" Did you mean {namesake.id!r}?" if namesake else suggestion(name, _known_ids())
    if not namesake and atari.ID.fullmatch(name) and not atari.register_games():
        hint += " Atari games need `pip install ale-py`."
    fallback = " If a package registers it, write 'package:Id'."
    if module:
        fallback = f" Have {module} call gymnasium.register, and give that id."
    raise UsageError(f"There is no environment {name!r}.{hint or fallback}")


def _without_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _known_ids() -> list[str]:
    games = [name[4:-3] for name in gymnasium.registry if name.startswith("ALE/")]
    return [*gymnasium.registry, *(f"{game}-ram-v0" for game in games)]
