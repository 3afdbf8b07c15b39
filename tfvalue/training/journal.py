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
from tfvalue.evaluation import Evaluation
from tfvalue.runs import RunFolder
from tfvalue.runs.archive import Archive, write_archive
from tfvalue.runs.logs import Logs
from tfvalue.training.loop import Loop, acting_variables

MIN_CHECKPOINT_SECONDS = 15
CHECKPOINT_SHARE = 0.03  # of the run's time


class Journal:
    """Attributes:
    goal: The step last trained towards; several environments may end a few steps past it.
    seconds: Time spent in training.
    changed_options: What `load` was given. The run keeps them once it trains on.
    """

    def __init__(self, folder: RunFolder | None) -> None:
        self.folder = folder
        self.logs = Logs(folder.path if folder else None)
        self.goal, self.seconds = 0, 0.0
        self.changed_options: dict[str, Any] = {}
        self._best_score = -math.inf
        self._saved_step, self._saved_logs = 0, self.logs.last_steps()
        self._pause, self._next_checkpoint = float(MIN_CHECKPOINT_SECONDS), 0.0

    def open(self, agent: ValueAgent, best: bool) -> Any:
        """Reads the network and counters, but not the replay. Returns the sample observations."""
        assert self.folder is not None
        with Archive(self.folder.checkpoint) as checkpoint:
            checkpoint.assign(acting_variables(agent))
            self._saved_step, self.goal = int(checkpoint["step"]), int(checkpoint["goal"])
            self.seconds = float(checkpoint["seconds"])
            self._saved_logs = {name: int(checkpoint[f"logged/{name}"]) for name in self.logs}
            samples = list(checkpoint.blocks("samples"))
        if self.folder.best.exists():
            with Archive(self.folder.best) as archive:
                self._best_score = float(archive["score"])
                if best:
                    archive.assign(acting_variables(agent))
        elif best:
            raise RunError(f"{self.folder.path} has no best agent: it was never evaluated.")
        self.logs.read(self._saved_logs)
        return tf.nest.pack_sequence_as(agent.network.observation_spec, samples)

    def restore(self, loop: Loop) -> None:
        assert self.folder is not None
        with Archive(self.folder.checkpoint) as checkpoint:
            self._check_own(checkpoint)
            loop.restore(checkpoint)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Takes the folder for this process."""
        if self.folder is None:
            yield
            return
        with self.folder.locked():
            with Archive(self.folder.checkpoint) as checkpoint:
                self._check_own(checkpoint)
            self._next_checkpoint = time.monotonic() + self._pause
            yield

    def aim_at(self, goal: int) -> None:
        self.goal = goal
        if self.folder is not None and self.changed_options:
            self.folder.change_options(self.changed_options)
            self.changed_options = {}

    def checkpoint_is_due(self, step: int, every: int | None) -> bool:
        if every is None:
            return time.monotonic() >= self._next_checkpoint
        return every > 0 and step // every > self._saved_step // every

    def has_news(self, step: int) -> bool:
        return (step, self.logs.last_steps()) != (self._saved_step, self._saved_logs)

    def save(self, loop: Loop) -> None:
        if self.folder is None:
            return
        started, step = time.monotonic(), int(loop.agent.env_steps)
        self.logs.sync()  # first, so that no checkpoint is ahead of its logs
        own = {
            "step": np.int64(step),
            "goal": np.int64(self.goal),
            "seconds": np.float64(self.seconds),
            **{f"logged/{name}": np.int64(at) for name, at in self.logs.last_steps().items()},
            "samples": iter(tf.nest.flatten(loop.observations())),
        }
        write_archive(self.folder.checkpoint, itertools.chain(own.items(), loop.entries()))
        self._saved_step, self._saved_logs = step, self.logs.last_steps()
        self._pause = max((time.monotonic() - started) / CHECKPOINT_SHARE, MIN_CHECKPOINT_SECONDS)
        self._next_checkpoint = time.monotonic() + self._pause

    def add_evaluation(self, loop: Loop, result: Evaluation) -> None:
        if result.mean >= self._best_score and self.folder is not None:
            write_archive(self.folder.best, [("score", np.float64(result.mean)), *loop.weights()])
            self._best_score = result.mean
        scores = {"mean": result.mean, "std": result.std, "capped": result.capped}
        step = int(loop.agent.env_steps)
        self.logs.append("evaluations", {"step": step, **scores, "seconds": self.seconds})

    def _check_own(self, checkpoint: Archive) -> None:
        if int(checkpoint["step"]) != self._saved_step:
            raise RunError("Another trainer has taken this run further. Load it again.")
