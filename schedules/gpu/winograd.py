"""Winograd convolution in three launches: transform the input, multiply each plane, and transform back."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import halide as hl

from netkiln.dsl.cook_toom import FastFilter, fast_filter, is_available
from netkiln.dsl.layer import Index, Source, coordinates
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.views import ravel, unravel
from netkiln.dsl.layers.winograd import transformed
from netkiln.dsl.types import FLOAT32, MAX_BYTES, Array, Shape, TensorType
from netkiln.rounding import ceil_div
from netkiln.schedules.gpu.access import aligned_lanes, is_vectorisable
from netkiln.schedules.gpu.expressions import finished
from netkiln.schedules.gpu.generic import one_thread_each
from netkiln.schedules.layout import ordered
from netkiln.schedules.legality import allows_winograd
from netkiln.schedules.loops import GUARD, column, lane, row
from netkiln.schedules.padding import padded
from netkiln.schedules.spec import Node, Operand, StageSpec
from netkiln.targets.gpu.description import Gpu

channel, tile, plane = map(hl.Var, ("channel", "tile", "plane"))

#: With fewer channels, the transforms cost more than the products save.
_LEAST_DEPTH = 16
_THREADS = 64


@lru_cache(4096)
def tile_sizes(spec: StageSpec) -> list[int]:
    """The sides of the tiles that a stage can use, besides 1."""
    if not allows_winograd(spec) or not is_vectorisable(spec) or spec.operands[1].type.dtype != FLOAT32:
        return []
    (outputs, depth, *_), sizes = spec.operands[1].type.shape, []
    for size in (2, 4) if min(outputs, depth) >= _LEAST_DEPTH else ():
        if all(span.stride == 1 and span.taps <= 3 and is_available(size, span.taps, 1) for span in spec.window):
            planes, tiles = _counts(spec, size)
            sizes += [size] * (planes * tiles * max(outputs, depth) * FLOAT32.itemsize <= MAX_BYTES)
    return sizes


def _filters(spec: StageSpec, size: int) -> list[FastFilter]:
    return [fast_filter(size, span.taps, span.stride) for span in spec.window]


def _grid(spec: StageSpec, size: int) -> Shape:
    """The images, and the tiles down and across each."""
    return (spec.shape[0], *(ceil_div(extent, size) for extent in spec.shape[2:]))


def _counts(spec: StageSpec, size: int) -> tuple[int, int]:
    (down, across), (images, rows, columns) = _filters(spec, size), _grid(spec, size)
    return down.planes * across.planes, images * rows * columns


@lru_cache(4096)
def plane_products(spec: StageSpec, size: int) -> StageSpec:
    """The middle launch, as a stage of its own."""
    (planes, tiles), (outputs, depth, *_) = _counts(spec, size), spec.operands[1].type.shape
    types = (TensorType((planes, *shape)) for shape in ((tiles, depth), (depth, outputs), (tiles, outputs)))
    left, right, result = (Operand(tensor, ordered(tensor, ())) for tensor in types)
    return StageSpec((left, right), (Node(Matmul(), (0, 1), result.type),), result)


def winograd_conv(
    spec: StageSpec, size: int, sources: Sequence[Source], multiply: Callable[[list[Source]], hl.Func], gpu: Gpu
) -> hl.Func:
    """The stage's scheduled Func. `sources` has the transformed weights, and `multiply` makes the middle launch."""
    inner, (down, across), grid = plane_products(spec, size), _filters(spec, size), _grid(spec, size)
    (planes, tiles, depth), (image, weights, bias) = inner.operands[0].type.shape, sources[:3]
    # Vectors would leave too few threads to fill a large device.
    takes_vectors = tiles * depth >= gpu.lanes * gpu.busy_threads and spec.operands[0].layout.is_contiguous(1)
    lanes = min(gpu.lanes, aligned_lanes([*spec.operands, spec.output])) if takes_vectors else 1

    n, y, x = unravel(tile, grid)
    patch = padded(image, spec.window, hl.f32(0), beyond=size)
    values = [[patch[n, channel, y * size + i, x * size + j] for j in range(across.reach)] for i in range(down.reach)]
    lifted = hl.Func("lifted")
    lifted[channel, tile, plane] = hl.mux(plane, _transform(down.inputs, across.inputs, values))
    lifted.compute_root().bound(channel, 0, depth).bound(tile, 0, tiles).bound(plane, 0, planes).unroll(plane)
    lifted.split(channel, channel, lane, min(lanes, depth & -depth)).vectorize(lane)
    one_thread_each(lifted, [channel, tile], _THREADS, [lane, plane])

    def weight(index: Index) -> hl.Expr:
        return weights[index[2], index[1], *unravel(index[0], (down.planes, across.planes))]

    left, right = (operand.type for operand in inner.operands)
    products = multiply([Source(left, lambda index: lifted[*index[::-1]]), Source(right, weight)]).compute_root()

    n, o, y, x = at = coordinates(4)
    own = ravel([n, y // size, x // size], grid)
    sums = [products[inner.output.layout.offset([hl.i32(p), own, o])] for p in range(planes)]
    rows = [sums[first : first + across.planes] for first in range(0, planes, across.planes)]
    value = hl.mux(y % size * size + x % size, _transform(down.outputs, across.outputs, rows))
    result = hl.Func("winograd_conv")
    result[at] = finished(spec, sources, at, value + bias[o])
    result.split(y, y, row, size, GUARD).split(x, x, column, size, GUARD).unroll(row).unroll(column)
    result.split(o, o, lane, min(lanes, spec.shape[1] & -spec.shape[1])).vectorize(lane)
    one_thread_each(result, [o, x, y, n], _THREADS, [lane, column, row])
    result.output_buffer().set_host_alignment(spec.output.layout.alignment)
    for axis, (extent, stride) in enumerate(zip(spec.shape, spec.output.layout.strides, strict=True)):
        result.output_buffer().dim(axis).set_bounds(0, extent).set_stride(stride)
    return result


def _transform(down: Array, across: Array, values: Sequence[Sequence[hl.Expr]]) -> list[hl.Expr]:
    """down @ values @ across.T, row by row."""
    columns = zip(*(transformed(across, line) for line in values), strict=True)
    return [value for line in zip(*(transformed(down, each) for each in columns), strict=True) for value in line]
