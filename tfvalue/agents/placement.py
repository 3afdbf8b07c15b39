"""Where a network runs, and whether XLA compiles it."""

from typing import Any

import tensorflow as tf

from tfvalue import spaces
from tfvalue.compiling import HOST, can_compile, compiled, start_xla
from tfvalue.errors import UsageError
from tfvalue.networks import ValueNetwork
from tfvalue.options import Options


def set_threads(threads: int | None) -> None:
    if threads is None:
        return
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    except RuntimeError:
        raise UsageError(
            "threads cannot change once TensorFlow has run. Set it on the first agent, or drop it."
        ) from None


def choose_device(observation_spec: Any, options: Options) -> str:
    """A small network is faster on the CPU, where its replay and environments are."""
    names = [device.name for device in tf.config.list_logical_devices()]
    if options.device is None:
        gpus = [name for name in names if "GPU" in name]
        return gpus[0] if gpus and _reads_pixels(observation_spec) else HOST
    wanted = options.device.upper().removeprefix("/").removeprefix("DEVICE:")
    name = f"/device:{wanted if ':' in wanted else wanted + ':0'}"
    if name not in names:
        known = ", ".join(name.removeprefix("/device:") for name in names)
        raise UsageError(f"There is no device {options.device!r}. TensorFlow sees {known}.")
    return name


def allows_xla(network: ValueNetwork) -> bool:
    options = network.options
    start_xla()
    if options.jit_compile is False:
        return False
    if options.model is None and options.head_model is None:
        return True

    def gradients(observation: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = network(observation, training=True)
        return outputs, tape.gradient(outputs, [each.value for each in network.trainable_weights])

    example = tf.nest.map_structure(
        lambda spec: tf.zeros([2, *spec.shape], spec.dtype), network.observation_spec
    )
    compiles = can_compile(compiled(gradients), example)
    if options.jit_compile and not compiles:
        raise UsageError("XLA cannot compile this model. Drop jit_compile to use the plain graph.")
    return compiles


def trains_faster_without_xla(network: ValueNetwork, device: str) -> bool:
    """Only the plain graph has oneDNN, whose gradients of large convolutions are faster."""
    is_open = network.options.jit_compile is None
    return is_open and "CPU" in device and _reads_pixels(network.observation_spec)


def has_convolutions(network: ValueNetwork) -> bool:
    return any(weight.ndim > 2 for weight in network.trainable_weights)


def _reads_pixels(observation_spec: Any) -> bool:
    return any(spaces.kind_of(spec) == "pixels" for spec in tf.nest.flatten(observation_spec))
