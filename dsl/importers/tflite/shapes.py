"""Operators that only move, cut, join or repeat elements, and those that make shapes and constants."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Node
from netkiln.dsl.importers.positions import progression
from netkiln.dsl.importers.tflite.file import element_type
from netkiln.dsl.importers.tflite.table import Frame, activated, framed, operator
from netkiln.dsl.layers.views import outline
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, Shape


def _sliced(x: Tensor, slices: Sequence[slice]) -> Tensor:
    return framed(lambda y: y[tuple(Frame.of(x).arranged(slices))], x)


@operator("RESHAPE")
def reshape(x: Tensor, shape: Array | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    return nk.reshape(x, shape.tolist() if shape is not None and shape.ndim == 1 else [n for n in new_shape if n])


@operator("SQUEEZE")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return nk.reshape(x, outline(x.shape).squeeze(tuple(squeeze_dims) or None).shape)


@operator("EXPAND_DIMS")
def expand_dims(x: Tensor, axis: Array) -> Tensor:
    return nk.reshape(x, np.expand_dims(outline(x.shape), axis.item()).shape)


@operator("TRANSPOSE")
def transpose(x: Tensor, order: Array) -> Tensor:
    return nk.transpose(x, order.tolist())


@operator("CONCATENATION")
def concatenation(*inputs: Tensor, axis: int = 0, fused_activation_function: int = 0) -> Tensor:
    axis = Frame.of(*inputs).axis(axis)
    return framed(lambda *parts: activated(nk.concat(parts, axis), fused_activation_function), *inputs)


@operator("PACK")
def pack(*inputs: Tensor, axis: int = 0) -> Tensor:
    return nk.concat([expand_dims(x, np.array(axis)) for x in inputs], axis)


@operator("UNPACK")
def unpack(x: Tensor, *, axis: int = 0, node: Node) -> list[Tensor]:
    require(x.shape[axis] == len(node.outputs), f"it has {len(node.outputs)} outputs for axis {axis} of {x.shape}")
    return [x[*[slice(None)] * x.type.axis(axis), index] for index in range(x.shape[axis])]


def _split(x: Tensor, sizes: int | list[int], axis: Array) -> list[Tensor]:
    frame = Frame.of(x)
    return list(map(frame.leave, nk.split(frame.enter(x), sizes, frame.axis(axis.item()))))


@operator("SPLIT")
def split(axis: Array, x: Tensor, *, num_splits: int = 0, node: Node) -> list[Tensor]:
    require(num_splits == len(node.outputs), f"it has {len(node.outputs)} outputs for {num_splits} parts")
    return _split(x, num_splits, axis)


@operator("SPLIT_V")
def split_v(x: Tensor, sizes: Array, axis: Array, *, num_splits: int = 0) -> list[Tensor]:
    return _split(x, np.where(sizes < 0, x.shape[axis.item()] - sizes[sizes > 0].sum(), sizes).tolist(), axis)


@operator("SLICE")
def slice_(x: Tensor, starts: Array, sizes: Array) -> Tensor:
    stops = np.where(sizes < 0, x.shape, starts + sizes)
    require((starts >= 0).all() and (stops <= x.shape).all(), f"{sizes} from {starts} is outside shape {x.shape}")
    return _sliced(x, list(map(slice, starts.tolist(), stops.tolist())))


@operator("STRIDED_SLICE")
def strided_slice(
    x: Tensor,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    key: list[Any] = []
    stops = begin + end if offset else end
    for index, (start, stop, step) in enumerate(zip(begin.tolist(), stops.tolist(), strides.tolist(), strict=True)):
        bit = 1 << index
        if (ellipsis_mask | new_axis_mask) & bit:
            key.append(... if ellipsis_mask & bit else None)
        elif shrink_axis_mask & bit:
            key.append(0 if begin_mask & bit else start)
        else:
            key.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return _sliced(x, key) if len(key) == x.rank and all(isinstance(item, slice) for item in key) else x[tuple(key)]


@operator("REVERSE_V2")
def reverse_v2(x: Tensor, axes: Array) -> Tensor:
    flipped = set(map(x.type.axis, axes.ravel().tolist()))
    return _sliced(x, [slice(None, None, -1 if axis in flipped else 1) for axis in range(x.rank)])


@operator("GATHER")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, shared = x.type.axis(axis), batch_dims + indices.rank * (batch_dims < 0)
    if not shared:
        return nk.gather(x, indices, axis)
    picks = nk.reshape(indices, (*x.shape[:shared], *[1] * (axis - shared), -1, *[1] * (x.rank - axis - 1)))
    picks = nk.broadcast_to(picks, (*x.shape[:axis], picks.shape[axis], *x.shape[axis + 1 :]))
    return nk.reshape(
        nk.gather_elements(x, picks, axis), (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :])
    )


@operator("PAD", "PADV2")
def pad(x: Tensor, widths: Array, value: Tensor | None = None) -> Tensor:
    return framed(lambda y: nk.pad(y, Frame.of(x).arranged(widths.tolist()), value=value or 0), x)


@operator("MIRROR_PAD")
def mirror_pad(x: Tensor, widths: Array, *, mode: int = 0) -> Tensor:
    kind = choose("mode", mode, {0: "reflect", 1: "symmetric"})
    return framed(lambda y: nk.pad(y, Frame.of(x).arranged(widths.tolist()), kind), x)


@operator("TILE")
def tile(x: Tensor, repeats: Array) -> Tensor:
    return nk.tile(x, repeats.tolist())


@operator("BROADCAST_TO")
def broadcast_to(x: Tensor, shape: Array) -> Tensor:
    return nk.broadcast_to(x, shape.tolist())


def _blocks_first(count: int, rank: int) -> Shape:
    """The order that takes (batch, cell, offset, cell, offset, ..., rest) to (offsets, batch, cells, rest)."""
    return (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank))


@operator("SPACE_TO_BATCH_ND")
def space_to_batch_nd(x: Tensor, block: Array, widths: Array) -> Tensor:
    rest = x.shape[1 + block.size :]
    x = pad(x, np.pad(widths, [(1, len(rest)), (0, 0)]))
    cells = (x.shape[1 : 1 + block.size] // block).tolist()
    blocks = nk.reshape(x, (x.shape[0], *chain(*zip(cells, block.tolist(), strict=True)), *rest))
    return nk.reshape(nk.transpose(blocks, _blocks_first(block.size, blocks.rank)), (-1, *cells, *rest))


@operator("BATCH_TO_SPACE_ND")
def batch_to_space_nd(x: Tensor, block: Array, crops: Array) -> Tensor:
    cells, rest = x.shape[1 : 1 + block.size], x.shape[1 + block.size :]
    blocks = nk.reshape(x, (*block.tolist(), -1, *cells, *rest))
    order = np.argsort(_blocks_first(block.size, blocks.rank)).tolist()
    whole = nk.reshape(nk.transpose(blocks, order), (-1, *np.multiply(cells, block).tolist(), *rest))
    return whole[:, *(slice(before, -after or None) for before, after in crops.tolist())]


@operator("SHAPE")
def shape(x: Tensor, *, out_type: int = 0) -> Array:
    return np.array(x.shape, element_type(out_type))


@operator("RANK")
def rank(x: Tensor) -> Array:
    return np.array(x.rank, np.int32)


@operator("BROADCAST_ARGS")
def broadcast_args(a: Array, b: Array) -> Array:
    return np.array(np.broadcast_shapes(a.tolist(), b.tolist()), a.dtype)


@operator("FILL")
def fill(shape: Array, value: Tensor) -> Tensor:
    return broadcast_to(value, shape)


@operator("ZEROS_LIKE")
def zeros_like(x: Tensor) -> Array:
    return np.zeros(x.shape, x.dtype)


@operator("RANGE")
def range_(start: Array, limit: Array, delta: Array) -> Array:
    return progression(start, limit, delta)
