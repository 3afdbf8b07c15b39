"""Options and scores in words, for legends and tables."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names whose value is not the same in all of the settings."""
    names = dict.fromkeys(name for each in settings for name in each)
    return [name for name in names if len({show(each.get(name)) for each in settings}) > 1]


def assignments(options: Mapping[str, Any]) -> list[str]:
    return [f"{name}={show(value)}" for name, value in options.items()]


def show(value: Any) -> str:
    """An option's value, as `--set` takes it if it is plain data."""
    if isinstance(value, list | tuple):
        return "x".join(map(show, value))
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    if isinstance(value, bool | None):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)  # a model, function or schedule


def number(value: float) -> str:
    """At least three significant digits, and no exponent for a large score."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
