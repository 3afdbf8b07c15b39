"""Whatever was passed as a model, as a Keras 3 model."""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from tfvalue.errors import TfvalueError, UsageError, first_line, suggestion
from tfvalue.keras_import import files, keras2

type Sizes = Callable[[], tuple[Any, int]]  # gives the input's shape and the number of outputs


def as_model(source: Any, sizes: Sizes, trusted: bool) -> keras.Model:
    if callable(source) and not isinstance(source, keras.Layer | tf_keras.layers.Layer):
        source = _call_builder(source, sizes)
    if isinstance(source, str | os.PathLike):
        source = files.load_model(source, trusted)
    if isinstance(source, tf_keras.layers.Layer):
        return keras2.convert(source)
    if not isinstance(source, keras.Layer):
        raise UsageError(
            "A model must be a Keras model, a function that returns one, or the path of a .keras "
            f"or .h5 file; got {type(source).__name__}."
        )
    return source if isinstance(source, keras.Model) else keras.Sequential([source])


def cut(model: keras.Model, name: str) -> keras.Model:
    """The part of the model up to a layer. It shares the model's weights."""
    if not getattr(model, "inputs", None):
        raise UsageError(
            "model_layer needs a Sequential or functional model. Have a subclass return features."
        )
    graph = _graph(model)
    names = [layer.name for layer in graph.layers]
    if name not in names:
        hint = suggestion(name, names) or f" Its last are {', '.join(names[-12:])}."
        raise UsageError(f"The model has no layer named {name!r}.{hint}")
    # `layer.output` is that of its first call, which may belong to another model.
    calls = (
        node for depth in sorted(graph._nodes_by_depth) for node in graph._nodes_by_depth[depth]
    )
    outputs = next(node.outputs for node in calls if node.operation.name == name)
    needed = _sources(outputs)
    inputs = graph.input
    if isinstance(inputs, dict):
        inputs = {key: part for key, part in inputs.items() if needed & _sources(part)}
    elif isinstance(inputs, list | tuple):
        inputs = [part for part in inputs if needed & _sources(part)]
    return keras.Model(inputs, outputs[0], name=model.name)


def without_optimizer(model: keras.Model) -> keras.Model:
    """The same layers, without what `compile` added and every saved copy would carry along."""
    if not (model.compiled and getattr(model, "inputs", None)):
        return model
    return keras.Model(_graph(model).input, _graph(model).output, name=model.name)


def _graph(model: keras.Model) -> keras.Model:
    return model._functional if isinstance(model, keras.Sequential) else model


def _sources(tensors: Any) -> set[int]:
    """The ids of these symbolic tensors and of all that they are computed from."""
    found: set[int] = set()
    waiting = tf.nest.flatten(tensors)
    while waiting:
        tensor = waiting.pop()
        if id(tensor) not in found:
            found.add(id(tensor))
            operation, call, _ = tensor._keras_history
            waiting += operation._inbound_nodes[call].input_tensors
    return found


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    from annotationlib import Format

    # Its annotations may name what is imported only for a type checker.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _call_builder(builder: Callable[..., Any], sizes: Sizes) -> Any:
    """Fills the parameters that have no default: by their names, or else by their order."""
    required = [
        parameter
        for parameter in _signature(builder).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if len(required) > 2:
        raise UsageError(
            "A function that builds a model may take (input_shape, num_actions), but this one "
            f"needs {', '.join(each.name for each in required)}. Give the others defaults."
        )
    shape, outputs = sizes() if required else ((), 0)
    arguments, keywords = [], {}
    for position, parameter in enumerate(required):
        name = parameter.name.lower()
        is_input = re.search("input|obs|state|feature", name)
        if re.search("act|out", name) or (position == 1 and not is_input):
            value: Any = outputs
        elif re.search("(size|dim)$|^(n|nb|num)_", name) and all(type(n) is int for n in shape):
            value = math.prod(shape)
        else:
            value = shape
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[parameter.name] = value
        else:
            arguments.append(value)
    try:
        return builder(*arguments, **keywords)
    except TfvalueError:
        raise
    except Exception as error:  # the function is the user's code
        raise UsageError(
            f"The function that builds the model fails on {(*arguments, *keywords.values())}: "
            f"{first_line(error)}"
        ) from error
