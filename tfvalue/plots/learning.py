"""Learning curves of run folders and Trainers."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfvalue.errors import UsageError, suggestion
from tfvalue.plots.curves import Curve, draw_curves
from tfvalue.plots.figures import COLORS, Chart
from tfvalue.plots.labels import assignments, differing
from tfvalue.runs import RunFolder

MOST_PANELS = 60
MOST_LINES = 40
QUANTITIES = {"return": "Training return", "evaluation": "Evaluation return"}
# Runs that differ only in these are repeats of one experiment.
INCIDENTAL = {
    *("seed", "progress", "log_every", "checkpoint_every", "device", "threads", "jit_compile"),
    *("eval_every", "eval_episodes", "subprocesses"),
}


@dataclasses.dataclass(frozen=True)
class _Record:
    env: str
    agent: str
    options: Mapping[str, Any]
    table: Mapping[str, Any]


def plot(runs: Any, path: str | os.PathLike | None = None, *, metric: str = "return") -> Chart:
    """Plots learning curves, one panel per environment. Seeds of one setting share a band.

    Args:
        runs: A Trainer, a run folder, a folder of runs or a study's, or a list of those. A dict
            from labels to any of these names and pools them your own way.
        path: Where to save the plot, if anywhere.
        metric: A column of the log, or "evaluation".
    """
    if isinstance(runs, Mapping):
        labelled = [(str(key), each) for key in runs for each in _records(runs[key], metric)]
    else:
        labelled = list(_labelled(list(_records(runs, metric))))
    if not labelled:
        raise UsageError("There is nothing to plot; give at least one run.")
    column = "mean" if metric == "evaluation" else metric
    _check_logged(column, [record for _, record in labelled])

    panels: dict[str, dict[str, list[Curve]]] = {}
    for label, record in labelled:
        panels.setdefault(record.env, {}).setdefault(label, []).append(
            Curve.of(record.table, column)
        )
    if len(panels) > MOST_PANELS or max(map(len, panels.values())) > MOST_LINES:
        raise UsageError(
            f"A plot holds {MOST_PANELS} environments with {MOST_LINES} settings each; "
            "give fewer runs."
        )
    labels = dict.fromkeys(label for label, _ in labelled)
    colors = dict(zip(labels, itertools.cycle(COLORS)))
    quantity = QUANTITIES.get(metric, metric.replace("_", " ").capitalize())
    return draw_curves(panels, quantity, colors).saved(path)


def _records(runs: Any, metric: str) -> Iterator[_Record]:
    if isinstance(runs, str | os.PathLike):
        for folder in _folders(Path(runs).expanduser()):
            manifest = folder.manifest()
            table = folder.evaluations() if metric == "evaluation" else folder.log()
            yield _Record(manifest["env"], manifest["agent"], manifest["options"], table)
    elif isinstance(runs, Iterable):
        for each in runs:
            yield from _records(each, metric)
    elif not hasattr(runs, "history"):
        raise UsageError(f"Cannot plot a {type(runs).__name__}; give run folders or Trainers.")
    elif runs.out is not None:
        yield from _records(runs.out, metric)
    else:
        table = runs.evaluations if metric == "evaluation" else runs.history
        yield _Record(runs.env_name, runs.name, vars(runs.options), table)


def _folders(path: Path) -> list[RunFolder]:
    """The run at the path, or else those within it. If none, the path's own error is the best."""
    if RunFolder(path).exists():
        return [RunFolder(path)]
    within = map(RunFolder, sorted([*path.glob("*/"), *path.glob("runs/*/")]))
    return [folder for folder in within if folder.exists()] or [RunFolder(path)]


def _check_logged(column: str, records: list[_Record]) -> None:
    known = dict.fromkeys(name for record in records for name in record.table if name != "step")
    if known and column not in known:
        choices = [*known, "evaluation"]
        hint = suggestion(column, choices) or f" Choose from {', '.join(choices)}."
        raise UsageError(f"These runs log no {column!r}.{hint}")


def _labelled(records: list[_Record]) -> Iterator[tuple[str, _Record]]:
    """Each run under its agent's name, and what sets it apart from that agent's other runs."""
    peers: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for record in records:
        peers.setdefault((record.env, record.agent), []).append(record.options)
    telling = {key: differing(options) for key, options in peers.items()}
    for record in records:
        names = [name for name in telling[record.env, record.agent] if name not in INCIDENTAL]
        shown = assignments({name: record.options.get(name) for name in names})
        yield ", ".join([record.agent, *shown]), record
