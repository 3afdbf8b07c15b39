"""Rebuilds a Keras 2 model in Keras 3, layer by layer, and checks that it computes the same."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import ops

from tfvalue.errors import TfvalueError, UsageError, first_line

REBUILD = "Rebuild the model with `import keras`, and call new.set_weights(old.get_weights())."


def _binary(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: operation(x, y)


# What Keras 2 wraps in a TFOpLambda layer, with TensorFlow's parameter names.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "__operators__.add": _binary(ops.add),
    "math.add": _binary(ops.add),
    "math.subtract": _binary(ops.subtract),
    "math.multiply": _binary(ops.multiply),
    "math.truediv": _binary(ops.divide),
    "math.divide": _binary(ops.divide),
    "math.reduce_mean": ops.mean,
    "math.reduce_sum": ops.sum,
    "math.reduce_max": ops.max,
    "math.tanh": ops.tanh,
    "nn.relu": ops.relu,
    "concat": ops.concatenate,
    "expand_dims": ops.expand_dims,
    "squeeze": ops.squeeze,
    "cast": lambda x, dtype: ops.cast(x, tf.as_dtype(dtype).name),
}


def convert(old: Any) -> keras.Model:
    """The copy has the weights, regularisers and frozen layers of the original."""
    try:
        new = _model(old)
        if old.built:
            _check_same(old, new)
    except TfvalueError:
        raise
    except Exception as error:  # Keras refuses a config in many ways
        raise _cannot_convert(first_line(error).removesuffix(".")) from error
    return new


def _model(old: Any) -> keras.Model:
    if isinstance(old, tf_keras.Sequential) and not old.built:
        if any(layer.built for layer in old.layers):
            raise _cannot_convert("it has weights but no input shape")
        return keras.Sequential([_layer(layer) for layer in old.layers], name=_name(old.name))
    if not getattr(old, "_is_graph_network", False):
        raise _cannot_convert(f"{type(old).__name__} is neither Sequential nor functional")

    tensors = {
        id(tensor): keras.Input(tuple(tensor.shape[1:]), dtype=tensor.dtype.name, name=_name(name))
        for tensor, name in zip(old.inputs, old.input_names, strict=True)
    }

    def counterparts(nest: Any) -> Any:
        return tf.nest.map_structure(lambda item: tensors.get(id(item), item), nest)

    layer_for = functools.cache(_layer)  # a shared layer stays shared
    for depth in sorted(old._nodes_by_depth, reverse=True):
        for node in old._nodes_by_depth[depth]:
            if node.is_input:
                continue
            keywords = {key: value for key, value in node.call_kwargs.items() if key != "name"}
            layer = layer_for(node.layer)
            outputs = layer(*counterparts(node.call_args), **counterparts(keywords))
            pairs = zip(tf.nest.flatten(node.outputs), tf.nest.flatten(outputs), strict=True)
            tensors |= {id(tensor): counterpart for tensor, counterpart in pairs}
            if node.layer.weights and not isinstance(layer, keras.Model):
                layer.set_weights(node.layer.get_weights())
                if isinstance(layer, keras.layers.Normalization):
                    layer.finalize_state()
    inputs, outputs = counterparts((old._nested_inputs, old._nested_outputs))
    return keras.Model(inputs, outputs, name=_name(old.name))


def _layer(old: Any) -> Any:
    kind = type(old).__name__
    if isinstance(old, tf_keras.Model):
        return _model(old)
    if kind == "TFOpLambda" and old.symbol in OPERATIONS:
        return OPERATIONS[old.symbol]
    if type(old) is tf_keras.layers.Lambda:
        shape = old.get_output_shape_at(0)[1:] if old.built else None
        return keras.layers.Lambda(
            old.function, shape, arguments=old.arguments, name=_name(old.name)
        )
    if type(old) is not getattr(tf_keras.layers, kind, None) or not hasattr(keras.layers, kind):
        raise _cannot_convert(f"Keras 3 has no counterpart of its layer {old.name!r}")
    config = _updated({"class_name": kind, "config": old.get_config()})["config"]
    return getattr(keras.layers, kind).from_config(config)


def _updated(serialized: Any) -> Any:
    """A serialised layer without the arguments that Keras 3 dropped. Anything else is unchanged."""
    if not (
        isinstance(serialized, dict) and hasattr(keras.layers, serialized.get("class_name", ""))
    ):
        return serialized
    kind, config = serialized["class_name"], dict(serialized["config"])
    config["name"] = _name(config["name"])
    if isinstance(config.get("dtype"), dict):
        config["dtype"] = config["dtype"]["config"]["name"]
    if kind == "LeakyReLU":
        config["negative_slope"] = float(config["alpha"])
    if kind == "BatchNormalization" and not isinstance(config["axis"], int):
        (config["axis"],) = config["axis"]
    classes = getattr(keras.layers, kind).__mro__
    accepted = {name for each in classes for name in inspect.signature(each.__init__).parameters}
    kept = {name: _updated(value) for name, value in config.items() if name in accepted}
    return {"module": "keras.layers", "class_name": kind, "config": kept}


def _check_same(old: Any, new: keras.Model) -> None:
    random = np.random.default_rng(0)

    def example(tensor: Any) -> tf.Tensor:
        shape = [3, *(size or 64 for size in tensor.shape[1:])]
        return tf.cast(random.uniform(0, 2, shape), tensor.dtype)  # as a label, 0 or 1

    inputs = tf.nest.map_structure(example, old._nested_inputs)
    outputs = (tf.nest.flatten(model(inputs, training=False)) for model in (old, new))
    for expected, actual in zip(*outputs, strict=True):
        if not np.allclose(actual, expected, atol=1e-3 * np.abs(expected).max()):
            raise _cannot_convert("its layers compute something else there")


def _name(name: str) -> str:
    return name.replace("/", "_")


def _cannot_convert(reason: str) -> UsageError:
    return UsageError(f"This Keras 2 model cannot be converted to Keras 3: {reason}. {REBUILD}")
