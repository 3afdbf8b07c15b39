import base64
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tasks import Bandit

import tfvalue
from tfvalue.errors import RunError, UsageError
from tfvalue.plots import plot, plot_distribution
from tfvalue.plots.bootstrap import estimate, interquartile_mean, mean_band
from tfvalue.plots.curves import Curve, pool
from tfvalue.plots.distributions import TAUS, draw_distributions
from tfvalue.runs import RunFolder


def write_run(path, returns, env="A-v0", agent="dqn", **options):
    """Logs the returns at steps 10, 20 and so on."""
    path.mkdir(parents=True)
    manifest = {"env": env, "agent": agent, "options": options, "observations": {}, "actions": {}}
    RunFolder(path).write_manifest(manifest)
    rows = [f"{10 * row},{value},0.5\n" for row, value in enumerate(returns, start=1)]
    (path / "log.csv").write_text("".join(["step,return,loss\n", *rows]))
    return path


def lines(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(np.array([1000, 3, 0, 4, -50, 2, 9, 7])) == (2 + 3 + 4 + 7) / 4
    assert interquartile_mean(np.array([[1, 2, 9], [0, 0, 3]])).tolist() == [4, 1]


def test_the_interval_of_a_mean_of_many_is_the_normal_one():
    scores = np.random.default_rng(1).normal(5, 2, 400)
    value, low, high = estimate(np.mean, [scores])
    assert value == scores.mean()
    assert [value - low, high - value] == pytest.approx([1.96 * scores.std() / 20] * 2, rel=0.1)
    assert mean_band(scores[:, None])[:, 0] == pytest.approx([value, low, high], abs=0.02)


def test_environments_are_resampled_apart_and_single_runs_give_no_interval():
    assert estimate(np.mean, [np.zeros(3), np.ones(1)]) == (0.25, 0.25, 0.25)
    np.testing.assert_array_equal(
        estimate(np.mean, [np.zeros(1), np.ones(1)]), [0.5, *[np.nan] * 2]
    )


def test_a_band_covers_only_the_runs_that_have_values():
    nan = np.nan
    band = mean_band(np.array([[0, 2, 7, nan], [4, 2, nan, nan]]))
    np.testing.assert_array_equal(band, [[2, 2, 7, nan], [0, 2, nan, nan], [4, 2, nan, nan]])


def test_seeds_that_log_a_few_steps_apart_leave_no_spike_at_the_ends():
    curves = [Curve(np.array([100, 200]) + late, np.full(2, late)) for late in (0, 6)]
    assert pool(curves)[1][0].tolist() == [3, 3, 3, 3]


def test_seeds_are_pooled_and_settings_named_by_what_differs(tmp_path):
    write_run(tmp_path / "a", ["", 2, 4], seed=0, n_step=1, gamma=0.9, log_every=10)
    write_run(tmp_path / "b", [1, 4, 8, 9], seed=1, n_step=1, gamma=0.9, log_every=20)
    write_run(tmp_path / "c", [5], seed=0, n_step=3, gamma=0.9)
    write_run(tmp_path / "d", [6], agent="iqn", n_step=5)
    write_run(tmp_path / "e", [7], env="B-v0", n_step=7)
    first, second = plot(tmp_path).axes
    assert [axes.get_title("left") for axes in (first, second)] == ["A-v0", "B-v0"]
    assert lines(first) == {
        "dqn, n_step=1 (n=2)": [[10, 1], [20, 3], [30, 6], [40, 9]],
        "dqn, n_step=3": [[10, 5]],
        "iqn": [[10, 6]],
    }
    band = {tuple(point) for point in first.collections[0].get_paths()[0].vertices}
    assert band == {(20, 2), (20, 4), (30, 4), (30, 8)}
    assert lines(second) == {"dqn": [[10, 7]]}


def test_a_dict_names_the_lines_and_any_name_stays_text(tmp_path):
    runs = [write_run(tmp_path / str(n), [n], env=r"$\nonsense{$", n_step=n) for n in (1, 3)]
    chart = plot({"_$^$": runs}, tmp_path / "new" / "curves.png")
    assert [text.get_text() for text in chart.axes[0].get_legend().texts] == ["_$^$ (n=2)"]
    with Image.open(tmp_path / "new" / "curves.png") as image:
        assert (image.format, image.width) == ("PNG", 1600)


def test_other_metrics_and_runs_with_nothing_logged(tmp_path):
    run = write_run(tmp_path / "study" / "runs" / "a", [1])
    assert lines(plot(tmp_path / "study", metric="loss").axes[0]) == {"dqn": [[10, 0.5]]}
    assert plot(run, metric="evaluation").axes[0].texts[0].get_text() == "Nothing logged yet"
    (run / "evaluations.csv").write_text("step,mean,std,seconds\n5,8,0,1\n")
    assert lines(plot(run, metric="evaluation").axes[0]) == {"dqn": [[5, 8]]}


def test_mistakes_get_a_message(tmp_path):
    run = write_run(tmp_path / "a", [1])
    with pytest.raises(RunError, match="not a run folder"):
        plot(tmp_path / "b")
    with pytest.raises(RunError, match="Cannot write"):
        plot(run, run / "log.csv" / "a.png")
    with pytest.raises(UsageError, match="Did you mean 'loss'"):
        plot(run, metric="los")
    with pytest.raises(UsageError, match=r"end it in \.png"):
        plot(run, run / "log.csv")
    with pytest.raises(UsageError, match="nothing to plot"):
        plot([])
    with pytest.raises(UsageError, match="run folders or Trainers"):
        plot([3])
    with pytest.raises(UsageError, match="fewer runs"):
        plot(dict.fromkeys(range(41), run))


def test_a_notebook_shows_a_plot_once_and_loads_no_tensorflow(tmp_path):
    run = write_run(tmp_path / "a", [1, 2])
    cell = f"from tfvalue.plots import plot; plot({str(run)!r})"
    source = f"""
import json, sys
from ipykernel.inprocess.manager import InProcessKernelManager
manager = InProcessKernelManager()
manager.start_kernel()
client = manager.client()
client.start_channels()
shown = []
for cell in [{cell!r}, "%matplotlib inline", {cell!r}]:
    client.execute(cell)
    outputs = [each["content"].get("data", {{}}) for each in client.iopub_channel.get_msgs()]
    shown.append([data["image/png"] for data in outputs if "image/png" in data])
print(json.dumps([shown, "tensorflow" in sys.modules]), file=sys.__stdout__)
"""
    output = subprocess.run([sys.executable, "-c", source], capture_output=True, check=True).stdout
    shown, loaded_tensorflow = json.loads(output)
    assert [len(images) for images in shown] == [1, 0, 1]
    assert base64.b64decode(shown[0][0]).startswith(b"\x89PNG")
    assert not loaded_tensorflow


def test_a_ridge_peaks_where_the_returns_lie():
    axes = draw_distributions({0: np.full(8, 1.0), 1: np.repeat([0.0, 10.0], 4)}, "").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "Action 0\nmean 1",
        "Action 1\nmean 5",
    ]
    heights = [
        row - np.interp([0, 1, 5, 10], *line.get_data()) for row, line in enumerate(axes.lines)
    ]
    np.testing.assert_allclose(heights, [[0, 0.85, 0, 0], [0.85, 0, 0, 0.85]], atol=0.01)


def test_only_the_best_of_many_actions_are_drawn():
    axes = draw_distributions({action: np.full(2, action) for action in range(30)}, "A").axes[0]
    assert axes.get_title("left") == "A (best 18 of 30 actions)"
    assert axes.get_yticklabels()[0].get_text() == "Action 12\nmean 12"


def test_a_trainers_curve_and_distributions():
    options = {"hidden": (8,), "steps": 20, "log_every": 10, "warmup_steps": 100, "progress": False}
    env = Bandit(arms=((2,), (2,), (2,)), start=-1)
    trainer = tfvalue.Trainer(env, "iqn", eval_every=20, **options).train()
    assert lines(plot(trainer).axes[0]) == {"iqn": [[10, 2], [20, 2]]}
    assert lines(plot(trainer, metric="evaluation").axes[0]) == {"iqn": [[20, 2]]}
    for given, observation in [(None, [1.0]), ([-3.0], [-3.0])]:
        axes = plot_distribution(trainer, given).axes[0]
        means = [dashes.get_segments()[0][0, 0] for dashes in axes.collections[1::2]]
        assert means == pytest.approx(trainer.quantiles(observation, TAUS).mean(axis=0), abs=1e-5)
        assert axes.get_yticklabels()[0].get_text().startswith("Action -1\n")


def test_an_agent_without_distributions_gets_a_message():
    with pytest.raises(UsageError, match="iqn"):
        plot_distribution(tfvalue.Trainer(Bandit, "dqn", hidden=(8,)))
