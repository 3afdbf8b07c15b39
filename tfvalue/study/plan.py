"""Checks a study's description and lists its runs."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfvalue.errors import UsageError, suggestion
from tfvalue.plots.labels import assignments
from tfvalue.recipes import check_agent, check_recipe
from tfvalue.values import check_options, merge, read_toml

MOST_RUNS = 10_000
KEYS = (
    *("name", "envs", "agents", "seeds", "episodes"),
    *("options", "grid", "env_options", "score_ranges"),
)
FILE_OPTIONS = ("model", "head_model")
_SET_ELSEWHERE = {"seed": "seeds", "agent": "agents", "env": "envs"}


@dataclasses.dataclass(frozen=True)
class Run:
    """One training run. `options` are the Trainer's keywords; `varied` are those from the grid."""

    name: str
    env: str
    agent: str | None
    seed: int
    options: dict[str, Any]
    varied: dict[str, Any]

    @property
    def variant(self) -> str:
        """What the seeds and environments of one contender share, in words."""
        return ", ".join([self.agent or "default", *assignments(self.varied)])

    def __str__(self) -> str:
        return f"{self.env}, {self.variant}, seed {self.seed}"


@dataclasses.dataclass(frozen=True)
class Study:
    name: str
    runs: list[Run]
    episodes: int
    progress: bool
    score_ranges: dict[str, tuple[float, float]]


def read_study(source: str | os.PathLike | Mapping[str, Any]) -> Study:
    if isinstance(source, Mapping):
        table = dict(source)
    else:
        table = {"name": Path(source).stem} | read_toml(source)
    for key in table:
        if key not in KEYS:
            hint = suggestion(str(key), KEYS) or " Options go under [options] or [grid]."
            raise UsageError(f"A study has no key {key!r}.{hint}")

    envs = _names(table, "envs", "CartPole-v1")
    agents = [*map(check_agent, _names(table, "agents", "dqn"))] if "agents" in table else [None]
    seeds = _seeds(table.get("seeds", 3))
    grid = {name: _axis(name, values) for name, values in _table(table, "grid").items()}
    count = math.prod(map(len, [envs, agents, seeds, *grid.values()]))
    if count > MOST_RUNS:
        raise UsageError(f"The study has {count:,} runs, and the most is {MOST_RUNS:,}; split it.")

    # A seed's result depends on the thread count, so that must not follow from the machine.
    shared = {"threads": 1} | _fixed(_table(table, "options"), grid)
    progress = shared.pop("progress", True)
    by_env = _per_env(table, "env_options", envs)
    fixed = {env: merge(shared, _fixed(_table(by_env, env), grid)) for env in envs}
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    # Seeds vary slowest, so that a setting that cannot work shows up early.
    runs = [
        _run(env, agent, seed, merge(fixed[env], varied), varied)
        for seed, env, agent, varied in itertools.product(seeds, envs, agents, points)
    ]
    _refuse_repeats(runs)
    ranges = _per_env(table, "score_ranges", envs)
    return Study(
        name=str(table.get("name", "Study")),
        runs=runs,
        episodes=_episodes(table.get("episodes", 20)),
        progress=bool(progress),
        score_ranges={env: _score_range(env, pair) for env, pair in ranges.items()},
    )


def _run(env: str, agent: str | None, seed: int, options: dict, varied: dict) -> Run:
    """Names the run after all that decides its result, so that no other can take its folder."""
    files = {name: Path(options[name]).expanduser() for name in FILE_OPTIONS if options.get(name)}
    contents = {name: _file_digest(name, path) for name, path in files.items()}
    identity = json.dumps([env, agent, seed, options | contents], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    stem = re.sub(r"[^A-Za-z0-9]+", "-", env.rpartition(":")[2])[:40].strip("-") or "env"
    paths = {name: str(path.resolve()) for name, path in files.items()}
    name = f"{stem}_{agent or 'default'}_seed{seed}_{digest}"
    return Run(name, env, agent, seed, options | paths, varied)


def _file_digest(name: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read the study's {name}: {error}") from error


def _refuse_repeats(runs: list[Run]) -> None:
    names = set()
    for run in runs:
        if run.name in names:
            raise UsageError(f"The study lists a run twice ({run}); remove the repeated value.")
        names.add(run.name)


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = parent.get(key, {})
    if not isinstance(table, Mapping):
        raise UsageError(f"{key} must be a table; got {table!r}.")
    return table


def _per_env(study: Mapping[str, Any], key: str, envs: list[str]) -> Mapping[str, Any]:
    table = _table(study, key)
    for env in table:
        if env not in envs:
            raise UsageError(f"{key} names {env!r}, which is not in envs.{suggestion(env, envs)}")
    return table


def _names(study: Mapping[str, Any], key: str, example: str) -> list[str]:
    given = study.get(key, [])
    names = list(given) if isinstance(given, list | tuple) else [given]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f'{key} must be a list of names, like ["{example}"]; got {given!r}.')
    return names


def _seeds(given: Any) -> list[int]:
    if type(given) is int:
        given = range(given)
    if not isinstance(given, list | tuple | range) or not given:
        raise UsageError("seeds must be a count above 0, or a list like [0, 1, 2].")
    if given[MOST_RUNS:]:
        raise UsageError(f"The study has more seeds than the most runs, {MOST_RUNS:,}; split it.")
    return [check_options({"seed": seed})["seed"] for seed in given]


def _episodes(given: Any) -> int:
    if type(given) is not int or given < 1:
        raise UsageError(f"episodes must be a whole number above 0; got {given!r}.")
    return given


def _score_range(env: str, pair: Any) -> tuple[float, float]:
    match pair:
        case [int() | float() as low, int() | float() as high] if 0 < high - low < math.inf:
            return float(low), float(high)
    raise UsageError(f"The score range of {env!r} must be [low, high]; got {pair!r}.")


def _axis(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple | range) or not values or values[MOST_RUNS:]:
        raise UsageError(
            f"grid.{name} must be a list of 1 to {MOST_RUNS:,} values; "
            "a single value goes under [options]."
        )
    return [_checked(name, value) for value in values]


def _fixed(options: Mapping[str, Any], grid: Mapping[str, Any]) -> dict[str, Any]:
    checked = {name: _checked(name, value) for name, value in options.items()}
    for name, value in checked.items():
        if name in grid and not isinstance(value, dict):  # tables are merged
            raise UsageError(f"{name} is both fixed and in the grid; remove one.")
    return checked


def _checked(name: str, value: Any) -> Any:
    if name in _SET_ELSEWHERE:
        raise UsageError(f"A study sets {name} through its top-level key {_SET_ELSEWHERE[name]!r}.")
    if name == "recipe":
        return None if value in (None, "none") else check_recipe(value)
    value = check_options({name: value})[name]
    if name == "threads" and not value:
        raise UsageError("A study needs threads of 1 or more, so that its seeds repeat anywhere.")
    try:
        json.dumps(value, sort_keys=True)
    except TypeError as error:
        raise UsageError(
            f"A study's {name} must be plain data or a file's path, to reach other processes."
        ) from error
    return value
