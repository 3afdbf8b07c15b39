"""Draws curves over training, with the seeds of one setting pooled into a band."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from tfvalue.plots.bootstrap import mean_band
from tfvalue.plots.figures import WIDTH, Chart, new_chart, wrapped

MOST_POINTS = 400
PANEL_HEIGHT = 3.4
LEGEND_LINE_HEIGHT = 0.21


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, table: Mapping[str, np.ndarray], column: str) -> "Curve":
        """Empty if the table has no such column, as before its first row."""
        steps = table["step"]
        values = table.get(column, np.full(len(steps), np.nan))
        known = np.isfinite(values)
        return cls(steps[known], values[known])

    def at(self, steps: np.ndarray) -> np.ndarray:
        """NaN beyond the ends, with some slack, since seeds log a few steps apart."""
        slack = np.median(np.diff(self.steps, prepend=0)) / 2
        within = (self.steps[0] - slack <= steps) & (steps <= self.steps[-1] + slack)
        return np.where(within, np.interp(steps, *self), np.nan)


def pool(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Shared steps, and [mean, low, high] at each, over the runs that have values around there."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    if len(curves) > 1 and len(steps) > MOST_POINTS:
        steps = np.linspace(steps[0], steps[-1], MOST_POINTS)
    return steps, mean_band(np.array([curve.at(steps) for curve in curves]))


def draw_curves(
    panels: Mapping[str, Mapping[str, Sequence[Curve]]], quantity: str, colors: Mapping[str, str]
) -> Chart:
    """One panel for each title, with one line for each label."""
    legend_lines = [
        sum(wrapped(label).count("\n") + 1 for label in groups) for groups in panels.values()
    ]
    columns = 1 if len(panels) < 4 else 2
    heights = [
        max(PANEL_HEIGHT, 1 + LEGEND_LINE_HEIGHT * max(row))
        for row in itertools.batched(legend_lines, columns, strict=False)
    ]
    with new_chart(sum(heights), WIDTH * columns**0.5) as chart:
        grid = chart.add_gridspec(len(heights), columns, height_ratios=heights)
        for index, (title, groups) in enumerate(panels.items()):
            axes = chart.add_subplot(grid[index])
            axes.set(title=wrapped(title, 60), xlabel="Environment steps", ylabel=quantity)
            _draw_panel(axes, groups, colors)
    return chart


def _draw_panel(
    axes: Axes, groups: Mapping[str, Sequence[Curve]], colors: Mapping[str, str]
) -> None:
    for label, runs in groups.items():
        if curves := [curve for curve in runs if len(curve.steps)]:
            steps, (mean, low, high) = pool(curves)
            name = wrapped(label) + (f" (n={len(curves)})" if len(curves) > 1 else "")
            marker = "o" if len(steps) == 1 else ""
            axes.plot(steps, mean, color=colors[label], linewidth=1.6, marker=marker, label=name)
            axes.fill_between(steps, low, high, color=colors[label], alpha=0.16, linewidth=0)
    if axes.lines:
        axes.legend(handles=axes.lines, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8.5)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "Nothing logged yet", ha="center", transform=axes.transAxes)
