"""The switches that each agent's name stands for."""

from typing import Any

type Settings = dict[str, Any]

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
