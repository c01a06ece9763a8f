"""Layers that only move, cut, join or repeat elements."""

import math
from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.ncnn.expressions import evaluate, extents, letters
from netkiln.dsl.importers.ncnn.table import UNSET, Axes, axis_of, layer
from netkiln.dsl.importers.ncnn.weights import Stored
from netkiln.dsl.layers.normalization import per_channel
from netkiln.dsl.layers.views import outline
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array

_NO_BATCH_AXIS = 233

layer("Split")(classic.split)


def _by_letter(values: Axes, default: int) -> dict[str, int]:
    return {letter: default if value is None else value for letter, value in zip("cdhw", values, strict=True)}


@layer("Noop")
def noop(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@layer(
    "MemoryData",
    lambda p: [Stored(math.prod(filter(None, p.shape)), is_tagged=not p.is_raw)],
    shape=(2, 11, 1, 0),
    is_raw=21,
)
def memory_data(values: Array, *, net: Network, shape: Axes, is_raw: int = 1) -> Tensor:
    return net.constant(values.reshape(1, *filter(None, shape)))


@layer("Concat", axis=0)
def concat(*inputs: Tensor, axis: int = 0) -> Tensor:
    return nk.concat(inputs, axis_of(inputs[0], axis))


@layer("Slice", sizes=0, axis=1, indices=2)
def slice_(x: Tensor, *, sizes: Sequence[int] = (), axis: int = 0, indices: Sequence[int] = ()) -> list[Tensor]:
    axis = axis_of(x, axis)
    extent, cuts = x.shape[axis], [0]
    if indices:
        cuts += [*(index + extent if index < 0 else index for index in indices), extent]
    else:
        for index, size in enumerate(sizes):
            cuts.append(cuts[-1] + ((extent - cuts[-1]) // (len(sizes) - index) if size == UNSET else size))
    require(cuts == sorted(cuts) and cuts[-1] <= extent, f"an axis of {extent} cannot be cut at {cuts[1:]}")
    return [x[*[slice(None)] * axis, start:stop] for start, stop in pairwise(cuts)]


@layer("Flatten")
def flatten(x: Tensor) -> Tensor:
    return nk.flatten(x)


@layer("Reshape", shape=(2, 11, 1, 0), permute=3, expression=6, input_batch_axis=12, batch_axis=13)
def reshape(
    x: Tensor,
    *references: Tensor,
    shape: Axes,
    permute: int = 0,
    expression: str = "",
    batch_axis: int = _NO_BATCH_AXIS,
) -> Tensor:
    """`permute` must be 0, and a batch axis must have extent 1."""
    require(not permute, "permute is not supported, as ncnn no longer honours it")
    if expression:
        wanted = evaluate(expression, [x, *references])[::-1]
    else:
        given = _by_letter(shape, UNSET)
        rank = next((rank for rank, letter in enumerate("whcd") if given[letter] == UNSET), 4)
        wanted = [given[letter] for letter in letters(rank)]
    if batch_axis != _NO_BATCH_AXIS:
        require(0 not in wanted, "an extent of 0 is not supported together with a batch axis")
        wanted = list(nk.reshape(x, wanted).shape)
        require(wanted.pop(batch_axis) == 1, "it makes a batch of several blobs, which is not supported")
    copied = [extent or extents(x)[letter] for extent, letter in zip(wanted, letters(len(wanted)), strict=True)]
    return nk.reshape(x, (1, *copied))


@layer("Squeeze", flags=(2, 11, 1, 0), axes=3)
def squeeze(x: Tensor, *, flags: Axes, axes: Sequence[int] = ()) -> Tensor:
    flagged = [axis for axis, letter in enumerate(letters(x.rank - 1)) if _by_letter(flags, 0)[letter]]
    dropped = {0, *(axis_of(x, axis) for axis in axes or flagged)}
    kept = [extent for axis, extent in enumerate(x.shape) if extent > 1 or axis not in dropped]
    return nk.reshape(x, (1, *(kept or [1])))


@layer("ExpandDims", axes=3)
def expand_dims(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    return nk.reshape(x, (1, *np.expand_dims(outline(x.shape[1:]), tuple(axes)).shape))


@layer("Permute", order=0)
def permute(x: Tensor, *, order: int = 0) -> Tensor:
    orders = dict(enumerate(permutations(range(1, x.rank))))
    return x if x.rank == 2 else nk.transpose(x, (0, *choose("order", order, orders)))


@layer("Tile", axis=0, count=1, repeats=2)
def tile(x: Tensor, *, axis: int = 0, count: int = 1, repeats: Sequence[int] = ()) -> Tensor:
    repeats = repeats or [count if other == axis_of(x, axis) else 1 for other in range(1, x.rank)]
    x = x[(None,) * (len(repeats) + 1 - x.rank)]
    return nk.tile(x, [*[1] * (x.rank - len(repeats)), *repeats])


@layer("Flip", axes=0)
def flip(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    flipped = [axis_of(x, axis) for axis in axes]
    return x[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.rank))]


@layer("ShuffleChannel", groups=0, reverse=1)
def shuffle_channel(x: Tensor, *, groups: int = 1, reverse: int = 0) -> Tensor:
    return nk.channel_shuffle(x, x.shape[1] // groups if reverse else groups)


@layer("PixelShuffle", factor=0, mode=1)
def pixel_shuffle(x: Tensor, *, factor: int = 1, mode: int = 0) -> Tensor:
    return nk.depth_to_space(x, factor, order=choose("mode", mode, {0: "channels", 1: "blocks"}))


@layer("Reorg", stride=0, mode=1)
def reorg(x: Tensor, *, stride: int = 1, mode: int = 0) -> Tensor:
    whole_blocks = x[..., *(slice(extent - extent % stride) for extent in x.shape[2:])]
    return nk.space_to_depth(whole_blocks, stride, order=choose("mode", mode, {0: "channels", 1: "blocks"}))


@layer("Padding", lambda p: [Stored(p.size)], before=(7, 0, 2), after=(8, 1, 3), kind=4, value=5, size=6)
def padding(
    x: Tensor, channel_values: Array | None = None, *, before: Axes, after: Axes, kind: int = 0, value: float = 0.0
) -> Tensor:
    widths = [(start or 0, end or 0) for start, end in zip(before, after, strict=True)][1 - x.rank :]
    require(np.min(widths) >= 0, f"widths {widths} are negative")
    mode = choose("kind", kind, {0: "constant", 1: "edge", 2: "reflect"})
    padded = nk.pad(x, widths, mode, value)
    if channel_values is None or mode != "constant" or x.rank < 4:
        return padded
    is_inside = np.pad(np.ones(x.shape[-len(widths) :], bool), widths)
    return nk.where(is_inside, padded, per_channel(channel_values, padded))


@layer(
    "Crop",
    offsets=(2, 13, 1, 0),
    sizes=(5, 14, 4, 3),
    end_offsets=(8, 15, 7, 6),
    starts=9,
    ends=10,
    axes=11,
    starts_expression=19,
    ends_expression=20,
    axes_expression=21,
)
def crop(
    x: Tensor,
    *references: Tensor,
    offsets: Axes,
    sizes: Axes,
    end_offsets: Axes,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
    starts_expression: str = "",
    ends_expression: str = "",
    axes_expression: str = "",
) -> Tensor:
    """A second input gives sizes through its shape, never through its values."""
    if starts_expression and ends_expression:
        starts, ends, axes = (
            evaluate(text, [x, *references]) for text in (starts_expression, ends_expression, axes_expression)
        )
    kept = [slice(None)] * x.rank
    if starts and ends:
        for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=True):
            kept[axis_of(x, axis)] = slice(None if start == UNSET else start, None if end in (UNSET, 0) else end)
        return x[tuple(kept)]
    for axis, letter in enumerate(letters(x.rank - 1), start=1):
        start, size, margin = (_by_letter(values, 0)[letter] for values in (offsets, sizes, end_offsets))
        room = x.shape[axis] - start - margin
        if not references:
            size = room if size == UNSET else min(size, room)
        else:
            size = extents(references[0])[letter] if letter != "c" or references[0].rank == x.rank else x.shape[1]
        require(0 <= start < start + size <= x.shape[axis], f"{size} from offset {start} is outside {x.shape[1:]}")
        kept[axis] = slice(start, start + size)
    return x[tuple(kept)]
