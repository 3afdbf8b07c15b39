"""How this package makes its tf.functions."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def compiled(function: Callable[..., Any], xla: bool = True) -> Any:
    # TensorFlow counts traces by code object, and so would warn of retracing at every fifth agent.
    # A partial has none.
    return tf.function(functools.partial(function), jit_compile=xla, autograph=False)
