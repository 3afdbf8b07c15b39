"""Trains, evaluates and exports one agent on one environment."""

import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue import evaluation, export, recipes, spaces
from tfvalue.agents import ValueAgent, placement
from tfvalue.drivers import CompiledDriver
from tfvalue.environments import Source
from tfvalue.errors import UsageError
from tfvalue.evaluation import Evaluation
from tfvalue.options import Options
from tfvalue.runs import RunFolder, logs, stored_options
from tfvalue.tfagents import ReplayBuffer, time_step_spec
from tfvalue.training import logged
from tfvalue.training.actor import Actor
from tfvalue.training.interrupts import deferred_interrupts
from tfvalue.training.journal import SAMPLE_SIZE, Journal
from tfvalue.training.loop import Loop
from tfvalue.training.progress import Progress
from tfvalue.values import check_options

Callback = Callable[["Trainer", logs.Row], bool | None]

# The best agent is picked on some episodes, so scores are reported on others.
SELECTION_SEED, EVALUATION_SEED = 1_000_000, 2_000_000
SLICE_SECONDS = 0.25  # how long the compiled loop runs before Python looks up


class Trainer:
    """Args:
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
        transitions: str | os.PathLike | Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        options = check_options(options)
        folder = None if out is None else RunFolder(out)
        if folder is not None:
            folder.check_unused()
        placement.set_threads(options.get("threads") or None)
        self.source = source = Source(env, options.get("env_kwargs"))
        task = spaces.describe_task(
            source.observation_spec, source.action_spec, source.atari, source.fixed_num_envs
        )
        name, resolved = recipes.resolve(agent, recipe, task, options)
        environment = source.open(resolved, resolved.seed)
        self._set_up(name, environment.observation_spec(), source.action_spec, resolved, folder)
        self._loop = Loop(self.agent, environment)
        if transitions is not None:
            arrays = (
                transitions if isinstance(transitions, Mapping) else logged.read_npz(transitions)
            )
            logged.fill(self.replay, self.agent, arrays)
        if folder is not None:
            self._create_run(folder)

    def _set_up(
        self,
        name: str,
        observation_spec: Any,
        action_spec: Any,
        options: Options,
        folder: RunFolder | None,
    ) -> None:
        self.name = name
        specs = time_step_spec(observation_spec), action_spec
        self.agent = ValueAgent(*specs, options, counts_steps=False)
        self.options = self.agent.options
        self.actor = Actor(self.agent)
        self._journal = Journal(folder)
        self._cannot_train: str | None = None
        self._manifest: dict[str, Any] = {}
        self._samples: Any = None
        self.reset_state()

    @property
    def step(self) -> int:
        """Environment steps so far, summed over the environments."""
        return int(self.agent.env_steps)

    @property
    def out(self) -> Path | None:
        return self._journal.folder and self._journal.folder.path

    @property
    def replay(self) -> ReplayBuffer:
        return self._loop.replay

    @property
    def driver(self) -> CompiledDriver:
        return self._loop.driver

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The log, by column."""
        return logs.columns(self._journal.log.rows)

    def train(self, steps: int | None = None, callbacks: Iterable[Callback] = ()) -> "Trainer":
        """Trains up to the budget, or for `steps` more.

        Each callback gets this trainer and each new log row, and stops training by returning True.
        """
        loop, journal, options, step = self._loop, self._journal, self.options, self.step
        goal = options.steps
        if steps is not None:
            # Counting from the last goal makes 1,000 and 1,000 more the same as 2,000.
            reached = 0 <= step - journal.goal < options.num_envs
            more = check_options({"steps": steps})["steps"] if steps != 0 else 0
            goal = (journal.goal if reached else step) + more
        callbacks = list(callbacks)
        periods = [options.log_every, self._eval_every(), options.checkpoint_every or 0]

        with (
            journal.writing(),
            deferred_interrupts() as interrupts,
            Progress(step, goal, options.progress and step < goal) as progress,
        ):
            self._save_budget()
            journal.goal, stopped, slice_steps = goal, False, 1
            while step < goal and not stopped and not interrupts:
                started, previous = time.perf_counter(), step
                next_stop = min(goal, *((step // each + 1) * each for each in periods if each))
                loop.run(min(next_stop - step, slice_steps))
                step, seconds = self.step, time.perf_counter() - started
                journal.seconds += seconds
                slice_steps = int((step - previous) * min(SLICE_SECONDS / seconds, 30)) + 1

                logs_now, evaluates, saves = (
                    each and step // each > previous // each for each in periods
                )
                if evaluates:
                    stopped = self._evaluate_and_keep_best()
                if logs_now or stopped or step >= goal:
                    row = self._log_row()
                    stopped |= any([callback(self, row) for callback in callbacks])  # noqa: C419
                if options.checkpoint_every is None:
                    saves = journal.checkpoint_is_due()
                if saves or stopped or interrupts or step >= goal:
                    journal.save(loop)
                progress.show(step, journal.log.rows)
            if interrupts:
                journal.save(loop)
        return self

    def evaluate(self, episodes: int = 20, seed: int = EVALUATION_SEED) -> Evaluation:
        """Plays greedily; episode i starts from `seed + i`. Training is not disturbed."""
        training_env = self._loop.env if "_loop" in vars(self) else None
        return evaluation.evaluate(
            self.source, self.options, self.actor, episodes, seed, training_env
        )

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action. A recurrent agent remembers the calls since `reset_state`."""
        batch = self.actor.batch_of_one(observation, action_mask)
        action, self._state = self.actor(batch, self._state)
        if "source" in vars(self):
            return self.source.to_user_action(action[0])
        return action[0] if action.ndim > 1 or action.dtype.kind == "f" else int(action[0])

    def reset_state(self) -> None:
        """Starts a new episode for `act`."""
        self._state = self.actor.initial_state(1)

    def q_values(self, observation: Any) -> np.ndarray:
        """[actions], in the environment's reward units."""
        return self.actor.q_values(self.actor.batch_of_one(observation, None), self._state)[0]

    def quantiles(self, observation: Any, taus: Any) -> np.ndarray:
        """[taus, actions], in the environment's reward units."""
        return self.actor.quantiles(self.actor.batch_of_one(observation, None), self._state, taus)[
            0
        ]

    def preferences(self, observation: Any) -> np.ndarray:
        """[actions]: the probabilities that a preference-guided agent explores by."""
        return self.actor.preferences(self.actor.batch_of_one(observation, None), self._state)[0]

    def export(self, target: str | os.PathLike, format: str | None = None) -> Path:
        """Writes the greedy policy as savedmodel, keras, litert, onnx or tf-agents."""
        samples = self._loop.observations(SAMPLE_SIZE) if "_loop" in vars(self) else self._samples
        description = self._manifest.get("input") or _describe_input(self.source, self.options)
        return export.export(self.agent, target, format, samples, description)

    def close(self) -> None:
        """Closes the environments that this trainer made."""
        if "_loop" in vars(self):
            self._loop.env.close()

    # A loaded run makes its environment, and reads its replay, only when they are needed.

    @functools.cached_property
    def source(self) -> Source:
        env_id = self._manifest.get("env_id")
        module = env_id.partition(":")[0] if env_id and ":" in env_id else None
        if env_id is None or (module and module not in sys.modules):
            raise UsageError(
                f"This run cannot make {env_id or self._manifest['env']} by itself. Give it "
                "again: load(folder, env=...), or --env on the command line."
            )
        return Source(env_id, self.options.env_kwargs)

    @functools.cached_property
    def _loop(self) -> Loop:
        if self._cannot_train:
            raise UsageError(self._cannot_train)
        loop = Loop(self.agent, self.source.open(self.options, self.options.seed))
        self._journal.restore(loop)
        return loop

    def _eval_every(self) -> int:
        options = self.options
        if options.eval_every is not None:
            return options.eval_every
        is_needed = self.out is not None or options.target_score is not None
        return max(options.steps // 10, 500) if is_needed else 0

    def _evaluate_and_keep_best(self) -> bool:
        """Returns whether the target score is reached."""
        result = self.evaluate(self.options.eval_episodes, SELECTION_SEED)
        self._journal.add_evaluation(self.agent, result.mean, result.std)
        return self.options.target_score is not None and result.mean >= self.options.target_score

    def _log_row(self) -> logs.Row:
        journal = self._journal
        last = journal.log.rows[-1] if journal.log.rows else {"step": 0, "seconds": 0}
        speed = (self.step - last["step"]) / max(journal.seconds - last["seconds"], 1e-6)
        timing = {"steps_per_second": round(speed, 1), "seconds": journal.seconds}
        row = {"step": self.step, **self._loop.metrics(), **timing}
        journal.log.append(row)
        return row

    def _create_run(self, folder: RunFolder) -> None:
        with folder.locked():
            folder.check_unused()
            options = stored_options.store(self.options, folder.path)
            is_remakeable = options["env_kwargs"] != stored_options.NOT_STORED
            self._manifest = {
                "env": self.source.name,
                "env_id": self.source.id if is_remakeable else None,
                "input": _describe_input(self.source, self.options),
                "agent": self.name,
                "options": options,
                "observations": spaces.spec_to_data(self.agent.network.observation_spec),
                "actions": spaces.spec_to_data(self.agent.action_spec),
            }
            self._journal.save(self._loop)
            folder.write_manifest(self._manifest)

    def _save_budget(self) -> None:
        folder, steps = self._journal.folder, self.options.steps
        if folder is not None and self._manifest["options"]["steps"] != steps:
            self._manifest["options"]["steps"] = steps
            folder.write_manifest(self._manifest)


def load(
    folder: str | os.PathLike, env: Any = None, *, best: bool = False, **options: Any
) -> Trainer:
    """Opens a run, to use its agent or to train on.

    Args:
        env: The environment again, if it was not a Gymnasium id.
        best: Take the agent that evaluated best instead of the latest. It cannot train on.
        options: Run options to change, such as `steps`, and objects that could not be stored.
    """
    run = RunFolder(folder)
    manifest = run.manifest()
    resolved, missing = stored_options.recall(manifest["options"], run.path, options)
    if "threads" not in options:
        with contextlib.suppress(UsageError):  # the run's own count, if it is not too late
            placement.set_threads(resolved.threads)
        resolved = dataclasses.replace(resolved, threads=None)

    trainer = Trainer.__new__(Trainer)
    specs = map(spaces.spec_from_data, (manifest["observations"], manifest["actions"]))
    trainer._set_up(manifest["agent"], *specs, resolved, run)  # type: ignore[call-arg]
    trainer._manifest = manifest
    trainer._samples = trainer._journal.open(trainer.agent, best)
    if env is not None:
        trainer.source = Source(
            env, resolved.env_kwargs if isinstance(env, str) or callable(env) else None
        )
        _check_fit(trainer.source, trainer.agent)
    if missing:
        trainer._cannot_train = (
            f"To train on, give {missing[0]} again: load(folder, {missing[0]}=...)."
        )
    if best:
        trainer._cannot_train = "Only a run's latest agent can train on. Load it without best."
    return trainer


def _check_fit(source: Source, agent: ValueAgent) -> None:
    def shapes(spec: Any, skipped: int = 0) -> list[tuple]:
        return [tuple(leaf.shape[skipped:]) for leaf in tf.nest.flatten(spec)]

    network = agent.network
    seen = spaces.without_mask(network.observation_spec, network.mask_key)
    offered = spaces.without_mask(
        source.observation_spec, spaces.mask_key(source.observation_spec, agent.options.action_mask)
    )
    wanted = shapes(seen, int(agent.options.frame_stack > 1))
    if shapes(offered) != wanted or source.action_spec != agent.action_spec:
        raise UsageError(
            f"{source.name} does not fit this run: it has observations {shapes(offered)} and "
            f"actions {source.action_space}; the agent takes {wanted} and gives {agent.action_spec}."
        )


def _describe_input(source: Source, options: Options) -> str:
    parts = [f"Raw observations of {source.name}."]
    if source.atari == "pixels":
        parts = [
            f"Grayscale frames of {source.name} as uint8, resized by area. Each is the pixel-wise "
            "maximum of the last two of the four emulator frames that an action lasts."
        ]
    if options.frame_stack > 1:
        parts.append(
            f"The last {options.frame_stack} are stacked on the first axis, oldest first; "
            "an episode's first one is repeated to fill the stack."
        )
    return " ".join(parts)
