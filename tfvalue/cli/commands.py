"""One function for each command. Each checks what it can before it loads TensorFlow."""

import dataclasses
import itertools
import json
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfvalue
from tfvalue import recipes, values
from tfvalue.errors import UsageError
from tfvalue.reference import options_reference

if TYPE_CHECKING:
    from tfvalue.trainer import Trainer

ATARI_EPISODES = 10


def train(arguments: Namespace) -> None:
    config = values.read_toml(arguments.config) if arguments.config else {}
    agent, recipe = config.pop("agent", None), config.pop("recipe", None)
    agent, recipe = arguments.agent or agent, arguments.recipe or recipe
    if agent is not None:
        recipes.check_agent(agent)
    if recipe is not None:
        recipes.check_recipe(recipe)
    # The command owns its process, so it may set TensorFlow's threads.
    options = values.merge({"threads": 0} | values.check_options(config), _options(arguments))
    out = arguments.out or _new_folder(arguments.env, agent)
    trainer = tfvalue.Trainer(
        arguments.env, agent, out=out, recipe=recipe, transitions=arguments.transitions, **options
    )
    _train_and_ship(trainer)


def resume(arguments: Namespace) -> None:
    _train_and_ship(_load(arguments, **_options(arguments)))


def evaluate(arguments: Namespace) -> None:
    episodes = _count("--episodes", arguments.episodes)
    seed = values.check_options({"seed": arguments.seed}) if arguments.seed else {}
    result = _load(arguments).evaluate(episodes, **seed)
    print(json.dumps(dataclasses.asdict(result)) if arguments.json else _score(result))


def export(arguments: Namespace) -> None:
    print(f"Exported to {_load(arguments).export(arguments.target, arguments.format)}")


def plot(arguments: Namespace) -> None:
    from tfvalue import plots

    if not arguments.distribution:
        plots.plot(arguments.folders, arguments.out)
    elif len(arguments.folders) == 1:
        plots.plot_distribution(tfvalue.load(arguments.folders[0]), path=arguments.out)
    else:
        raise UsageError("--distribution draws one run; give one folder.")
    print(f"Wrote {arguments.out}")


def record(arguments: Namespace) -> None:
    episodes = _count("--episodes", arguments.episodes)
    path = arguments.out or Path(arguments.folder) / "episode.gif"
    tfvalue.record(_load(arguments), path, episodes=episodes)
    print(f"Wrote {path}")


def study(arguments: Namespace) -> int:
    from tfvalue.study import run_study

    result = run_study(
        arguments.file, arguments.out, scheduler=arguments.scheduler, workers=arguments.workers
    )
    print(result)
    return 1 if result.failures else 0


def options(arguments: Namespace) -> None:
    print(options_reference(), end="")


def _options(arguments: Namespace) -> dict[str, Any]:
    flags = {name: vars(arguments).get(name) for name in ("steps", "seed", "model", "trust_model")}
    given = {name: value for name, value in flags.items() if value not in (None, False)}
    return values.parse_assignments(arguments.set) | values.check_options(given)


def _count(flag: str, text: str) -> int:
    try:
        return values.check_options({"eval_episodes": text})["eval_episodes"]
    except UsageError as error:
        raise UsageError(str(error).replace("eval_episodes", flag)) from None


def _new_folder(env: str, agent: str | None) -> Path:
    name = re.sub(r"[^\w-]+", "-", "-".join(filter(None, [env.rpartition(":")[2], agent])))
    folders = (Path("runs") / f"{name}-{number}" for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _load(arguments: Namespace, **options: Any) -> "Trainer":
    from tfvalue.runs import RunFolder

    RunFolder(arguments.folder).manifest()
    options = {"trust_model": arguments.trust_model} | options
    return tfvalue.load(
        arguments.folder, arguments.env, best=vars(arguments).get("best", False), **options
    )


def _train_and_ship(trainer: "Trainer") -> None:
    assert trainer.out is not None
    try:
        trainer.train()
    except (KeyboardInterrupt, SystemExit):
        print(
            f"Stopped. Go on with: tfvalue resume {shlex.quote(str(trainer.out))}", file=sys.stderr
        )
        raise
    print(_score(trainer.evaluate(ATARI_EPISODES if trainer.source.atari else 20)))
    print(f"Run: {trainer.out}")
    print(f"SavedModel: {trainer.export(trainer.out / 'policy')}")
    trainer.close()


def _score(result: Any) -> str:
    return f"Score: {result.mean:.6g} (mean of {len(result.returns)} episodes, sd {result.std:.3g})"
