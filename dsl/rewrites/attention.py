"""Computes long attention a block of queries at a time, so that its scores never leave the cache."""

import math
from functools import cache

from netkiln.dsl.layers.concat import concat
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.softmax import Softmax
from netkiln.dsl.layers.views import Slice
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import MAX_ELEMENTS
from netkiln.rounding import ceil_div

#: Scores up to the first size stay in the last cache as they are. Larger ones are cut into blocks of the second.
_MOST_BYTES, _BLOCK_BYTES = 8 << 20, 2 << 20
#: Each block is three more steps to plan.
_MOST_BLOCKS = 128

Block = tuple[range, ...]


def attention_in_blocks(tensor: Tensor) -> Tensor | None:
    """softmax(f(queries @ keys)) @ values, where f is elementwise: a scale, a mask or nothing."""
    if not isinstance(tensor.layer, Matmul) or (weights := tensor.inputs[0]).nbytes <= _MOST_BYTES:
        return None
    if weights.shape[:-1] != tensor.shape[:-1] or not (rowwise := _rowwise_layers(weights)):
        return None
    block_bytes = max(_BLOCK_BYTES, weights.nbytes // _MOST_BLOCKS)
    if weights.shape[-1] * weights.dtype.itemsize > block_bytes or block_bytes > _MOST_BYTES:
        return None

    @cache
    def sliced(x: Tensor, ranges: Block) -> Tensor:
        return Slice(ranges)(x)

    def part(x: Tensor, block: Block) -> Tensor:
        """`block` covers all axes but the last, and is aligned with them as in broadcasting."""
        if x is tensor or x in rowwise:
            assert x.layer
            first, *others = x.inputs
            of_others = (*block[:-1], range(first.shape[-1])) if isinstance(x.layer, Matmul) else block
            return x.layer(part(first, block), *(part(other, of_others) for other in others))
        wanted = (*block, range(MAX_ELEMENTS))[len(block) + 1 - x.rank :]
        kept = tuple(range(n)[at.start : at.stop] if n > 1 else range(1) for n, at in zip(x.shape, wanted, strict=True))
        return x if tuple(map(len, kept)) == x.shape else sliced(x, kept)

    def joined(outer: Block) -> Tensor:
        axis, extent = len(outer), weights.shape[len(outer)]
        step = block_bytes // (math.prod(weights.shape[axis + 1 :]) * weights.dtype.itemsize)
        if not step:
            return concat([joined((*outer, range(at, at + 1))) for at in range(extent)], axis)
        step = ceil_div(extent, ceil_div(extent, step))
        inner = tuple(map(range, weights.shape[axis + 1 : -1]))
        return concat([part(tensor, (*outer, range(at, at + step), *inner)) for at in range(0, extent, step)], axis)

    return joined(())


def _rowwise_layers(weights: Tensor) -> set[Tensor]:
    """The layers from a matrix product, through a softmax along its rows, to `weights`; or none if it is not that."""
    layers, x = set(), weights
    while x.shape == weights.shape and is_private(x) and not x.is_constant:
        layers.add(x)
        if isinstance(x.layer, Matmul):
            return layers if any(isinstance(layer.layer, Softmax) for layer in layers) else set()
        if not isinstance(x.layer, Elementwise) and x.layer != Softmax((x.rank - 1,)):
            break
        x = max(x.inputs, key=lambda source: (source.type.size, isinstance(source.layer, Matmul)))
    return set()
