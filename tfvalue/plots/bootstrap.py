"""Summaries of a few noisy runs, with percentile bootstrap intervals.

After Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the Statistical Precipice".
The resampling is seeded, so the same scores always give the same intervals.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2_000
LEVELS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN if single runs leave the spread unknown."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down to whole runs."""
    count = scores.shape[axis]
    middle = np.arange(count // 4, count - count // 4)
    return np.sort(scores, axis).take(middle, axis).mean(axis)


def estimate(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]) -> Estimate:
    """A statistic of all the scores. Each stratum (an environment's seeds) is resampled apart."""
    value = float(statistic(np.concatenate(strata), axis=-1))
    if all(len(scores) == 1 for scores in strata):
        return Estimate(value, np.nan, np.nan)
    generator = np.random.default_rng(0)
    drawn = [generator.choice(scores, (RESAMPLES, len(scores))) for scores in strata]
    return Estimate(value, *np.quantile(statistic(np.hstack(drawn), axis=-1), LEVELS))


def mean_band(curves: np.ndarray) -> np.ndarray:
    """From [runs, points], with NaN where a run has no value, to [mean, low, high] by points."""
    present, values = np.isfinite(curves), np.nan_to_num(curves)
    count = len(curves)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    band = np.full((3, curves.shape[1]), np.nan)
    several = present.sum(axis=0) > 1
    with np.errstate(invalid="ignore"):  # 0 / 0 where none of the runs drawn has a value
        band[0] = values.sum(axis=0) / present.sum(axis=0)
        means = (draws @ values) / (draws @ present)
    band[1:, several] = np.nanquantile(means[:, several], LEVELS, axis=0)
    return band
