"""Value-based deep reinforcement learning for TensorFlow 2 and Keras 3."""

import importlib
import os
import platform
import sys
from typing import Any

from tfvalue import quiet
from tfvalue.errors import TfvalueError

__version__ = "0.1.0"

# Left alone, TensorFlow keeps oneDNN's faster convolutions for processors with VNNI instructions.
# It reads this once, as it is imported.
if platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# Imported on first use, so that `tfvalue --help` does not wait for TensorFlow.
_HOMES = {
    "CompiledDriver": "drivers",
    "Explorer": "exploration",
    "PrioritizedReplay": "replay",
    "Trainer": "trainer",
    "UniformReplay": "replay",
    "ValueAgent": "agents",
    "ValueNetwork": "networks",
    "create_agent": "agents",
    "create_network": "agents",
    "load": "trainer",
    "make_environment": "environments",
    "plot": "plots",
    "plot_distribution": "plots",
    "record": "video",
    "run_study": "study",
}
_WITHOUT_TENSORFLOW = ("plots", "study", "video")
__all__ = ["TfvalueError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfvalue' has no attribute {name!r}")
    if _HOMES[name] not in _WITHOUT_TENSORFLOW:
        quiet.import_tensorflow()
    return getattr(importlib.import_module(f"tfvalue.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if "keras" in sys.modules:  # lets `keras.saving.load_model` read exported networks
    __getattr__("ValueNetwork")
