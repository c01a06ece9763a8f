"""Moving elements between axes, splitting and repeating."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import halide as hl

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.layers.views import broadcast_to, ravel, reshape, transpose
from netkiln.dsl.layers.window import PerAxis, per_axis
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import MAX_RANK, Shape, TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class DepthToSpace(Layer):
    """The input's channels are numbered by group, then by position in the block, then by channel in the group."""

    block: Shape
    groups: int
    #: The part of the enlarged map that is kept, along each spatial axis.
    crop: tuple[range, ...]

    def infer(self, x: TensorType) -> TensorType:
        if min(self.groups, *self.block) < 1 or x.shape[1] % (self.groups * math.prod(self.block)):
            raise ShapeError(f"the channels of {x.shape} do not divide into blocks of {self.block}")
        for kept, extent, size in zip(self.crop, x.shape[2:], self.block, strict=True):
            if kept.step != 1 or kept.start < 0 or kept.stop > extent * size:
                raise ShapeError(f"{self.crop} is outside the map of {x.shape} in blocks of {self.block}")
        return TensorType((x.shape[0], x.shape[1] // math.prod(self.block), *map(len, self.crop)), x.dtype)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 0

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        n, c, *pixel = at
        phases = math.prod(self.block)
        depth = x.shape[1] // phases // self.groups
        cells = [
            (position + kept.start, size) for position, kept, size in zip(pixel, self.crop, self.block, strict=True)
        ]
        phase = ravel([position % size for position, size in cells], self.block)
        channel = phase * depth + c if self.groups == 1 else (c // depth * phases + phase) * depth + c % depth
        return x[n, channel, *(position // size for position, size in cells)]


def _block_of(x: Tensor, block: PerAxis, order: str) -> Shape:
    if order not in ("blocks", "channels") or x.rank < 3:
        raise ShapeError(f"it needs an image and the order 'blocks' or 'channels', not {x.shape} and {order!r}")
    return per_axis("block", block, x.rank - 2)


def depth_to_space(x: Tensor, block: PerAxis, *, order: str = "blocks", name: str | None = None) -> Tensor:
    """Spreads each pixel's channels over a block of pixels.

    `order` says what varies slowest along the input's channels: the position in the block ("blocks": ONNX's DCR,
    and TensorFlow) or the output channel ("channels": CRD, and PyTorch's pixel shuffle).
    """
    with explained("depth_to_space", name):
        sizes = _block_of(x, block, order)
        channels = x.shape[1] // math.prod(sizes)
        whole = tuple(range(extent * size) for extent, size in zip(x.shape[2:], sizes, strict=True))
        return DepthToSpace(sizes, 1 if order == "blocks" else channels, whole)(x, name=name)


def space_to_depth(x: Tensor, block: PerAxis, *, order: str = "blocks", name: str | None = None) -> Tensor:
    """The inverse of `depth_to_space`."""
    with explained("space_to_depth", name):
        sizes = _block_of(x, block, order)
        cells = [extent // size for extent, size in zip(x.shape[2:], sizes, strict=True)]
        if math.prod((*cells, *sizes)) != math.prod(x.shape[2:]):
            raise ShapeError(f"the map of {x.shape} does not divide into blocks of {sizes}")
        blocks = reshape(x, (*x.shape[:2], *chain(*zip(cells, sizes, strict=True))))
        within, between = range(3, blocks.rank, 2), range(2, blocks.rank, 2)
        depth = (*within, 1) if order == "blocks" else (1, *within)
        return reshape(transpose(blocks, (0, *depth, *between)), (x.shape[0], -1, *cells), name=name)


def channel_shuffle(x: Tensor, groups: int, *, axis: int = 1, name: str | None = None) -> Tensor:
    """Interleaves `groups` runs of channels: the first of each run, then the second of each, and so on."""
    with explained("channel_shuffle", name):
        axis = x.type.axis(axis)
        if groups < 1 or x.shape[axis] % groups:
            raise ShapeError(f"axis {axis} of {x.shape} does not divide into {groups} groups")
        runs = reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))
        swapped = transpose(runs, (*range(axis), axis + 1, axis, *range(axis + 2, runs.rank)))
        return reshape(swapped, x.shape, name=name)


def split(x: Tensor, sizes: int | Sequence[int], axis: int = 1) -> list[Tensor]:
    """Cuts `x` along `axis`, the channels by default, into parts of `sizes`, or into that many equal parts."""
    with explained("split"):
        axis = x.type.axis(axis)
        extents = [x.shape[axis] // sizes for _ in range(sizes)] if isinstance(sizes, int) else list(sizes)
        if sum(extents) != x.shape[axis] or min(extents) < 1:
            raise ShapeError(f"axis {axis} of {x.shape} cannot be split into {sizes}")
        return [x[*[slice(None)] * axis, start:stop] for start, stop in pairwise(accumulate(extents, initial=0))]


def tile(x: Tensor, repeats: Sequence[int], *, name: str | None = None) -> Tensor:
    """Lays `repeats[axis]` copies of `x` one after another along each axis."""
    with explained("tile", name):
        counts = per_axis("repeats", repeats, x.rank) if x.rank else ()
        repeated = [axis for axis, count in enumerate(counts) if count > 1]
        at_once = max(MAX_RANK - x.rank, 1)  # each needs an axis of its own, for its copies
        for first in range(0, len(repeated), at_once):
            single, copies, shape = list(x.shape), list(x.shape), list(x.shape)
            for axis in repeated[first : first + at_once][::-1]:
                single.insert(axis, 1)
                copies.insert(axis, counts[axis])
                shape[axis] *= counts[axis]
            x = reshape(broadcast_to(reshape(x, single), copies), shape)
        return reshape(x, x.shape, name=name)
