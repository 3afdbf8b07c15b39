"""The one loop: compiled slices of training, and between them evaluations, logs and checkpoints.

What is due follows from the step and the logs alone, so a resumed run does as an undisturbed one.
"""

import contextlib
import itertools
import time
from collections.abc import Callable

from tfvalue import evaluation
from tfvalue.runs.logs import Row
from tfvalue.training.interrupts import deferred_interrupts
from tfvalue.training.progress import Progress
from tfvalue.training.run import Run
from tfvalue.values import check_options

SELECTION_SEED = 1_000_000
SLICE_SECONDS = 0.25  # how long the compiled loop runs before Python looks up
EVALUATIONS_PER_RUN = 10
MIN_EVAL_EVERY = 500
MIN_ATARI_EVAL_EVERY = 30_000  # games last thousands of steps


def train(run: Run, steps: int | None, should_stop: Callable[[Row], bool]) -> None:
    goal = _goal(run, steps)
    options, journal = run.agent.options, run.journal
    with (
        deferred_interrupts() as interrupts,
        journal.writing(),
        Progress(run.step, goal, options.progress and run.step < goal) as progress,
    ):
        course = _Course(run, goal, should_stop, interrupts)
        # An interrupt may have left an evaluation due. `steps` more go on past the target.
        is_done = course.attend() and (steps is None or run.step >= goal)
        while not is_done and not interrupts:
            course.run_slice()
            is_done = course.attend()
            if journal.checkpoint_is_due(run.step, options.checkpoint_every):
                journal.save(run.loop)
            progress.show(run.step, journal.logs.last("log"))
        if journal.has_news(run.step):
            journal.save(run.loop)


def _goal(run: Run, steps: int | None) -> int:
    options, last_goal = run.agent.options, run.journal.goal
    if steps is None:
        return options.steps
    # Counting from the last goal makes 1,000 and 1,000 more the same as 2,000.
    start = last_goal if 0 <= run.step - last_goal < options.num_envs else run.step
    return start + (steps and check_options({"steps": steps})["steps"])


class _Course:
    def __init__(
        self, run: Run, goal: int, should_stop: Callable[[Row], bool], interrupts: list[int]
    ) -> None:
        self._run, self._loop, self._journal = run, run.loop, run.journal
        self._options, self._should_stop = run.agent.options, should_stop
        self._goal, self._interrupts, self._slice_steps = goal, interrupts, 1
        self._journal.aim_at(goal)

    def run_slice(self) -> None:
        options, step = self._options, self._run.step
        stops = [self._goal, _next_multiple(step, options.log_every), self._next_evaluation(step)]
        stops += [options.warmup_steps, _next_multiple(step, options.checkpoint_every)]
        started = time.perf_counter()
        self._loop.run(min(self._slice_steps, *(stop - step for stop in stops if stop > step)))
        taken, seconds = self._run.step - step, time.perf_counter() - started
        self._journal.seconds += seconds
        self._slice_steps = int(taken * min(SLICE_SECONDS / seconds, 30)) + 1
        if step < options.warmup_steps <= step + taken:
            self._slice_steps = 1  # steps with updates may be a thousand times slower

    def attend(self) -> bool:
        """Evaluates and logs, if they are due. Returns whether training is over."""
        step, logs = self._run.step, self._journal.logs
        is_due = 0 < self._next_evaluation(int(logs.last("evaluations")["step"])) <= step
        if is_due and not self._evaluate():
            return True
        is_over = step >= self._goal or self._run.reached_target
        logged = int(logs.last("log")["step"])
        if step > logged and (is_over or step >= _next_multiple(logged, self._options.log_every)):
            is_over |= self._should_stop(self._log())
        return is_over

    def _next_evaluation(self, step: int) -> int:
        """The first step after this one to evaluate at; 0 if there is none."""
        options = self._options
        if options.eval_every is not None:
            return _next_multiple(step, options.eval_every)
        if self._journal.folder is None and options.target_score is None:
            return 0
        least = MIN_ATARI_EVAL_EVERY if self._run.source.atari else MIN_EVAL_EVERY
        due = _next_multiple(step, max(-(-options.steps // EVALUATIONS_PER_RUN), least))
        return min(due, options.steps) if step < options.steps else due

    def _evaluate(self) -> bool:
        """Returns False if it was interrupted."""
        episodes = self._options.eval_episodes
        patience = evaluation.ATARI_PATIENCE if self._run.source.atari else None
        moments = self._run.play(episodes, SELECTION_SEED, patience=patience)
        with contextlib.closing(moments):
            in_time = itertools.takewhile(lambda _: not self._interrupts, moments)
            result = evaluation.score(in_time, episodes)
        if not self._interrupts:
            self._journal.add_evaluation(self._loop, result)
        return not self._interrupts

    def _log(self) -> Row:
        step, seconds = self._run.step, self._journal.seconds
        last = self._journal.logs.last("log")
        speed = (step - last["step"]) / max(seconds - last.get("seconds", 0), 1e-6)
        timing = {"steps_per_second": round(speed, 1), "seconds": seconds}
        row = {"step": step, **self._loop.metrics(), **timing}
        self._journal.logs.append("log", row)
        return row


def _next_multiple(step: int, period: int | None) -> int:
    return (step // period + 1) * period if period else 0
