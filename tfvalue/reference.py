"""The reference of options, generated from their declarations."""

import dataclasses
import json
from typing import Any

from tfvalue import recipes
from tfvalue.options import SECTIONS


def options_reference() -> str:
    """Markdown, as printed by `tfvalue options` and kept in docs/options.md."""
    lines = [
        "# Options",
        "",
        "Each has one spelling in Python (`n_step=3`), on the command line (`--set n_step=3`) and",
        "in a `--config` file (`n_step = 3`). `tfvalue options` prints this page.",
    ]
    for section in SECTIONS:
        lines += ["", f"## {section.__doc__}", "", "| Option | Default | Allowed | Meaning |"]
        lines.append("|---|---|---|---|")
        for field in dataclasses.fields(section):
            declared = field.metadata["declared"]
            allowed = ", ".join(declared.choices) or declared.range()
            lines.append(
                f"| `{field.name}` | {_text(field.default)} | {allowed} | {declared.help} |"
            )
    few = recipes.MOST_NUMBERS_FOR_SHORT_WAVES
    layers = {
        "Defaults by kind of observation": recipes.OBSERVATIONS,
        "Defaults for Atari": recipes.ATARI,
        "Defaults for discrete actions with no recurrent core": recipes.DISCRETE,
        "Defaults for the plain Q head": recipes.WIDE_GAPS,
        f"Defaults for the plain Q head on more than {few} numbers": recipes.LONG_WAVES,
        "Defaults for continuous actions": {"any": recipes.CONTINUOUS},
        "Defaults for NAF with no recurrent core": recipes.NAF,
        "Defaults for IQN, by kind of observation": recipes.IQN,
        "Defaults for dueling, by kind of observation": recipes.DUELING,
        "Defaults for recurrent agents, by kind of observation": recipes.RECURRENT,
        "Switches when no agent is named": recipes.DEFAULT_SWITCHES,
        "Named agents": recipes.AGENTS,
        "Published settings (`--recipe paper`)": recipes.PAPERS,
        "Named recipes": {name: settings for name, (_, settings) in recipes.RECIPES.items()},
    }
    for title, table in layers.items():
        lines += ["", f"## {title}", "", "| Name | Sets |", "|---|---|"]
        for name, settings in table.items():
            pairs = ", ".join(f"{option}={_text(value)}" for option, value in settings.items())
            lines.append(f"| {name} | {pairs or 'nothing'} |")
    return "\n".join(lines) + "\n"


def _text(value: Any) -> str:
    if isinstance(value, float):
        value = float(f"{value:.6g}")
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)
