"""Compares an export with the live network."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfvalue import targets
from tfvalue.errors import ExportError, UsageError
from tfvalue.export.interface import Arrays, Interface, Signatures
from tfvalue.heads import DiscreteHead

TOLERANCE = 1e-3  # of an output's largest value; runtimes sum in different orders
TIE = 1e-5  # of the largest score
BATCH_SIZE = 256
TAUS = np.array([0.1013, 0.5021, 0.9037], np.float32)  # off the steps of QR-DQN's quantiles


def check(exported: Signatures, interface: Interface, observations: Any) -> None:
    """Raises unless each signature answers as the network does: alone, then in batches."""
    arrays = [np.asarray(array) for array in tf.nest.flatten(_conform(interface, observations))]
    starts = range(0, len(arrays[0]), BATCH_SIZE)
    errors, sizes = collections.defaultdict(list), collections.defaultdict(list)
    with tf.device("CPU:0"):  # a GPU rounds more coarsely than the runtimes that it is compared to
        for rows in (slice(1), *(slice(start, start + BATCH_SIZE) for start in starts)):
            for name, given, live in _answers(exported, interface, [each[rows] for each in arrays]):
                if not np.isfinite(live).all():
                    raise ExportError(f"The agent's {name} output is not finite. Check its input.")
                if given.shape != live.shape:
                    raise _disagreement(f"{name} output has shape {given.shape}, not {live.shape}")
                errors[name].append(np.abs(np.subtract(given, live)).max())
                sizes[name].append(np.abs(live).max())
    for name in errors:
        if not np.max(errors[name]) <= TOLERANCE * max(sizes[name]) + 1e-6:
            raise _disagreement(f"{name} output is off by up to {np.max(errors[name]):.3g}")


def _conform(interface: Interface, observations: Any) -> Any:
    wanted = [tuple(spec.shape) for spec in tf.nest.flatten(interface.network.observation_spec)]
    shapes = [np.shape(array) for array in tf.nest.flatten(observations)]
    if [shape[1:] for shape in shapes] != wanted or min(shapes)[:1] < (1,):
        raise UsageError(
            f"An export is checked on a batch of observations, each of shape "
            f"{', '.join(map(str, wanted))}; got {', '.join(map(str, shapes[:8]))}."
        )
    return interface.network.conform(observations)


def _answers(
    exported: Signatures, interface: Interface, arrays: list[np.ndarray]
) -> Iterator[tuple[str, Any, Any]]:
    """Each output's name, with the export's value and the network's."""
    inputs = dict(zip(interface.observation_names, arrays, strict=True))
    size = np.array(len(arrays[0]), np.int32)
    state = {name: part.numpy() for name, part in interface.initial_state(size).items()}
    if "initial_state" in exported:
        given = exported["initial_state"](batch_size=size)
        yield from ((name, given[name], state[name]) for name in state)
    for _step in range(2 if state else 1):  # the second starts from a state that is not zero
        inputs |= state
        given, live = exported["serving_default"](**inputs), interface.serving_default(**inputs)
        given = {"q_values": live.get("q_values")} | given  # TF-Agents' format has none
        yield from ((name, given[name], live[name]) for name in live if name != "action")
        if isinstance(interface.network.head, DiscreteHead):
            _compare_actions(interface, inputs, given["action"], live["action"])
        else:
            yield "action", given["action"], live["action"]
        state = {name: live[f"next_{name}"].numpy() for name in state}
    if "quantiles" in exported:
        # C51's quantiles jump by a whole atom wherever rounding moves a probability past a tau.
        nearby = [interface.quantiles(TAUS + shift, **inputs) for shift in (0, -1e-5, 1e-5)]
        allowed = np.array([each["quantiles"] for each in nearby])
        quantiles = exported["quantiles"](taus=TAUS, **inputs)["quantiles"]
        yield "quantiles", quantiles, np.clip(quantiles, allowed.min(axis=0), allowed.max(axis=0))


def _compare_actions(interface: Interface, inputs: Arrays, given: Any, live: tf.Tensor) -> None:
    """Another action passes only if it is legal and its score ties with the best."""
    if np.array_equal(given, live):
        return
    network = interface.network
    observation, state = interface.unpack(inputs)
    assert isinstance(network.head, DiscreteHead)
    scores = network.head.scores(network.step(observation, state)[0], None)
    legal = targets.legal(scores, network.mask(observation)).numpy()
    tied = legal >= legal.max(axis=1, keepdims=True) - TIE * np.abs(scores).max()
    chosen = network.actions.encode(given).numpy()[:, None] == np.arange(network.actions.size)
    wrong = ~(chosen & tied).any(axis=1)
    if wrong.any():
        raise _disagreement(f"action differs on {wrong.sum()} of {len(wrong)} observations")


def _disagreement(detail: str) -> ExportError:
    return ExportError(
        f"The export disagrees with the agent, and was not kept: its {detail}. "
        "If your model is random outside training, fix that; otherwise try another format."
    )
