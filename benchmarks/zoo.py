"""Stable-Baselines3 with the settings that RL Baselines3 Zoo tuned for each task.

The values are from hyperparams/dqn.yml (commit ce95481) and hyperparams/sac.yml (commit 00128b5)
of github.com/DLR-RM/rl-baselines3-zoo. LunarLander's were tuned on v2.
"""

import statistics
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.harness import Result

CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ACROBOT_AND_LANDER = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
TUNED: dict[str, tuple[Any, int, dict]] = {
    "CartPole-v1": (DQN, 50_000, CARTPOLE),
    "Acrobot-v1": (DQN, 100_000, ACROBOT_AND_LANDER),
    "LunarLander-v3": (DQN, 100_000, ACROBOT_AND_LANDER),
    "Pendulum-v1": (SAC, 20_000, {"learning_rate": 1e-3}),
}


def train(task: str, seed: int, threads: int, callback: BaseCallback | None = None) -> Any:
    torch.set_num_threads(threads)
    algorithm, steps, settings = TUNED[task]
    return algorithm("MlpPolicy", task, seed=seed, device="cpu", **settings).learn(steps, callback)


def evaluate(model: Any, task: str, episodes: int, first_seed: int) -> list[float]:
    """Plays the episodes of `Trainer.evaluate(episodes, seed=first_seed)`, side by side."""
    environments = {index: gymnasium.make(task) for index in range(episodes)}
    playing = {
        index: each.reset(seed=first_seed + index)[0] for index, each in environments.items()
    }
    returns = [0.0] * episodes
    while playing:
        actions, _ = model.predict(list(playing.values()), deterministic=True)
        for index, action in zip(list(playing), actions, strict=True):
            playing[index], reward, terminated, truncated, _ = environments[index].step(action)
            returns[index] += float(reward)
            if terminated or truncated:
                del playing[index]
    return returns


def score(task: str, seed: int, threads: int, episodes: int, first_seed: int) -> Result:
    returns = evaluate(train(task, seed, threads), task, episodes, first_seed)
    return {"mean": statistics.mean(returns), "returns": returns}


def solve(
    task: str, seed: int, threads: int, threshold: float, every: int, episodes: int, first_seed: int
) -> Result:
    """Trains until an evaluation reaches the threshold; `solved_at` is the clock's time then."""
    result: Result = {"solved_at": None}

    class StopWhenSolved(BaseCallback):
        def _on_step(self) -> bool:
            if self.num_timesteps % every == 0:
                returns = evaluate(self.model, task, episodes, first_seed)
                if statistics.mean(returns) >= threshold:
                    result["solved_at"] = time.time()
            return result["solved_at"] is None

    model = train(task, seed, threads, StopWhenSolved())
    return result | {"steps": model.num_timesteps}
