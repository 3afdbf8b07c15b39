"""Trains, evaluates and exports one agent on one environment."""

import os
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tfvalue import evaluation, export
from tfvalue.drivers import CompiledDriver
from tfvalue.environments import Source
from tfvalue.evaluation import Evaluation, Moment
from tfvalue.runs import RunFolder, logs
from tfvalue.tfagents import ReplayBuffer
from tfvalue.training import course
from tfvalue.training.logged import Transitions
from tfvalue.training.reopening import StoredRun
from tfvalue.training.run import Run
from tfvalue.training.starting import NewRun

type Callback = Callable[[Trainer, logs.Row], Any]

EVALUATION_SEED = 2 * course.SELECTION_SEED  # not the episodes that picked the best agent


class Trainer:
    """An agent, its environment, and the run that trains it.

    Args:
        env: A Gymnasium id, a function that makes an environment, an environment, a vector
            environment or a TF-Agents environment.
        agent: A name such as "iqn". The default suits the action space.
        out: A new or empty folder for the run. Without one, nothing is written.
        recipe: "paper" for the agent's published settings, or a named recipe.
        transitions: Logged steps to fill the replay with: named arrays, or an .npz of them.
        options: Any of `tfvalue.options`.
    """

    def __init__(
        self,
        env: Any,
        agent: str | None = None,
        *,
        out: str | os.PathLike | None = None,
        recipe: str | None = None,
        transitions: Transitions | None = None,
        **options: Any,
    ) -> None:
        folder = None if out is None else RunFolder(out)
        self._run = run = (
            env  # from `load`
            if isinstance(env, Run)
            else NewRun(env, agent, recipe, options, transitions, folder)
        )
        self.name, self.env_name = run.name, run.env_name
        self.agent, self.options, self.actor = run.agent, run.agent.options, run.actor
        self.out: Path | None = run.journal.folder.path if run.journal.folder else None
        self._state: Any = self.actor.initial_state(1)

    @property
    def step(self) -> int:
        """Environment steps so far, summed over the environments."""
        return self._run.step

    @property
    def source(self) -> Source:
        return self._run.source

    @property
    def replay(self) -> ReplayBuffer:
        return self._run.loop.replay

    @property
    def driver(self) -> CompiledDriver:
        return self._run.loop.driver

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The log, by column."""
        return logs.columns(self._run.journal.logs["log"])

    @property
    def evaluations(self) -> dict[str, np.ndarray]:
        """The evaluations made during training, by column."""
        return logs.columns(self._run.journal.logs["evaluations"])

    @property
    def reached_target(self) -> bool:
        """Whether the agent as it stands has evaluated at `target_score` or above."""
        return self._run.reached_target

    def train(self, steps: int | None = None, callbacks: Iterable[Callback] = ()) -> "Trainer":
        """Trains up to the budget or the target score, or for `steps` more.

        Each callback gets this trainer and each new log row, and stops training by returning True.
        """
        callbacks = list(callbacks)

        def should_stop(row: logs.Row) -> bool:
            answers = [callback(self, dict(row)) for callback in callbacks]
            return any(answer is True or answer is np.True_ for answer in answers)

        course.train(self._run, steps, should_stop)
        return self

    def evaluate(
        self, episodes: int = 20, seed: int = EVALUATION_SEED, *, patience: int | None = None
    ) -> Evaluation:
        """Plays greedily; episode i starts from `seed + i`. Training is not disturbed.

        With `patience`, an episode is cut after that many steps in a row without a reward.
        """
        stage = self.source, self.options, self.actor
        return evaluation.evaluate(*stage, episodes, seed, self._run.training_env, patience)

    def play(
        self, episodes: int = 1, seed: int = EVALUATION_SEED, *, render: bool = False
    ) -> Generator[Moment]:
        """Yields each moment of `evaluate`'s episodes. Close it if you leave it early."""
        return self._run.play(episodes, seed, render=render)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action. A recurrent agent remembers the calls since `reset_state`."""
        batch = self.actor.batch_of_one(observation, action_mask)
        actions, self._state = self.actor(batch, self._state)
        return self._run.to_user_action(actions[0])

    def reset_state(self) -> None:
        """Starts a new episode for `act`."""
        self._state = self.actor.initial_state(1)

    def q_values(self, observation: Any) -> np.ndarray:
        """[actions], in the environment's reward units."""
        return self.actor.q_values(self.actor.batch_of_one(observation), self._state)[0]

    def quantiles(self, observation: Any, taus: Any) -> np.ndarray:
        """[taus, actions], in the environment's reward units."""
        return self.actor.quantiles(self.actor.batch_of_one(observation), self._state, taus)[0]

    def preferences(self, observation: Any) -> np.ndarray:
        """[actions]: the probabilities that a preference-guided agent explores by."""
        return self.actor.preferences(self.actor.batch_of_one(observation), self._state)[0]

    def export(self, target: str | os.PathLike, format: str | None = None) -> Path:
        """Writes the greedy policy as savedmodel, keras, litert, onnx or tf-agents."""
        run = self._run
        return export.export(self.agent, target, format, run.samples(), run.description)

    def close(self) -> None:
        """Closes the environments that this trainer made."""
        if self._run.training_env is not None:
            self._run.training_env.close()


def load(
    folder: str | os.PathLike, env: Any = None, *, best: bool = False, **options: Any
) -> Trainer:
    """Opens a run, to use its agent or to train on.

    Args:
        env: The environment again, if it was not a Gymnasium id.
        best: Take the agent that evaluated best instead of the latest. It cannot train on.
        options: Run options to change, such as `steps`, and objects that could not be stored.
    """
    return Trainer(StoredRun(RunFolder(folder), env, best, options))
