"""A study's final scores, by environment and variant, and summed up across environments."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfvalue.plots.bootstrap import Estimate, estimate, interquartile_mean
from tfvalue.plots.labels import number
from tfvalue.study.results import Outcome


class Scores:
    """`groups[env][variant]` are the seeds that finished, in the order of the study."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.groups: dict[str, dict[str, list[Outcome]]] = {}
        for outcome in outcomes:
            variants = self.groups.setdefault(outcome.run.env, {})
            variants.setdefault(outcome.run.variant, []).append(outcome)
        self.variants = list(dict.fromkeys(outcome.run.variant for outcome in outcomes))

    def of(self, env: str, variant: str) -> np.ndarray:
        return np.array([outcome.score for outcome in self.groups[env][variant]])

    def ranked(self, env: str) -> list[str]:
        return sorted(self.groups[env], key=lambda variant: -self.of(env, variant).mean())

    def mean(self, env: str, variant: str) -> Estimate:
        return estimate(np.mean, [self.of(env, variant)])

    def scales(self, given: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        """The scores that count as 0 and 1: as given, or else the worst and the best run's.

        Empty if there is one environment and no range for it, since its own units then serve.
        """
        if len(self.groups) == 1 and not given.keys() & self.groups.keys():
            return {}
        scales = {}
        for env, variants in self.groups.items():
            scores = np.concatenate([self.of(env, variant) for variant in variants])
            scales[env] = given.get(env, (scores.min(), scores.max()))
        return scales

    def interquartile_means(self, scales: Mapping[str, tuple[float, float]]) -> dict[str, Estimate]:
        """Best first. A variant with no score in some environment cannot be compared."""

        def scaled(env: str, variant: str) -> np.ndarray:
            low, high = scales.get(env, (0, 1))
            return (self.of(env, variant) - low) / ((high - low) or 1)

        means = {
            variant: estimate(interquartile_mean, [scaled(env, variant) for env in self.groups])
            for variant in self.variants
            if all(variant in variants for variants in self.groups.values())
        }
        return dict(sorted(means.items(), key=lambda item: -item[1].value))

    def lines(self) -> list[str]:
        """Each mean score as text, in columns."""
        rows = [(env, variant) for env in self.groups for variant in self.ranked(env)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for env, variant in rows:
            mean = self.mean(env, variant)
            score = f"{number(mean.value):>8}  {interval(mean)}".rstrip()
            lines.append(f"{env:{widths[0]}}  {variant:{widths[1]}}  {score}")
        return lines


def interval(of: Estimate) -> str:
    return "" if np.isnan(of.low) else f"[{number(of.low)}, {number(of.high)}]"
