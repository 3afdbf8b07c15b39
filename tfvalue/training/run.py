"""One run as this process holds it, whether it was started here or opened from a folder."""

import abc
import contextlib
import dataclasses
from collections.abc import Generator
from typing import Any

from tfvalue import evaluation
from tfvalue.agents import ValueAgent, placement
from tfvalue.environments import Environment, Source
from tfvalue.errors import UsageError
from tfvalue.options import Options
from tfvalue.runs import RunFolder
from tfvalue.tfagents import time_step_spec
from tfvalue.training.actor import Actor
from tfvalue.training.journal import Journal
from tfvalue.training.loop import Loop


class Run(abc.ABC):
    name: str  # the agent's
    env_name: str
    description: str  # of the agent's input, for exports
    source: Source

    def __init__(
        self, observation_spec: Any, action_spec: Any, options: Options, folder: RunFolder | None
    ) -> None:
        specs = time_step_spec(observation_spec), action_spec
        self.agent = ValueAgent(*specs, options, counts_steps=False)
        self.actor = Actor(self.agent)
        self.journal = Journal(folder)
        self._loop: Loop | None = None

    @property
    def step(self) -> int:
        return int(self.agent.env_steps)

    @property
    def loop(self) -> Loop:
        assert self._loop is not None
        return self._loop

    @property
    def training_env(self) -> Environment | None:
        return self._loop.env if self._loop else None

    @property
    def reached_target(self) -> bool:
        target, last = self.agent.options.target_score, self.journal.logs.last("evaluations")
        if target is None or "mean" not in last:
            return False
        return last["step"] == self.step and last["mean"] >= target

    def play(self, episodes: int, seed: int, **how: Any) -> Generator[evaluation.Moment]:
        stage = self.source, self.agent.options, self.actor
        return evaluation.play(*stage, episodes, seed, self.training_env, **how)

    def samples(self) -> Any:
        """Real observations, for exports to check themselves on."""
        return self.loop.observations()

    def to_user_action(self, action: Any) -> Any:
        return self.source.to_user_action(action)


def with_threads_if_possible(options: Options) -> Options:
    """For a count that the user did not ask for. It is too late once TensorFlow has run."""
    with contextlib.suppress(UsageError):
        placement.set_threads(options.threads)
        return options
    return dataclasses.replace(options, threads=None)
