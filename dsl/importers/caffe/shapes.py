"""Layers that only move, cut, join or repeat elements."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.caffe.table import OPERATORS, Repeated, layer, listed
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Node
from netkiln.dsl.tensor import Tensor

OPERATORS["Split"] = classic.split


@layer("Concat")
def concat(*inputs: Tensor, axis: int = 1, concat_dim: int | None = None) -> Tensor:
    return nk.concat(inputs, axis if concat_dim is None else concat_dim)


@layer("Slice")
def slice_(
    x: Tensor, *, node: Node, axis: int = 1, slice_dim: int | None = None, slice_point: Repeated[int] = ()
) -> list[Tensor]:
    axis, cuts = axis if slice_dim is None else slice_dim, listed(slice_point)
    return nk.split(x, np.diff([0, *cuts, x.shape[axis]]).tolist() if cuts else len(node.outputs), axis)


@layer("Crop")
def crop(x: Tensor, reference: Tensor, *, axis: int = 2, offset: Repeated[int] = ()) -> Tensor:
    sizes = reference.shape[x.type.axis(axis) :]
    starts = np.broadcast_to(listed(offset) or 0, len(sizes)).tolist()
    y = x[..., *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))]
    require(y.shape[axis:] == sizes, f"{sizes} from offsets {starts} is outside shape {x.shape}")
    return y


@layer("Flatten")
def flatten(x: Tensor, *, axis: int = 1, end_axis: int = -1) -> Tensor:
    return nk.reshape(x, (*x.shape[:axis], -1, *x.shape[x.type.axis(end_axis) + 1 :]))


@layer("Reshape")
def reshape(x: Tensor, *, shape: Mapping[str, Any], axis: int = 0, num_axes: int = -1) -> Tensor:
    start = axis if axis >= 0 else axis + x.rank + 1
    extents = [extent or x.shape[index] for index, extent in enumerate(listed(shape.get("dim", ())), start)]
    return nk.reshape(x, (*x.shape[:start], *extents, *(x.shape[start + num_axes :] if num_axes >= 0 else ())))


@layer("Permute")
def permute(x: Tensor, *, order: Repeated[int] = ()) -> Tensor:
    return nk.transpose(x, [*listed(order), *(axis for axis in range(x.rank) if axis not in listed(order))])


@layer("Tile")
def tile(x: Tensor, *, tiles: int, axis: int = 1) -> Tensor:
    return nk.tile(x, [tiles if other == x.type.axis(axis) else 1 for other in range(x.rank)])


@layer("ShuffleChannel")
def shuffle_channel(x: Tensor, *, group: int = 1) -> Tensor:
    return nk.channel_shuffle(x, group)


@layer("Upsample")
def upsample(x: Tensor, *, scale: int) -> Tensor:
    """The nearest-neighbour layer of Darknet ports, not SegNet's unpooling."""
    return nk.resize(x, scale=scale, coordinates="asymmetric", rounding="floor")
