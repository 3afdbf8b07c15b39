"""tfvalue through its public Trainer, without the aids to learning that the peers lack."""

import dataclasses

import tfvalue
from benchmarks.sides import Side
from benchmarks.workloads import Workload
from tfvalue.options import FIELDS


def build(workload: Workload, threads: int) -> Side:
    # A workload spells its settings as our options do.
    options = {
        name: value for name, value in dataclasses.asdict(workload).items() if name in FIELDS
    }
    trainer = tfvalue.Trainer(
        workload.environment,
        agent=workload.agent,
        steps=100_000_000,
        threads=threads,
        epsilon_start=workload.epsilon,
        epsilon_end=workload.epsilon,
        loss="huber",
        layer_norm=False,
        activation="relu",
        fourier_scale=None,
        normalize_observations=False,
        dueling=False,
        advantage_learning=0,
        recency=1,
        overlap=False,  # the peers' updates already see the step that they fall due on
        peak_reach=1,
        noisy=False,
        munchausen=False,
        reward_scale=1,
        clip_global_norm=None,
        target_update_rate=1,
        learning_rate_decay=1,
        eval_every=0,
        progress=False,
        **options,
    )
    return Side(trainer.train, lambda: trainer.step, lambda: int(trainer.agent.train_step_counter))
