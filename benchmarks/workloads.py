"""The work that every side of the speed benchmark does."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    target: float  # the ratio to the fastest peer that we aim for
    peers: tuple[str, ...]
    agent: str = "dqn"
    environment: str = "CartPole-v1"
    num_envs: int = 1
    hidden: tuple[int, ...] = (64, 64)
    batch_size: int = 64
    train_every: int = 1  # environment steps, summed over environments
    updates_per_train: int = 1
    n_step: int = 1
    double: bool = False
    prioritized: bool = False
    replay_capacity: int = 100_000
    warmup_steps: int = 512
    target_update_period: int = 256  # updates
    learning_rate: float = 1e-4
    gamma: float = 0.99
    epsilon: float = 0.05
    num_taus: int = 16
    num_target_taus: int = 8
    num_action_taus: int = 32
    num_cosines: int = 64
    num_quantiles: int = 32

    @property
    def pixels(self) -> bool:
        return self.environment.startswith("ALE/")

    @property
    def updates_per_step(self) -> float:
        return self.updates_per_train / self.train_every

    @property
    def target_update_steps(self) -> int:
        return round(self.target_update_period / self.updates_per_step)


DQN_PEERS = ("sbx", "tf-agents", "sb3", "pfrl")

WORKLOADS = {
    "step": Workload(target=4, peers=DQN_PEERS),
    "vector": Workload(target=3, peers=DQN_PEERS, num_envs=8, train_every=8, updates_per_train=8),
    "burst": Workload(
        target=2, peers=DQN_PEERS, hidden=(256, 256), train_every=256, updates_per_train=128
    ),
    "per": Workload(target=8, peers=("pfrl",), double=True, prioritized=True, n_step=3),
    "iqn": Workload(target=3, peers=("pfrl",), agent="iqn"),
    "naf": Workload(
        target=5, peers=("pfrl",), agent="naf", environment="Pendulum-v1", hidden=(100, 100)
    ),
    "qr": Workload(target=3, peers=("sb3-contrib",), agent="qr-dqn"),
    "pixels": Workload(
        target=2,
        peers=("tf-agents", "sb3", "pfrl", "sbx"),
        environment="ALE/Pong-v5",
        hidden=(512,),
        batch_size=32,
        train_every=4,
        warmup_steps=128,
    ),
}

# Filters, kernel size and stride.
NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
