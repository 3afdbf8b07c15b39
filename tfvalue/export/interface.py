"""What every export offers: signatures over flat, named arrays."""

import keyword
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import tensorflow as tf

from tfvalue.networks import ValueNetwork
from tfvalue.networks.core import State
from tfvalue.networks.own import leaf_names

type Arrays = dict[str, Any]
type Signatures = Mapping[str, Callable[..., Arrays]]  # each is called with keyword arguments

_RESERVED = re.compile(r"action|q_values|quantiles|taus|self|(next_)?state_\d+|[^A-Za-z].*|")


class Interface:
    """A network's signatures. `inputs` holds the specs of each, under its method's name."""

    def __init__(self, network: ValueNetwork) -> None:
        self.network = network
        self.observation_names = _input_names(network.observation_spec)
        self.state_names = [spec.name for spec in network.state_spec]
        leaves = tf.nest.flatten([network.observation_spec, network.state_spec])
        step = [
            tf.TensorSpec([None, *leaf.shape], leaf.dtype, name)
            for name, leaf in zip(self.observation_names + self.state_names, leaves, strict=True)
        ]
        self.inputs = {"serving_default": step}
        if network.head.distributional:
            self.inputs["quantiles"] = [*step, tf.TensorSpec([None], tf.float32, "taus")]
        if self.state_names:
            self.inputs["initial_state"] = [tf.TensorSpec([], tf.int32, "batch_size")]

    def serving_default(self, **inputs: Any) -> Arrays:
        decision = self.network.decide(*self.unpack(inputs))
        return self.next_state(decision.pop("state")) | decision

    def quantiles(self, taus: Any, **inputs: Any) -> Arrays:
        observation, state = self.unpack(inputs)
        return {"quantiles": self.network.quantiles(observation, tf.convert_to_tensor(taus), state)}

    def initial_state(self, batch_size: Any) -> Arrays:
        return dict(zip(self.state_names, self.network.initial_state(batch_size), strict=True))

    def unpack(self, inputs: Arrays) -> tuple[Any, State]:
        arrays = [tf.convert_to_tensor(inputs[name]) for name in self.observation_names]
        state = tuple(tf.convert_to_tensor(inputs[name]) for name in self.state_names)
        return tf.nest.pack_sequence_as(self.network.observation_spec, arrays), state

    def next_state(self, state: State) -> Arrays:
        return {f"next_{name}": part for name, part in zip(self.state_names, state, strict=True)}

    def signatures(self) -> Signatures:
        return {name: getattr(self, name) for name in self.inputs}

    def function(self, signature: str) -> Any:
        """A signature as a tf.function that takes its inputs in order."""
        specs = self.inputs[signature]

        def run(*arrays: tf.Tensor) -> Arrays:
            named = {spec.name: array for spec, array in zip(specs, arrays, strict=True)}
            return getattr(self, signature)(**named)

        return tf.function(run, input_signature=specs, autograph=False)

    def describe(self, signature: str) -> str:
        """The names, types and shapes of a signature's inputs and outputs."""
        inputs = {spec.name: spec for spec in self.inputs[signature]}
        example = {
            name: tf.ones([size or 1 for size in spec.shape], spec.dtype)
            for name, spec in inputs.items()
        }
        outputs = getattr(self, signature)(**example)
        lines = [signature]
        for side, arrays in (("input", inputs), ("output", outputs)):
            for name, array in sorted(arrays.items()):
                shape = list(array.shape)
                open_axes = {"taus": ["taus"], "quantiles": ["batch", "taus"]}.get(name, ["batch"])
                axes = (open_axes + shape[len(open_axes) :])[: len(shape)]
                lines.append(f"  {side:6} {name}: {array.dtype.name} [{', '.join(map(str, axes))}]")
        return "\n".join(lines)

    def describe_spaces(self) -> str:
        """For the formats that take an observation as the nest that it is."""
        network = self.network
        nests = {"observation": network.observation_spec, "action": network.actions.spec}
        return "\n".join(
            f"  {name}: {tf.nest.map_structure(_batched_type, nest)}"
            for name, nest in nests.items()
        )


class Writer:
    """One way of writing a policy, and of running what was written."""

    advice: ClassVar[str] = "Export a SavedModel instead."  # for a model that it cannot hold

    def __init__(self, network: ValueNetwork) -> None:
        self.interface = Interface(network)

    def describe(self) -> str:
        return "\n\n".join(map(self.interface.describe, self.interface.inputs))

    def write(self, path: Path, text: str) -> None:
        """Writes the export with `text` inside it, uncompressed."""
        raise NotImplementedError

    def open(self, path: Path) -> Signatures:
        raise NotImplementedError


def _batched_type(spec: tf.TensorSpec) -> str:
    return f"{spec.dtype.name} [{', '.join(map(str, ['batch', *spec.shape]))}]"


def _input_names(observation_spec: Any) -> list[str]:
    """A name for each array, in the order of `tf.nest`, that every format can keep as it is."""
    names: list[str] = []
    for path in leaf_names(observation_spec):
        if not isinstance(observation_spec, dict):
            path = f"observation_{path}".removesuffix("_")
        name = re.sub(r"[^A-Za-z0-9]", "_", path)
        if _RESERVED.fullmatch(name) or keyword.iskeyword(name):
            name = f"observation_{name}"
        while name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names
