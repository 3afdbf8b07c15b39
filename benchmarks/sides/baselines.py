"""Stable-Baselines3, and the two libraries that share its interface."""

import os
from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.environments import make_environment
from benchmarks.sides import Side
from benchmarks.workloads import Workload


def build_sb3(workload: Workload, threads: int) -> Side:
    torch.set_num_threads(threads)
    # Its CNN already ends in the dense layer of 512.
    return _build(DQN, workload, net_arch=[] if workload.pixels else list(workload.hidden))


def build_contrib(workload: Workload, threads: int) -> Side:
    from sb3_contrib import QRDQN

    torch.set_num_threads(threads)
    return _build(
        QRDQN, workload, net_arch=list(workload.hidden), n_quantiles=workload.num_quantiles
    )


def build_sbx(workload: Workload, threads: int) -> Side:
    os.environ["NPROC"] = str(threads)  # sizes XLA's thread pools
    import sbx

    torch.set_num_threads(1)  # it only carries batches out of replay
    return _build(sbx.DQN, workload, net_arch=list(workload.hidden))


def _build(algorithm: Any, workload: Workload, **policy_kwargs: Any) -> Side:
    model = algorithm(
        "CnnPolicy" if workload.pixels else "MlpPolicy",
        DummyVecEnv([lambda: make_environment(workload)] * workload.num_envs),
        learning_rate=workload.learning_rate,
        buffer_size=workload.replay_capacity,
        learning_starts=workload.warmup_steps,
        batch_size=workload.batch_size,
        gamma=workload.gamma,
        train_freq=workload.train_every // workload.num_envs,
        gradient_steps=workload.updates_per_train,
        target_update_interval=workload.target_update_steps,
        exploration_initial_eps=workload.epsilon,
        exploration_final_eps=workload.epsilon,
        policy_kwargs=policy_kwargs,
        seed=0,
        device="cpu",
    )
    model.set_logger(Logger(folder=None, output_formats=[]))
    return Side(
        lambda steps: model.learn(steps, reset_num_timesteps=False, log_interval=None),
        lambda: model.num_timesteps,
        lambda: model._n_updates,
    )
