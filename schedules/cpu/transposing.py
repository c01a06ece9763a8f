"""The schedule for a stage that reads along one axis and writes along another.

It computes a square in vectors along the axis that it reads, and turns that in registers.
"""

import halide as hl

from netkiln.rounding import ceil_div
from netkiln.schedules.loops import GUARD, SHIFT, Loop, column, lane
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.records import Tiling

#: Squares are walked in blocks of this many a side, so that both tensors' cache lines are used whole.
_BLOCK = 4

near_written, near_read = hl.Var("near_written"), hl.Var("near_read")


def schedule_transposing(stage: StageFuncs, tiling: Tiling) -> list[Loop]:
    """`tiling.axis` is the axis read, and `tiling.columns` counts along the one written. Returns the outer loops."""
    func, square, at = stage.result, stage.steps[-1], stage.result.args()
    inner, *others = stage.spec.output.layout.order
    read, written = at[tiling.axis], at[inner]
    func.split(written, written, column, tiling.columns, SHIFT).split(read, read, lane, tiling.lanes, SHIFT)
    loops = []
    for variable, near, extent, size in (
        (written, near_written, stage.extents[inner], tiling.columns),
        (read, near_read, stage.extents[tiling.axis], tiling.lanes),
    ):
        func.split(variable, variable, near, min(ceil_div(extent, size), _BLOCK), GUARD)
        loops.append(Loop(variable, ceil_div(extent, size * _BLOCK)))
    loops += [Loop(at[axis], stage.extents[axis]) for axis in others if axis != tiling.axis]
    func.reorder(column, lane, near_written, near_read, *(loop.variable for loop in loops)).vectorize(column).unroll(
        lane
    )
    func.never_partition_all()
    rest = [variable for axis, variable in enumerate(at) if axis not in (inner, tiling.axis)]
    square.compute_at(func, near_written).reorder_storage(written, read, *rest).reorder(read, written)
    square.bound_extent(read, tiling.lanes).bound_extent(written, tiling.columns).vectorize(read).unroll(written)
    return loops
