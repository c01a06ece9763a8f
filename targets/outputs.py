"""New arrays for a run's outputs.

The system hands out a large block as pages that each fault when first written, which can take longer than the network.
So the block of an output that nothing refers to any more serves the next run.
"""

import ctypes
import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from netkiln.targets.runners import Array

_LARGE_BYTES, _LINE_BYTES = 1 << 20, 64


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any], spare: deque[Array]) -> Callable[[], Array]:
    """`spare` is where the blocks of this output, of whatever size, wait to be used again."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return partial(np.empty, shape, dtype)

    def allocate() -> Array:
        block = _spare_block(spare, size + _LINE_BYTES)
        lease: Any = (ctypes.c_char * size).from_buffer(block.data, -block.ctypes.data % _LINE_BYTES)
        weakref.finalize(lease, spare.append, block).atexit = False
        return np.ndarray(shape, dtype, lease)

    return allocate


def _spare_block(spare: deque[Array], size: int) -> Array:
    with suppress(IndexError):
        if len(block := spare.pop()) == size:
            return block
    return np.empty(size, np.uint8)
