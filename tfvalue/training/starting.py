"""Starts a run. Its folder is written last, so that a mistake leaves nothing behind."""

import dataclasses
from typing import Any

from tfvalue import recipes, spaces
from tfvalue.agents import placement
from tfvalue.environments import Source
from tfvalue.options import Options
from tfvalue.runs import RunFolder, stored_options
from tfvalue.training import logged
from tfvalue.training.loop import Loop
from tfvalue.training.run import Run, with_threads_if_possible
from tfvalue.values import check_options


class NewRun(Run):
    def __init__(
        self,
        env: Any,
        agent: str | None,
        recipe: str | None,
        given: dict[str, Any],
        transitions: logged.Transitions | None,
        folder: RunFolder | None,
    ) -> None:
        given = check_options(given)
        if folder is not None:
            folder.check_unused()
        placement.set_threads(given.get("threads") or None)  # before the environment can run TF
        self.source = source = Source(env, given.get("env_kwargs"))
        task = spaces.describe_task(
            source.observation_spec, source.action_spec, given, source.atari
        )
        task = dataclasses.replace(
            task,
            observation_numbers=task.observation_numbers * given.get("frame_stack", 1),
            fixed_num_envs=source.fixed_num_envs,
            has_logged_steps=transitions is not None,
        )
        self.name, options = recipes.resolve(agent, recipe, task, given)
        options = with_threads_if_possible(options)
        self.env_name, self.description = source.name, _describe_input(source, options)

        environment = source.open(options, options.seed)
        try:
            observation_spec = environment.observation_spec()
            if spaces.mask_key(observation_spec, options.action_mask):  # only a reset shows info's
                masked = dataclasses.replace(task, has_mask=True)
                options = with_threads_if_possible(recipes.resolve(agent, recipe, masked, given)[1])
            super().__init__(observation_spec, source.action_spec, options, folder)
            self._loop = Loop(self.agent, environment)
            if transitions is not None:
                logged.fill(self.loop.replay, self.agent, transitions)
            if folder is not None:
                self._create(folder)
        except BaseException:
            environment.close()
            raise

    def _create(self, folder: RunFolder) -> None:
        with folder.creating():
            manifest = {
                "env": self.env_name,
                "env_id": self.source.id,
                "input": self.description,
                "agent": self.name,
                "options": stored_options.store(self.agent.options, folder.path),
                "observations": spaces.spec_to_data(self.agent.network.observation_spec),
                "actions": spaces.spec_to_data(self.agent.action_spec),
            }
            self.journal.save(self.loop)
            folder.write_manifest(manifest)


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
