"""A cell's loop over time, which is the first axis here, and its gradient.

TensorFlow's own gradient of the loop stores every intermediate value, and adds to the whole
kernel's gradient at each step. This one stores only the memories, and needs one product for that.
"""

from collections.abc import Callable

import tensorflow as tf

from tfvalue.networks.cells import State

type Gate = Callable[[State, tf.Tensor, State], State]


def recur(
    gate: Gate, projected: State, kernel: tf.Tensor, goes_on: tf.Tensor, first: State
) -> State:
    """The memory [T, B, units] after each step. It is cleared before one where `goes_on` is 0.

    No gradient reaches `first`, the memory before them all.
    """
    first = tuple(map(tf.stop_gradient, first))

    @tf.custom_gradient
    def run(projected: State, kernel: tf.Tensor) -> tuple[State, Callable]:
        after = _forwards(gate, projected, kernel, goes_on, first)

        def gradient(*by_after: tf.Tensor) -> tuple[State, tf.Tensor]:
            pairs = zip(first, after, strict=True)
            before = tuple(tf.concat([one[None], rest[:-1]], axis=0) for one, rest in pairs)
            return _backwards(gate, projected, kernel, goes_on, _kept(before, goes_on), by_after)

        return after, gradient

    return run(projected, kernel)


def _forwards(
    gate: Gate, projected: State, kernel: tf.Tensor, goes_on: tf.Tensor, first: State
) -> State:
    # Each step clears for the next. XLA runs the other way round a tenth slower.
    def advance(earlier: tuple[State, State], row: tuple[State, tf.Tensor]) -> tuple[State, State]:
        (_, before), (inputs, next_goes_on) = earlier, row
        after = gate(inputs, tf.matmul(before[0], kernel), before)
        return after, _kept(after, next_goes_on)

    rows = projected, tf.concat([goes_on[1:], goes_on[:1]], axis=0)
    return tf.scan(advance, rows, (first, _kept(first, goes_on[0])), parallel_iterations=1)[0]


def _backwards(
    gate: Gate,
    projected: State,
    kernel: tf.Tensor,
    goes_on: tf.Tensor,
    before: State,
    by_after: State,
) -> tuple[State, tf.Tensor]:
    """The gradients by `projected` and `kernel`, from those by the memory after each step."""
    transposed = tf.transpose(kernel)

    def retreat(later: tuple, row: tuple) -> tuple[State, tf.Tensor, State]:
        inputs, step_goes_on, by_memory = row
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            memory = gate(*inputs)
        by_memory = tuple(map(tf.add, by_memory, later[-1]))
        by_projected, by_recalled, (by_output, *by_rest) = tape.gradient(
            memory, inputs, by_memory, tf.UnconnectedGradients.ZERO
        )
        by_output += tf.matmul(by_recalled, transposed)
        return by_projected, by_recalled, _kept((by_output, *by_rest), step_goes_on)

    inputs = projected, tf.tensordot(before[0], kernel, 1), before
    zeros = tf.nest.map_structure(lambda array: tf.zeros_like(array[0]), inputs)
    by_projected, by_recalled, _ = tf.scan(
        retreat, (inputs, goes_on, by_after), zeros, parallel_iterations=1, reverse=True
    )
    return by_projected, tf.tensordot(before[0], by_recalled, [[0, 1], [0, 1]])


def _kept(memory: State, goes_on: tf.Tensor) -> State:
    return tuple(part * goes_on for part in memory)
