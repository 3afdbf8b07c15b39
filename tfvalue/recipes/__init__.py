"""Named agents, defaults for each kind of space, and published settings: all plain data."""

from tfvalue.recipes.defaults import (
    ATARI,
    CONTINUOUS,
    DEFAULT_SWITCHES,
    DISCRETE,
    DUELING,
    IQN,
    LONG_WAVES,
    MOST_NUMBERS_FOR_SHORT_WAVES,
    NAF,
    OBSERVATIONS,
    RECURRENT,
    WIDE_GAPS,
)
from tfvalue.recipes.named import AGENTS
from tfvalue.recipes.published import PAPERS, RECIPE_NAMES, RECIPES
from tfvalue.recipes.resolution import Task, check_agent, check_recipe, resolve

__all__ = [
    "AGENTS",
    "ATARI",
    "CONTINUOUS",
    "DEFAULT_SWITCHES",
    "DISCRETE",
    "DUELING",
    "IQN",
    "LONG_WAVES",
    "MOST_NUMBERS_FOR_SHORT_WAVES",
    "NAF",
    "OBSERVATIONS",
    "PAPERS",
    "RECIPES",
    "RECIPE_NAMES",
    "RECURRENT",
    "WIDE_GAPS",
    "Task",
    "check_agent",
    "check_recipe",
    "resolve",
]
