"""How this package makes its tf.functions, and where those that are not the network's run."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

HOST = "/device:CPU:0"


def compiled(function: Callable[..., Any], xla: bool = True) -> Any:
    # TensorFlow counts traces by code object, and so would warn of retracing at every fifth agent.
    # A partial has none.
    return tf.function(functools.partial(function), jit_compile=xla, autograph=False)
