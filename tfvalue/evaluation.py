"""Plays whole episodes apart from training, and scores them."""

import contextlib
import dataclasses
import itertools
import logging
import math
import random
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from tfvalue.environments import Environment, Source, spaces
from tfvalue.environments.failures import explain
from tfvalue.environments.observations import Observer, batch_rewards
from tfvalue.errors import UsageError
from tfvalue.options import Options

MOST_AT_ONCE = 32
# A greedy agent that never presses FIRE would idle for 27,000 steps. This is 67 s of a game.
ATARI_PATIENCE = 1_000

logger = logging.getLogger("tfvalue")


class Actor(Protocol):
    def initial_state(self, batch_size: int) -> Any: ...

    def __call__(self, observation: Any, state: Any) -> tuple[np.ndarray, Any]: ...


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Undiscounted raw returns. `capped` counts the episodes that were cut short."""

    mean: float
    std: float
    returns: list[float]
    lengths: list[int]
    capped: int


@dataclasses.dataclass(frozen=True)
class Moment:
    """A batch of episodes just after their reset (`step` 0) or a step.

    Row r is episode `first_episode + r`. Only the rows in `playing` mean anything.
    """

    first_episode: int
    step: int
    playing: list[int]
    observation: Any
    reward: np.ndarray
    capped: int
    frame: np.ndarray | None


def evaluate(
    source: Source,
    options: Options,
    actor: Actor,
    episodes: int,
    seed: int,
    training_env: Environment | None = None,
    patience: int | None = None,
) -> Evaluation:
    """Scores `episodes` episodes, of which number i starts from `reset(seed=seed + i)`."""
    moments = play(source, options, actor, episodes, seed, training_env, patience=patience)
    result = score(moments, episodes)
    if result.capped and not (options.max_episode_steps or patience):
        logger.warning(
            f"{result.capped} of {episodes} evaluation episodes were cut at "
            f"{max(result.lengths):,} steps; "
            "eval_max_steps sets the cap for an environment with no time limit."
        )
    return result


def score(moments: Iterable[Moment], episodes: int) -> Evaluation:
    returns, lengths, capped = [0.0] * episodes, [0] * episodes, 0
    for moment in moments:
        rewards = moment.reward.tolist()
        for row in moment.playing:
            returns[moment.first_episode + row] += rewards[row]
            lengths[moment.first_episode + row] = moment.step
        capped += moment.capped
    return Evaluation(float(np.mean(returns)), float(np.std(returns)), returns, lengths, capped)


def play(
    source: Source,
    options: Options,
    actor: Actor,
    episodes: int,
    seed: int,
    training_env: Environment | None = None,
    *,
    render: bool = False,
    patience: int | None = None,
) -> Generator[Moment]:
    """Yields each moment of `evaluate`'s episodes. Close the generator if you leave it early.

    Episodes are played in rounds that wait for their slowest, so short ones are not favoured.
    With `render`, they are played one at a time and each moment has an RGB `frame`.
    With `patience`, one is cut after that many steps in a row without a reward.
    """
    if episodes < 1 or seed < 0:
        raise UsageError(
            f"Cannot play {episodes} episodes from seed {seed}; use 1 or more, from 0."
        )
    most = options.num_envs if options.subprocesses else MOST_AT_ONCE
    count = math.ceil(episodes / math.ceil(episodes / most))
    with (
        _global_randomness_kept(),
        source.spare_copies(options, count, training_env, render) as copies,
    ):
        for first in range(0, episodes, copies.count):
            numbers = range(first, min(first + copies.count, episodes))
            yield from _play_round(source, options, actor, copies, numbers, seed, render, patience)


def _play_round(
    source: Source,
    options: Options,
    actor: Actor,
    copies: Any,
    episodes: range,
    seed: int,
    render: bool,
    patience: int | None,
) -> Iterator[Moment]:
    cap = source.step_limit or options.max_episode_steps or options.eval_max_steps
    convert = spaces.action_converter(source.action_space)
    playing = list(range(len(episodes)))
    idle = set(range(len(episodes), copies.count))
    resets = {row: seed + episodes[row] for row in playing}
    actions, state = np.empty(0), actor.initial_state(copies.count)
    last_paid = [0] * copies.count
    for step in itertools.count():
        try:
            results = copies.advance(actions, resets, idle)
            observations, rewards, terminated, truncated, infos = zip(*results, strict=False)
            if step == 0:
                both_spaces = source.observation_space, source.action_space
                observer = Observer(*both_spaces, options, infos[0], copies.count)
            ended = [row for row in playing if terminated[row] or truncated[row]]
            reward = batch_rewards(rewards, np.float64)
            over = playing if step == cap else []
            if patience and not over:
                last_paid = np.where(reward, step, last_paid).tolist()
                over = [row for row in playing if step - last_paid[row] >= patience]
            capped = len(set(over) - set(ended))
            idle.update(over, ended)
            observation = observer.nest(observer.observe(observations, infos, resets, idle))
            frame = copies.envs[0].render() if render else None
        except UsageError:
            raise
        except Exception as error:
            raise explain(error, f"at step {step:,} of an evaluation episode") from error
        yield Moment(episodes.start, step, playing, observation, reward, capped, frame)
        playing = [row for row in playing if row not in idle]
        if not playing:
            return
        chosen, state = actor(observation, state)
        actions, resets = convert(np.asarray(chosen)), {}


@contextlib.contextmanager
def _global_randomness_kept() -> Iterator[None]:
    """Many environments draw from the global generators, which training's copies share."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
