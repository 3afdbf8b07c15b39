"""The two formats that TensorFlow loads by itself."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfvalue.agents import GreedyPolicy
from tfvalue.errors import ExportError
from tfvalue.export.interface import Arrays, Interface, Signatures, Writer
from tfvalue.export.replacing import NOTE
from tfvalue.networks.own import leaf_names
from tfvalue.tfagents import PolicySaver, StepType, TimeStep, time_step_spec


class SavedModel(Writer):
    advice = "Build it from layers that TensorFlow can trace."

    def write(self, path: Path, text: str) -> None:
        save_signatures(self.interface, path)
        _write_note(path, text)

    def open(self, path: Path) -> Signatures:
        self._loaded = _load(path)  # owns the variables
        return self._loaded.signatures


class ActingPolicy(GreedyPolicy):
    """Has no `distribution`, which only a process with TensorFlow Probability could load."""

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> Any:
        raise NotImplementedError


class SavedPolicy(Writer):
    def describe(self) -> str:
        call = "policy.action(time_step, policy.get_initial_state(batch_size)) gives a PolicyStep."
        return f"{call}\n{self.interface.describe_spaces()}"

    def write(self, path: Path, text: str) -> None:
        network = self.interface.network
        spec = network.observation_spec
        for name in leaf_names(spec):
            if not re.fullmatch(r"[\w./-]*", name, re.ASCII):
                raise ExportError(
                    f"PolicySaver names inputs by their keys, and TensorFlow cannot take {name!r} "
                    f"as a name. {self.advice}"
                )
        PolicySaver(ActingPolicy(time_step_spec(spec), network)).save(str(path))
        _write_note(path, text)

    def open(self, path: Path) -> Signatures:
        policy = _load(path)

        def serving_default(**inputs: Any) -> Arrays:
            observation, state = self.interface.unpack(inputs)
            ones = tf.ones(len(tf.nest.flatten(observation)[0]))
            middle = tf.fill(ones.shape, StepType.MID)  # a first step would clear the state
            step = policy.action(TimeStep(middle, ones, ones, observation), state)
            return {"action": step.action} | self.interface.next_state(step.state)

        return {"serving_default": serving_default}


def save_signatures(interface: Interface, path: Path) -> None:
    """Saves the signatures with only the variables that they read."""
    signatures = {
        name: interface.function(name).get_concrete_function() for name in interface.inputs
    }
    read = {id(each): each for function in signatures.values() for each in function.variables}
    module = tf.Module()
    module.weights = list(read.values())
    module.tables = [
        layer.lookup_table
        for layer in interface.network._flatten_layers()
        if hasattr(layer, "lookup_table")
    ]
    # Without this option, saving traces every signature's gradient as well.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, path, signatures, options)


def _load(path: Path) -> Any:
    """From a copy, as TensorFlow takes a path like runs/lr[1] for a pattern that misses it."""
    with tempfile.TemporaryDirectory() as folder:
        return tf.saved_model.load(shutil.copytree(path, Path(folder, "policy")))


def _write_note(folder: Path, text: str) -> None:
    (folder / NOTE).parent.mkdir()
    (folder / NOTE).write_text(text, encoding="utf-8")
