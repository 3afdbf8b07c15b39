"""Results as Markdown."""

import statistics
from collections.abc import Sequence


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the range if there is one."""
    low, median, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{median} ({low} to {high})" if len(values) > 1 else median


def verdict(target: str, reached: bool) -> str:
    return f"{target}: {'met' if reached else 'MISSED'}"


def print_table(rows: Sequence[dict[str, str]]) -> None:
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |")
