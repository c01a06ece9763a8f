"""Removes and moves the layers that only renumber elements."""

import math

import numpy as np

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.arithmetic import identity
from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense, dense
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pool import Pool
from netkiln.dsl.layers.views import Broadcast, Reshape, Slice, Transpose, reshape, transpose
from netkiln.dsl.rewrites.matching import behind, is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32


def drop_identity(tensor: Tensor) -> Tensor | None:
    layer = tensor.layer
    changes_only_shape = (
        identity.made(tensor)
        or isinstance(layer, Reshape | Broadcast | Concat)
        or (isinstance(layer, Transpose) and list(layer.order) == sorted(layer.order))
        or (isinstance(layer, Slice) and all(kept.step > 0 for kept in layer.ranges))
    )
    return tensor.inputs[0] if changes_only_shape and tensor.type == tensor.inputs[0].type else None


def merge_views(tensor: Tensor) -> Tensor | None:
    outer, source = tensor.layer, tensor.inputs[0]
    if isinstance(outer, Reshape) and isinstance(source.layer, Reshape):
        return reshape(source.inputs[0], tensor.shape)
    if isinstance(outer, Transpose) and isinstance(source.layer, Transpose):
        return transpose(source.inputs[0], [source.layer.order[axis] for axis in outer.order])
    return None


def hoist_elementwise(tensor: Tensor) -> Tensor | None:
    """Moves an elementwise layer above a reshape or transpose, towards a producer that it can fuse into."""
    variables = {source for source in tensor.inputs if not source.is_constant}
    if not isinstance(tensor.layer, Elementwise) or len(variables) != 1:
        return None
    (view,) = variables
    if not isinstance(view.layer, Reshape | Transpose) or view.shape != tensor.shape or not is_private(view):
        return None
    source = view.inputs[0]
    if not is_private(source) or source.layer is None:
        return None
    operands = []
    for operand in tensor.inputs:
        if operand is view:
            operands.append(source)
        elif operand.type.size == 1:
            operands.append(reshape(operand, ()))
        elif isinstance(view.layer, Transpose):
            full_rank = reshape(operand, (1,) * (view.rank - operand.rank) + operand.shape)
            operands.append(view.layer.inverse(source.type)(full_rank))
        else:
            return None
    return view.layer(tensor.layer(*operands))


def extend_concat(tensor: Tensor) -> Tensor | None:
    """Builds on an earlier concatenation of all but the last part, so that the two share memory, as in DenseNet."""
    if not isinstance(tensor.layer, Concat) or len(tensor.inputs) < 3:
        return None
    *start, last = tensor.inputs
    for other in start[-1].readers:
        if other.layer == tensor.layer and _parts(other) == [
            part for piece in start for part in _parts(piece, tensor.layer)
        ]:
            return tensor.layer(other, last) if other not in start else None
    return None


def _parts(tensor: Tensor, concat: Layer | None = None) -> list[Tensor]:
    """The tensors that nested concatenations along one axis join."""
    concat, parts, pending = concat or tensor.layer, [], [tensor]
    while pending:
        part = pending.pop()
        if part.layer == concat:
            pending += part.inputs[::-1]
        else:
            parts.append(part)
    return parts


def matmul_to_dense(tensor: Tensor) -> Tensor | None:
    """A product with a constant matrix gets packed weights and a bias."""
    if not isinstance(tensor.layer, Matmul) or not (matrix := tensor.inputs[1]).is_constant or matrix.rank != 2:
        return None
    return dense(tensor.inputs[0], np.transpose(matrix.value), axis=-1)


def dense_without_flatten(tensor: Tensor) -> Tensor | None:
    """A fully connected layer reads any layout, so flattening first would only add a copy."""
    if not isinstance(tensor.layer, Dense) or not isinstance((flat := tensor.inputs[0]).layer, Reshape):
        return None
    axis, source = tensor.layer.axis, flat.inputs[0]
    if source.shape[:axis] != flat.shape[:axis] or source.rank <= axis or math.prod(source.shape[axis + 1 :]) == 1:
        return None
    return tensor.layer(source, *tensor.inputs[1:])


def dense_by_pixels(tensor: Tensor) -> Tensor | None:
    """Feature maps have their channels innermost, so a dense layer after them takes its terms in that order."""
    if tensor.layer != Dense(1) or tensor.dtype != FLOAT32:
        return None
    x, weights, bias = tensor.inputs
    if math.prod(x.shape[2:]) == 1 or not weights.is_constant or not is_private(weights):
        return None
    if not isinstance(behind(x, Elementwise).layer, Conv | Pool | Concat):
        return None
    order = (0, *range(2, x.rank), 1)
    by_pixels = reshape(transpose(reshape(weights, (-1, *x.shape[1:])), order), weights.shape)
    return Dense(1)(transpose(x, order), by_pixels, bias)


RULES = (drop_identity, merge_views, hoist_elementwise, extend_concat, matmul_to_dense, dense_without_flatten)
