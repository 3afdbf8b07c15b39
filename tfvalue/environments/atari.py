"""Atari's ids and standard preprocessing."""

import dataclasses
import functools
import importlib
import importlib.util
import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tfvalue.errors import UsageError, suggestion

FRAME_SKIP = 4
# Seeding reloads the game, which takes as long as 250 steps. So short games share a seed's stream.
STEPS_PER_SEED = 4_000

ID = re.compile(r"(?:ALE/)?(\w+?)(-ram)?(?:NoFrameskip|Deterministic)?-v([045])")
GRAYSCALE = ("obs_type", "grayscale")
PIXEL_SETTINGS = (
    "frameskip",
    "full_action_space",
    "game",
    "img_height",
    "img_width",
    "max_num_frames_per_episode",
    "maxpool",
    "noop_max",
    "repeat_action_probability",
    "use_fire_reset",
)


def register_games() -> bool:
    """Whether ale-py is installed."""
    return bool(importlib.util.find_spec("ale_py") and importlib.import_module("ale_py"))


def find_game(name: str) -> EnvSpec | None:
    """The spec for an Atari id of any generation, including those that ale-py has dropped."""
    match = ID.fullmatch(name)
    spec = match and gymnasium.registry.get(f"ALE/{match[1]}-v5")
    if not match or not spec:
        return None
    ale_py = importlib.import_module("ale_py")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or the first game prints a banner
    settings = {
        "obs_type": "ram" if match[2] else "grayscale",
        "repeat_action_probability": 0.0 if match[3] == "4" else 0.25,
        "frameskip": FRAME_SKIP,
    }
    return dataclasses.replace(spec, kwargs=spec.kwargs | settings)


def step_limit(settings: dict) -> int | None:
    frames = settings["max_num_frames_per_episode"]
    return -(-frames // int(np.min(settings["frameskip"]))) if frames else None


def pixel_maker(settings: dict) -> functools.partial:
    settings = {key: value for key, value in settings.items() if (key, value) != GRAYSCALE}
    for key in settings:
        if key not in PIXEL_SETTINGS:
            raise UsageError(
                f"Atari from pixels cannot take {key}={settings[key]!r} in env_kwargs; pass a "
                f"function that makes the environment.{suggestion(key, PIXEL_SETTINGS)}"
            )
    return functools.partial(PixelGame, **settings)


class PixelGame:
    """One game on ale-py's native vector environment, which preprocesses in a thread of its own.

    A vector of one for each copy lets copies be reset, seeded and left idle separately.
    """

    spec = None

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.render_mode = render_mode
        self._game = _native(settings)
        self.ale = self._game.ale
        self.action_space = self._game.single_action_space
        frame_shape = self._game.single_observation_space.shape[1:]
        self.observation_space = gymnasium.spaces.Box(0, 255, frame_shape, np.uint8)
        self._reply: tuple = ()
        self._is_stepping = False
        # The native game shows only what it has preprocessed, so a twin plays along in colour.
        screen = {"grayscale": False, "img_height": 210, "img_width": 160}
        self._twin = _native(settings | screen) if render_mode else None

    @property
    def unwrapped(self) -> "PixelGame":
        return self

    def send_reset(self, seed: int | None) -> None:
        self.receive()
        seed = None if seed is None else seed % 2**31
        frames, info = self._game.reset(seed=seed)
        self._reply = frames[0, 0], {"lives": info["lives"][0]}
        if self._twin:
            self._screen = self._twin.reset(seed=seed)[0]

    def send_step(self, action: Any) -> None:
        if not 0 <= action < self.action_space.n:
            raise ValueError(f"action {action} is not in {self.action_space}")
        self.receive()
        self._game.send(np.array([action]))
        self._is_stepping = True
        if self._twin:
            self._screen = self._twin.step(np.array([action]))[0]

    def receive(self) -> tuple:
        if self._is_stepping:
            self._is_stepping = False
            frames, reward, terminated, truncated, info = self._game.recv()
            lives = {"lives": info["lives"][0]}
            self._reply = frames[0, 0], float(reward[0]), terminated[0], truncated[0], lives
        return self._reply

    def render(self) -> np.ndarray:
        return self._screen[0, 0].copy()

    def close(self) -> None:
        self._game.close()


def _native(settings: dict) -> Any:
    standard = {"stack_num": 1, "reward_clipping": False, "use_fire_reset": False}
    return importlib.import_module("ale_py").AtariVectorEnv(
        num_envs=1, num_threads=1, **(standard | settings)
    )
