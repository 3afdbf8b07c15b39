"""tfvalue alone, at sizes and through interfaces that the speed workloads leave out.

Each case changes the defaults in one way, on CartPole-v1 unless it names another environment. The
cases take turns, so that a slow spell of the machine falls on all of them.
"""

import dataclasses
import functools
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

import tfvalue
from benchmarks import harness
from benchmarks.tables import print_table, spread

TURNS = 9
SECONDS_PER_TURN = 0.3
STEPS_PER_CALL = 512


def cartpole() -> Any:
    return gymnasium.make("CartPole-v1")


def many_actions() -> Any:
    return wrappers.TransformAction(cartpole(), lambda action: action % 2, spaces.Discrete(500))


def dict_observations() -> Any:
    half = spaces.Box(-np.inf, np.inf, (2,))
    space = spaces.Dict(cart=half, pole=half)
    return wrappers.TransformObservation(
        cartpole(), lambda x: {"cart": x[:2], "pole": x[2:]}, space
    )


def boards() -> Any:
    edges = np.linspace(-1, 1, 100).reshape(10, 10, 1)
    flag: Any = np.bool_  # which Box takes, though its annotation does not say so
    space = spaces.Box(0, 1, (10, 10, 4), flag)
    return wrappers.TransformObservation(cartpole(), lambda seen: seen > edges, space)


def in_graph(copies: int) -> Any:
    from benchmarks.graph_cartpole import GraphCartPole

    return GraphCartPole(copies)


def own_model(shape: tuple[int, ...], actions: int) -> Any:
    import keras

    hidden = [keras.layers.Dense(128, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input(shape), *hidden, keras.layers.Dense(actions)])


CASES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "batch-32": {"batch_size": 32},
    "batch-1024": {"batch_size": 1024},
    "width-32": {"hidden": (32, 32)},
    "width-1024": {"hidden": (1024, 1024)},
    "1-environment": {"num_envs": 1},
    "64-environments": {"num_envs": 64},
    "no-overlap": {"overlap": False},
    "500-actions": {"env": many_actions},
    **{f"500-actions-{name}": {"env": many_actions, "agent": name} for name in ("c51", "iqn")},
    "dict": {"env": dict_observations},
    "board": {"env": boards},
    "500-labels": {"env": "Taxi-v4"},
    "in-graph": {"env": functools.partial(in_graph, 8)},
    "in-graph-1": {"env": functools.partial(in_graph, 1)},
    "in-graph-1-xla": {"env": functools.partial(in_graph, 1), "jit_compile": True},
    "own-model": {"model": own_model},
    "ram": {"env": "ALE/Boxing-ram-v5"},
    "ram-no-overlap": {"env": "ALE/Boxing-ram-v5", "overlap": False},
    "pixels": {"env": "ALE/Pong-v5"},
    **{name: {"agent": name} for name in ("pg-dqn", "c51", "iqn", "r2d2", "recurrent-iqn")},
}


@dataclasses.dataclass(frozen=True)
class Timed:
    call: Callable[[], object]
    steps: int = 0  # that a call trains for; without any, the call's own time is reported

    def turn(self) -> float:
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS_PER_TURN:
            self.call()
            calls += 1
        seconds = (time.perf_counter() - start) / calls
        return self.steps / seconds if self.steps else 1e3 * seconds

    def describe(self, turns: list[float]) -> str:
        return f"{spread(turns)} steps/s" if self.steps else f"{spread(turns, digits=2)} ms"


def make_trainer(env: Any = "CartPole-v1", **options: Any) -> Any:
    fixed = {"warmup_steps": 200, "eval_every": 0, "progress": False}
    return tfvalue.Trainer(env, **fixed | options).train(STEPS_PER_CALL)


def training(name: str) -> dict[str, Timed]:
    trainer = make_trainer(**CASES[name])
    return {name: Timed(functools.partial(trainer.train, STEPS_PER_CALL), STEPS_PER_CALL)}


def stock_loop() -> dict[str, Timed]:
    """A step and an update for each call, as TF-Agents' tutorials do."""
    env = tfvalue.make_environment("CartPole-v1")
    import tensorflow as tf
    from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver

    agent = tfvalue.create_agent("dqn", env.time_step_spec(), env.action_spec())
    replay = tfvalue.UniformReplay(agent.collect_data_spec, 1, 100_000, agent.train_sequence_length)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch])
    collect = tf.function(driver.run, autograph=False)
    learn = tf.function(lambda: agent.train(replay.sample(64)[0]).loss, autograph=False)
    for _ in range(100):
        collect()
    return {"stock-loop": Timed(lambda: (collect(), learn()), steps=1)}


def interfaces(folder: str) -> dict[str, Timed]:
    trainer = make_trainer(out=f"{folder}/run").train()
    return {
        "act": Timed(functools.partial(trainer.act, np.zeros(4))),
        "evaluate, 20 episodes": Timed(trainer.evaluate),
        "8 more steps and a checkpoint": Timed(functools.partial(trainer.train, 8)),
        "export": Timed(functools.partial(trainer.export, f"{folder}/policy")),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        others = {"stock-loop": stock_loop, "interfaces": lambda: interfaces(folder)}
        arguments = harness.command_parser(__doc__, [*CASES, *others], out="sweep").parse_args()
        cases: dict[str, Timed] = {}
        for name in arguments.names:
            cases |= others[name]() if name in others else training(name)
            harness.note(f"{name} is ready")
        for case in cases.values():
            case.call()  # which may compile
        rounds = [[case.turn() for case in cases.values()] for _ in range(TURNS)]
    turns = dict(zip(cases, map(list, zip(*rounds, strict=True)), strict=True))
    harness.save(arguments.out / "sweep.json", turns)
    print_table([{"Case": name, "Speed": cases[name].describe(turns[name])} for name in cases])


if __name__ == "__main__":
    main()
