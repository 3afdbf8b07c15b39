"""Draws estimates side by side, each with its interval."""

from collections.abc import Mapping

from tfvalue.plots.bootstrap import Estimate
from tfvalue.plots.figures import Chart, new_chart, wrapped


def draw_intervals(
    estimates: Mapping[str, Estimate], quantity: str, colors: Mapping[str, str]
) -> Chart:
    labels = [wrapped(label) for label in estimates]
    row_height = 0.16 * (2 + max(label.count("\n") for label in labels))
    with new_chart(0.7 + row_height * len(labels)) as chart:
        axes = chart.subplots()
        for row, (label, (value, low, high)) in enumerate(estimates.items()):
            axes.hlines(row, low, high, color=colors[label], linewidth=11, alpha=0.35)
            axes.plot(value, row, "o", color=colors[label])
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=quantity, ylim=(len(labels) - 0.4, -0.6))
        axes.tick_params(axis="y", length=0)
    return chart
