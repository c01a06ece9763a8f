"""How a tensor's elements lie in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import halide as hl
import numpy as np
from numpy.lib.stride_tricks import as_strided

from netkiln.dsl.layer import Index
from netkiln.dsl.layers.views import View
from netkiln.dsl.types import Shape, TensorType
from netkiln.rounding import round_up

ALIGNMENT = 64
#: One way of an L1 cache. Within this span, no two lines share a set.
WAY_BYTES = 4096
#: Rows this many bytes apart, or a multiple, compete for the same few cache sets.
_CRITICAL_STRIDE = 2048


@dataclass(frozen=True)
class Layout:
    #: In elements; 0 along an axis of extent 1.
    strides: Shape
    #: The extents that a kernel may write: the shape, or more where rows are padded.
    room: Shape
    #: What the address of the first element is a multiple of.
    alignment: int = ALIGNMENT
    #: Whether reading a little past the end is harmless. It is not in the caller's buffers.
    has_slack: bool = True
    #: Packed weights split axis 0 into panels of this many, which are innermost. `strides[0]` steps between panels.
    panel: int = 0
    #: Within a panel, each output has this many neighbours along axis 1 side by side, for a dot product.
    terms: int = 1

    def offset(self, index: Index) -> hl.Expr:
        terms = [at * stride for at, stride in zip(index, self.strides, strict=True)]
        if self.panel:
            terms[0] = index[0] // self.panel * self.strides[0] + index[0] % self.panel
        if self.terms > 1:  # with no remainder, which Halide does not always see through in a vector of vectors
            terms[0] = index[0] // self.panel * (self.strides[0] - self.panel * self.terms) + index[0] * self.terms
            terms[1] = index[1] // self.terms * (self.strides[1] * self.terms) + index[1] % self.terms
        return sum(terms, hl.i32(0))

    @property
    def span(self) -> int:
        """Elements from the first to the last that may be written."""
        if self.panel:
            return self.room[0] // self.panel * self.strides[0]
        return 1 + sum((extent - 1) * stride for extent, stride in zip(self.room, self.strides, strict=True))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes that have a stride, innermost first."""
        return tuple(sorted((axis for axis, stride in enumerate(self.strides) if stride), key=self.strides.__getitem__))

    def is_contiguous(self, axis: int) -> bool:
        return self.strides[axis] in (0, 1)


def row_major(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))[::-1]


def innermost(axis: int, rank: int) -> tuple[int, ...]:
    """The order with `axis` innermost and the others row-major."""
    return (axis % rank, *(other for other in row_major(rank) if other != axis % rank))


def ordered(tensor: TensorType, order: Sequence[int], lanes: int = 1) -> Layout:
    """Lays axes out in `order`, innermost first. Rows are padded so that vectors of `lanes` stay aligned."""
    order = [*order, *(axis for axis in row_major(tensor.rank) if axis not in order)]
    strides, room, step = [0] * tensor.rank, list(tensor.shape), 1
    for axis in order:
        strides[axis] = step if tensor.shape[axis] > 1 else 0
        if axis == order[0] and lanes > 1:
            room[axis] = round_up(room[axis], vector_width(room[axis], lanes))
            step = room[axis] + (lanes if is_crowded(room[axis], tensor) else 0)
        else:
            step *= room[axis]
    return Layout(tuple(strides), tuple(room))


def is_crowded(stride: int, tensor: TensorType) -> bool:
    return stride * tensor.dtype.itemsize % _CRITICAL_STRIDE == 0


def vector_width(extent: int, lanes: int) -> int:
    """The narrowest power of two that covers `extent`, up to `lanes`."""
    return min(lanes, 1 << (extent - 1).bit_length())


def viewed(layout: Layout, tensor: TensorType, view: View) -> tuple[Layout, int] | None:
    """The layout of a view and the byte offset of its first element, if forward strides can express it."""
    base = as_strided(np.empty(1, np.uint8), tensor.shape, layout.strides)  # never read
    try:
        result = view.view(base, copy=False)
    except ValueError:
        return None
    strides = tuple(stride if extent > 1 else 0 for stride, extent in zip(result.strides, result.shape, strict=True))
    if any(stride < 0 for stride in strides):
        return None
    offset = (result.ctypes.data - base.ctypes.data) * tensor.dtype.itemsize
    return replace(layout, strides=strides, room=result.shape, alignment=math.gcd(layout.alignment, offset)), offset
