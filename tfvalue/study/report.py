"""The study as one HTML page, with no script and nothing to fetch."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

import tfvalue
from tfvalue.plots.bootstrap import Estimate
from tfvalue.plots.curves import draw_curves
from tfvalue.plots.figures import COLORS, Chart
from tfvalue.plots.intervals import draw_intervals
from tfvalue.plots.labels import differing, number, show
from tfvalue.study.plan import Study
from tfvalue.study.results import Failure, Outcome
from tfvalue.study.scores import Scores, interval

MOST_DRAWN = len(COLORS)
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff;
  max-width: 900px; margin: 40px auto; padding: 0 20px; overflow-wrap: break-word }
h1 { margin: 0; font-size: 28px }
h2 { margin: 40px 0 4px; font-size: 19px }
p { margin: 4px 0 14px; color: #52606d; max-width: 80ch }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 6px 28px 6px 0; text-align: left; vertical-align: top;
  border-bottom: 1px solid #e4e7eb }
th { font-size: 13px; color: #52606d; border-color: #9aa5b1 }
small { color: #616e7c; white-space: nowrap }
mark { background: #fde8e8; color: #9b1c1c; padding: 1px 6px; border-radius: 4px }
"""


class Markup(str):
    """Finished HTML. Any other string is escaped on its way into a tag."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    inner = "".join(each if isinstance(each, Markup) else html.escape(each) for each in children)
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    is_void = name in ("img", "meta")
    return Markup(f"<{name}{listed}>" + ("" if is_void else f"{inner}</{name}>"))


def render(study: Study, outcomes: Sequence[Outcome], failures: Sequence[Failure]) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", **{"http-equiv": "Content-Security-Policy"}, content=POLICY),
        tag("title", study.name),
        tag("style", Markup(STYLE)),
    ]
    body = [tag("h1", study.name), _overview(study, outcomes, failures)]
    if outcomes:
        scores = Scores(outcomes)
        body += _aggregate(study, scores) + _scores(scores) + _curves(scores) + _options(scores)
    if failures:
        rows = [(str(failure.run), failure.message) for failure in failures]
        body += [tag("h2", "Failed runs"), _table(["Run", "Reason"], rows)]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body), lang="en")


def _overview(study: Study, outcomes: Sequence[Outcome], failures: Sequence[Failure]) -> Markup:
    parts = [f"{len(outcomes):,} of {len(study.runs):,} runs finished. "]
    if failures:
        parts += [tag("mark", f"{len(failures):,} failed, and count in no figure below."), " "]
    parts.append(
        f"A run's score is its mean return over {study.episodes:,} evaluation episodes after "
        "training. Brackets, bars and bands are 95% bootstrap intervals over seeds; with only a "
        "few seeds they are too narrow. "
    )
    if capped := sum(outcome.capped for outcome in outcomes):
        parts.append(f"{capped:,} episodes were cut short at the step cap. ")
    return tag("p", *parts, f"Written by tfvalue {tfvalue.__version__}.")


def _aggregate(study: Study, scores: Scores) -> list[Markup]:
    scales = scores.scales(study.score_ranges)
    means = scores.interquartile_means(scales)
    note = "The mean of the middle half of a variant's runs."
    if scales:
        spans = (f"{env} from {number(a)} to {number(b)}" for env, (a, b) in scales.items())
        note += f" Scores are first scaled to run from 0 to 1: {'; '.join(spans)}."
    if len(means) < len(scores.variants):
        note += " Variants with no score in some environment are left out."
    if len(means) > MOST_DRAWN:
        note += f" The chart shows the {MOST_DRAWN} best."
    section = [tag("h2", "Interquartile mean"), tag("p", note)]
    if means:
        best = dict(list(means.items())[:MOST_DRAWN])
        chart = draw_intervals(best, "Scaled score" if scales else "Score", _colors(scores, best))
        rows = [(variant, _estimate(mean)) for variant, mean in means.items()]
        section += [_image(chart, "Interquartile means"), _table(["Variant", "IQM"], rows)]
    return section


def _scores(scores: Scores) -> list[Markup]:
    best = {env: scores.of(env, scores.ranked(env)[0]).mean() for env in scores.groups}

    def cell(env: str, variant: str) -> str:
        if variant not in scores.groups[env]:
            return "failed"
        mean, seeds = scores.mean(env, variant), scores.of(env, variant)
        shown = _estimate(mean, "b" if seeds.mean() == best[env] else "span")
        return tag("span", shown, tag("small", f" n={len(seeds)}"))

    rows = [[each, *(cell(env, each) for env in scores.groups)] for each in scores.variants]
    note = "The mean over n seeds. The highest in each environment is bold."
    return [tag("h2", "Scores"), tag("p", note), _table(["Variant", *scores.groups], rows)]


def _curves(scores: Scores) -> list[Markup]:
    note = "The mean return of the last 100 training episodes, exploration included."
    if len(scores.variants) > MOST_DRAWN:
        note += f" Each chart shows its {MOST_DRAWN} best variants."
    section = [tag("h2", "Learning curves"), tag("p", note)]
    for env, variants in scores.groups.items():
        best = scores.ranked(env)[:MOST_DRAWN]
        curves = {variant: [outcome.curve for outcome in variants[variant]] for variant in best}
        chart = draw_curves({env: curves}, "Training return", _colors(scores, best))
        section.append(_image(chart, f"Learning curves on {env}"))
    return section


def _options(scores: Scores) -> list[Markup]:
    settings = {
        (env, variant): {"recipe": seeds[0].run.options.get("recipe")} | seeds[0].options
        for env, variants in scores.groups.items()
        for variant, seeds in variants.items()
    }
    names = [name for name in differing(list(settings.values())) if name not in ("agent", "seed")]
    if not names:
        return []
    rows = [[*key, *(show(each.get(name)) for name in names)] for key, each in settings.items()]
    return [
        tag("h2", "Options that differed"),
        tag("p", "As the runs resolved them, so including each agent's and space's defaults."),
        _table(["Environment", "Variant", *names], rows),
    ]


def _colors(scores: Scores, drawn: Iterable[str]) -> Mapping[str, str]:
    """A variant keeps its colour throughout the page, if there are enough to go round."""
    variants = scores.variants if len(scores.variants) <= len(COLORS) else drawn
    return dict(zip(variants, COLORS, strict=False))


def _estimate(value: Estimate, emphasis: str = "span") -> Markup:
    return tag("span", tag(emphasis, number(value.value)), " ", tag("small", interval(value)))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("div", tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines))


def _image(chart: Chart, description: str) -> Markup:
    png, size = chart._repr_png_()
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return tag("img", src=source, alt=description, width=str(size["width"]))
