"""A user's Keras model as the encoder. Observations reach it raw, in the layout it declares."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfvalue import spaces
from tfvalue.compiling import island
from tfvalue.errors import UsageError, first_line
from tfvalue.networks.scaling import Standardize
from tfvalue.options import Options

type Shape = tuple[int | None, ...]


class Feed(keras.layers.Layer):
    """Brings the array at `index` of an observation to one input of the model."""

    def __init__(
        self, index: int, spec: tf.TensorSpec, wanted: Shape, dtype: str | None, options: Options
    ) -> None:
        super().__init__()
        self.index = index
        self.moves_channels, self.layout = _arrangement(spec, wanted)
        is_label = spaces.is_categorical(spec)
        self.wanted_type = tf.as_dtype(dtype or (spec.dtype if is_label else tf.float32))
        self.can_scale = self.wanted_type.is_floating and not is_label
        self.standardize = self.batch_norm = None
        if self.can_scale and options.normalize_observations:
            self.standardize = Standardize()
        if self.can_scale and options.batch_norm:
            self.batch_norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        is_picture = spaces.kind_of(spec) in ("board", "pixels")
        self.statistics_size = self.layout[-1] if is_picture else math.prod(self.layout)
        self.built = True

    def adapt(self, array: tf.Tensor) -> None:
        if self.standardize is not None:
            self.standardize.adapt(self._rows(self._ordered(array)))

    def prepare(self, array: tf.Tensor, training: bool) -> tf.Tensor:
        array = self._ordered(array)
        if self.standardize is not None:
            array = self.standardize(self._rows(array))
        if self.batch_norm is not None:
            array = self.batch_norm(self._rows(array), training=training)
        return tf.cast(tf.reshape(array, [-1, *self.layout]), self.wanted_type)

    def _ordered(self, array: tf.Tensor) -> tf.Tensor:
        return island(_channels_last, array) if self.moves_channels else array

    def _rows(self, array: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(array, [-1, self.statistics_size]), tf.float32)


class OwnEncoder(keras.layers.Layer):
    def __init__(self, observation_spec: Any, options: Options, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model: Any = options.model
        specs = tf.nest.flatten(observation_spec)
        structure, inputs = _inputs(self.model, observation_spec)
        self.feeds = [Feed(at, specs[at], shape, dtype, options) for at, shape, dtype in inputs]
        self._pack = lambda arrays: tf.nest.pack_sequence_as(structure, arrays)
        for switch in ("normalize_observations", "batch_norm"):
            if getattr(options, switch) and not any(feed.can_scale for feed in self.feeds):
                raise UsageError(
                    f"{switch} cannot scale the labels or integers that the model takes. "
                    "Turn it off."
                )
        self.width = self._try_out([_extremes(spec) for spec in specs])
        self.built = True

    def adapt(self, observation: Any) -> None:
        for feed in self.feeds:
            feed.adapt(tf.nest.flatten(observation)[feed.index])

    def encode(self, observation: Any, training: bool) -> tf.Tensor:
        (output,) = self._outputs(tf.nest.flatten(observation), training)
        return tf.reshape(tf.cast(output, tf.float32), [-1, self.width])

    def _outputs(self, arrays: list[tf.Tensor], training: bool) -> list[tf.Tensor]:
        inputs = self._pack([feed.prepare(arrays[feed.index], training) for feed in self.feeds])
        return tf.nest.flatten(self.model(inputs, training=training))

    def _try_out(self, arrays: list[tf.Tensor]) -> int:
        """Builds the model if need be, and returns the size of its output."""
        if any(getattr(layer, "stateful", False) for layer in self.model._flatten_layers()):
            raise UsageError(
                "A stateful layer would mix up episodes. Remove it, and set recurrent=true."
            )
        try:
            outputs = self._outputs(arrays, training=False)
        except Exception as error:  # the model is the user's code
            shapes = ", ".join(str(tuple(feed.layout)) for feed in self.feeds)
            raise UsageError(
                f"The model fails on observations of shape {shapes}: {first_line(error)} "
                "Check it against the observation space."
            ) from error
        if len(outputs) != 1 or outputs[0].shape[:1] != arrays[0].shape[:1]:
            raise UsageError(
                "The model must have one output, with a row for each observation; for 2 it gave "
                f"{', '.join(str(each.shape) for each in outputs)}. Pick one with model_layer=NAME."
            )
        return math.prod(outputs[0].shape[1:])


def _channels_last(pictures: tf.Tensor) -> tf.Tensor:
    return tf.transpose(pictures, [0, 2, 3, 1])


def restore_model(serialized: dict[str, Any] | None) -> keras.Model | None:
    """Builds the model at once. Keras would wait for the network that holds it, which calls it."""
    if serialized is None:
        return None
    model = keras.saving.deserialize_keras_object(serialized)
    for layer in reversed(model._flatten_layers()):
        if isinstance(layer, keras.Sequential) and not layer.built:
            layer._maybe_rebuild()
    if not model.built:
        model.build_from_config(serialized.get("build_config"))
    return model


def leaf_names(nest: Any) -> list[str]:
    """The keys and positions that lead to each array, joined by "_", in the order of `tf.nest`."""
    return ["_".join(map(str, path)) for path, _ in keras.tree.flatten_with_path(nest)]


def usual_shape(spec: tf.TensorSpec) -> tuple[int, ...]:
    """The layout for a model that declares none: a number in an axis, pixels channels-last."""
    shape = tuple(spec.shape)
    if spaces.kind_of(spec) == "pixels" and spaces.channel_axes(shape) in ((), (0,)):
        return (*shape[-2:], math.prod(shape[:-2]))
    return shape or (1,)


def _arrangement(spec: tf.TensorSpec, wanted: Shape) -> tuple[bool, tuple[int, ...]]:
    """Whether channels move to the end, and the shape after adding or dropping axes of 1."""
    shape = tuple(spec.shape)
    orders = {False: shape}
    if len(shape) == 3 and spaces.channel_axes(shape) == (0,):
        orders[True] = (*shape[1:], shape[0])
    for moves_channels, order in orders.items():
        bare = tuple(size for size in order if size != 1)
        for base in (order, bare):
            for layout in (base, (1, *base), (*base, 1), (1, *base, 1)):
                if tf.TensorShape(wanted).is_compatible_with(layout):
                    return moves_channels, layout
    raise UsageError(
        f"The model takes inputs of shape {wanted}, but observations have shape {shape}. "
        "Change its Input, or frame_stack."
    )


def _inputs(model: Any, observation_spec: Any) -> tuple[Any, list[tuple[int, Shape, str | None]]]:
    """The structure that the model is called with; each input's array, shape and type."""
    specs = tf.nest.flatten(observation_spec)
    declared = getattr(model, "inputs", None)
    if not declared:
        built_for = (model.get_build_config() or {}).get("input_shape")
        if built_for and not tf.nest.is_nested(observation_spec):
            return 0, [(0, tuple(built_for[1:]), None)]
        return observation_spec, [(at, usual_shape(spec), None) for at, spec in enumerate(specs)]

    structure = declared[0] if len(declared) == 1 else declared
    if not isinstance(model, keras.Sequential):
        structure = model.input
    tensors = tf.nest.flatten(structure)
    names = leaf_names(structure) if isinstance(structure, dict) else [t.name for t in tensors]
    keys = leaf_names(observation_spec)
    if isinstance(observation_spec, dict) and set(names) <= set(keys):
        indices = [keys.index(name) for name in names]
    elif len(tensors) == len(specs) and (len(specs) == 1 or isinstance(observation_spec, tuple)):
        indices = list(range(len(specs)))
    else:
        takes = {name: tensor.shape[1:] for name, tensor in zip(names, tensors, strict=True)}
        has = {key or "observation": tuple(s.shape) for key, s in zip(keys, specs, strict=True)}
        raise UsageError(
            f"The model takes {takes}, but observations have {has}. Name each Input after a Dict "
            "key, or give one for each part of a Tuple."
        )
    pairs = zip(indices, tensors, strict=True)
    return structure, [(index, tensor.shape[1:], tensor.dtype) for index, tensor in pairs]


def _extremes(spec: tf.TensorSpec) -> tf.Tensor:
    """A batch of two. Labels are the first and last: XLA would hide an Embedding's overrun."""
    if not spaces.is_categorical(spec):
        return tf.zeros([2, *spec.shape], spec.dtype)
    return tf.constant(np.array([np.full(spec.shape, end) for end in (spec.minimum, spec.maximum)]))
