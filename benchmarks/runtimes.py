"""Runs exports as a deployment would, with each format's own runtime.

As a program, `runtimes.py FORMAT=PATH ...` replays the steps in PATH.npz through each export, and
prints a line of JSON about it. Only the keras format imports tfvalue.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# From the named inputs of `serving_default` to its outputs.
type Step = Callable[..., dict[str, Any]]


def savedmodel(path: str) -> Step:
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda **inputs: loaded.signatures["serving_default"](**inputs)


def litert(path: str) -> Step:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(path).get_signature_runner("serving_default")


def onnx(path: str) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def keras(path: str) -> Step:
    import keras
    import tensorflow as tf

    importlib.import_module("tfvalue")
    decide = tf.function(keras.saving.load_model(path).decide, autograph=False)

    def step(observation: Any, **state: Any) -> dict[str, Any]:
        decision = decide(observation, tuple(state.values()))
        return _outputs(decision["action"], decision["state"])

    return step


def tf_agents(path: str) -> Step:
    import tensorflow as tf

    policy = tf.saved_model.load(path)
    time_step_type = type(policy.action.concrete_functions[0].structured_input_signature[0][0])

    def step(observation: Any, **state: Any) -> dict[str, Any]:
        ones = np.ones(len(observation), np.float32)
        time_step = time_step_type(ones.astype(np.int32), ones, ones, observation)
        decision = policy.action(time_step, tuple(state.values()))
        return _outputs(decision.action, decision.state)

    return step


RUNTIMES = {
    "savedmodel": savedmodel,
    "tf-agents": tf_agents,
    "litert": litert,
    "onnx": onnx,
    "keras": keras,
}


def _outputs(action: Any, state: tuple) -> dict[str, Any]:
    return {"action": action} | {f"next_state_{at}": part for at, part in enumerate(state)}


def replay(format: str, path: str) -> dict[str, Any]:
    """The recording has `observation` and `action` as [steps, batch, ...], and the first state."""
    step, recording = RUNTIMES[format](path), dict(np.load(f"{path}.npz"))
    state = {name: part for name, part in recording.items() if name.startswith("state_")}
    equal = []
    for observation, action in zip(recording["observation"], recording["action"], strict=True):
        outputs = step(observation=observation, **state)
        state = {name: np.asarray(outputs[f"next_{name}"]) for name in state}
        close = np.isclose(outputs["action"], action, rtol=0, atol=1e-4)
        equal += close.reshape(len(action), -1).all(axis=1).tolist()
    alone = not {"tfvalue", "tf_agents"} & sys.modules.keys()
    return {"format": format, "equal": sum(equal), "of": len(equal), "alone": alone}


if __name__ == "__main__":
    for job in sys.argv[1:]:
        print(json.dumps(replay(*job.split("=", 1))))
