"""Applies a GroupSchedule to a kernel's stages.

A chain of stages slides down the image, each keeping only the rows that the next one still needs:

    for each strip of rows (one per thread), or block of channels:
        for each band of output rows:
            each earlier stage: the rows that are new
            the last stage
"""

from collections.abc import Sequence
from itertools import pairwise

import halide as hl

from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.rounding import ceil_div, round_up
from netkiln.schedules.cpu.folds import schedule_folds
from netkiln.schedules.cpu.prefetch import prefetch_weights
from netkiln.schedules.cpu.tiled import schedule_tiles
from netkiln.schedules.cpu.transposing import schedule_transposing
from netkiln.schedules.cpu.winograd import schedule_winograd
from netkiln.schedules.loops import GUARD, ROUND_UP, in_parallel
from netkiln.schedules.pipeline import StageFuncs, padded_axis
from netkiln.schedules.records import GroupSchedule
from netkiln.schedules.spec import StageSpec
from netkiln.targets.description import Cpu

band, strip, block = map(hl.Var, ("band", "strip", "block"))


def schedule_chain(stages: Sequence[StageFuncs], schedule: GroupSchedule, threads: hl.Param, cpu: Cpu) -> None:
    last, tiling = stages[-1], schedule.stages[-1]
    if len(stages) > 1:
        _slide(stages, schedule, threads)
    elif tiling.winograd:
        schedule_winograd(last, tiling, threads if schedule.parallel else None, cpu.lanes())
    else:
        if isinstance(last.spec.anchor, AlongAxes):
            loops = schedule_folds(last, tiling)
        elif tiling.transposed:
            loops = schedule_transposing(last, tiling)
        else:
            loops = schedule_tiles(last, tiling, last.extents)
        if tiling.prefetch:
            passes, loops = (loops[:-1], loops[-1:]) if tiling.outer == "channels" else ([], loops)
            prefetch_weights(last.steps[0], last, tiling.width, last.result, passes)
        if schedule.parallel:
            in_parallel(last.result, loops)


def is_weight_heavy(specs: Sequence[StageSpec]) -> bool:
    weights = sum(operand.type.nbytes for spec in specs for operand in spec.operands if operand.is_constant)
    return weights > 2 * specs[-1].output.type.nbytes


def overlaps(spec: StageSpec) -> bool:
    """Whether one row of the stage's output reads input rows that the next reads too."""
    return spec.window[0].reach > spec.window[0].stride


def rows_held(specs: Sequence[StageSpec], band: int) -> list[int]:
    """How many rows of each stage's result are alive at once, while the last makes `band` of them."""
    held, fresh = [band or specs[-1].shape[2]], band or specs[-1].shape[2]
    for producer, consumer in zip(specs[-2::-1], specs[:0:-1], strict=True):
        reach, stride = (consumer.window[0].reach, consumer.window[0].stride) if consumer.window else (1, 1)
        fresh = (fresh - 1) * stride + reach
        held.append(min(fresh, producer.shape[2]))
    return held[::-1]


def _slide(stages: Sequence[StageFuncs], schedule: GroupSchedule, threads: hl.Param) -> None:
    func, extents = stages[-1].result, list(stages[-1].extents)
    n, c, y, x = func.args()
    images, channels, height, _ = extents
    extents[1:3] = schedule.channels or channels, schedule.band or height
    blocks = ceil_div(channels, extents[1])
    func.split(c, block, c, extents[1], GUARD).split(y, band, y, extents[2], GUARD)
    bands = ceil_div(height, extents[2])
    # Each strip recomputes the rows above it, so there are no more strips than threads. Where weights outweigh the
    # image, threads take blocks of channels instead; elsewhere strips keep each row on one core from layer to layer.
    is_striped = (
        schedule.parallel
        and images == 1
        and bands > 1
        and (blocks == 1 or not is_weight_heavy([stage.spec for stage in stages]))
    )
    func.split(band, strip, band, (bands - 1) // hl.max(threads, 1) + 1 if is_striped else bands, GUARD)
    outer = [band, block, strip, n] if is_striped else [band, strip, block, n]
    schedule_tiles(stages[-1], schedule.stages[-1], extents, outer)
    if is_striped:
        func.parallel(strip)
    elif schedule.parallel:
        func.fuse(block, n, block).parallel(block)

    held = rows_held([stage.spec for stage in stages], schedule.band)
    for (stage, consumer), tiling, rows in zip(pairwise(stages), schedule.stages, held, strict=False):
        producer, (_, depth, full_height, width) = stage.result, stage.spec.shape
        is_padded = padded_axis(stage.spec, tiling, consumer.spec) is not None
        depth = schedule.channels or round_up(depth, tiling.width if is_padded else 1)
        producer.compute_at(func, band).reorder_storage(c, x, y, n)
        producer.bound(x, 0, width).bound_extent(n, 1)
        producer.bound_extent(c, depth) if schedule.channels else producer.bound(c, 0, depth)
        if bands == 1:
            producer.bound(y, 0, full_height)
        elif overlaps(consumer.spec):
            producer.store_at(func, outer[1]).fold_storage(y, rows)
        else:
            producer.bound_storage(y, rows)
        schedule_tiles(stage, tiling, (1, depth, rows, width), [n], ROUND_UP)
