"""Weights that are stored sparsely: each level of blocks is either whole or compressed, as in CSR."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from netkiln.dsl.importers.checks import check_size, require
from netkiln.dsl.types import Array

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def densified(values: Array, shape: Sequence[int], sparsity: Any) -> Array:
    """The whole array. Levels past its rank are the axes of a block, and `BlockMap` says which axis each splits."""
    levels = [sparsity.DimMetadata(index) for index in range(sparsity.DimMetadataLength())]
    check_size(shape, values.dtype)
    # Every path that a dense level makes leads to a stored value, or to a segment of a later level.
    sparse = [level for level in levels if level.Format() != tflite.DimensionType.DENSE]
    most = max([values.size, *(len(_segments(level)) for level in sparse)])
    paths = np.zeros((1, 0), np.int64)  # for each stored value, its position at each level so far
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            require(max(len(paths), 1) * level.DenseSize() <= most, "its levels hold more than is stored")
            counts, positions = level.DenseSize(), np.tile(np.arange(level.DenseSize()), len(paths))
        else:
            counts = np.diff(_segments(level))
            positions = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            require(np.sum(counts) == len(positions), "its segments do not fit its indices")
        paths = np.column_stack([np.repeat(paths, counts, axis=0), positions])

    level_of = np.argsort(sparsity.TraversalOrderAsNumpy())
    index = [paths[:, level] for level in level_of[: len(shape)]]
    for block, level in enumerate(level_of[len(shape) :]):
        axis = sparsity.BlockMap(block)
        index[axis] = index[axis] * levels[level].DenseSize() + paths[:, level]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index)] = values
    return dense


def _segments(level: Any) -> Array:
    return _indices(level.ArraySegmentsType(), level.ArraySegments())


def _indices(kind: int, table: Any) -> Array:
    vector = _VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy(), np.int64)
