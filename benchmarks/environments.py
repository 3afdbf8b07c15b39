"""The environments that the peers train on."""

from typing import Any

import gymnasium
import numpy as np

from benchmarks.workloads import Workload


class NativeAtari(gymnasium.Env):
    """Stacked 84x84 frames made inside ALE, so that no peer is slowed by Python wrappers."""

    def __init__(self, name: str) -> None:
        import ale_py

        gymnasium.register_envs(ale_py)
        self.games = gymnasium.make_vec(name, num_envs=1)
        self.observation_space = self.games.single_observation_space
        self.action_space = self.games.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        return self.games.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        frames, rewards, terminated, truncated, _ = self.games.step(np.array([action]))
        return frames[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}


def make_environment(workload: Workload) -> Any:
    return (NativeAtari if workload.pixels else gymnasium.make)(workload.environment)
