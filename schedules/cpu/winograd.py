"""The schedule for Winograd convolution.

for each block of tiles:
    transform the block's input
    for each panel of output channels:
        for each plane: one register-tiled matrix product
        transform the products back, and apply the elementwise layers after it
"""

import math

import halide as hl

from netkiln.dsl.layers.winograd import WinogradConv, c, n, plane_x, plane_y, tile_x, tile_y
from netkiln.rounding import ceil_div, round_up
from netkiln.schedules.cpu.prefetch import prefetch_weights
from netkiln.schedules.cpu.tiled import order_reduction
from netkiln.schedules.layout import vector_width
from netkiln.schedules.loops import (
    GUARD,
    ROUND_UP,
    SHIFT,
    Loop,
    column,
    in_registers,
    in_vectors,
    lane,
    row,
    unrolled,
    vector,
)
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.records import Tiling

_ENOUGH_BLOCKS = 16

block_x, block_y, team = map(hl.Var, ("block_x", "block_y", "team"))


def schedule_winograd(stage: StageFuncs, tiling: Tiling, threads: hl.Expr | None, lanes: int) -> None:
    tiles, func, layer = tiling.winograd, stage.result, stage.spec.anchor
    assert tiles and isinstance(layer, WinogradConv)
    *_, lifted, sums, products, lowered = stage.steps
    batch, channel, y, x = func.args()
    images, channels, height, width = stage.extents

    func.split(y, y, row, tiles.height, GUARD).split(y, block_y, y, tiles.down, SHIFT)
    func.split(x, x, column, tiles.width, GUARD).split(x, block_x, x, tiles.across, SHIFT)
    func.split(channel, channel, vector, tiling.width, GUARD).split(vector, vector, lane, tiling.lanes)
    func.reorder(lane, column, row, vector, x, y, channel, block_x, block_y, batch).never_partition_all()
    func.vectorize(lane).unroll(column).unroll(row)
    lowered.compute_at(func, vector).bound_extent(c, tiling.lanes).bound_extent(plane_y, tiles.height)
    lowered.bound_extent(tile_x, 1).bound_extent(tile_y, 1).vectorize(c).unroll(plane_x).unroll(plane_y)

    # Rows alone are transformed a whole row of blocks at a time, since neighbouring blocks overlap.
    blocks = [Loop(block_x, ceil_div(width, tiles.width * tiles.across))] if tiles.width > 1 else []
    blocks += [Loop(block_y, ceil_div(height, tiles.height * tiles.down)), Loop(batch, images)]
    # With fewer blocks than threads, teams share a block's panels. Each transforms the input for itself, which is
    # quicker than passing it from core to core.
    count, panels = math.prod(loop.trips for loop in blocks), ceil_div(channels, tiling.width)
    teams = 1 if threads is None or count >= _ENOUGH_BLOCKS else hl.clamp((threads - 1) // count + 1, 1, panels)
    func.split(channel, team, channel, (panels - 1) // teams + 1, GUARD)
    if tiles.width == 1:
        func.reorder(block_x, team)
    if threads is not None:
        for loop in blocks:
            func.fuse(team, loop.variable, team)
        func.parallel(team)

    products.compute_at(func, channel).bound_extent(c, tiling.width)
    products.bound_extent(tile_x, tiles.across).bound_extent(tile_y, tiles.down).bound_storage(tile_x, tiles.across | 1)
    tile = in_vectors(products, c, tiling, ROUND_UP)
    inner, passes = unrolled(products, [Loop(tile_x, tiles.across), Loop(tile_y, tiles.down)], tiling)
    products.reorder(*tile, *inner, c, tile_x, tile_y, plane_x, plane_y, n).never_partition_all()
    sums.compute_at(products, c)
    order_reduction(sums, in_registers(sums, c, [tile_x, tile_y], tiling), stage.spec, tiling, layer.skips_padding)

    if tiling.prefetch:
        prefetch_weights(sums, stage, tiling.width, products, passes)

    lifted.compute_at(func, team).bound_extent(tile_y, tiles.down).never_partition_all()
    _transform_input(stage, tiling, lanes * 32 // lifted.type().bits())


def _transform_input(stage: StageFuncs, tiling: Tiling, lanes: int) -> None:
    assert tiling.winograd
    image, lifted = stage.spec.operands[0], stage.steps[-4]
    depth = image.type.shape[1]
    planes = [plane_y] if tiling.winograd.width == 1 else [plane_x, plane_y]
    for plane in planes:
        lifted.unroll(plane)
    if tiling.winograd.width == 1 and not image.layout.is_contiguous(1):  # a planar image, as first layers have
        across = stage.spec.window[1]
        first, count = -across.before, (stage.extents[3] - 1) * across.stride + across.reach
        lifted.bound(tile_x, first, count).split(tile_x, tile_x, lane, min(lanes, count), SHIFT).vectorize(lane)
        lifted.partition(tile_x, hl.Partition.Auto)
        lifted.reorder(lane, plane_y, tile_x, c, tile_y).reorder_storage(tile_x, c, plane_y, tile_y, n)
        return
    count = min(vector_width(depth, lanes), depth)
    lifted.split(c, c, lane, count, SHIFT).vectorize(lane).reorder(lane, *planes, c, tile_x, tile_y)
    # An odd number of vectors in a row keeps the planes from sharing cache sets.
    lifted.bound_storage(c, round_up(depth, count) // count * count + (count if depth % (8 * lanes) == 0 else 0))
    if tiling.winograd.width > 1:
        lifted.bound_extent(tile_x, tiling.winograd.across)
        stage.steps[0].compute_at(lifted, c).vectorize(c).unroll(plane_x).unroll(plane_y).reorder(c, plane_y, plane_x)
