"""Named agents, defaults for each kind of space, and published settings: all plain data.

An agent's options are layered in this order, later ones winning: the declared defaults, the kind
of observation, the kind of action, what its switches call for, its name, a recipe, and the user's.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfvalue.errors import UsageError, suggestion
from tfvalue.options import Options
from tfvalue.values import check_options

Settings = dict[str, Any]

AGENTS: dict[str, Settings] = {
    "dqn": {},
    "double-dqn": {"double": True},
    "dueling-dqn": {"double": True, "dueling": True},
    "pg-dqn": {"double": True, "preference": True},
    "iqn": {"head": "iqn"},
    "recurrent-iqn": {"head": "iqn", "recurrent": "lstm"},
    "naf": {"head": "naf"},
    "c51": {"head": "c51"},
    "qr-dqn": {"head": "qr"},
    "rainbow": {"head": "c51", "double": True, "dueling": True, "prioritized": True, "noisy": True},
    "m-iqn": {"head": "iqn", "munchausen": True},
    "r2d2": {"double": True, "dueling": True, "prioritized": True, "recurrent": "lstm"},
    "btr": {
        **{"head": "iqn", "munchausen": True, "dueling": True, "noisy": True},
        **{"prioritized": True, "priority_exponent": 0.2},
        **{"torso": "impala", "torso_width": 2, "spectral_norm": True},
    },
}
# With no agent named, actions from a Box get naf and the others dqn, with these switches.
DEFAULT_SWITCHES: dict[str, Settings] = {"pixels": {"dueling": True, "prioritized": True}}

_ATARI: Settings = {
    "eval_episodes": 3,
    "log_every": 2_000,
    "warmup_steps": 5_000,
    "epsilon_end": 0.01,
}
OBSERVATIONS: dict[str, Settings] = {
    "vector": {"gamma": 0.995, "n_step": 10},
    "categorical": {"n_step": 1, "epsilon_end": 0.1, "batch_size": 128, "train_every": 2},
    "board": {"hidden": (128,), "train_every": 4, "n_step": 3, "steps": 200_000},
    "ram": _ATARI
    | {
        "steps": 150_000,
        "hidden": (256, 256),
        "num_envs": 16,
        "batch_size": 128,
        "train_every": 8,
        "learning_rate": 5e-4,
    },
    "pixels": _ATARI
    | {
        "steps": 300_000,
        "replay_capacity": 300_000,
        "hidden": (512,),
        "batch_size": 32,
        "target_update_period": 200,
        "target_update_rate": 1.0,
        "optimizer_kwargs": {"epsilon": 1e-5},
        "train_every": 4,
        "learning_rate": 2.5e-4,
    },
}
ATARI: dict[str, Settings] = {
    "ram": {"reward_clip": 1.0, "reward_scale": 1.0},
    "pixels": {"reward_clip": 1.0, "reward_scale": 1.0, "frame_stack": 4},
}
CONTINUOUS: Settings = {
    "steps": 10_000,
    "explorer": "ou",
    "gamma": 0.99,
    "n_step": 3,
    "batch_size": 128,
    "log_every": 500,
    "warmup_steps": 500,
}
# IQN runs its head once for every tau, and a core once for every step of a window. Each gets
# smaller or rarer updates, so that a run takes about as long.
_SMALL_IQN: Settings = {"hidden": (128, 64), "train_every": 2}
IQN: dict[str, Settings] = {
    "vector": _SMALL_IQN,
    "categorical": _SMALL_IQN,
    "board": {"num_action_taus": 8},
    "ram": {"hidden": (256, 128), "num_action_taus": 8},
    "pixels": {"num_action_taus": 8},
}
# Long returns help a single stream to tell actions apart. Dueling does that itself.
DUELING: dict[str, Settings] = {"vector": {"n_step": 5, "hidden": (128, 64)}}
_SMALL_CORE: Settings = {
    "gamma": 0.99,
    "n_step": 5,
    "hidden": (64, 64),
    "batch_size": 16,
    "train_every": 2,
}
RECURRENT: dict[str, Settings] = {
    "vector": _SMALL_CORE,
    "categorical": _SMALL_CORE,
    "board": {"batch_size": 16, "train_every": 8},
    "ram": {"batch_size": 16, "train_every": 16},
    "pixels": {"batch_size": 8, "train_every": 16, "recurrent_size": 256},
}

# Published programs have none of the conveniences that our defaults add.
_PLAIN: Settings = {
    "gamma": 0.99,
    "num_envs": 1,
    "n_step": 1,
    "layer_norm": False,
    "normalize_observations": False,
    "reward_scale": 1.0,
    "learning_rate_decay": 1.0,
    "clip_global_norm": None,
    "target_update_rate": 1.0,
    "shared_taus": False,
}
_NATURE: Settings = _PLAIN | {
    "hidden": (512,),
    "batch_size": 32,
    "train_every": 4,
    "replay_capacity": 1_000_000,
    "warmup_steps": 50_000,
    "target_update_period": 2_500,
    "epsilon_end": 0.01,
    "epsilon_decay_steps": 1_000_000,
    "optimizer_kwargs": {"epsilon": 0.01 / 32},
}
_METARL: Settings = _PLAIN | {
    "learning_rate": 1e-3,
    "batch_size": 64,
    "warmup_steps": 10_000,
    "train_every": 500,
    "updates_per_train": 50,
    "target_update_period": 250,
}
_PREFERENCE: Settings = _NATURE | {
    "loss": "huber",
    "optimizer": "rmsprop",
    "optimizer_kwargs": {"rho": 0.95, "epsilon": 1e-4},
    "learning_rate": 2.5e-4,
    "clip_value": 1.0,
    "epsilon_hold_steps": 50_000,
    "epsilon_end": 0.05,
    "preference_joint": False,
    "preference_every": 2,
    "preference_learning_rate": 1e-4,
    "temperature_learning_rate": 1e-4,
    "entropy_ratio": 0.98,
}
_QUANTILES: Settings = _NATURE | {"loss": "huber", "learning_rate": 5e-5}
_IQN: Settings = _QUANTILES | {"num_taus": 64, "num_target_taus": 64, "num_action_taus": 32}
_C51: Settings = _NATURE | {"learning_rate": 2.5e-4, "value_min": -10.0, "value_max": 10.0}
_NO_EPSILON: Settings = {"epsilon_start": 0.0, "epsilon_end": 0.0}
PAPERS: dict[str, Settings] = {
    "dqn": _METARL,
    "double-dqn": _METARL,
    "dueling-dqn": _PREFERENCE,
    "pg-dqn": _PREFERENCE,
    "iqn": _IQN,
    "recurrent-iqn": _IQN | {"recurrent_size": 512},
    "naf": _PLAIN | {"learning_rate": 1e-3, "clip_global_norm": 1.0, "target_update_rate": 1e-3},
    "c51": _C51,
    "qr-dqn": _QUANTILES | {"num_quantiles": 200},
    "rainbow": _C51
    | _NO_EPSILON
    | {
        "n_step": 3,
        "learning_rate": 6.25e-5,
        "optimizer_kwargs": {"epsilon": 1.5e-4},
        "warmup_steps": 20_000,
        "target_update_period": 2_000,
        "priority_exponent": 0.5,
    },
    "m-iqn": _IQN | {"n_step": 3},
    "r2d2": _NATURE
    | {
        "gamma": 0.997,
        "n_step": 5,
        "batch_size": 64,
        "burn_in": 40,
        "sequence_length": 80,
        "recurrent_size": 512,
        "value_rescaling": True,
        "reward_clip": None,
        "learning_rate": 1e-4,
        "optimizer_kwargs": {"epsilon": 1e-3},
        "priority_exponent": 0.9,
        "importance_start": 0.6,
        "importance_end": 0.6,
    },
    "btr": _QUANTILES
    | {
        "num_envs": 64,
        "train_every": 64,
        "batch_size": 256,
        "n_step": 3,
        "num_taus": 8,
        "num_target_taus": 8,
        "num_action_taus": 8,
        "learning_rate": 1e-4,
        "gamma": 0.997,
        "target_update_period": 500,
        "clip_global_norm": 10.0,
    },
}
RECIPES: dict[str, tuple[str, Settings]] = {  # name: (its agent, its settings)
    "metarl": ("dqn", _METARL),
    "risk-sensitive": (
        "iqn",
        _PLAIN
        | {
            "risk": "cvar:0.5",
            "num_taus": 16,
            "num_target_taus": 8,
            "num_action_taus": 32,
            "loss": "huber",
            "gamma": 0.98,
            "learning_rate": 5e-4,
            "replay_capacity": 50_000,
            "batch_size": 32,
            "warmup_steps": 2_000,
            "reward_scale": 0.01,
            "reward_clip": None,
            "epsilon_start": 0.08,
            "epsilon_end": 0.01,
            "max_episode_steps": 600,
            "train_every": 600,
            "updates_per_train": 10,
            "target_update_period": 10,
            "target_update_rate": 0.85,
        },
    ),
}
DEFAULT_REPLAY_BYTES = 2_500_000_000
SMALL_UPDATE = (
    64 * 256 * 256
)  # up to here, handing work to a second thread costs more than it saves


@dataclasses.dataclass(frozen=True)
class Task:
    """All that defaults may depend on."""

    observations: str = "vector"  # a key of OBSERVATIONS
    continuous: bool = False
    observation_bytes: int = 0
    atari: bool = False
    fixed_num_envs: int | None = None


def check_agent(name: str) -> str:
    if name not in AGENTS:
        hint = suggestion(str(name), AGENTS) or f" Choose from {', '.join(AGENTS)}."
        raise UsageError(f"Unknown agent {name!r}.{hint}")
    return name


def check_recipe(name: str) -> str:
    names = ["paper", *RECIPES]
    if name not in names:
        raise UsageError(f"Unknown recipe {name!r}. Choose from {', '.join(names)}.")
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
    has_own_parts = any(given.get(name) is not None for name in ("model", "head_model", "replay"))
    return {} if task.continuous or has_own_parts else DEFAULT_SWITCHES.get(task.observations, {})


def _implied(options: Options, task: Task, chosen: Settings, given: Settings) -> Settings:
    """Defaults that follow from other options."""
    implied: Settings = {
        "warmup_steps": min(options.warmup_steps, options.steps // 10),
        "replay_capacity": min(
            options.replay_capacity, DEFAULT_REPLAY_BYTES // max(task.observation_bytes, 1)
        ),
    }
    if "target_update_period" in given and options.target_update_period > 1:
        implied["target_update_rate"] = 1.0
    elif given.get("target_update_rate", 1) < 1:
        implied["target_update_period"] = 1
    if options.value_min is not None or options.value_max is not None:
        implied["reward_scale"] = 1.0
    if options.model is not None:
        # A model that was trained elsewhere expects the inputs that it saw there.
        implied["normalize_observations"] = False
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
    return implied
