"""Spread rows over partitions so that equal keys meet, for work that must not hold all keys at once."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

PARTITIONS = 128
_BYTE_CODES = np.random.default_rng(0).integers(0, 2**32, 256, np.uint32)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def partition_numbers(keys: Iterable[pa.Array]) -> NDArray[np.uint8]:
    """Arrow has no hash function for this."""
    mixed = np.zeros(1, np.uint64)
    for column in keys:
        mixed = (mixed + _codes(column)) * _GOLDEN
    return ((mixed >> np.uint64(40)) % np.uint64(PARTITIONS)).astype(np.uint8)


def _codes(column: pa.Array) -> NDArray[np.uint64]:
    if pa.types.is_integer(column.type):
        numbers: NDArray[np.uint64] = column.fill_null(0).to_numpy().astype(np.uint64)
        return numbers
    if not pa.types.is_large_binary(column.type):
        column = column.cast(pa.large_string())
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
    sums = np.zeros(ends[-1] + 1, np.uint32)
    np.cumsum(_BYTE_CODES[np.frombuffer(data or b"", np.uint8, ends[-1])], out=sums[1:])
    return np.diff(sums[ends]).astype(np.uint64)
