"""Operators that move, pick or resample elements. An empty result is an array, since it has nothing to compute."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Node, Value
from netkiln.dsl.importers.onnx.table import integers, operator, scalar
from netkiln.dsl.layers.views import outline
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array


def _reshaped(x: Value, shape: Sequence[int]) -> Value:
    return nk.reshape(x, shape) if isinstance(x, Tensor) else x.reshape(shape)


def _sliced(x: Value, slices: dict[int, slice]) -> Value:
    key: tuple[Any, ...] = (*(slices.get(axis, slice(None)) for axis in range(len(x.shape))), ...)
    kept = outline(x.shape)[key]
    return x[key] if kept.size else kept.astype(x.dtype)


@operator("Reshape")
def reshape(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    return _reshaped(x, [x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(integers(shape))])


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= len(x.shape), f"axis {axis} is outside shape {x.shape}")
    return _reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Array | None = None) -> Value:
    return _reshaped(x, np.squeeze(outline(x.shape), None if axes is None else tuple(integers(axes)) or None).shape)


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Array) -> Value:
    return _reshaped(x, np.expand_dims(outline(x.shape), integers(axes)).shape)


@operator("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return nk.transpose(x, perm) if isinstance(x, Tensor) else x.transpose(perm)


@operator("Expand")
def expand(x: Value, shape: Array) -> Value:
    both = np.broadcast_shapes(x.shape, integers(shape))
    return nk.broadcast_to(x, both) if isinstance(x, Tensor) else np.broadcast_to(x, both)


@operator("Tile")
def tile(x: Tensor, repeats: Array) -> Tensor:
    return nk.tile(x, integers(repeats))


@operator("Concat")
def concat(*parts: Value, axis: int = 1, net: Network) -> Tensor:
    return nk.concat([net.tensor(part) for part in parts if math.prod(part.shape)], axis)


@operator("Split")
def split(x: Value, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 0, node: Node) -> list[Value]:
    axis, count = normalize_axis_index(axis, len(x.shape)), num_outputs or len(node.outputs)
    extent = x.shape[axis]
    if sizes is None or not sizes.size:  # the last part takes what is left
        ends = np.minimum(np.arange(1, len(node.outputs) + 1) * math.ceil(extent / count), extent).tolist()
    else:
        ends = np.cumsum(integers(sizes)).tolist()
    require(
        len(ends) == count == len(node.outputs) and ends[-1] == extent and [0, *ends] == sorted([0, *ends]),
        f"axis {axis} of {x.shape} cannot be split into {count if sizes is None else sizes.tolist()}",
    )
    return [_sliced(x, {axis: slice(start, end)}) for start, end in zip([0, *ends], ends, strict=False)]


@operator("Slice")
def slice_(x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Value:
    chosen = normalize_axis_tuple(range(starts.size) if axes is None else integers(axes), len(x.shape))
    strides = [1] * starts.size if steps is None else integers(steps)
    # A start before the first element is the first element, where Python's backward slice would be empty.
    bounds = zip(chosen, integers(starts), integers(ends), strides, strict=True)
    return _sliced(x, {axis: slice(max(start, -x.shape[axis]), end, step) for axis, start, end, step in bounds})


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """An index that is out of range at run time takes the nearest end."""
    return nk.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """As Gather."""
    return nk.gather_elements(x, indices, axis)


def _flat_positions(indices: Array, shape: Sequence[int]) -> Array:
    """Rows of coordinates, as row-major positions among the leading axes of `shape`."""
    extents = np.array(shape[: indices.shape[-1]])
    require(((-extents <= indices) & (indices < extents)).all(), f"the indices reach outside {shape}")
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), extents.tolist(), mode="wrap"))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Array, *, batch_dims: int = 0) -> Tensor:
    """The indices must be known at compile time, with no batch axes."""
    require(batch_dims == 0, "batch_dims is not supported")
    return nk.gather(nk.reshape(x, (-1, *x.shape[indices.shape[-1] :])), _flat_positions(indices, x.shape))


@operator("ScatterND")
def scatter_nd(x: Value, indices: Array, updates: Value, *, reduction: str = "none", net: Network) -> Value:
    """Assignment to a slice, as exporters write it: the indices are known at compile time, and nothing is reduced."""
    require(reduction == "none", f"reduction {reduction!r} is not supported")
    item, positions = x.shape[indices.shape[-1] :], _flat_positions(indices, x.shape)
    require(updates.shape == (*positions.shape, *item), f"updates {updates.shape} do not fit indices {indices.shape}")
    old, new = _reshaped(x, (-1, *item)), _reshaped(updates, (-1, *item))
    sources = np.arange(old.shape[0], dtype=np.int32)
    sources[positions.ravel()] = old.shape[0] + np.arange(positions.size)
    if isinstance(old, Tensor) or isinstance(new, Tensor):
        return nk.reshape(nk.gather(concat(old, new, axis=0, net=net), sources), x.shape)
    return np.concatenate([old, new]).take(sources, axis=0).reshape(x.shape)


@operator("Trilu")
def trilu(x: Tensor, k: Array | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    diagonal = 0 if k is None else scalar(k)
    return nk.where(offsets >= diagonal if upper else offsets <= diagonal, x, np.zeros((), x.dtype))


@operator("Pad")
def pad(
    x: Tensor, pads: Array, value: Value | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Tensor:
    chosen = list(range(x.rank)) if axes is None else list(normalize_axis_tuple(integers(axes), x.rank))
    require(pads.size == 2 * len(chosen), f"pads {pads.tolist()} do not fit axes {chosen} of {x.shape}")
    widths = np.zeros((x.rank, 2), np.int64)
    widths[chosen] = np.reshape(integers(pads), (2, -1)).T
    return nk.pad(x, widths.tolist(), mode, 0 if value is None or 0 in value.shape else value)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return nk.depth_to_space(x, blocksize, order=choose("mode", mode, {"DCR": "blocks", "CRD": "channels"}))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    return nk.space_to_depth(x, blocksize)


@operator("Upsample")
def upsample(x: Tensor, scales: Array, *, mode: str = "nearest") -> Tensor:
    require(scales.shape == (x.rank,), f"scales {scales.tolist()} do not fit the input {x.shape}")
    mode = "linear" if mode == "bilinear" else mode
    for rounding, axes in (("ceil", np.flatnonzero(scales < 1)), ("floor", np.flatnonzero(~(scales <= 1)))):
        factors = scales[axes].tolist()
        x = nk.resize(x, scale=factors, axes=axes.tolist(), mode=mode, coordinates="asymmetric", rounding=rounding)
    return x


@operator("Resize")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    node: Node,
) -> Tensor:
    """Integers by "nearest" only. With align_corners, scales must give whole sizes, as engines differ on the rest."""
    if node.version < 11 and roi is not None:  # it was Upsample under a new name, with the scales second
        return upsample(x, roi, mode=mode)
    chosen = np.array(normalize_axis_tuple(axes or range(x.rank), x.rank))
    extents = np.take(x.shape, chosen)
    size, factors = _size_and_scale(extents, scales, sizes, keep_aspect_ratio_policy)
    if coordinate_transformation_mode == "align_corners" and scales is not None and scales.size:
        is_whole = np.allclose(extents * factors, size, rtol=1e-6)
        require(is_whole, f"engines disagree on align_corners with scales {factors} of {extents}; export it with sizes")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    moves = crops | (size != extents) | (factors != 1)
    return nk.resize(
        x,
        size[moves].tolist(),
        scale=factors[moves].tolist(),
        axes=chosen[moves].tolist(),
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        region=roi.reshape(2, -1).T.tolist() if crops and roi is not None else None,
        fill=extrapolation_value,
    )


def _size_and_scale(extents: Array, scales: Array | None, sizes: Array | None, policy: str) -> tuple[Array, Array]:
    """The output's extents, and the scales. ONNX Runtime works from those even where sizes are given."""
    given = [values for values in (scales, sizes) if values is not None and values.size]
    require(len(given) == 1 and given[0].shape == extents.shape, f"it needs either scales or sizes for {extents}")
    if given[0] is scales:
        return np.floor(extents.astype(FLOAT32) * given[0].astype(FLOAT32)), given[0]
    common = choose("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    if common is None:
        return given[0], given[0] / extents
    factors = np.full(extents.shape, common(given[0] / extents))
    return np.floor(extents * factors + 0.5), factors
