"""Brings NumPy arrays into a graph through as few outputs as possible."""

import ctypes
import threading
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

# An output of `tf.numpy_function` costs about 5 microseconds. Copying this many values costs less.
MOST_PACKED_VALUES = 4_096

_thread = threading.local()


def call_numpy(
    function: Callable[..., list[np.ndarray]], inputs: Sequence[tf.Tensor], like: list[np.ndarray]
) -> list[tf.Tensor]:
    """`tf.numpy_function` for a flat time step with the shapes and dtypes of `like`.

    The step types, and every other small array that float32 holds exactly, cross as one.
    """
    is_packed = [
        index < 3 or (array.size <= MOST_PACKED_VALUES and np.can_cast(array.dtype, np.float32))
        for index, array in enumerate(like)
    ]
    packed = [index for index in range(len(like)) if is_packed[index]]
    apart = [index for index in range(len(like)) if not is_packed[index]]

    def pack(*arguments: np.ndarray) -> list[np.ndarray]:
        if not hasattr(_thread, "is_kept"):
            _keep_thread_state()
        arrays = function(*arguments)
        joined = np.concatenate([arrays[index] for index in packed], axis=None, dtype=np.float32)
        return [joined, *[arrays[index] for index in apart]]

    dtypes = [tf.float32, *(tf.as_dtype(like[index].dtype) for index in apart)]
    joined, *others = tf.nest.flatten(tf.numpy_function(pack, inputs, dtypes))
    tensors = dict(zip(apart, others, strict=True))
    pieces = tf.split(joined, [like[index].size for index in packed])
    for index, piece in zip(packed, pieces, strict=True):
        piece = piece if like[index].ndim == 1 else tf.reshape(piece, like[index].shape)
        tensors[index] = tf.cast(piece, like[index].dtype)
    for index, tensor in tensors.items():
        tensor.set_shape(like[index].shape)
    return [tensors[index] for index in range(len(like))]


def _keep_thread_state() -> None:
    """Python would make a new state for TensorFlow's thread on every call, and drop it after.

    One claim that is never released keeps it, which saves a tenth of a small step.
    """
    ctypes.pythonapi.PyGILState_Ensure()
    _thread.is_kept = True
