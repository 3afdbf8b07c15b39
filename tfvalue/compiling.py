"""How this package makes its tf.functions, and where those that are not the network's run."""

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfvalue import quiet

HOST = "/device:CPU:0"
# Waking a thread takes longer than a small update does. XLA would wake one whenever nine
# operations can run at once, and for every read of the replay, which it prices by its whole size.
XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512"
    " --xla_cpu_enable_concurrency_optimized_scheduler=false"
    " --xla_disable_hlo_passes=cpu-parallel-task-assigner"
)
if tf.__version__.startswith("2.20."):
    # Its default runtime does not vectorise a loop that writes in place, as every optimizer's does.
    # The older runtime does, but its oneDNN passes abort the process on wide layers.
    XLA_FLAGS += (
        " --xla_cpu_use_thunk_runtime=false"
        " --xla_disable_hlo_passes=onednn-contraction-rewriter,onednn-ops-rewriter"
    )

_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_STATELESS_DRAW = re.compile("Stateless(?!If|While|Case)")
_has_islands = contextvars.ContextVar("has_islands", default=False)


def compiled(function: Callable[..., Any], xla: bool = True) -> Any:
    # TensorFlow counts traces by code object, and so would warn of retracing at every fifth agent.
    # A partial has none.
    return tf.function(functools.partial(function), jit_compile=xla, autograph=False)


def can_compile(function: Any, *arguments: Any) -> bool:
    """Asks XLA about a `compiled` function, without running it."""
    try:
        with quiet.muted_stderr():
            function.experimental_get_compiler_ir(*arguments)(stage="hlo")
    except (tf.errors.OpError, ValueError):
        return False
    return True


def has_checks_or_seeds(function: Callable[..., Any], *arguments: Any) -> bool:
    """XLA skips checks, and draws other numbers from a seed. A generator's may be any numbers."""
    graph = compiled(function, xla=False).get_concrete_function(*arguments).graph.as_graph_def()
    bodies = [graph.node, *(inner.node_def for inner in graph.library.function)]
    nodes = [node for body in bodies for node in body]
    if any(node.op in _CHECKS or "seed2" in node.attr for node in nodes):
        return True
    draws = sum(bool(_STATELESS_DRAW.match(node.op)) for node in nodes)
    from_generators = sum(node.op == "RngReadAndSkip" for node in nodes)
    return draws > from_generators


@functools.cache
def start_xla() -> None:
    """XLA reads its flags at its first compilation, which TensorFlow 2.20 also announces.

    This starts TensorFlow's runtime, after which its thread counts are fixed.
    """
    own = os.environ.get("XLA_FLAGS", "")
    # The user's flags come last, and win. A file's name can take nothing beside it.
    os.environ["XLA_FLAGS"] = f"{XLA_FLAGS} {own}" if own.strip()[:2] in ("", "--") else own
    try:
        with quiet.muted_stderr():
            compiled(tf.negative)(tf.constant(0.0))
    finally:  # or JAX and child processes would get them too
        os.environ["XLA_FLAGS"] = own
        if not own:
            del os.environ["XLA_FLAGS"]


@contextlib.contextmanager
def xla_islands(enabled: bool) -> Iterator[None]:
    """For tracing a plain graph: its `island` calls are compiled by XLA."""
    token = _has_islands.set(enabled)
    try:
        yield
    finally:
        _has_islands.reset(token)


def island(function: Callable[..., Any], *tensors: Any) -> Any:
    """Calls a function that reads no variables, and that XLA does in one pass over big arrays."""
    return (compiled(function) if _has_islands.get() else function)(*tensors)
