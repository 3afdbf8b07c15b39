import gc
import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tasks import Constant, Faulty
from trainers import SMALL

import tfvalue
from tfvalue import cli, evaluation, quiet
from tfvalue.runs import RunFolder

SET = ["--set", *(f"{name}={value}" for name, value in SMALL.items())]
OWN_MODULE = """
import signal, gymnasium, tasks

class Nervous(tasks.Constant):
    alarms = [signal.SIGTERM]

    def reward(self, action):
        if self.episode == 3 and self.alarms:
            signal.raise_signal(self.alarms.pop())
        return 1

gymnasium.register("Nervous-v0", Nervous)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs in an empty folder, and returns the exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "path_importer_cache", {})
    monkeypatch.setattr(quiet, "atexit", mock.Mock())

    def run(line, *more):
        try:
            code = cli.main([*shlex.split(line), *more])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


def test_train_resume_evaluate_export_plot_and_record(command):
    config = b'\xef\xbb\xbfagent = "iqn"\r\nseed = 3\r\ngamma = 0.5\r\nnum_taus = 1e1\r\n'
    Path("a.toml").write_bytes(config)
    code, output, errors = command("train CartPole-v1 --config a.toml --seed 0", *SET, "gamma=.9")
    run = Path("runs/CartPole-v1-iqn-1").absolute()
    trainer = tfvalue.load(run)
    options, result = trainer.options, trainer.evaluate()
    assert (code, errors) == (0, "")
    quiet.atexit.register.assert_called_once_with(gc.freeze)
    assert (options.head, options.seed, options.gamma, options.num_taus) == ("iqn", 0, 0.9, 10)
    score, *places = output.splitlines()
    assert score.startswith(f"Score: {result.mean:.6g} (mean of 20 episodes")
    assert places == [f"Run: {run}", f"SavedModel: {run / 'policy'}"]

    code, _, errors = command(f"resume {run} --steps 3e2 --set progress=on eval_every=100")
    assert (code, RunFolder(run).log()["step"][-1] // 10) == (0, 30)
    assert "300/300, return " in errors
    trainer, observation = tfvalue.load(run), np.float32([[0, 1, 0, -1]])
    served = tf.saved_model.load(run / "policy").signatures["serving_default"]
    q_values = served(observation=observation)["q_values"][0]
    np.testing.assert_allclose(q_values, trainer.q_values(observation[0]), atol=1e-4)

    printed = json.loads(command(f"evaluate {run} --episodes 3 --seed 5 --best --json")[1])
    assert printed["returns"] == tfvalue.load(run, best=True).evaluate(3, seed=5).returns
    assert printed["mean"] == np.mean(printed["returns"])
    for line, start in [
        (f"export {run} policy.keras", b"PK"),
        (f"plot {run} --out a.png", b"\x89PNG"),
        (f"plot {run} --distribution --best --out b.png", b"\x89PNG"),
        (f"record {run} --out a.gif --max-frames 2", b"GIF"),
    ]:
        code, output, _ = command(line)
        assert (code, Path(output.split()[-1]).read_bytes()[: len(start)]) == (0, start)
    with Image.open("a.gif") as video:
        assert video.n_frames == 2


def test_a_stopped_run_prints_the_command_that_finishes_it(command):
    Path("own_module.py").write_text(OWN_MODULE)
    layers = [keras.layers.Dense(3), keras.layers.Lambda(lambda x: x[:, :2])]
    keras.Sequential([keras.Input([1]), *layers]).save("own.keras")
    line = "train own_module:Nervous-v0 --model own.keras --trust-model --out 'my run[1]'"
    code, _, errors = command(line, *SET)
    assert code == 128 + signal.SIGTERM
    Path("own.keras").unlink()
    code, output, _ = command(errors.partition("Go on with: tfvalue ")[2])
    assert "--env own_module:Nervous-v0 --trust-model" in errors
    assert (code, output.split()[:2]) == (0, ["Score:", "5"])
    assert RunFolder("my run[1]").log()["step"].tolist() == [50, 100, 150, 200]
    quiet.atexit.register.assert_not_called()  # the module may have left a file to flush


def test_an_idle_atari_agent_is_not_waited_for(command, monkeypatch):
    monkeypatch.setattr(evaluation, "ATARI_PATIENCE", 10)
    code, output, _ = command("train Breakout-ram-v0 --out run", *SET, "eval_every=none")
    assert (code, "mean of 3 episodes, sd 0, 3 cut short" in output) == (0, True)
    assert RunFolder("run").evaluations()["capped"].tolist() == [2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("train CartPole-v1 --step 5", "unrecognized arguments: --step"),
        ("train cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train absent_module:A-v0", "Cannot import 'absent_module'"),
        ("train CartPole-v1 --agent iqm", "Did you mean 'iqn'?"),
        ("train CartPole-v1 --agent naf", "discrete"),
        ("train Pendulum-v1 --agent dqn", "naf"),
        ("train CartPole-v1 --recipe papers", "Choose from paper"),
        ("train CartPole-v1 --steps many", "steps must be a whole number"),
        ("train CartPole-v1 --set n-step=3", "Did you mean 'n_step'?"),
        ("train CartPole-v1 --set agent=iqn", "not an option, but an argument"),
        ("train CartPole-v1 --set replay=prioritized", "Try prioritized=true"),
        ("train CartPole-v1 --set env_kwargs.mass=3", "'mass'"),
        ("train CartPole-v1 --set env_kwargs.mass={[1]:2}", "'mass'"),
        ("train CartPole-v1 --set optimizer=adamm", "Keras has no optimizer"),
        ("train CartPole-v1 --set replay_capacity=1e12", "GB is free"),
        ("train CartPole-v1 --config absent.toml", "Cannot read absent.toml"),
        ("train CartPole-v1 --model absent.keras", "There is no model file"),
        ("train CartPole-v1 --transitions absent.npz", "Cannot read absent.npz"),
        ("train OldStep-v0 --set progress=no jit_compile=no", "four values"),
        ("resume absent", "not a run folder"),
        pytest.param(f"train CartPole-v1 --out {'x' * 300}", "too long", id="long name"),
        ("evaluate absent --episodes 0", "--episodes must be at least 1"),
        ("export absent policy", "not a run folder"),
        ("export absent policy.h5", "End the name in .keras"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, monkeypatch, line, message):
    spec = gymnasium.envs.registration.EnvSpec(
        "OldStep-v0", lambda: Faulty(Constant(), "four values", at=1)
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    code, output, errors = command(line)
    assert (code in (1, 2), output, errors.count("\n")) == (True, "", 1)
    assert message in errors
    assert not list(Path().iterdir())


def test_help_mistakes_and_plots_need_no_tensorflow(tmp_path):
    script = (
        "import sys, tfvalue, tfvalue.cli as cli; tfvalue.plot, tfvalue.run_study\n"
        "lines = 'options', 'train Pongg-v5', 'train CartPole-v1 --out .', 'resume .', 'plot .'\n"
        "codes = [cli.main(line.split()) for line in lines]\n"
        "print(codes, 'tensorflow' in sys.modules, file=sys.stderr)"
    )
    (tmp_path / "taken").touch()
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert process.stderr.splitlines()[4:] == ["[0, 2, 1, 1, 1] False"]
    assert "| `n_step` |" in process.stdout
