"""One function for each command. Each checks what it can before it loads TensorFlow."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfvalue
from tfvalue import quiet, recipes, values
from tfvalue.errors import TfvalueError, UsageError
from tfvalue.export import choose_format
from tfvalue.reference import options_reference

if TYPE_CHECKING:
    from tfvalue.evaluation import Evaluation
    from tfvalue.runs import RunFolder
    from tfvalue.trainer import Trainer

STEPS_PER_FINAL_GAME = 15_000  # Atari: 3 to 10 games, so that they are a small part of the run


def train(arguments: Namespace) -> None:
    config = values.read_toml(arguments.config) if arguments.config else {}
    agent, recipe = config.pop("agent", None), config.pop("recipe", None)
    agent, recipe = arguments.agent or agent, arguments.recipe or recipe
    if agent is not None:
        recipes.check_agent(str(agent))
    if recipe is not None:
        recipes.check_recipe(recipe)
    # The command owns its process, so it may set TensorFlow's threads.
    options = values.merge({"threads": 0} | values.check_options(config), _options(arguments))
    _check_env(arguments.env, options.get("env_kwargs"))
    quiet.exit_quickly(arguments.env)
    folder = _folder(arguments.out or _new_folder(arguments.env, agent))
    folder.check_unused()
    made = folder.missing_folders()
    trainer = tfvalue.Trainer(
        arguments.env,
        agent,
        out=folder.path,
        recipe=recipe,
        transitions=arguments.transitions,
        **options,
    )
    try:
        _train_and_ship(trainer, arguments)
    except TfvalueError:
        if trainer.step == 0:  # such as an environment that cannot take a single step
            folder.discard(made)
        raise


def resume(arguments: Namespace) -> None:
    options, folder = _options(arguments), _folder(arguments.folder)
    folder.manifest()
    with folder.locked():
        pass  # only to be refused early
    _train_and_ship(_load(arguments, **options), arguments)


def evaluate(arguments: Namespace) -> None:
    episodes = _count("--episodes", arguments.episodes)
    seed = values.check_options({"seed": arguments.seed}) if arguments.seed else {}
    result = _load(arguments).evaluate(episodes, **seed)
    print(json.dumps(dataclasses.asdict(result)) if arguments.json else _score(result))


def export(arguments: Namespace) -> None:
    choose_format(Path(arguments.target), arguments.format)  # only to be refused early
    print(f"Exported to {_load(arguments).export(arguments.target, arguments.format)}")


def plot(arguments: Namespace) -> None:
    if not arguments.distribution:
        tfvalue.plot(arguments.folders, arguments.out, metric=arguments.metric)
    elif len(arguments.folders) == 1:
        arguments.folder = arguments.folders[0]
        tfvalue.plot_distribution(_load(arguments), path=arguments.out)
    else:
        raise UsageError("--distribution draws one run; give one folder.")
    print(f"Wrote {arguments.out}")


def record(arguments: Namespace) -> None:
    episodes = _count("--episodes", arguments.episodes)
    frames = arguments.max_frames
    limit = {"max_frames": _count("--max-frames", frames)} if frames else {}
    path = arguments.out or Path(arguments.folder) / "episode.gif"
    tfvalue.record(_load(arguments), path, episodes=episodes, **limit)
    print(f"Wrote {path}")


def study(arguments: Namespace) -> int:
    _find_modules_here()
    result = tfvalue.run_study(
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


def _folder(path: str | Path) -> "RunFolder":
    from tfvalue.runs import RunFolder  # loads NumPy, which --help does without

    return RunFolder(path)


def _find_modules_here() -> None:
    """As `python -m` does. Never for a run alone: this may be someone else's folder."""
    sys.path.append(os.curdir)


def _check_env(env_id: str, env_kwargs: dict | None) -> None:
    from tfvalue.environments import ids

    if ":" in env_id:
        _find_modules_here()
    ids.look_up(env_id, env_kwargs or {})


def _load(arguments: Namespace, **options: Any) -> "Trainer":
    _folder(arguments.folder).manifest()
    if arguments.env:
        _check_env(arguments.env, None)
    quiet.exit_quickly(arguments.env)
    options = {"trust_model": arguments.trust_model} | options
    return tfvalue.load(arguments.folder, arguments.env, best=arguments.best, **options)


def _train_and_ship(trainer: "Trainer", arguments: Namespace) -> None:
    assert trainer.out is not None
    with contextlib.closing(trainer):
        try:
            trainer.train()
            if trainer.reached_target:
                print(f"Reached the target score at step {trainer.step:,}.")
            print(_score(_final_evaluation(trainer)))
            print(f"Run: {trainer.out}")
            print(f"SavedModel: {trainer.export(trainer.out / 'policy')}")
        except (KeyboardInterrupt, SystemExit):
            words = ["tfvalue", "resume", str(trainer.out)]
            words += ["--env", arguments.env] if ":" in (arguments.env or "") else []
            words += ["--trust-model"] if trainer.options.trust_model else []
            print(f"Stopped. Go on with: {shlex.join(words)}", file=sys.stderr)
            raise


def _final_evaluation(trainer: "Trainer") -> "Evaluation":
    from tfvalue.evaluation import ATARI_PATIENCE

    if not trainer.source.atari:
        return trainer.evaluate()
    games = min(max(trainer.step // STEPS_PER_FINAL_GAME, 3), 10)
    return trainer.evaluate(games, patience=ATARI_PATIENCE)


def _score(result: "Evaluation") -> str:
    cut = f", {result.capped} cut short" if result.capped else ""
    spread = f"mean of {len(result.returns)} episodes, sd {result.std:.3g}{cut}"
    return f"Score: {result.mean:.6g} ({spread})"
