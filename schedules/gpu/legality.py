"""Which tilings give a right kernel that the device can launch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import lru_cache

from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.schedules.families import is_pointwise
from netkiln.schedules.gpu.access import aligned_lanes, is_dense, is_dense_along, is_vectorisable, types_used
from netkiln.schedules.gpu.folds import fold_axes, is_fold
from netkiln.schedules.gpu.generic import thread_axes
from netkiln.schedules.gpu.matrices import as_matrices
from netkiln.schedules.gpu.product import Division, divide
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.gpu.winograd import plane_products, tile_sizes
from netkiln.schedules.legality import Fault
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

#: Beyond these a tile would only spill, and take Halide minutes.
MOST_VECTORS, MOST_UNROLL, MOST_SLICES = 32, 16, 256


@lru_cache(4096)
def needs_cpu(spec: StageSpec, gpu: Gpu) -> bool:
    """Whether the stage stores, or computes with, a type that the device's language lacks."""
    return bool(gpu.lacks and types_used(spec) & set(gpu.lacks))


def can_fuse(producer: StageSpec, consumer: StageSpec) -> bool:
    """Whether a depthwise convolution can be computed as the 1x1 convolution after it gathers its input."""
    is_depthwise = type(producer.anchor) is Conv and producer.is_channelwise and is_vectorisable(producer)
    return is_pointwise(consumer.anchor) and is_depthwise and math.prod(span.taps for span in producer.window) <= 25


def widest_lanes(spec: StageSpec, gpu: Gpu) -> int:
    """The widest vector that a thread may compute."""
    if not is_vectorisable(spec) or is_fold(spec):
        return 1
    if matrices := as_matrices(spec):
        if not is_dense_along(spec, matrices.column_axis, [1]):
            return 1
        widest = min(gpu.lanes, aligned_lanes(spec.operands[1:2]))
        extent = 0 if matrices.is_packed else matrices.columns
    elif (axes := thread_axes(spec)) and _takes_vectors(spec, axes[0]):
        widest, extent = min(gpu.lanes, aligned_lanes([*spec.operands, spec.output])), spec.shape[axes[0]]
    else:
        return 1
    return min(widest, extent & -extent or widest)


def _takes_vectors(spec: StageSpec, axis: int) -> bool:
    is_by_element = axis == spec.channel_axis if spec.is_channelwise else isinstance(spec.anchor, Elementwise)
    return is_by_element and is_dense(spec, axis)


def faults(specs: Sequence[StageSpec], tiling: GpuTiling, gpu: Gpu) -> Iterator[Fault]:
    """Each field that is wrong, and what it must be."""
    spec = specs[-1]
    if small := [field.name for field in fields(tiling) if field.type is int and getattr(tiling, field.name) < 1]:
        yield small[0], "at least 1"
        return
    if tiling.winograd not in (sizes := [1, *tile_sizes(spec)]):
        yield "winograd", f"one of {sizes}"
        return
    if tiling.threads > gpu.threads:
        yield "across", f"no more, times down and slices, than the {gpu.threads} threads that a block can have"
    if tiling.slices > MOST_SLICES:
        yield "slices", f"no more than {MOST_SLICES}"
    if (
        widest := widest_lanes(plane_products(spec, tiling.winograd) if tiling.winograd > 1 else spec, gpu)
    ) % tiling.lanes:
        yield "lanes", f"a power of two, up to {widest}"
    if tiling.vectors * tiling.pixels > MOST_VECTORS:
        yield "pixels", f"no more than {MOST_VECTORS}, times vectors"
    if len(specs) > 1 and not (len(specs) == 2 and can_fuse(*specs) and tiling.staged):
        yield "staged", "true in a group of two stages, which must be a depthwise and a 1x1 convolution"
    if work := divide(specs, tiling, gpu):
        yield from _product_faults(work, gpu)
        return
    if is_fold(spec):
        used, rows = ("across", "slices"), [*(spec.shape[axis] for axis in fold_axes(spec)[0]), 1][0]
        if tiling.across > rows:
            yield "across", f"no more than {rows}"
    else:
        used, columns = ("across", "lanes"), [*(spec.shape[axis] for axis in thread_axes(spec)), 1, 1][1]
        if tiling.pixels > (most := columns if spec.is_channelwise else 1):
            yield "pixels", f"no more than {most}"
        tiling = replace(tiling, pixels=1)
    for field in fields(tiling):
        if field.name not in used and getattr(tiling, field.name) != field.default:
            yield field.name, f"{str(field.default).lower()}, since this layer does not use it"


def _product_faults(work: Division, gpu: Gpu) -> Iterator[Fault]:
    matrices = work.matrices
    if matrices.taps % work.tap_slices:
        yield "slices", f"a divisor of {matrices.taps * work.chunks}"
    if work.tiling.unroll > MOST_UNROLL:
        yield "unroll", f"no more than {MOST_UNROLL}"
    if work.shared_bytes > gpu.shared_bytes:
        field = "staged" if work.tiling.staged else "slices"
        yield field, f"such that the block's {work.shared_bytes} bytes of shared memory fit in {gpu.shared_bytes}"
