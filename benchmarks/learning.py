"""Learning results beyond the score table: every agent, held-out tasks, memory and tabular tasks.

Every figure is the final agent's mean return on fresh episodes. Finished runs are not repeated, so
give a new --out after changing the library.
"""

import functools
import importlib
from typing import Any

import tfvalue
from benchmarks import harness
from benchmarks.harness import Result
from benchmarks.tables import print_table, spread
from tfvalue.recipes import AGENTS

HIDDEN_VELOCITIES = "CartPole-v1, velocities hidden"
DISCRETE = ", three levels of each force"
# name: (environment, agents, steps, seeds, evaluation episodes)
EXPERIMENTS = {
    "preference-acrobot": ("Acrobot-v1", ("double-dqn", "pg-dqn"), 15_000, 5, 20),
    "preference-mountaincar": ("MountainCar-v0", ("double-dqn", "pg-dqn"), 25_000, 5, 20),
    "memory": (HIDDEN_VELOCITIES, ("recurrent-iqn",), 50_000, 1, 20),
    "frozenlake": ("FrozenLake-v1", (None,), 50_000, 1, 1_000),
    "blackjack": ("Blackjack-v1", (None,), 50_000, 1, 20_000),
    "taxi": ("Taxi-v4", (None,), 50_000, 1, 500),
    "agents": ("CartPole-v1", tuple(name for name in AGENTS if name != "naf"), 25_000, 1, 20),
    # The rest need the packages minatar and mujoco. The defaults were also tuned on these six.
    "naf-pendulum": ("InvertedPendulum-v5", (None,), 10_000, 5, 20),
    "naf-double-pendulum": ("InvertedDoublePendulum-v5", (None,), 20_000, 5, 20),
    "naf-reacher": ("Reacher-v5", (None,), 20_000, 5, 20),
    "naf-lunarlander": ("LunarLanderContinuous-v3", (None,), 50_000, 5, 20),
    "double-pendulum": (f"InvertedDoublePendulum-v5{DISCRETE}", (None,), 40_000, 3, 20),
    "hopper": (f"Hopper-v5{DISCRETE}", (None,), 50_000, 5, 20),
    # Checks on the defaults, which were tuned elsewhere.
    "naf-hopper": ("Hopper-v5", (None,), 50_000, 9, 20),
    "naf-cheetah": ("HalfCheetah-v5", (None,), 50_000, 3, 20),
    "naf-pusher": ("Pusher-v5", (None,), 50_000, 3, 20),
    "breakout": ("MinAtar/Breakout-v1", (None,), 200_000, 1, 50),
    "reacher": (f"Reacher-v5{DISCRETE}", (None,), 30_000, 3, 20),
    "swimmer": (f"Swimmer-v5{DISCRETE}", (None,), 40_000, 3, 20),
}


def hidden_velocity_cartpole() -> Any:
    import gymnasium

    env: Any = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[::2], space)


def with_discrete_actions(name: str) -> Any:
    import gymnasium

    return gymnasium.wrappers.DiscretizeAction(gymnasium.make(name), 3)


def scores(environment: str, agent: str | None, steps: int, seeds: int, episodes: int) -> Result:
    if environment.startswith("MinAtar/"):
        importlib.import_module("minatar.gym").register_envs()
    env: Any = hidden_velocity_cartpole if environment == HIDDEN_VELOCITIES else environment
    if environment.endswith(DISCRETE):
        env = functools.partial(with_discrete_actions, environment.removesuffix(DISCRETE))
    trainers = (
        tfvalue.Trainer(env, agent, steps=steps, seed=seed, threads=1, progress=False)
        for seed in range(seeds)
    )
    return {"means": [trainer.train().evaluate(episodes).mean for trainer in trainers]}


def main() -> None:
    arguments = harness.command_parser(__doc__, list(EXPERIMENTS), out="learning").parse_args()
    rows = []
    for name in arguments.names:
        environment, agents, steps, seeds, episodes = EXPERIMENTS[name]
        for agent in agents:
            settings: Result = {
                "agent": agent,
                "steps": steps,
                "seeds": seeds,
                "episodes": episodes,
            }
            run = functools.partial(
                harness.call, "learning.scores", environment=environment, **settings
            )
            means = harness.cached(arguments.out / f"{name}-{agent}.json", run)["means"]
            rows.append(
                {
                    "Task": environment,
                    "Agent": agent or "default",
                    "Steps": f"{steps:,}",
                    "Seeds": str(seeds),
                    "Episodes": f"{episodes:,}",
                    "Score": spread(means, digits=3 if max(map(abs, means)) < 10 else 1),
                }
            )
    print_table(rows)


if __name__ == "__main__":
    main()
