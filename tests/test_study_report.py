import csv
import html.parser
from pathlib import Path

import numpy as np
import pytest

from tfvalue.plots.curves import Curve
from tfvalue.study import report
from tfvalue.study.plan import read_study
from tfvalue.study.results import Failure, Outcome, as_csv
from tfvalue.study.scores import Scores


def results_of(study, scores):
    """`scores[env, agent]` has each seed's score, or None for a failure."""

    def result(run):
        score = scores[run.env, run.agent][run.seed]
        if score is None:
            return Failure(run, "=<i>broke</i>", Path())
        curve = Curve(np.array([10.0, 20.0]), np.array([0, score]))
        options = run.options | {"seed": run.seed, "double": run.agent != "dqn", "gamma": 0.9}
        return Outcome(run, Path(), score, 0.5, 0, 20, options, curve)

    return [result(run) for run in study.runs]


def only(kind, results):
    return [result for result in results if isinstance(result, kind)]


class Page(html.parser.HTMLParser):
    def __init__(self, study, results):
        super().__init__()
        self.tags, self.attributes, self.rows, self.texts = set(), [], [], []
        self.in_cell = False
        self.feed(report.render(study, only(Outcome, results), only(Failure, results)))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self.texts.append(text)
        if self.in_cell:
            self.rows[-1][-1] += text


STUDY = read_study({"envs": ["A", "B"], "agents": ["dqn", "iqn", "c51"], "seeds": 2})
SCORES = {
    **{("A", "dqn"): [0, 40], ("A", "iqn"): [80, 100], ("A", "c51"): [50, None]},
    **{("B", "dqn"): [-10, -8], ("B", "iqn"): [-5, 0], ("B", "c51"): [None, None]},
}


def test_interquartile_means_scale_each_environment_and_skip_incomplete_variants():
    scores = Scores(only(Outcome, results_of(STUDY, SCORES)))
    means = scores.interquartile_means(scores.scales({}))
    # Scaled, dqn has 0, 0.4 and 0, 0.2; iqn has 0.8, 1 and 0.5, 1.
    assert list(means) == ["iqn", "dqn"]
    assert [mean.value for mean in means.values()] == pytest.approx([0.9, 0.1])
    given = scores.interquartile_means(scores.scales({"A": (0, 400)}))
    assert given["iqn"].value == pytest.approx((0.25 + 0.5) / 2)


def test_one_environment_keeps_its_own_units():
    outcomes = only(Outcome, results_of(STUDY, SCORES))
    scores = Scores([outcome for outcome in outcomes if outcome.run.env == "A"])
    assert scores.interquartile_means(scores.scales({"B": (0, 1)}))["iqn"] == (90, 80, 100)


def test_the_page_has_the_scores_the_differing_options_and_the_failures():
    page = Page(STUDY, results_of(STUDY, SCORES))
    assert ["dqn", "20 [0, 40] n=2", "-9 [-10, -8] n=2"] in page.rows
    assert ["c51", "50  n=1", "failed"] in page.rows
    assert ["Environment", "Variant", "double"] in page.rows
    assert ["B", "iqn", "true"] in page.rows
    assert ["A, c51, seed 1", "=<i>broke</i>"] in page.rows
    sources = [value for key, value in page.attributes if key in ("src", "href")]
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * 3


def test_names_stay_text_in_the_page():
    env = '"><script>alert(1)</script> $\\nonsense{$'
    grid = {"model_layer": ["<u onclick=x>$^$"]}
    study = read_study({"name": "</title><hr>", "envs": [env], "seeds": 2, "grid": grid})
    page = Page(study, results_of(study, {(env, None): [1, None]}))
    assert not page.tags & {"script", "u", "hr", "i"}
    assert page.texts.count("</title><hr>") == 2
    assert ["Variant", env] in page.rows
    assert ("alt", f"Learning curves on {env}") in page.attributes


def test_a_study_with_only_failures_still_has_a_page():
    page = Page(STUDY, results_of(STUDY, {key: [None, None] for key in SCORES}))
    assert len(page.rows) == 1 + 12
    assert "img" not in page.tags


def test_the_csv_has_a_row_per_run_and_no_formulas():
    layers = ["+1", "-1", " @x", "\t=1"]
    study = read_study({"envs": ["=A1"], "seeds": 2, "grid": {"model_layer": layers}})
    text = as_csv(results_of(study, {("=A1", None): [-2.5, None]}))
    rows = list(csv.DictReader(text.splitlines()))
    assert [row["model_layer"] for row in rows] == [f"'{layer}" for layer in layers] * 2
    assert {
        (row["env"], row["seed"], row["status"], row["score"], row["error"]) for row in rows
    } == {
        ("'=A1", "0", "finished", "-2.5", ""),
        ("'=A1", "1", "failed", "", "'=<i>broke</i>"),
    }
