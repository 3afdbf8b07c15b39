"""The environments, replay and driver around one agent, and their share of a checkpoint."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue.agents import ValueAgent
from tfvalue.compiling import HOST
from tfvalue.environments import Environment
from tfvalue.errors import DivergenceError
from tfvalue.replay import UniformReplay
from tfvalue.runs.archive import Archive, Entry
from tfvalue.training.cycle import Cycle
from tfvalue.training.driver import LearningDriver

SAMPLE_SIZE = 64


def acting_variables(agent: ValueAgent) -> dict[str, tf.Variable]:
    """All of a checkpoint that it takes to act, evaluate and export."""
    return {
        f"agent/{name}": variable
        for name, variable in agent.state().items()
        if name.startswith(("network/", "counters/"))
    }


def _nest(structure: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Packs arrays that are named by their places. None if there are none."""
    tensors = [tf.constant(arrays[str(index)]) for index in range(len(arrays))]
    return tf.nest.pack_sequence_as(structure, tensors) if tensors else None


class Loop:
    def __init__(self, agent: ValueAgent, env: Environment) -> None:
        self.agent, self.env = agent, env
        with tf.device(HOST):
            self.cycle = Cycle(agent, env.batch_size)
        self.replay = self.cycle.replay
        self.driver = LearningDriver(env, self.cycle)

    def run(self, steps: int) -> None:
        with tf.device(HOST):
            self.driver.run(num_steps=steps)
        planned = self.driver.planned
        assert planned is not None
        if not (np.isfinite(self.cycle.totals.numpy()).all() and np.isfinite(planned.action).all()):
            raise self._divergence("loss")

    def metrics(self) -> dict[str, float]:
        """The learning columns of a log row. Means are over the updates since the last one."""
        agent = self.agent
        scheduled = {
            **agent.collect_policy.explorer.metrics(agent.env_steps),
            "learning_rate": agent.learner.descent.optimizer.learning_rate,
        }
        if agent.options.prioritized:
            scheduled["importance"] = self.cycle.importance()
        return {
            **self.cycle.episodes.summary(),
            **self.cycle.take_metrics(),
            **{name: float(value) for name, value in scheduled.items()},
            "replay_size": int(self.replay.num_frames()),
            "updates": int(agent.train_step_counter),
        }

    def weights(self) -> Iterator[tuple[str, np.ndarray]]:
        return self._finite(acting_variables(self.agent))

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """All that must be saved to go on exactly."""
        yield from self.weights()
        yield from self._finite(self._learning_variables())
        for name, variable in self._collecting_variables().items():
            yield name, variable.numpy()
        for name, array in self.env.state().items():
            yield f"environment/{name}", array
        for name, nest in (("planned", self.driver.planned), ("seen", self.driver.seen)):
            for index, tensor in enumerate(tf.nest.flatten(nest or ())):
                yield f"{name}/{index}", tensor.numpy()
        if isinstance(self.replay, UniformReplay):
            for name, blocks in self.replay.storage.dump(int(self.replay.time)).items():
                yield f"rows/{name}", blocks

    def restore(self, checkpoint: Archive) -> None:
        """Restores all but the acting variables, which were read when the run was opened."""
        self.env.restore(checkpoint.group("environment/"))
        checkpoint.assign(self._learning_variables() | self._collecting_variables())
        policy = self.agent.collect_policy
        self.driver.planned = _nest(policy.policy_step_spec, checkpoint.group("planned/"))
        self.driver.seen = _nest(self.env.time_step_spec(), checkpoint.group("seen/"))
        if isinstance(self.replay, UniformReplay):
            storage = self.replay.storage
            storage.load({name: checkpoint.blocks(f"rows/{name}") for name in storage.tables})

    def observations(self) -> Any:
        """Real observations, spread over the replay, for exports to check themselves on."""
        replay = self.replay
        if not (isinstance(replay, UniformReplay) and replay.time > 0):
            rows = self.driver.current_time_step()
            return tf.nest.map_structure(np.asarray, rows.observation)
        return tf.nest.map_structure(
            lambda rows: rows.numpy()[:, 0], replay.spread(SAMPLE_SIZE).observation
        )

    def _learning_variables(self) -> dict[str, tf.Variable]:
        acting = acting_variables(self.agent)
        every = {f"agent/{name}": variable for name, variable in self.agent.state().items()}
        return {name: variable for name, variable in every.items() if name not in acting}

    def _collecting_variables(self) -> dict[str, tf.Variable]:
        replay = self.replay
        if isinstance(replay, UniformReplay):
            own = replay.state()
        else:  # TFUniformReplayBuffer hides tf.Module's property behind a method
            own = {str(at): each for at, each in enumerate(tf.Module.variables.fget(replay))}
        return {
            **{f"replay/{name}": variable for name, variable in own.items()},
            **{f"cycle/{name}": variable for name, variable in self.cycle.state().items()},
        }

    def _finite(self, variables: Mapping[str, tf.Variable]) -> Iterator[tuple[str, np.ndarray]]:
        for name, variable in variables.items():
            array = np.asarray(variable.numpy())
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise self._divergence("weights")
            yield name, array

    def _divergence(self, what: str) -> DivergenceError:
        return DivergenceError(
            f"The {what} became NaN or infinite at step {int(self.agent.env_steps):,}. "
            "Try a lower learning_rate, or the default reward_scale and clipping."
        )
