"""A ring of time steps in tf.Variables, with one lane for each environment."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import psutil
import tensorflow as tf

from tfvalue.compiling import compiled
from tfvalue.errors import UsageError

# Larger blocks come straight from the system as zero pages, and cost nothing until written.
_LAZY_BYTES = 64 << 20
_BLOCK_BYTES = 16 << 20
_USABLE_MEMORY = 0.9


class Storage(tf.Module):
    """Holds rows of arrays. Arrays of one type share a variable, as [time, lane, numbers].

    A write or a read costs about the same for each variable, however wide it is.
    """

    def __init__(self, specs: list[tf.TensorSpec], length: int, lanes: int) -> None:
        super().__init__(name="storage")
        self.length, self.lanes = length, lanes
        self._specs = specs
        _check_memory(self._specs, length * lanes)
        widths: dict[str, int] = {}
        self._places = []
        for leaf in self._specs:
            table = _stored_type(leaf.dtype).name
            start = widths.get(table, 0)
            widths[table] = start + math.prod(leaf.shape)
            self._places.append((table, start, widths[table]))
        self.tables = {name: _zeros([length, lanes, width], name) for name, width in widths.items()}

    def write(self, time: tf.Tensor, rows: list[tf.Tensor]) -> None:
        """Stores one row for each lane."""
        columns: dict[str, list[tf.Tensor]] = {name: [] for name in self.tables}
        for array, spec, (table, _, _) in zip(rows, self._specs, self._places, strict=True):
            array = tf.reshape(tf.cast(array, spec.dtype), [1, self.lanes, -1])
            columns[table].append(_to_stored(array))
        for name, table in self.tables.items():
            table.scatter_nd_update([[time % self.length]], tf.concat(columns[name], axis=2))

    def read(self, times: tf.Tensor, lanes: tf.Tensor) -> list[tf.Tensor]:
        """The rows at `times` [B, ...] of `lanes` [B, ...], which broadcast."""
        where = tf.stack([times % self.length, tf.broadcast_to(lanes, times.shape)], axis=-1)
        rows = {name: tf.gather_nd(table.value(), where) for name, table in self.tables.items()}
        return [
            tf.reshape(
                _from_stored(rows[table][..., start:end], spec.dtype), [*times.shape, *spec.shape]
            )
            for spec, (table, start, end) in zip(self._specs, self._places, strict=True)
        ]

    def dump(self, time: int) -> dict[str, Iterator[np.ndarray]]:
        """Each table's written part, in blocks, so that saving never needs a second copy of it."""

        def blocks(table: tf.Variable) -> Iterator[np.ndarray]:
            written = min(time, self.length)
            size = max(_BLOCK_BYTES // (math.prod(table.shape[1:]) * table.dtype.size), 1)
            for start in range(0, written, size):
                yield table[start : min(start + size, written)].numpy()

        return {name: blocks(table) for name, table in self.tables.items()}

    def load(self, dumped: Mapping[str, Iterable[np.ndarray]]) -> None:
        # Outside XLA, one sparse write would make every later read copy the whole table.
        @compiled
        def write(name: str, times: tf.Tensor, block: tf.Tensor) -> None:
            self.tables[name].scatter_nd_update(times[:, None], block)

        for name, blocks in dumped.items():
            start = 0
            for block in blocks:
                write(name, np.arange(start, start + len(block)), block)
                start += len(block)


def _stored_type(dtype: tf.DType) -> tf.DType:
    """Types of four bytes are stored as their bits, so that they can share a table."""
    return tf.int32 if dtype.size == 4 else tf.uint8 if dtype == tf.bool else dtype


def _to_stored(array: tf.Tensor) -> tf.Tensor:
    if array.dtype == tf.bool:
        return tf.cast(array, tf.uint8)
    return array if array.dtype.size != 4 else tf.bitcast(array, tf.int32)


def _from_stored(array: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(array, dtype) if dtype == tf.bool else tf.bitcast(array, dtype)


def _zeros(shape: list[int], dtype: str) -> tf.Variable:
    small = math.prod(shape) * tf.as_dtype(dtype).size < _LAZY_BYTES
    return tf.Variable(tf.raw_ops.Empty(shape=shape, dtype=dtype, init=small), trainable=False)


def _check_memory(specs: list[tf.TensorSpec], rows: int) -> None:
    row_bytes = sum(math.prod(spec.shape) * spec.dtype.size for spec in specs) + 16
    available = _USABLE_MEMORY * psutil.virtual_memory().available
    if rows * row_bytes > available:
        raise UsageError(
            f"A replay of {rows:,} steps needs {rows * row_bytes / 1e9:,.1f} GB, and "
            f"{available / 1e9:,.1f} GB is free. Set replay_capacity to "
            f"{int(available / row_bytes):,} or less."
        )
