"""What a run has done so far, and its copy on disk if it has a folder."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue.agents import ValueAgent
from tfvalue.errors import RunError
from tfvalue.runs import RunFolder
from tfvalue.runs.archive import Archive, write_archive
from tfvalue.runs.logs import Table
from tfvalue.training.loop import Loop

SAMPLE_SIZE = 64
MIN_CHECKPOINT_SECONDS = 15
CHECKPOINT_SHARE = 0.03


class Journal:
    """Attributes:
    goal: The step last trained towards; several environments may end a few steps past it.
    seconds: Time spent in training.
    """

    def __init__(self, folder: RunFolder | None) -> None:
        self.folder = folder
        self.goal, self.seconds, self.best_score = 0, 0.0, -math.inf
        self._saved_step, self._next_checkpoint = 0, 0.0
        self._open_tables()

    def open(self, agent: ValueAgent, best: bool) -> Any:
        """Reads the network and counters, but not the replay. Returns the sample observations."""
        assert self.folder is not None
        network = {
            name: each for name, each in agent.state().items() if name.startswith("network/")
        }
        with Archive(self.folder.checkpoint) as checkpoint:
            checkpoint.assign(network, "agent/")
            self._saved_step = step = int(checkpoint["step"])
            self.goal, self.seconds = int(checkpoint["goal"]), float(checkpoint["seconds"])
            agent.train_step_counter.assign(checkpoint["agent/counters/1"])
            samples = list(checkpoint.blocks("samples"))
        if best and not self.folder.best.exists():
            raise RunError(f"{self.folder.path} has no best agent: it was never evaluated.")
        if self.folder.best.exists():
            with Archive(self.folder.best) as archive:
                self.best_score = float(archive["score"])
                if best:
                    archive.assign(network, "agent/")
                    step = int(archive["step"])
        agent.env_steps.assign(step)
        self._open_tables()
        return tf.nest.pack_sequence_as(agent.network.observation_spec, samples)

    def restore(self, loop: Loop) -> None:
        with self._own_checkpoint() as checkpoint:
            loop.restore(checkpoint)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Takes the folder for this process."""
        if self.folder is None:
            yield
            return
        with self.folder.locked():
            with self._own_checkpoint():
                self.log.rewind()
                self.evaluations.rewind()
            self._next_checkpoint = max(
                self._next_checkpoint, time.monotonic() + MIN_CHECKPOINT_SECONDS
            )
            yield

    def checkpoint_is_due(self) -> bool:
        return time.monotonic() >= self._next_checkpoint

    def save(self, loop: Loop) -> None:
        if self.folder is None:
            return
        started, step = time.monotonic(), int(loop.agent.env_steps)
        self.log.sync()
        self.evaluations.sync()
        own = {
            "step": np.int64(step),
            "goal": np.int64(self.goal),
            "seconds": np.float64(self.seconds),
            "samples": iter(tf.nest.flatten(loop.observations(SAMPLE_SIZE))),
        }
        write_archive(self.folder.checkpoint, itertools.chain(own.items(), loop.entries()))
        self._saved_step = step
        pause = (time.monotonic() - started) / CHECKPOINT_SHARE
        self._next_checkpoint = time.monotonic() + max(pause, MIN_CHECKPOINT_SECONDS)

    def add_evaluation(self, agent: ValueAgent, mean: float, std: float) -> None:
        step = int(agent.env_steps)
        self.evaluations.append({"step": step, "mean": mean, "std": std, "seconds": self.seconds})
        if mean >= self.best_score and self.folder is not None:
            weights = [
                (f"agent/{name}", variable.numpy())
                for name, variable in agent.state().items()
                if name.startswith("network/")
            ]
            write_archive(
                self.folder.best, [("step", np.int64(step)), ("score", np.float64(mean)), *weights]
            )
        self.best_score = max(self.best_score, mean)

    def _open_tables(self) -> None:
        path = self.folder.path if self.folder else None
        self.log = Table("log", path, self._saved_step)
        self.evaluations = Table("evaluations", path, self._saved_step)

    @contextlib.contextmanager
    def _own_checkpoint(self) -> Iterator[Archive]:
        assert self.folder is not None
        with Archive(self.folder.checkpoint) as checkpoint:
            if int(checkpoint["step"]) != self._saved_step:
                raise RunError(f"{self.folder.path} was trained on elsewhere. Load it again.")
            yield checkpoint
