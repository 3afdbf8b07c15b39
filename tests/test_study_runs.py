"""Real studies in real processes, which are interrupted and killed on the way."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import keras
import numpy as np
import pytest

from tfvalue.errors import RunError, UsageError
from tfvalue.runs import RunFolder
from tfvalue.study import executors, run_study, worker
from tfvalue.study.job import Job, supervise
from tfvalue.study.plan import read_study

# If a file "armed" lies beside it, this CartPole halts mid-run until its process is told to stop.
TRAP = """
import os, pathlib, select, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

HERE = pathlib.Path(__file__).parent

class Trap(CartPoleEnv):
    steps = 0

    def step(self, action):
        Trap.steps += 1
        if Trap.steps == 150 and (HERE / "armed").exists():
            (HERE / "armed").write_text(f"{os.getpid()} {os.getppid()}")
            (HERE / "armed").rename(HERE / "caught")
            select.select([0], [], [], 120)
            time.sleep(0.2)
        return super().step(action)

gymnasium.register("Trap-v0", Trap, max_episode_steps=30)
"""
STUDY = {
    "envs": ["trap:Trap-v0"],
    "agents": ["dqn"],
    "seeds": [3],
    "episodes": 4,
    "options": {
        **{"steps": 600, "num_envs": 2, "hidden": [8], "batch_size": 4, "jit_compile": False},
        **{"log_every": 50, "checkpoint_every": 50, "eval_every": 0},
    },
}


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trap")
    (folder / "trap.py").write_text(TRAP)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="module")
def undisturbed(trap, tmp_path_factory):
    """The study, after a run that cannot work."""
    study = STUDY | {"envs": ["cartpole-v1", *STUDY["envs"]]}
    return run_study(study, tmp_path_factory.mktemp("study"), workers=2)


def arm(trap):
    (trap / "caught").unlink(missing_ok=True)
    (trap / "armed").touch()


def caught(trap):
    """Waits for the ids of the halted process and of its parent."""
    for _ in range(2_400):
        if (trap / "caught").exists():
            return [int(word) for word in (trap / "caught").read_text().split()]
        time.sleep(0.05)
    raise TimeoutError("No run reached the trap.")


def starting_steps(outcome):
    log = outcome.folder.parents[1] / "logs" / f"{outcome.run.name}.txt"
    return [int(step) for step in re.findall(r"starts at step (\d+)", log.read_text())]


def assert_same_result(result, expected):
    assert not result.failures
    (one,), (other,) = result.outcomes, expected.outcomes
    assert (one.score, one.std, one.step) == (other.score, other.std, other.step)
    assert one.step in (600, 601)  # two environments step together
    logs = [RunFolder(outcome.folder).log() for outcome in (one, other)]
    assert np.isfinite(logs[0]["loss"][-1])
    for column in ("step", "return", "loss", "q"):
        np.testing.assert_array_equal(logs[0][column], logs[1][column])


def test_a_failure_is_reported_once_and_the_rest_go_on(undisturbed):
    (failure,), (outcome,) = undisturbed.failures, undisturbed.outcomes
    assert "Did you mean 'CartPole-v1'?" in failure.message
    assert failure.log.read_text().count("Traceback") == 1
    assert 8 <= outcome.score <= 30
    assert outcome.options["threads"] == 1
    assert str(undisturbed).startswith("1 of 2 runs finished.")
    assert str(failure) in str(undisturbed)
    assert str(outcome.score) in undisturbed.csv.read_text()
    assert "Learning curves on trap:Trap-v0" in undisturbed.report.read_text()


@pytest.fixture
def crashing(tmp_path, monkeypatch):
    """Every run's process says so and dies, as soon as it starts."""
    (tmp_path / "sitecustomize.py").write_text("import os; print('crash'); os._exit(9)")
    monkeypatch.syspath_prepend(tmp_path)


def test_only_new_runs_start_and_a_crashing_one_is_given_up(undisturbed, crashing, tmp_path):
    out = shutil.copytree(undisturbed.csv.parent, tmp_path / "out")
    result = run_study(STUDY | {"seeds": [4, 3]}, out)
    (failure,), (outcome,) = result.failures, result.outcomes
    assert outcome.score == undisturbed.outcomes[0].score
    assert failure.run.seed == 4
    assert "died 3 times, last with exit code 9" in failure.message
    assert failure.log.read_text() == "crash\n" * 3

    changed = run_study(STUDY | {"grid": {"n_step": [2]}}, out)
    assert not changed.outcomes
    assert_same_result(run_study(STUDY, out), undisturbed)


def test_a_run_that_reached_its_target_is_scored_anew_without_training_on(trap, tmp_path):
    study = STUDY | {"options": STUDY["options"] | {"target_score": 1, "eval_every": 20}}
    (run,) = read_study(study).runs
    del run.options["threads"]  # This process's count is already fixed.
    jobs = [Job(run, tmp_path, episodes) for episodes in (1, 3)]
    for job in jobs:
        worker.finish(job)
    scores = [json.loads(job.score_file.read_text()) for job in jobs]
    assert [len(score["returns"]) for score in scores] == [1, 3]
    assert scores[0]["step"] == scores[1]["step"] < 30


def test_a_run_is_taken_up_with_the_trust_that_the_study_gave_its_model(trap, tmp_path):
    layers = [keras.layers.Dense(3), keras.layers.Lambda(lambda x: x[:, :2])]
    keras.Sequential([keras.Input([4]), *layers]).save(tmp_path / "own.keras")
    options = {"model": tmp_path / "own.keras", "trust_model": True}
    (run,) = read_study(STUDY | {"options": STUDY["options"] | options | {"steps": 20}}).runs
    del run.options["threads"]
    for episodes in (1, 2):
        worker.finish(job := Job(run, tmp_path, episodes))
    assert len(json.loads(job.score_file.read_text())["returns"]) == 2


def test_a_damaged_score_fails_only_its_run(undisturbed, tmp_path):
    out = shutil.copytree(undisturbed.csv.parent, tmp_path / "out")
    next(out.glob("runs/*/score-4.json")).write_text("{")
    assert "delete it" in run_study(STUDY, out).failures[0].message


@pytest.mark.long
def test_a_study_survives_ctrl_c_and_then_a_killed_process(trap, undisturbed, tmp_path):
    out, script = tmp_path / "out", tmp_path / "unguarded.py"
    script.write_text(
        "import signal, sys, tfvalue.study\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"try: tfvalue.study.run_study({STUDY}, {str(out)!r})\n"
        "except KeyboardInterrupt: print('tensorflow' in sys.modules)"
    )
    arm(trap)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        caught(trap)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "False\n"
    assert not list(out.glob("runs/*/score*"))

    arm(trap)
    with ThreadPoolExecutor() as background:
        study = background.submit(run_study, STUDY, out)
        os.kill(caught(trap)[0], signal.SIGKILL)
    assert_same_result(study.result(), undisturbed)
    first, second, third = starting_steps(study.result().outcomes[0])
    assert 0 == first < second < third < 600


@contextlib.contextmanager
def dask_cluster(folder):
    """A scheduler and two worker processes, on this machine's loopback only."""
    private = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves HTTP even with its dashboard off.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, scheduler_port=0, scheduler_kwargs=scheduler, **private
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={folder}"]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address, {process.pid: process for process in workers}
        finally:
            for process in workers:
                process.kill()
                process.wait()


def test_another_dask_worker_takes_up_a_killed_ones_run(trap, undisturbed, tmp_path):
    arm(trap)
    with ThreadPoolExecutor() as background, dask_cluster(tmp_path) as (address, workers):
        study = background.submit(run_study, STUDY, tmp_path / "out", scheduler=address)
        workers[caught(trap)[1]].kill()
        result = study.result(timeout=120)
    assert_same_result(result, undisturbed)
    first, second = starting_steps(result.outcomes[0])
    assert 0 == first < second < 600


def test_a_scheduler_that_does_not_answer_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UsageError, match="No Dask scheduler answers"):
            run_study(STUDY, tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_a_worker_without_the_shared_folder_says_so(tmp_path):
    job = Job(read_study(STUDY).runs[0], tmp_path / "elsewhere", episodes=1)
    with pytest.raises(RunError, match="all must share it"):
        supervise(job, job.out / "ticket")
