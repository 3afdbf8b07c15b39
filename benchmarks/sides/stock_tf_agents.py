"""TF-Agents' own DqnAgent, driver and buffer, with each round compiled into one graph."""

import os
from typing import Any

import numpy as np

from benchmarks.environments import make_environment
from benchmarks.sides import Side
from benchmarks.workloads import NATURE_CONVOLUTIONS, Workload

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # its networks are Keras 2

import tensorflow as tf
from tf_agents import agents, drivers, environments, networks, replay_buffers, specs, trajectories


class GymnasiumAdapter(environments.PyEnvironment):
    """TF-Agents' own adapter is for the old Gym."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(handle_auto_reset=True)
        self.environment = make_environment(workload)

    def observation_spec(self) -> Any:
        space = self.environment.observation_space
        # Bounds only shape the dummy input that builds a network, and 255 overflows in there.
        return specs.BoundedArraySpec(space.shape, space.dtype, minimum=0, maximum=1)

    def action_spec(self) -> Any:
        return specs.BoundedArraySpec((), np.int64, 0, self.environment.action_space.n - 1)

    def _reset(self) -> Any:
        return trajectories.restart(self.environment.reset()[0])

    def _step(self, action: np.ndarray) -> Any:
        observation, reward, terminated, truncated, _ = self.environment.step(int(action))
        if terminated:
            return trajectories.termination(observation, reward)
        return (trajectories.truncation if truncated else trajectories.transition)(
            observation, reward
        )


def _network(workload: Workload, actions: int) -> Any:
    layers = tf.keras.layers
    torso = []
    if workload.pixels:
        torso = [
            layers.Permute((2, 3, 1)),
            layers.Rescaling(1 / 255),
            *(layers.Conv2D(*shape, activation="relu") for shape in NATURE_CONVOLUTIONS),
            layers.Flatten(),
        ]
    dense = [layers.Dense(width, "relu") for width in workload.hidden]
    return networks.Sequential([*torso, *dense, layers.Dense(actions)])


def build(workload: Workload, threads: int) -> Side:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    copies = [GymnasiumAdapter(workload) for _ in range(workload.num_envs)]
    environment = environments.TFPyEnvironment(
        environments.BatchedPyEnvironment(copies, multithreading=False)
    )
    agent = agents.DqnAgent(
        environment.time_step_spec(),
        environment.action_spec(),
        _network(workload, copies[0].environment.action_space.n),
        tf.keras.optimizers.legacy.Adam(workload.learning_rate),  # has a fused kernel
        epsilon_greedy=workload.epsilon,
        target_update_period=workload.target_update_period,
        gamma=workload.gamma,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    replay = replay_buffers.TFUniformReplayBuffer(
        agent.collect_data_spec, workload.num_envs, workload.replay_capacity // workload.num_envs
    )
    driver = drivers.dynamic_step_driver.DynamicStepDriver(
        environment, agent.collect_policy, [replay.add_batch], num_steps=workload.train_every
    )
    batches = iter(replay.as_dataset(workload.batch_size, num_steps=2).prefetch(3))
    steps = 0

    @tf.function
    def collect() -> None:
        driver.run(maximum_iterations=workload.train_every // workload.num_envs)

    @tf.function
    def collect_and_update() -> None:
        collect()
        for _ in tf.range(workload.updates_per_train):
            agent.train(next(batches)[0])

    def train(more: int) -> None:
        nonlocal steps
        for _ in range(more // workload.train_every):
            (collect if steps < workload.warmup_steps else collect_and_update)()
            steps += workload.train_every

    return Side(train, lambda: steps, lambda: int(agent.train_step_counter))
