"""The schedule for layers that gather statistics along axes: reductions, softmax and normalisations.

Each set of statistics is computed just before its use, while its inputs are still in cache.
"""

import halide as hl

from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.rounding import ceil_div
from netkiln.schedules.layout import innermost
from netkiln.schedules.loops import ROUND_UP, SHIFT, Loop, in_vectors, lane
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.records import Tiling

#: Folds over no more than this many values are unrolled.
SHORT_FOLD = 8


def schedule_folds(stage: StageFuncs, tiling: Tiling) -> list[Loop]:
    """Returns the loops over independent sets of statistics, innermost first."""
    layer, func, at, image = stage.spec.anchor, stage.result, stage.result.args(), stage.spec.operands[0]
    assert isinstance(layer, AlongAxes)
    order = list(dict.fromkeys([tiling.axis, *image.layout.order, *innermost(tiling.axis, len(at))]))
    across_rows = tiling.axis not in layer.axes
    is_short = across_rows and layer.count(image.type) <= SHORT_FOLD
    is_short_row = not across_rows and image.type.shape[tiling.axis] <= SHORT_FOLD * tiling.width
    kept = [
        Loop(at[axis], ceil_div(stage.extents[axis], tiling.width if axis == tiling.axis else 1))
        for axis in order
        if axis not in layer.axes
    ]
    along = [at[axis] for axis in order if axis in layer.axes]

    def arrange(step: hl.Func, tail: hl.TailStrategy, vectorised: bool, outer: list[hl.Var]) -> None:
        names = {variable.name() for variable in step.args()}
        own = [variable for variable in along if variable.name() in names]
        tile = in_vectors(step, at[tiling.axis], tiling, tail) if vectorised else []
        if len(loops := [*tile, *own, *outer]) > 1:
            step.reorder(*loops)
        for variable in own if is_short else own[: vectorised and is_short_row]:
            step.unroll(variable)

    arrange(func, SHIFT, stage.extents[tiling.axis] >= tiling.width, [loop.variable for loop in kept])
    for step in stage.steps:
        step.compute_at(func, kept[0].variable) if kept else step.compute_root()
        names = {variable.name() for variable in step.args()}
        if len(stored := [at[axis] for axis in order if at[axis].name() in names]) > 1:
            step.reorder_storage(*stored)
        arrange(step, SHIFT, at[tiling.axis].name() in names, [])
        if step.has_update_definition():
            terms = [step.rvars(0)[layer.axes.index(axis)] for axis in order if axis in layer.axes]
            if across_rows:
                step.update().reorder(*in_vectors(step.update(), at[tiling.axis], tiling, ROUND_UP), *terms)
                for term in terms if is_short else ():
                    step.update().unroll(term)
            elif tiling.width > 1:
                level = hl.LoopLevel(func, kept[0].variable) if kept else hl.LoopLevel.root()
                _fold_in_lanes(step, terms, tiling, level, is_short_row)
    return kept


def _fold_in_lanes(total: hl.Func, terms: list[hl.RVar], tiling: Tiling, level: hl.LoopLevel, is_short: bool) -> None:
    """Keeps a partial result in each lane, and folds the lanes together at the end."""
    outer, inner = hl.RVar("chunk"), hl.RVar("within")
    total.update().split(terms[0], outer, inner, tiling.width).reorder(inner, outer, *terms[1:])
    partial = total.update().rfactor(inner, lane)
    partial.compute_at(level).vectorize(lane)
    partial.update().reorder(lane, outer, *terms[1:]).vectorize(lane)
    if is_short:
        partial.update().unroll(outer)
    total.update().atomic().vectorize(inner)
