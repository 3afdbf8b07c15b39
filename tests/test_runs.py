import contextlib
import json
import resource
import shutil
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
from tasks import Constant
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from trainers import small, weights

import tfvalue
from tfvalue.errors import RunError, UsageError
from tfvalue.runs import RunFolder
from tfvalue.runs.archive import Archive, write_archive
from tfvalue.runs.logs import Logs, read_rows

OBSERVATION = [0.1, -0.2, 0.05, 0.3]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return small(out=tmp_path_factory.mktemp("run"), eval_every=None, steps=1_100).train()


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.out, tmp_path / "móved [1]")


def edit(run, options=(), **entries):
    manifest = json.loads((run / "run.json").read_text())
    manifest["options"].update(options)
    (run / "run.json").write_text(json.dumps(manifest | entries))


def test_a_run_is_plain_data(run):
    files = {str(path.relative_to(run)) for path in run.rglob("[!.]*") if path.is_file()}
    assert files == {
        *("run.json", "checkpoint.npz", "best.npz", "log.csv", "evaluations.csv"),
        "tensorboard/events.out.tfevents.000001",
    }
    manifest = json.loads((run / "run.json").read_text())
    assert (manifest["format"], manifest["options"]["hidden"]) == (1, [8])
    assert manifest["versions"]["keras"] == keras.__version__
    for name in ("checkpoint.npz", "best.npz"):
        with np.load(run / name, allow_pickle=False) as arrays:
            assert {array.dtype.kind for array in arrays.values()} <= set("biufS")


def test_a_moved_run_is_the_same(original, run):
    loaded = tfvalue.load(run)
    assert (loaded.step, loaded.name, loaded.options) == (original.step, "dqn", original.options)
    assert loaded.act(OBSERVATION) == original.act(OBSERVATION)
    np.testing.assert_array_equal(loaded.q_values(OBSERVATION), original.q_values(OBSERVATION))
    np.testing.assert_equal(loaded.history, original.history)
    np.testing.assert_equal(loaded.evaluations, original.evaluations)


def test_the_best_agent_is_that_of_the_best_evaluation(run):
    best = tfvalue.load(run, best=True)
    steps, means = best.evaluations["step"], best.evaluations["mean"]
    assert (steps // 100).tolist() == [5, 10, 11]
    assert best.step == steps[means == means.max()][-1]
    assert best.evaluate(2, seed=1_000_000).mean == means.max()
    (run / "best.npz").unlink()
    with pytest.raises(RunError, match="no best agent"):
        tfvalue.load(run, best=True)


def test_evaluating_and_exporting_leave_the_replay_unread(original, run):
    with zipfile.ZipFile(run / "checkpoint.npz") as archive:
        rows = archive.read(next(name for name in archive.namelist() if name.startswith("rows/")))
    content = (run / "checkpoint.npz").read_bytes()
    (run / "checkpoint.npz").write_bytes(content.replace(rows, bytes(len(rows))))
    loaded = tfvalue.load(run)
    assert loaded.evaluate(2) == original.evaluate(2)
    assert (loaded.export(run.parent / "policy") / "saved_model.pb").exists()
    with pytest.raises(RunError, match="is damaged"):
        loaded.train(10)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: edit(run, format=2), r"newer format \(2\).*Upgrade"),
        (lambda run: edit(run, {"from_the_future": 1}), "damaged, or from a newer"),
        (lambda run: edit(run, {"optimizer": {"class": "get"}}), "Keras has no 'get'"),
        (lambda run: edit(run, {"hidden": [9]}), "does not fit"),
        (lambda run: edit(run, {"hidden": [8, 8]}), "does not fit"),
        (lambda run: edit(run, actions={}), "run.json is damaged"),
        (lambda run: (run / "run.json").write_text("[1"), "run.json is damaged"),
        (lambda run: (run / "run.json").unlink(), "not a run folder"),
        (lambda run: (run / "checkpoint.npz").write_bytes(b"PK"), "checkpoint.npz is damaged"),
        (lambda run: (run / "checkpoint.npz").unlink(), "checkpoint.npz is damaged"),
        (lambda run: (run / "log.csv").write_text("step\nten\n"), "log.csv is damaged"),
    ],
)
def test_a_damaged_or_newer_run_says_so(run, damage, message):
    damage(run)
    with pytest.raises(RunError, match=message):
        tfvalue.load(run)


def test_a_folder_that_cannot_be_looked_into_is_not_taken_for_an_empty_one(tmp_path):
    with pytest.raises(RunError, match=r"Cannot look into.*too long"):
        RunFolder(tmp_path / ("a" * 300)).check_unused()


def test_no_flipped_byte_goes_unnoticed(tmp_path):
    path, blocks = tmp_path / "a.npz", [[1, 2, 3], [4, 5]]
    write_archive(path, [("rows", map(np.array, blocks))])
    content, refused = path.read_bytes(), 0
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        try:
            with Archive(path) as archive:
                assert [block.tolist() for block in archive.blocks("rows")] == blocks
        except RunError:
            refused += 1
    assert refused > len(content) / 2


def test_a_lambda_stored_by_another_python_is_asked_for_and_other_models_open(tmp_path):
    def model(activation):
        return keras.Sequential([keras.Input([4]), keras.layers.Dense(2, activation)])

    def reloaded(name, **given):
        return tfvalue.load(tmp_path / name, **given).q_values(OBSERVATION).tolist()

    def stored_by_older_python(name, activation):
        trainer = small(model=model(activation), out=tmp_path / name).train(100)
        values = trainer.q_values(OBSERVATION).tolist()
        assert reloaded(name, trust_model=True) == values
        edit(trainer.out, versions={"python": "3.11.7"})
        return values

    assert stored_by_older_python("plain", "tanh") == reloaded("plain")

    values = stored_by_older_python("lambda", lambda x: 2 * x)
    with pytest.raises(UsageError, match=r"only Python 3\.11 can run.*model=\.\.\."):
        reloaded("lambda", trust_model=True)
    assert reloaded("lambda", model=model(lambda x: 2 * x)) == values


def test_opening_a_run_executes_nothing_that_it_names(run, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    edit(run, env_id="planted:CartPole-v1")
    with pytest.raises(UsageError, match="--env"):
        tfvalue.load(run).evaluate(1)
    assert "planted" not in sys.modules

    model = keras.Sequential([keras.Input([4]), keras.layers.Lambda(lambda x: x[:, :2])])
    model.save(run / "model.keras")
    edit(run, {"model": "model.keras", "trust_model": True})
    with pytest.raises(UsageError, match="can run any code"):
        tfvalue.load(run)

    edit(run, {"model": None})
    np.savez(run / "checkpoint.npz", contents=np.array([print]))
    with pytest.raises(RunError, match="allow_pickle=False"):
        tfvalue.load(run)


def test_a_new_run_overwrites_nothing(run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "model.keras").write_text("mine")
    with pytest.raises(RunError, match="already holds a run"):
        small(out=run)
    for taken in ("mine", "mine/model.keras"):
        with pytest.raises(RunError, match="not an empty folder"):
            small(out=tmp_path / taken)


def test_a_run_that_was_killed_while_being_made_can_be_started_again(tmp_path):
    for name in (".lock", "run.json.partial", "checkpoint.npz.partial"):
        (tmp_path / name).write_text("half")
    small(out=tmp_path)
    assert tfvalue.load(tmp_path).step == 0
    assert not list(tmp_path.glob("*.partial"))


def test_only_one_trainer_writes_a_run(run):
    first, second = tfvalue.load(run), tfvalue.load(run)
    hold = "import sys, tfvalue.runs as r\nwith r.RunFolder(sys.argv[1]).locked(): print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold, run], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(RunError, match="Another process is writing"):
            first.train(10)
        holder.kill()
    first.train(10)
    with pytest.raises(RunError, match="Load it again"):
        second.train(10)
    run.rename(run.with_name("elsewhere"))
    with pytest.raises(RunError, match="is gone"):
        first.train(10)


@contextlib.contextmanager
def room_for(size):
    """Writes past this size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_loses_nothing(run, tmp_path):
    trainer = tfvalue.load(run, steps=1_300, eval_every=0, learning_rate=0.005).train(50)
    saved = (run / "checkpoint.npz").read_bytes()
    events = next(run.glob("tensorboard/*")).stat().st_size
    for size, name in [(events + 20, "tfevents"), (len(saved) * 3 // 4, "checkpoint.npz")]:
        with room_for(size), pytest.raises(RunError, match=f"Cannot write .*{name}.*intact"):
            trainer.train()
        assert (run / "checkpoint.npz").read_bytes() == saved
        assert not list(run.glob("*.partial"))
    assert tfvalue.load(run).step in (1_150, 1_151)

    trainer.train()
    loaded = tfvalue.load(run)
    assert (loaded.options.steps, loaded.options.learning_rate) == (1_300, 0.005)
    assert (RunFolder(run).log()["step"] // 50).tolist() == list(range(1, 27))
    assert int(loaded.replay.time) == int(trainer.replay.time)
    np.testing.assert_equal(weights(loaded), weights(trainer))

    with room_for(1_000), pytest.raises(RunError, match="Cannot write"):
        small(out=tmp_path / "new" / "run")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": 0.123}, "gamma cannot change"),
        ({"optimizer": "sgd"}, "optimizer cannot change"),
        ({"steps": 500}, "already at step 1,10.*total"),
        ({"env": Constant}, r"does not fit this run: it has observations \[\(1,\)\]"),
        ({"env": "CartPole-v1", "gama": 1}, "Did you mean 'gamma'"),
    ],
)
def test_load_refuses_what_would_make_it_another_run(run, arguments, message):
    with pytest.raises(UsageError, match=message):
        tfvalue.load(run, hidden=(8,), **arguments)


def test_env_kwargs_come_back_as_they_were_or_are_asked_for(tmp_path):
    lake = {"desc": ("SF", "FG"), "is_slippery": False}
    small("FrozenLake-v1", out=tmp_path / "a", env_kwargs=lake)
    assert tfvalue.load(tmp_path / "a").options.env_kwargs == lake

    lake = {"desc": np.array([list("SF"), list("FG")], "c")}
    small("FrozenLake-v1", out=tmp_path / "b", env_kwargs=lake)
    with pytest.raises(UsageError, match=r"env_kwargs=\.\.\."):
        tfvalue.load(tmp_path / "b").evaluate(1)
    assert tfvalue.load(tmp_path / "b", env_kwargs=lake).source.observation_space.n == 4
    with pytest.raises(UsageError, match="0 to 15"):
        tfvalue.load(tmp_path / "b", "FrozenLake-v1", env_kwargs={})


def scalars(reader, tag):
    events = reader.Reload().Tensors(tag)
    return [(event.step, event.tensor_proto.float_val[0]) for event in events]


def test_tensorboard_and_csv_follow_a_run_through_a_crash(tmp_path):
    logs = Logs(tmp_path)
    logs.append("log", {"step": 1, "loss": 0.5})
    live = EventAccumulator(str(tmp_path / "tensorboard"), size_guidance={"tensors": 0})
    assert scalars(live, "log/loss") == [(1, 0.5)]
    logs.append("evaluations", {"step": 2, "mean": 7})
    logs.append("log", {"step": 2, "loss": np.nan})
    logs.append("log", {"step": 3, "loss": 9})
    assert scalars(live, "log/loss") == [(1, 0.5), (3, 9)]
    with (tmp_path / "log.csv").open("a") as file:
        file.write("4,0.")
    assert len(read_rows(tmp_path / "log.csv")) == 3

    logs = Logs(tmp_path)
    logs.read({"log": 2, "evaluations": 2})
    logs.append("log", {"step": 3, "loss": 0.25})
    logs.append("log", {"step": 4, "loss": 0.125, "new": 1})
    assert (tmp_path / "log.csv").read_text() == "step,loss,new\n1,0.5,\n2,,\n3,0.25,\n4,0.125,1\n"
    for reader in (live, EventAccumulator(str(tmp_path / "tensorboard"))):
        assert scalars(reader, "log/loss") == [(1, 0.5), (3, 0.25), (4, 0.125)]
        assert scalars(reader, "evaluations/mean") == [(2, 7)]
