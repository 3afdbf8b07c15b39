import re

import pytest

from tfvalue.errors import RunError, UsageError
from tfvalue.study import run_study
from tfvalue.study.plan import read_study


def names(**study):
    return [run.name for run in read_study({"envs": "A-v0", "seeds": 1} | study).runs]


def test_a_file_lists_every_combination_with_seeds_slowest(tmp_path):
    path = tmp_path / "sweep.toml"
    path.write_text(
        """
        envs = ["A-v0", "B-v0"]
        agents = ["dqn", "iqn", "c51"]
        seeds = [7, 3, 5, 1, 9]
        options = {steps = 1e3, env_kwargs = {size = 4}, recipe = "paper"}
        grid = {hidden = [[8], "8x4"], env_kwargs = [{wind = 0}, {wind = 1}]}
        env_options."B-v0" = {steps = 50}
        """
    )
    study = read_study(path)
    assert study.name == "sweep"
    assert [run.seed for run in study.runs] == [seed for seed in (7, 3, 5, 1, 9) for _ in range(24)]
    assert {(run.env, run.options["steps"]) for run in study.runs} == {("A-v0", 1000), ("B-v0", 50)}
    last = study.runs[-1]
    assert str(last) == 'B-v0, c51, hidden=8x4, env_kwargs={"wind": 1}, seed 9'
    assert last.options == {
        **{"threads": 1, "steps": 50, "recipe": "paper"},
        **{"hidden": (8, 4), "env_kwargs": {"size": 4, "wind": 1}},
    }


def test_a_name_follows_the_settings_and_not_how_they_were_written():
    (name,) = names(options={"steps": 1000, "n_step": 3})
    assert names(options={"n_step": "3", "steps": 1e3, "progress": False}, episodes=2) == [name]
    assert name in names(options={"steps": 1000}, grid={"n_step": [1, 3]}, seeds=4)
    others = [
        *names(options={"steps": 1001, "n_step": 3}),
        *names(options={"steps": 1000, "n_step": 3, "threads": 2}),
        *names(options={"steps": 1000, "n_step": 3}, envs=["a-v0", "A/v0", "other:A-v0"]),
    ]
    assert len({each.lower() for each in [name, *others]}) == 6


def test_a_name_follows_a_model_files_contents_and_not_its_path(tmp_path):
    for file, contents in {"a": "one", "b": "one", "c": "two"}.items():
        (tmp_path / file).write_text(contents)
    a, b, c = (names(options={"model": tmp_path / file}) for file in "abc")
    assert a == b != c


@pytest.mark.parametrize("env", ["../../up", "/", "-rf", "a b\n$(c)", "環境", "x" * 500])
def test_any_id_gives_a_plain_folder_name(env):
    (name,) = names(envs=[env])
    assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{1,99}", name)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"agent": ["dqn"]}, "Did you mean 'agents'"),
        ({"gamma": 0.9}, r"under \[options\]"),
        ({"envs": []}, "envs must be a list"),
        ({"envs": [lambda: None]}, "envs must be a list"),
        ({"agents": ["dqnn"]}, "Did you mean 'dqn'"),
        ({"options": {"n_steps": 3}}, "Did you mean 'n_step'"),
        ({"options": 3}, "must be a table"),
        ({"options": {"recipe": "papr"}}, "Unknown recipe"),
        ({"options": {"model": lambda: None}}, "plain data"),
        ({"options": {"model": "missing.keras"}}, "Cannot read the study's model"),
        ({"options": {"threads": "none"}}, "threads of 1 or more"),
        ({"options": {"threads": 0}}, "threads of 1 or more"),
        ({"grid": {"gamma": [0.9, 2]}}, "gamma must be"),
        ({"grid": {"gamma": 0.9}}, "must be a list"),
        ({"grid": {"gamma": []}}, "must be a list"),
        ({"grid": {"seed": [1]}}, "top-level key 'seeds'"),
        ({"grid": {"n_step": [3, 3.0]}}, "twice"),
        ({"grid": {"n_step": [1]}, "options": {"n_step": 2}}, "both fixed and in the grid"),
        ({"env_options": {"A-v1": {}}}, "Did you mean 'A-v0'"),
        ({"score_ranges": {"A-v0": [1, 1]}}, r"must be \[low, high\]"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [-1]}, "seed must be"),
        ({"seeds": 10**30}, "10,000"),
        ({"seeds": 101, "grid": {"n_step": range(1, 101)}}, "10,100 runs"),
        ({"episodes": 0}, "episodes must be"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(study, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run_study({"envs": ["A-v0"]} | study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_workers_must_be_positive_and_local(tmp_path):
    with pytest.raises(UsageError, match="at least 1"):
        run_study({"envs": ["A-v0"]}, tmp_path, workers=0)
    with pytest.raises(UsageError, match="the cluster decides"):
        run_study({"envs": ["A-v0"]}, tmp_path, workers=2, scheduler="nonsense://")


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(RunError, match="not a study's"):
        run_study({"envs": ["A-v0"]}, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
