"""Layers an agent's options.

Later ones win: the declared defaults, the kind of observation, the kind of action, what its
switches call for, its name, a recipe, and the user's.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfvalue.errors import UsageError, suggestion
from tfvalue.options import Options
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
from tfvalue.recipes.named import AGENTS, Settings
from tfvalue.recipes.published import PAPERS, RECIPE_NAMES, RECIPES
from tfvalue.values import check_options

DEFAULT_REPLAY_BYTES = 2_500_000_000
# Up to here, handing work to a second thread costs more than it saves.
SMALL_UPDATE = 64 * 256 * 256
# Starting a round costs more than a small update does, so fewer environments save them up.
STEPS_PER_ROUND = 8
# It takes this many environments to be worth a second thread.
FEWEST_OVERLAPPED_ENVS = 8
# With fewer, recent steps come from so few episodes that NAF can settle on a poor habit.
FEWEST_ENVS_FOR_NAF_RECENCY = 8


@dataclasses.dataclass(frozen=True)
class Task:
    """All that defaults may depend on."""

    observations: str = "vector"  # a key of OBSERVATIONS
    continuous: bool = False
    observation_numbers: int = 0
    observation_bytes: int = 0
    atari: bool = False
    fixed_num_envs: int | None = None
    has_mask: bool = False
    has_logged_steps: bool = False


def check_agent(name: str) -> str:
    if name not in AGENTS:
        hint = suggestion(str(name), AGENTS) or f" Choose from {', '.join(AGENTS)}."
        raise UsageError(f"Unknown agent {name!r}.{hint}")
    return name


def check_recipe(name: str) -> str:
    if name not in RECIPE_NAMES:
        raise UsageError(f"Unknown recipe {name!r}. Choose from {', '.join(RECIPE_NAMES)}.")
    return name


def resolve(
    agent: str | None, recipe: str | None, task: Task, given: Mapping[str, Any]
) -> tuple[str, Options]:
    """Returns the agent's name and its full options."""
    given = check_options(given)
    switches = _default_switches(task, given) if agent is None and recipe is None else {}
    if agent is None:
        agent = RECIPES[recipe][0] if recipe in RECIPES else "naf" if task.continuous else "dqn"
    published: Settings = {}
    if recipe is not None:
        published = (
            PAPERS[check_agent(agent)] if check_recipe(recipe) == "paper" else RECIPES[recipe][1]
        )
    chosen = AGENTS[check_agent(agent)] | switches | published | given

    defaults = dict(OBSERVATIONS[task.observations])
    if task.atari:
        defaults |= ATARI[task.observations]
    if task.continuous:
        defaults |= CONTINUOUS
    if not chosen.get("recurrent"):
        defaults |= (NAF if task.continuous else DISCRETE).get(task.observations, {})
        if not task.continuous and _suits_wide_gaps(task, chosen):
            defaults |= WIDE_GAPS.get(task.observations, {})
            if task.observation_numbers > MOST_NUMBERS_FOR_SHORT_WAVES:
                defaults |= LONG_WAVES.get(task.observations, {})
    if chosen.get("head") == "iqn":
        defaults |= IQN[task.observations]
    if chosen.get("dueling"):
        defaults |= DUELING.get(task.observations, {})
    if chosen.get("recurrent"):
        defaults |= RECURRENT[task.observations]
    options = Options(**defaults | chosen)
    return agent, dataclasses.replace(options, **_implied(options, task, chosen, given))


def _default_switches(task: Task, given: Settings) -> Settings:
    """None that a user's own layers or replay could not take."""
    has_own_parts = _has_own_layers(given) or given.get("replay") is not None
    return {} if task.continuous or has_own_parts else DEFAULT_SWITCHES.get(task.observations, {})


def _suits_wide_gaps(task: Task, chosen: Settings) -> bool:
    if "advantage_learning" in chosen:
        return chosen["advantage_learning"] > 0
    return not (
        chosen.get("head", "q") != "q"
        or chosen.get("munchausen")  # it widens the gaps already
        or chosen.get("noisy")  # its noise would shrink beside them
        or task.has_mask  # an illegal action, whose value is never trained, could seem the best
        or _has_own_layers(chosen)  # they should go on giving plain values
    )


def _has_own_layers(settings: Settings) -> bool:
    return settings.get("model") is not None or settings.get("head_model") is not None


def _implied(options: Options, task: Task, chosen: Settings, given: Settings) -> Settings:
    """Defaults that follow from other options."""
    num_envs = task.fixed_num_envs or options.num_envs
    implied: Settings = {
        "warmup_steps": min(options.warmup_steps, options.steps // 10),
        "replay_capacity": min(
            options.replay_capacity, DEFAULT_REPLAY_BYTES // max(task.observation_bytes, 1)
        ),
    }
    if options.epsilon_decay_steps is not None:
        share = options.epsilon_decay_share * options.steps
        is_short = options.epsilon_decay_steps > share and "epsilon_decay_share" not in given
        at_most_half = min(options.epsilon_decay_steps, options.steps // 2)
        implied["epsilon_decay_steps"] = at_most_half if is_short else None
    if options.noise_half_life is not None:
        # From one and a half halvings in a short run to four in a long one.
        fitted = max(min(options.noise_half_life, 2 * options.steps // 3), options.steps // 4, 1)
        # Only a line ends the run on the size that was asked for.
        implied["noise_half_life"] = None if "noise_end" in chosen else fitted
    if options.target_update_period > 1:
        implied["target_update_rate"] = 1.0
    if given.get("target_update_rate", 1) < 1:
        implied["target_update_period"] = 1
    if options.value_min is not None or options.value_max is not None:
        implied["reward_scale"] = 1.0
    if options.model is not None:
        # A model that was trained elsewhere expects the inputs that it saw there.
        implied["normalize_observations"] = False
    if options.model is not None or not options.normalize_observations:
        implied["fourier_scale"] = None  # a frequency means nothing in unknown units
    if options.head_model is not None:
        implied["fourier_scale"] = None  # it may expect features of a width in `hidden`
        implied["peak_reach"] = 1.0  # and it may have been trained for a plain tanh
    if not _suits_recency(options, task, num_envs):
        implied["recency"] = 1.0
    if not options.layer_norm:
        implied["activation"] = "relu"  # SiLU is nearly linear on small inputs
    implied = {name: value for name, value in implied.items() if name not in chosen}

    if options.model is not None and options.model_role is None:
        switches = (options.dueling, options.noisy, options.recurrent, options.preference)
        plain = options.head == "q" and not any(switches) and options.head_model is None
        implied["model_role"] = "q_network" if plain and not options.model_layer else "torso"
    if implied.get("model_role", options.model_role) == "q_network" and not options.reward_scale:
        implied["reward_scale"] = 1.0  # its outputs are already in the environment's units
    if options.threads == 0:
        is_small = options.batch_size * max(options.hidden) ** 2 <= SMALL_UPDATE
        implied["threads"] = 1 if is_small and task.observations != "pixels" else None
    if options.recurrent is True:
        implied["recurrent"] = "lstm"
    if "optimizer" in given and "optimizer_kwargs" not in given:
        implied["optimizer_kwargs"] = None
    if task.fixed_num_envs is not None:
        if given.get("num_envs", task.fixed_num_envs) != task.fixed_num_envs:
            raise UsageError(
                f"num_envs is {given['num_envs']}, but the environment object has "
                f"{task.fixed_num_envs}. Pass an id or a function that makes one instead."
            )
        implied["num_envs"] = task.fixed_num_envs
    return implied | _pace(options, task, chosen, num_envs)


def _suits_recency(options: Options, task: Task, num_envs: int) -> bool:
    return not (
        options.prioritized  # it draws in its own way
        or options.replay is not None  # and so does a user's
        or task.has_logged_steps  # a log's order is no age
        or (task.continuous and num_envs < FEWEST_ENVS_FOR_NAF_RECENCY)
    )


def _pace(options: Options, task: Task, chosen: Settings, num_envs: int) -> Settings:
    """How updates are grouped and when they are made, for speed."""
    if num_envs >= FEWEST_OVERLAPPED_ENVS:
        # Steps with no update due would only be slowed, and pixels leave no core idle.
        gains = options.train_every <= num_envs and task.observations != "pixels"
        return {"overlap": chosen.get("overlap", gains)}
    is_paced = "train_every" in chosen or "updates_per_train" in chosen
    if is_paced or task.observations not in ("vector", "categorical"):
        return {}
    updates = STEPS_PER_ROUND // options.train_every
    return {"train_every": STEPS_PER_ROUND, "updates_per_train": updates}
