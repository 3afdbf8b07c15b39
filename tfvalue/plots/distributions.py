"""The returns that a distributional agent expects of each action."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfvalue.plots.figures import COLORS, Chart, new_chart, wrapped
from tfvalue.plots.labels import number

TAUS = (np.arange(200, dtype=np.float32) + 0.5) / 200
MOST_ACTIONS = 18
SMOOTHING = 1 / 60  # of the range of all returns


def plot_distribution(
    trainer: Any, observation: Any = None, path: str | os.PathLike | None = None
) -> Chart:
    """Plots each action's return distribution at an observation; by default, an episode's first."""
    first = observation is None
    quantiles = _first_quantiles(trainer) if first else trainer.quantiles(observation, TAUS)
    actions = trainer.agent.action_spec
    first_action = 0 if actions.shape.rank else int(actions.minimum)
    returns = dict(enumerate(quantiles.astype(float).T, start=first_action))
    title = f"{trainer.env_name}: returns predicted after {trainer.step:,} steps"
    return draw_distributions(returns, title).saved(path)


def draw_distributions(returns: Mapping[int, np.ndarray], title: str) -> Chart:
    """One ridge for each action, from its equally likely returns."""
    by_mean = sorted(returns, key=lambda action: -returns[action].mean())
    actions = sorted(by_mean[:MOST_ACTIONS])
    if len(actions) < len(returns):
        title += f" (best {len(actions)} of {len(returns)} actions)"
    shown = np.array([returns[action] for action in actions])
    width = SMOOTHING * (np.ptp(shown) or 1)
    grid = np.linspace(shown.min() - 4 * width, shown.max() + 4 * width, 400)

    with new_chart(1 + min(0.9 * len(actions), 7)) as chart:
        axes = chart.subplots()
        for row, samples in enumerate(shown):
            color = COLORS[row % len(COLORS)]
            density = np.exp(-0.5 * ((grid[:, None] - samples) / width) ** 2).mean(axis=1)
            ridge = row - 0.85 * density / density.max()
            axes.fill_between(grid, row, ridge, color=color, alpha=0.3, linewidth=0)
            axes.plot(grid, ridge, color=color, linewidth=1.4)
            axes.vlines(samples.mean(), row, row - 0.85, color=color, linestyle="--", linewidth=1.2)
        labels = [f"Action {each}\nmean {number(returns[each].mean())}" for each in actions]
        axes.set_yticks(np.arange(len(actions)) - 0.4, labels)
        axes.set(title=wrapped(title, 70), xlabel="Discounted return")
        axes.set(xlim=grid[[0, -1]], ylim=(len(actions) - 0.95, -1))
        axes.tick_params(axis="y", length=0)
        axes.grid(visible=False, axis="y")
    return chart


def _first_quantiles(trainer: Any) -> np.ndarray:
    actor = trainer.actor
    with contextlib.closing(trainer.play(seed=0)) as moments:
        first = next(moments)
        return actor.quantiles(first.observation, actor.initial_state(len(first.reward)), TAUS)[0]
