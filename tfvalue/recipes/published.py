"""The settings of the papers and of other published programs."""

from tfvalue.recipes.named import Settings

# Published programs have none of the conveniences that our defaults add.
_PLAIN: Settings = {
    "gamma": 0.99,
    "num_envs": 1,
    "n_step": 1,
    "updates_per_train": 1,  # or one environment would save up its updates
    "overlap": False,
    "layer_norm": False,
    "epsilon_decay_steps": None,
    "epsilon_decay_share": 0.15,
    "normalize_observations": False,
    "reward_scale": 1.0,
    "learning_rate_decay": 1.0,
    "clip_global_norm": None,
    "target_update_rate": 1.0,
    "shared_taus": False,
    "peak_reach": 1.0,
    "noise_end": 0.2,
    "advantage_learning": 0.0,
    "recency": 1.0,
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
RECIPE_NAMES = ("paper", *RECIPES)
