"""Small steps that schedules are made of."""

from collections.abc import Sequence
from typing import NamedTuple

import halide as hl

from netkiln.rounding import ceil_div
from netkiln.schedules.records import Tiling

SHIFT, GUARD, ROUND_UP = hl.TailStrategy.ShiftInwards, hl.TailStrategy.GuardWithIf, hl.TailStrategy.RoundUp

#: Enough tasks to balance a few threads, without paying for a call per tile.
_ENOUGH_TASKS, _MOST_TASKS = 24, 128

lane, vector, column, row, batch = map(hl.Var, ("lane", "vector", "column", "row", "batch"))


class Loop(NamedTuple):
    variable: hl.Var
    trips: int


def in_vectors(stage: hl.Func | hl.Stage, variable: hl.Var, tiling: Tiling, tail: hl.TailStrategy) -> list[hl.Var]:
    """Leaves `variable` counting tiles, and returns the tile's own loops: its lanes and its unrolled vectors."""
    stage.split(variable, variable, vector, tiling.lanes * tiling.vectors, tail).split(
        vector, vector, lane, tiling.lanes
    )
    stage.unroll(vector)
    if tiling.lanes > 1:
        stage.vectorize(lane)
    return [lane, vector]


def unrolled(func: hl.Func, loops: Sequence[Loop], tiling: Tiling) -> tuple[list[hl.Var], list[Loop]]:
    """Takes the tile's columns and rows from the first two loops. Returns those, and the loops that remain."""
    inner, remaining = [], list(loops)
    for index, (loop, part, size) in enumerate(zip(loops, (column, row), (tiling.columns, tiling.rows), strict=False)):
        if size > 1:
            func.split(loop.variable, loop.variable, part, size, SHIFT).unroll(part)
            inner.append(part)
            remaining[index] = Loop(loop.variable, ceil_div(loop.trips, size))
    return inner, remaining


def in_registers(sums: hl.Func, channel: hl.Var, pixels: Sequence[hl.Var], tiling: Tiling) -> list[hl.Var]:
    """Unrolls an accumulator over one tile. Returns the loops of the tile, for ordering against the reduction's."""
    others = [variable for variable in sums.args() if variable.name() != channel.name()]
    if others:
        sums.reorder_storage(channel, *others)
    sums.bound_extent(channel, tiling.width).store_in(hl.MemoryType.Stack)
    for stage in (sums, sums.update()):
        tile = [*in_vectors(stage, channel, tiling, ROUND_UP), *pixels]
        for variable in pixels:
            stage.unroll(variable)
        stage.never_partition_all()
    sums.reorder(*tile)
    return tile


def in_parallel(func: hl.Func, loops: Sequence[Loop]) -> None:
    """Shares the outermost of `loops` (innermost first) among threads."""
    task, tasks = None, 1
    for variable, trips in reversed(loops):
        if tasks >= _ENOUGH_TASKS:
            break
        if variable is loops[0].variable and tasks * trips > _MOST_TASKS:  # each would be a single tile
            size = ceil_div(tasks * trips, _MOST_TASKS)
            func.split(variable, batch, variable, size, GUARD)
            variable, trips = batch, ceil_div(trips, size)
        if task is not None:
            func.fuse(variable, task, variable)
        task, tasks = variable, tasks * trips
    if tasks > 1:
        func.parallel(task)
