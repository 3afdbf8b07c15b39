"""Named agents, defaults for each kind of space, and published settings: all plain data."""

from tfvalue.recipes.defaults import (
    ATARI,
    CONTINUOUS,
    DEFAULT_SWITCHES,
    DISCRETE,
    DUELING,
    IQN,
    OBSERVATIONS,
    RECURRENT,
)
from tfvalue.recipes.named import AGENTS
from tfvalue.recipes.published import PAPERS, RECIPES
from tfvalue.recipes.resolution import Task, check_agent, check_recipe, resolve

__all__ = [
    "AGENTS",
    "ATARI",
    "CONTINUOUS",
    "DEFAULT_SWITCHES",
    "DISCRETE",
    "DUELING",
    "IQN",
    "OBSERVATIONS",
    "PAPERS",
    "RECIPES",
    "RECURRENT",
    "Task",
    "check_agent",
    "check_recipe",
    "resolve",
]
