"""New arrays for a run's outputs.

The system hands out a large block as pages that each fault when first written, which can take longer than the network.
So the block of an output that nothing refers to any more serves the next run.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from netkiln.targets.runners import Array

_LARGE_BYTES, _LINE_BYTES = 1 << 20, 64


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any], spare: deque[Array]) -> Callable[[], Array]:
    """`spare` is where the blocks of this output, of whatever size, wait to be used again."""
    size = math.prod(shape) * dtype.itemsize
    return partial(np.empty, shape, dtype) if size < _LARGE_BYTES else partial(_allocate, shape, dtype, size, spare)


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any], size: int, spare: deque[Array]) -> Array:
    try:
        block = spare.pop()
    except IndexError:
        block = np.empty(0, dtype)
    if block.shape != shape or block.dtype != dtype:
        memory = np.empty(size + _LINE_BYTES, np.uint8)
        block = np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE_BYTES)
    return np.asarray(_Lease(block, spare))


class _Lease:
    """The base of an output and of all its views, which gives the block back when the last of them goes."""

    def __init__(self, block: Array, spare: deque[Array]) -> None:
        self.__array_struct__, self._block, self._spare = block.__array_struct__, block, spare

    def __del__(self) -> None:
        self._spare.append(self._block)
