"""Tables of positions that several formats work out while reading."""

import math
from collections.abc import Sequence

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import check_size, require
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array


def progression(start: Array, limit: Array, delta: Array) -> Array:
    """From `start` up to `limit` in steps of `delta`, each of which holds one value."""
    require(start.size == limit.size == delta.size == 1, "its start, limit and delta must be single values")
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    check_size([count], start.dtype)
    return np.asarray(start.item() + np.arange(count) * delta.item(), start.dtype)


def output_positions(image: Tensor, sizes: Sequence[int]) -> list[Array]:
    """0, 1, 2 and so on, along each spatial axis of `image` resized to `sizes`. float32's rounding decides ties."""
    check_size((*image.shape[:2], *sizes), image.dtype)
    return [np.arange(size, dtype=np.float32) for size in sizes]


def picked(image: Tensor, positions: Sequence[Array]) -> Tensor:
    """Takes `positions`, rounded down, along each spatial axis. Evenly spread ones are left to the faster `resize`."""
    for axis, wanted in enumerate(positions, start=2):
        picks = np.minimum(wanted.astype(np.int32), image.shape[axis] - 1)
        if not np.array_equal(picks, np.arange(picks.size) * image.shape[axis] // picks.size):
            image = nk.gather(image, picks, axis)
    return nk.resize(image, list(map(len, positions)), coordinates="asymmetric", rounding="floor")
