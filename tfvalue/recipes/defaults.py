"""Defaults that learn well, by the kind of observation, action and head."""

from tfvalue.recipes.named import Settings

# With no agent named, actions from a Box get naf and the others dqn, with these switches.
DEFAULT_SWITCHES: dict[str, Settings] = {"pixels": {"dueling": True, "prioritized": True}}

_ATARI: Settings = {
    "eval_episodes": 3,
    "log_every": 2_000,
    "warmup_steps": 5_000,
    "epsilon_end": 0.01,
}
OBSERVATIONS: dict[str, Settings] = {
    "vector": {},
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
        "target_update_rate": 0.04,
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
# For feed-forward agents. Fourier features made NAF explore too little.
DISCRETE: dict[str, Settings] = {
    "vector": {
        "activation": "silu",
        "fourier_scale": 1.0,
        "target_update_rate": 0.04,
        "recency": 30.0,
        # A short run that stops exploring sooner can settle on a poor policy.
        "epsilon_decay_steps": 12_000,
    },
    "pixels": {"n_step": 10, "epsilon_decay_share": 1 / 15},
}
# For the plain Q head. Only with wide gaps between actions do such short returns see so far.
WIDE_GAPS: dict[str, Settings] = {
    "vector": {"advantage_learning": 0.9, "n_step": 2, "gamma": 0.995, "fourier_scale": 1.5},
}
# Its short waves tell close states apart, but carry little over to new ones. A run can visit all
# parts of a space of few numbers, and little of a larger one.
MOST_NUMBERS_FOR_SHORT_WAVES = 6
LONG_WAVES: dict[str, Settings] = {"vector": {"fourier_scale": 0.4}}
CONTINUOUS: Settings = {
    "steps": 10_000,
    "explorer": "ou",
    # Loud noise finds a distant goal, but nothing balances or holds still until it is quiet.
    "noise_end": 0.02,
    "noise_half_life": 3_200,
    "peak_reach": 4.0,
    "n_step": 3,
    "batch_size": 128,
    "log_every": 500,
    "warmup_steps": 500,
}
# For feed-forward NAF. Returns include the noise, so the recent, quieter steps are the truer.
NAF: dict[str, Settings] = {
    "vector": {
        "activation": "silu",
        "learning_rate": 1.5e-3,
        "target_update_rate": 0.02,
        "recency": 10.0,
    },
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
DUELING: dict[str, Settings] = {"vector": {"hidden": (128, 64)}}  # two streams for the cost of one
_SMALL_CORE: Settings = {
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
