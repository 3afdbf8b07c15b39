"""tfvalue alone, at sizes and through interfaces that the speed workloads leave out.

Each case changes the defaults on CartPole-v1 in one way.
"""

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
from benchmarks.tables import print_table

SECONDS = 0.5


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
    "500-actions": {"env": many_actions},
    "dict": {"env": dict_observations},
    "board": {"env": boards},
    "own-model": {"model": own_model},
    **{name: {"agent": name} for name in ("pg-dqn", "c51", "iqn", "r2d2", "recurrent-iqn")},
}


def seconds_per_call(call: Callable[[], object]) -> float:
    call()  # which may compile
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def make_trainer(env: Any = "CartPole-v1", **options: Any) -> Any:
    fixed = {"warmup_steps": 200, "eval_every": 0, "progress": False}
    return tfvalue.Trainer(env, **fixed | options).train(1_024)


def training(name: str) -> dict[str, str]:
    trainer = make_trainer(**CASES[name])
    seconds = seconds_per_call(functools.partial(trainer.train, 512))
    return {name: f"{512 / seconds:,.0f} steps/s"}


def stock_loop() -> dict[str, str]:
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
    return {"stock-loop": f"{1 / seconds_per_call(lambda: (collect(), learn())):,.0f} steps/s"}


def interfaces() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(out=f"{folder}/run").train()
        calls = {
            "act": functools.partial(trainer.act, np.zeros(4)),
            "evaluate, 20 episodes": trainer.evaluate,
            "8 more steps and a checkpoint": functools.partial(trainer.train, 8),
            "export": functools.partial(trainer.export, f"{folder}/policy"),
        }
        return {name: f"{1e3 * seconds_per_call(call):.3g} ms" for name, call in calls.items()}


def main() -> None:
    others = {"stock-loop": stock_loop, "interfaces": interfaces}
    arguments = harness.command_parser(__doc__, [*CASES, *others], out="sweep").parse_args()
    figures: dict[str, str] = {}
    for name in arguments.names:
        figures |= others[name]() if name in others else training(name)
        harness.note(f"{name} done")
    harness.save(arguments.out / "sweep.json", figures)
    print_table([{"Case": name, "Speed": figure} for name, figure in figures.items()])


if __name__ == "__main__":
    main()
