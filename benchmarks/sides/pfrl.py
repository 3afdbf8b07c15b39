"""PFRL, in a bare loop without its experiment runner's bookkeeping."""

from typing import Any

import numpy as np
import pfrl
import torch
from pfrl.agents import iqn
from torch import nn

from benchmarks.environments import make_environment
from benchmarks.sides import Side
from benchmarks.workloads import Workload


def _network(workload: Workload, environment: Any) -> nn.Module:
    inputs, space = environment.observation_space.shape[0], environment.action_space
    width = workload.hidden[0]
    if workload.agent == "naf":
        return pfrl.q_functions.FCQuadraticStateQFunction(
            inputs, space.shape[0], width, len(workload.hidden), space
        )
    if workload.agent == "iqn":
        return iqn.ImplicitQuantileQFunction(
            psi=nn.Sequential(nn.Linear(inputs, width), nn.ReLU()),
            phi=nn.Sequential(iqn.CosineBasisLinear(workload.num_cosines, width), nn.ReLU()),
            f=pfrl.nn.MLP(width, space.n, workload.hidden[1:]),
        )
    if workload.pixels:
        body = [pfrl.nn.LargeAtariCNN(n_output_channels=width), nn.Linear(width, space.n)]
    else:
        body = [pfrl.nn.MLP(inputs, space.n, workload.hidden)]
    return nn.Sequential(*body, pfrl.q_functions.DiscreteActionValueHead())


def _agent(workload: Workload, environment: Any) -> Any:
    network = _network(workload, environment)
    buffers = pfrl.replay_buffers
    replay = buffers.PrioritizedReplayBuffer if workload.prioritized else buffers.ReplayBuffer
    if workload.agent == "naf":
        explorer = pfrl.explorers.AdditiveOU()
    else:
        explorer = pfrl.explorers.ConstantEpsilonGreedy(
            workload.epsilon, environment.action_space.sample
        )
    algorithm, taus = pfrl.agents.DoubleDQN if workload.double else pfrl.agents.DQN, {}
    if workload.agent == "iqn":
        algorithm = pfrl.agents.IQN
        taus = {
            "quantile_thresholds_N": workload.num_taus,
            "quantile_thresholds_N_prime": workload.num_target_taus,
            "quantile_thresholds_K": workload.num_action_taus,
        }
    return algorithm(
        network,
        torch.optim.Adam(network.parameters(), workload.learning_rate),
        replay(workload.replay_capacity, num_steps=workload.n_step),
        workload.gamma,
        explorer,
        replay_start_size=workload.warmup_steps,
        minibatch_size=workload.batch_size,
        update_interval=workload.train_every,
        n_times_update=workload.updates_per_train,
        target_update_interval=workload.target_update_steps,
        phi=(lambda frames: frames / np.float32(255)) if workload.pixels else np.asarray,
        **taus,
    )


def build(workload: Workload, threads: int) -> Side:
    torch.set_num_threads(threads)
    environments = [make_environment(workload) for _ in range(workload.num_envs)]
    observations = [each.reset(seed=seed)[0] for seed, each in enumerate(environments)]
    agent = _agent(workload, environments[0])

    def train(steps: int) -> None:
        for _ in range(steps // workload.num_envs):
            actions = zip(environments, agent.batch_act(observations), strict=True)
            outcomes = [environment.step(action)[:4] for environment, action in actions]
            agent.batch_observe(*zip(*outcomes, strict=True))
            for index, (observation, _, terminated, truncated) in enumerate(outcomes):
                ended = terminated or truncated
                observations[index] = environments[index].reset()[0] if ended else observation

    return Side(train, lambda: agent.t, lambda: agent.optim_t)
