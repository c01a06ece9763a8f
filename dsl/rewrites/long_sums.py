"""Adds up long runs of float32 in stages.

Each term is rounded to the running total's precision. Over a flat image those errors all lean one way, and half a
million terms are wrong in the third digit.
"""

import math

from netkiln.dsl.layers.maths import rsqrt, square
from netkiln.dsl.layers.normalization import Standardize
from netkiln.dsl.layers.reduce import AlongAxes, Reduce, Variance, reduce_mean
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, MAX_RANK

_MOST_TERMS, _LEAST_ROW = 8192, 32


def _is_long(layer: AlongAxes, x: Tensor) -> bool:
    return x.dtype == FLOAT32 and layer.count(x.type) > _MOST_TERMS


def sum_in_stages(tensor: Tensor) -> Tensor | None:
    layer, x = tensor.layer, tensor.inputs[0]
    if not isinstance(layer, Reduce) or layer.statistic not in ("sum", "mean") or not _is_long(layer, x):
        return None
    outer, *inner = (axis for axis in layer.axes if x.shape[axis] > 1)
    if inner:
        return Reduce((outer,), layer.statistic)(Reduce(tuple(inner), layer.statistic)(x))
    extent = x.shape[outer]
    blocks = max(count for count in range(1, math.isqrt(extent) + 1) if extent % count == 0)
    if blocks == 1 or x.rank == MAX_RANK:
        return None
    in_blocks = reshape(x, (*x.shape[:outer], blocks, -1, *x.shape[outer + 1 :]))
    return reshape(Reduce((outer, outer + 1), layer.statistic)(in_blocks), tensor.shape)


def standardize_in_stages(tensor: Tensor) -> Tensor | None:
    layer, x = tensor.layer, tensor.inputs[0]
    if not isinstance(layer, Standardize) or not _is_long(layer, x):
        return None
    axis = max(axis for axis in layer.axes if x.shape[axis] > 1)
    if _LEAST_ROW <= x.shape[axis] <= _MOST_TERMS:  # the statistics of rows stand for them, and nothing large is stored
        rows, within = reduce_mean(x, axis, keepdims=True), Variance((axis,))(x)
    else:
        rows, within = x, None
    mean = reduce_mean(rows, layer.axes, keepdims=True) if layer.is_centred else None
    squares = square(rows - mean if mean else rows)
    variance = reduce_mean(squares + within if within else squares, layer.axes, keepdims=True)
    return (x - mean if mean else x) * rsqrt(variance + layer.epsilon)


RULES = (sum_in_stages, standardize_in_stages)
