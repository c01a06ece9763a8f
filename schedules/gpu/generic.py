"""The GPU schedule that suits any layer: one thread for each output, or for a few neighbouring ones."""

from collections.abc import Sequence

import halide as hl

from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.loops import GUARD, SHIFT, column, lane
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.spec import StageSpec

block, thread = hl.Var("block"), hl.Var("thread")

_MOST_UNROLLED_TAPS = 49


def thread_axes(spec: StageSpec) -> list[int]:
    """The axes of more than one element, in the order that threads take them: a vector's, then the pixels'."""
    order = [axis for axis in spec.output.layout.order if spec.shape[axis] > 1]
    is_channels_last = spec.channel_axis is not None and spec.operands[0].layout.is_contiguous(spec.channel_axis)
    return sorted(order, key=lambda axis: not (is_channels_last and axis == spec.channel_axis))


def schedule_threads(stage: StageFuncs, spec: StageSpec, tiling: GpuTiling) -> None:
    func, at = stage.result, stage.result.args()
    order, tile = [at[axis] for axis in thread_axes(spec)], []
    if tiling.lanes > 1:
        func.split(order[0], order[0], lane, tiling.lanes).vectorize(lane)
        tile.append(lane)
    if tiling.pixels > 1:
        func.split(order[1], order[1], column, tiling.pixels, SHIFT).unroll(column)
        tile.append(column)
    inner = [*tile, *single_axes(at, order)]
    one_thread_each(func, order, tiling.threads, inner)
    if stage.accumulates and order:
        _in_registers(stage.steps[0].compute_at(func, [*inner, thread][0]), spec)
        return
    for step in stage.steps:
        step.compute_root()
        one_thread_each(step, step.args(), tiling.threads)
        for index in range(step.num_update_definitions()):
            pairs = zip(step.args(), step.update_args(index), strict=True)
            pure = [variable for variable, used in pairs if repr(hl.Expr(variable)) == repr(used)]
            one_thread_each(step.update(index), pure, tiling.threads)


def single_axes(at: Sequence[hl.Var], others: Sequence[hl.Var]) -> list[hl.Var]:
    names = {variable.name() for variable in others}
    return [variable for variable in at if variable.name() not in names]


def _in_registers(sums: hl.Func, spec: StageSpec) -> None:
    """With a small window's taps unrolled, neighbouring pixels share the loads that they have in common."""
    sums.store_in(hl.MemoryType.Register).update().never_partition_all()
    terms, taps = sums.rvars(0)[::-1], 1
    if len(terms) > 1 and spec.window:
        sums.update().reorder(*terms)
    for term, span in zip(terms[len(terms) - len(spec.window) :], spec.window[::-1], strict=True):
        if (taps := taps * span.taps) <= _MOST_UNROLLED_TAPS:
            sums.update().unroll(term)


def one_thread_each(
    stage: hl.Func | hl.Stage,
    variables: Sequence[hl.Var],
    threads: int,
    inner: Sequence[hl.Var] = (),
) -> None:
    if not variables:
        stage.gpu_single_thread()
        return
    if len(loops := [*inner, *variables]) > 1:
        stage.reorder(*loops)
    item = variables[0]
    for variable in variables[1:]:
        stage.fuse(item, variable, item)
    stage.gpu_tile(item, block, thread, threads, GUARD).never_partition_all()
