"""Opens a stored run. It makes its environment, and reads its replay, only when they are needed."""

import functools
import sys
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue import spaces
from tfvalue.agents import ValueAgent, placement
from tfvalue.environments import Source
from tfvalue.errors import RunError, UsageError
from tfvalue.runs import RunFolder, stored_options
from tfvalue.training.loop import Loop
from tfvalue.training.run import Run, with_threads_if_possible
from tfvalue.values import check_options


class StoredRun(Run):
    def __init__(self, folder: RunFolder, env: Any, best: bool, given: dict[str, Any]) -> None:
        manifest, given = folder.manifest(), check_options(given)
        self.name, self.env_name = manifest["agent"], manifest["env"]
        self.description = str(manifest.get("input", ""))
        self._env, self._is_best = manifest.get("env_id") if env is None else env, best
        self._env_is_given = env is not None
        options, self._missing = stored_options.recall(manifest, folder.path, given)
        placement.set_threads(given.get("threads") or None)
        super().__init__(*_specs(manifest, folder), with_threads_if_possible(options), folder)

        self._samples = self.journal.open(self.agent, best)
        self.journal.changed_options = stored_options.lasting(given)
        if options.steps < self.step and options.steps != manifest["options"].get("steps"):
            raise UsageError(
                f"This run is already at step {self.step:,}, and steps is its total budget. "
                f"For {options.steps:,} more, give {self.step + options.steps:_}."
            )
        if self._env_is_given:
            _check_fit(self.source, self.agent)

    @functools.cached_property
    def source(self) -> Source:  # type: ignore[override]
        if not (self._env_is_given or _imports_nothing(self._env)):
            raise UsageError(
                f"This run cannot make {self._env or self.env_name} by itself. Give it "
                "again: load(folder, env=...), or --env on the command line."
            )
        if not (isinstance(self._env, str) or callable(self._env)):
            return Source(self._env)
        if "env_kwargs" in self._missing:
            raise UsageError("This run could not store env_kwargs: load(folder, env_kwargs=...).")
        return Source(self._env, self.agent.options.env_kwargs)

    @property
    def loop(self) -> Loop:
        if self._loop is None:
            self._loop = self._restored_loop()
        return self._loop

    def samples(self) -> Any:
        return self._samples if self._loop is None else super().samples()

    def to_user_action(self, action: Any) -> Any:
        if self._env_is_given:
            return super().to_user_action(action)
        return action if action.ndim or self.agent.network.actions.continuous else int(action)

    def _restored_loop(self) -> Loop:
        if self._is_best:
            raise UsageError("Only a run's latest agent can train on. Load it without best.")
        for name in sorted(set(self._missing) - {"env_kwargs"}):
            raise UsageError(f"To train on, give {name} again: load(folder, {name}=...).")
        environment = self.source.open(self.agent.options, self.agent.options.seed)
        try:
            loop = Loop(self.agent, environment)
            self.journal.restore(loop)
        except BaseException:
            environment.close()
            raise
        return loop


def _specs(manifest: dict[str, Any], folder: RunFolder) -> tuple[Any, Any]:
    try:
        observations, actions = manifest["observations"], manifest["actions"]
        return spaces.spec_from_data(observations), spaces.spec_from_data(actions)
    except (KeyError, TypeError, ValueError) as error:
        raise RunError(f"{folder.path / 'run.json'} is damaged: {error!r}.") from error


def _imports_nothing(env_id: Any) -> bool:
    """An id of the form "module:Id" would run the code of a module that the file chose."""
    return isinstance(env_id, str) and env_id.rpartition(":")[0] in ("", *sys.modules)


def _check_fit(source: Source, agent: ValueAgent) -> None:
    def describe(spec: Any, skipped_axes: int = 0) -> list[Any]:
        key = spaces.mask_key(spec, agent.options.action_mask)
        return [
            f"{np.asarray(leaf.minimum).min()} to {np.asarray(leaf.maximum).max()} in {leaf.shape}"
            if spaces.is_categorical(leaf)
            else tuple(leaf.shape[skipped_axes:])
            for leaf in tf.nest.flatten(spaces.without_mask(spec, key))
        ]

    offered = describe(source.observation_spec)
    wanted = describe(agent.network.observation_spec, int(agent.options.frame_stack > 1))
    if offered != wanted:
        raise UsageError(
            f"{source.name} does not fit this run: it has observations {offered}, "
            f"and the agent takes {wanted}."
        )
    if source.action_spec != agent.action_spec:
        raise UsageError(
            f"{source.name} does not fit this run, whose actions are not {source.action_space}."
        )
