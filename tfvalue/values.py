"""Turns option values, as people type them in Python, `--set` or TOML, into checked ones."""

import ast
import contextlib
import json
import math
import numbers
import os
import re
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

from tfvalue.errors import UsageError, suggestion
from tfvalue.options import FIELDS, Declaration

RISK_PARAMETERS = {  # measure: (test, the test in words)
    "cvar": (lambda level: 0 < level <= 1, "above 0 and at most 1"),
    "wang": (math.isfinite, "finite"),
    "cpw": (lambda level: 0.3 <= level <= 10, "from 0.3 to 10"),
    "power": (math.isfinite, "finite"),
}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
LARGEST_WHOLE = 10**15
_ARGUMENTS = ("agent", "env", "out", "recipe", "transitions")
_TYPE_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a list of whole numbers, like 64,64",
    dict: 'a table, like {key = "value"}',
    NoneType: "none",
}


def read_toml(path: str | os.PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} as TOML: {error}") from error


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `OPTION=VALUE` pairs. `env_kwargs.key=VALUE` sets one key of a table."""
    options: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"--set takes OPTION=VALUE, like n_step=3; got {assignment!r}.")
        name, _, key = name.partition(".")
        value = {key: _literal(text)} if key else text
        options = merge(options, check_options({name: value}))
    return options


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Later values win; tables are merged key by key."""
    merged = dict(base)
    for name, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = base[name] | value if both_tables else value
    return merged


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options in their declared types, or raises on the first that is wrong."""
    return {name: _check(name, value) for name, value in options.items()}


def parse_risk(risk: str) -> tuple[str, float]:
    """Splits "cvar:0.25" into the measure and its parameter."""
    measure, _, text = (part.strip() for part in risk.lower().partition(":"))
    if measure == "neutral" and not text:
        return "neutral", 0.0
    if measure not in RISK_PARAMETERS:
        raise UsageError(
            f"risk must be neutral, or one of {', '.join(RISK_PARAMETERS)} with a number, like "
            f"'cvar:0.25'; got {risk!r}.{suggestion(measure, RISK_PARAMETERS)}"
        )
    allowed, words = RISK_PARAMETERS[measure]
    try:
        parameter = float(text)
    except ValueError:
        parameter = math.nan
    if not allowed(parameter):
        raise UsageError(f"risk {measure!r} takes a number {words}, like '{measure}:0.5'.")
    return measure, parameter


def _check(name: str, value: Any) -> Any:
    if name in _ARGUMENTS:
        raise UsageError(f"{name} is not an option, but an argument: see `tfvalue train --help`.")
    if name not in FIELDS:
        hint = suggestion(name, FIELDS) or " `tfvalue options` lists them."
        raise UsageError(f"Unknown option {name!r}.{hint}")
    declared: Declaration = FIELDS[name].metadata["declared"]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if declared.live and not isinstance(value, str | numbers.Number | list | tuple | dict | None):
        return value
    types = typing.get_args(FIELDS[name].type) or (FIELDS[name].type,)
    if NoneType in types and (value is None or str(value).lower() in ("none", "null", "auto")):
        return None
    for kind in types:
        try:
            converted = _convert(value, kind)
        except (ValueError, TypeError, OverflowError):
            continue
        return _within_limits(name, converted, declared)
    expected = " or ".join(_TYPE_WORDS[kind] for kind in types)
    raise UsageError(f"{name} must be {expected}; got {value!r}.")


def _convert(value: Any, kind: Any) -> Any:
    if kind is bool and str(value).lower() in _BOOLEANS:
        return _BOOLEANS[str(value).lower()]
    if kind is float and not isinstance(value, bool) and math.isfinite(float(value)):
        return float(value)
    if kind is int and _convert(value, float).is_integer():
        return int(float(value))
    if kind is str and isinstance(value, str):
        return value
    if kind is tuple:
        if isinstance(value, str):
            value = re.split(r"\s*[,x]\s*|\s+", value.strip("()[], "))
        items = value if isinstance(value, Iterable) else [value]
        return tuple(_convert(item, int) for item in items)
    if kind is dict:
        table = _literal(value) if isinstance(value, str) else value
        if isinstance(table, Mapping):
            return dict(table)
    raise ValueError(value)


def _within_limits(name: str, value: Any, declared: Declaration) -> Any:
    if isinstance(value, str) and declared.choices:
        if value.lower() not in declared.choices:
            raise UsageError(
                f"{name} must be one of {', '.join(declared.choices)}; got {value!r}."
                f"{suggestion(value, declared.choices)}"
            )
        return value.lower()
    if name == "replay":
        raise UsageError(f"replay takes a Python function; got {value!r}. Try prioritized=true.")
    if name == "risk":
        measure, parameter = parse_risk(value)
        return measure if measure == "neutral" else f"{measure}:{parameter}"
    if value == ():
        raise UsageError(f"{name} needs at least one width, like 64,64.")
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not declared.allows(number):
            raise UsageError(f"{name} must be {declared.range()}; got {number}.")
        if isinstance(number, int) and number > LARGEST_WHOLE:
            raise UsageError(f"{name} must be at most {LARGEST_WHOLE:.0e}; got {number:.3g}.")
    return value


def _literal(text: str) -> Any:
    """A TOML, Python or JSON literal; anything else is text."""
    for parse in (lambda: tomllib.loads(f"value = {text}")["value"], lambda: json.loads(text)):
        with contextlib.suppress(ValueError):
            return parse()
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
