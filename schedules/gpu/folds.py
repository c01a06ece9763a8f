"""The schedule for reductions, softmax and normalisations. However many passes the layer makes, it is one launch.

for each block of `across` rows:
    for each statistic:
        each of `slices` threads folds its share of a row       in registers
        one thread a row folds the shares                       in shared memory
    the threads share out the rows' results
"""

from collections.abc import Sequence

import halide as hl

from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.rounding import ceil_div
from netkiln.schedules.gpu.generic import block, single_axes, thread
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.loops import GUARD, SHIFT
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.spec import StageSpec

row, share = hl.Var("row"), hl.Var("share")

_MOST_UNROLLED_TURNS = 16


def is_fold(spec: StageSpec) -> bool:
    return isinstance(spec.anchor, AlongAxes) and spec.anchor.is_builtin


def fold_axes(spec: StageSpec) -> tuple[list[int], list[int]]:
    """The axes that are kept and those that are folded, each innermost first."""
    layer, image = spec.anchor, spec.operands[0]
    assert isinstance(layer, AlongAxes)
    order = dict.fromkeys([*image.layout.order, *range(image.type.rank)])
    return [axis for axis in order if axis not in layer.axes], [axis for axis in order if axis in layer.axes]


def folds_innermost(spec: StageSpec) -> bool:
    """Whether neighbours in memory belong to one row."""
    return next(iter(spec.operands[0].layout.order), None) in fold_axes(spec)[1]


def schedule_folds(stage: StageFuncs, tiling: GpuTiling) -> None:
    spec, func, at = stage.spec, stage.result, stage.result.args()
    assert isinstance(spec.anchor, AlongAxes)
    kept_axes, folded_axes = fold_axes(spec)
    kept, folded = [at[axis] for axis in kept_axes], [at[axis] for axis in folded_axes]

    def in_threads(step: hl.Func, rows: Sequence[hl.Var], inner: Sequence[hl.Var]) -> None:
        pair = [share, *rows] if folds_innermost(spec) else [*rows, share]
        if len(loops := [*inner, *pair]) > 1:
            step.reorder(*loops)
        (step.fuse(*pair, thread) if rows else step.rename(share, thread)).gpu_threads(thread).never_partition_all()

    along = _fused(func.reorder(*folded, *kept) if len(at) > 1 else func, folded)
    if kept:
        func.split(kept[0], kept[0], row, tiling.across, SHIFT)
        func.rename(_fused(func, kept), block)
    else:
        func.split(along, block, along, spec.output.type.size)
    func.split(along, along, share, tiling.slices, GUARD).gpu_blocks(block)
    in_threads(func, [row] if kept else [], [along])

    turns = ceil_div(spec.anchor.count(spec.operands[0].type), tiling.slices)
    for total in (step for step in stage.steps if step.has_update_definition()):
        terms = [total.rvars(0)[spec.anchor.axes.index(axis)] for axis in folded_axes]
        update, turn, own = total.update(), hl.RVar("turn"), hl.RVar("own")
        update.split(
            _fused(update.reorder(*terms) if len(terms) > 1 else update, terms), turn, own, tiling.slices, GUARD
        )
        partial = update.rfactor(own, share)
        shares = partial.in_().compute_at(func, block).store_in(hl.MemoryType.GPUShared)
        in_threads(shares, kept[:1], inner := single_axes(shares.args(), [share, *kept[:1]]))
        partial.compute_at(shares, [*inner, thread][0]).store_in(hl.MemoryType.Register).update().never_partition_all()
        if turns <= _MOST_UNROLLED_TURNS:
            partial.update().unroll(turn)
        total.compute_at(func, block).store_in(hl.MemoryType.GPUShared).update().unroll(own)
        for definition in (total, total.update()) if kept else ():
            if len(kept) > 1:
                definition.reorder(*kept[1:], kept[0])
            definition.gpu_threads(kept[0])


def _fused(stage: hl.Func | hl.Stage, variables: Sequence[hl.Var | hl.RVar]) -> hl.Var | hl.RVar:
    for variable in variables[1:]:
        stage.fuse(variables[0], variable, variables[0])
    return variables[0]
