"""The register-tiled schedule: convolution, pooling and matrix products, and any layer with no schedule of its own.

for each tile (pixels, then panels of channels, or the reverse):
    for each term of the reduction, if there is one:
        sums[rows][columns][vectors] += ...         unrolled, in registers
    result[rows][columns][vectors] = the elementwise layers after it
"""

from collections.abc import Sequence
from itertools import product

import halide as hl

from netkiln.dsl.layers.pad import Pad
from netkiln.rounding import ceil_div
from netkiln.schedules.layout import row_major
from netkiln.schedules.loops import GUARD, SHIFT, Loop, in_registers, in_vectors, lane, unrolled
from netkiln.schedules.padding import Branchless
from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.records import Tiling
from netkiln.schedules.spec import StageSpec

_MOST_UNROLLED_TAPS = 7
#: A loop over so few input channels, as a first layer has, would cost as much as it does.
_SHORT_RUN = 4

phase, dot = hl.Var("phase"), hl.RVar("dot")


def pixel_axes(spec: StageSpec, vector_axis: int) -> list[int]:
    """The axes of more than one element besides the vector's, innermost first."""
    order = spec.output.layout.order if spec.channel_axis is None else row_major(len(spec.shape))
    if isinstance(spec.anchor, Branchless) and not spec.anchor.keeps_channels:  # its outputs share their inputs
        order = (1, *(axis for axis in order if axis != 1))
    return [axis for axis in order if axis != vector_axis and spec.shape[axis] > 1]


def schedule_tiles(
    stage: StageFuncs,
    tiling: Tiling,
    extents: Sequence[int],
    outer: Sequence[hl.Var] = (),
    tail: hl.TailStrategy = GUARD,
) -> list[Loop]:
    """Tiles a block of `extents` inside the loops `outer`. Returns the loops over tiles, innermost first."""
    func, at, spec = stage.result, stage.result.args(), stage.spec
    if not at:
        for step in stage.steps:
            step.compute_root()
        return []
    outside = {variable.name() for variable in outer}
    pixels = [Loop(at[axis], extents[axis]) for axis in pixel_axes(spec, tiling.axis) if at[axis].name() not in outside]
    phases = [phase] if tiling.phases > 1 else []
    if phases:
        func.split(at[tiling.axis], at[tiling.axis], phase, tiling.phases, GUARD).unroll(phase)
    tile = [*phases, *in_vectors(func, at[tiling.axis], tiling, SHIFT if spec.channel_axis is None else tail)]
    inner, loops = unrolled(func, pixels, tiling)
    panels = Loop(at[tiling.axis], ceil_div(extents[tiling.axis], tiling.width))
    loops = [panels, *loops] if tiling.outer == "pixels" else [*loops, panels]
    used = {loop.variable.name() for loop in loops} | outside
    single = [variable for variable in at if variable.name() not in used]
    func.reorder(*tile, *inner, *single, *(loop.variable for loop in loops), *outer)

    if spec.channel_axis is not None:  # the tests that would be peeled off are few and well predicted
        func.never_partition_all()
    elif isinstance(spec.anchor, Pad | Branchless):
        # Only the ends of a row need gathering. Left to choose, Halide peels rows instead, and gathers every vector.
        func.never_partition_all().partition(at[tiling.axis], hl.Partition.Auto)

    accumulates = stage.accumulates
    for step in stage.steps:
        step.compute_at(func, loops[0].variable) if accumulates else step.compute_root()
    if accumulates:
        sums = stage.steps[0]
        unrolled_pixels = [loop.variable for loop in pixels[:2]]
        if tiling.depth_lanes > 1:
            _sum_along_depth(
                sums, [at[tiling.axis], *unrolled_pixels], tiling, hl.LoopLevel(func, loops[0].variable), spec
            )
            return loops
        tile = in_registers(sums, at[tiling.axis], unrolled_pixels, tiling)
        if spec.channel_axis is not None:
            order_reduction(sums, tile, spec, tiling, meets_padding=True)
        else:
            sums.update().reorder(*tile, *sums.rvars(0))
            for tap in sums.rvars(0)[: len(spec.anchor.layer.window)] if isinstance(spec.anchor, Branchless) else ():
                sums.update().unroll(tap)
    return loops


def _sum_along_depth(sums: hl.Func, tile: list[hl.Var], tiling: Tiling, level: hl.LoopLevel, spec: StageSpec) -> None:
    """Keeps a vector of partial sums for each output, and adds its lanes together at the end."""
    depth, *taps = sums.rvars(0)[::-1]
    chunk, within = hl.RVar("chunk"), hl.RVar("within")
    partial = sums.update().split(depth, chunk, within, tiling.depth_lanes).rfactor(within, lane)
    partial.compute_at(level).reorder_storage(lane, *sums.args()).store_in(hl.MemoryType.Stack)
    sums.bound_extent(tile[0], tiling.vectors)
    partial.reorder(lane, *tile).vectorize(lane)
    partial.update().reorder(lane, *tile, chunk, *taps).vectorize(lane).never_partition_all()
    if spec.window and spec.window[-1].taps <= _MOST_UNROLLED_TAPS:
        partial.update().unroll(taps[0])
    sums.update().reorder(within, *tile).atomic().vectorize(within)
    several = [
        loop for loop, size in zip(tile, (tiling.vectors, tiling.columns, tiling.rows), strict=False) if size > 1
    ]
    for stage, variable in product((sums, sums.update(), partial, partial.update()), several):
        stage.unroll(variable)


def order_reduction(sums: hl.Func, tile: list[hl.Var], spec: StageSpec, tiling: Tiling, meets_padding: bool) -> None:
    """Runs the reduction's last axis innermost, which is the order that weights are packed in.

    With the window's columns unrolled, it is known at compile time that all but the outer taps miss the padding.
    """
    terms = sums.rvars(0)[::-1]
    if spec.terms > 1:  # a reduction within the lanes of a vector is what Halide emits dot products for
        sums.update().split(terms[0], terms[0], dot, spec.terms).atomic().vectorize(dot)
        tile = [dot, *tile]
    if spec.window:
        across, tap = spec.window[-1], terms[len(terms) - len(spec.window)]
        if across.taps <= _MOST_UNROLLED_TAPS and (
            spec.is_channelwise or (meets_padding and across.before + across.after)
        ):
            sums.update().unroll(tap)
        elif spec.packs_weights and spec.anchor_inputs[1].shape[1] <= _SHORT_RUN and not tiling.prefetch:
            sums.update().unroll(terms[0])
    sums.update().reorder(*tile, *terms)
