"""The schedule for convolutions, dense layers and matrix products.

for each block:
    if staged: the threads gather the block's rows of the left matrix into shared memory
    for each thread: its slice of the terms, for its tile           in registers
    if there are several slices: the threads add them up            through shared memory
    result = the elementwise layers after it

The Funcs are over the coordinates of the hardware (lane, thread, block), so every extent is a constant.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Source
from netkiln.dsl.types import arithmetic_type
from netkiln.rounding import ceil_div
from netkiln.schedules.gpu.access import aligned_lanes, is_dense
from netkiln.schedules.gpu.expressions import finished
from netkiln.schedules.gpu.matrices import Matrices, as_matrices
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.gpu.winograd import plane_products
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

lane, vector, pixel, thread, block, chunk, tap, term = map(
    hl.Var, ("lane", "vector", "pixel", "thread", "block", "chunk", "tap", "term")
)

_MOST_GATHERS_AT_ONCE = 5


@dataclass(frozen=True)
class Division:
    """How a tiling shares out the work."""

    matrices: Matrices
    tiling: GpuTiling
    #: How many terms of the left matrix one load fetches: a chunk.
    step: int

    @property
    def chunks(self) -> int:
        """The chunks of one tap."""
        return self.matrices.depth // self.step

    @property
    def chunk_slices(self) -> int:
        return math.gcd(self.tiling.slices, self.chunks)

    @property
    def tap_slices(self) -> int:
        return self.tiling.slices // self.chunk_slices

    @property
    def chunk_turns(self) -> int:
        return self.chunks // self.chunk_slices

    @property
    def tap_turns(self) -> int:
        return self.matrices.taps // self.tap_slices

    @property
    def row_blocks(self) -> int:
        return ceil_div(self.matrices.rows, self.tiling.height)

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.matrices.columns, self.tiling.width)

    @property
    def blocks(self) -> int:
        return self.row_blocks * self.column_blocks * self.matrices.batches

    @property
    def pitch(self) -> int:
        """The chunks in a staged row. An odd number keeps neighbouring rows in different banks."""
        return self.matrices.taps * self.chunks | 1

    @property
    def gathers(self) -> int:
        """The chunks that each thread stages."""
        return ceil_div(self.tiling.height * self.pitch, self.tiling.threads)

    @property
    def shared_bytes(self) -> int:
        tiling = self.tiling
        partial_sums = tiling.width * tiling.height * tiling.slices if tiling.slices > 1 else 0
        staged = self.gathers * tiling.threads * self.step if tiling.staged else 0
        return (partial_sums + staged) * max(self.matrices.spec.nodes[0].type.dtype.itemsize, 4)

    def origin(self, at: hl.Expr) -> tuple[hl.Expr, hl.Expr, hl.Expr]:
        """A block's batch, first row and first column."""
        panel = at // self.row_blocks
        column = panel % self.column_blocks * self.tiling.width
        return panel // self.column_blocks, at % self.row_blocks * self.tiling.height, column


def _chunk_size(matrices: Matrices, gpu: Gpu, producers: Sequence[StageSpec]) -> int:
    """The widest load along the depth, from memory or through a fused producer."""
    left = matrices.spec.operands[0]
    if not left.layout.is_contiguous(matrices.depth_axis) or left.type.dtype.kind != "f":
        return 1
    if producers and not is_dense(producers[0], 1):
        return 1
    return math.gcd(matrices.depth, aligned_lanes(producers[0].operands if producers else [left]), gpu.chunk_lanes)


def divide(specs: Sequence[StageSpec], tiling: GpuTiling, gpu: Gpu) -> Division | None:
    """None unless the group's last stage is a product."""
    matrices = as_matrices(plane_products(specs[-1], tiling.winograd) if tiling.winograd > 1 else specs[-1])
    return Division(matrices, tiling, _chunk_size(matrices, gpu, specs[:-1])) if matrices else None


def tiled_product(work: Division, sources: Sequence[Source]) -> hl.Func:
    """The stage's scheduled Func, over the memory of its result."""
    tile = _gathered(work, sources[0]) if work.tiling.staged else None
    sums = _sums(work, sources, tile)
    result, each_thread, each_block, totals = _result(work, sources, sums)
    if totals is None:
        sums.compute_at(result, each_thread)
    else:
        totals.compute_at(result, each_block).store_in(hl.MemoryType.GPUShared)
        totals.reorder_storage(lane, thread, vector, pixel, block).bound(thread, 0, work.tiling.threads)
        _unroll_tile(totals, work.tiling).gpu_threads(thread)
        sums.compute_at(totals, thread)
    if tile is not None:
        tile.compute_at(result, each_block).store_in(hl.MemoryType.GPUShared)
    return result


def _gathered(work: Division, source: Source) -> hl.Func:
    matrices, tiling = work.matrices, work.tiling
    batch, first_row, _ = work.origin(block)
    row = hl.min(first_row + chunk // work.pitch, matrices.rows - 1)
    within = hl.min(chunk % work.pitch, matrices.taps * work.chunks - 1)
    tile = hl.Func("tile")
    tile[term, chunk, block] = matrices.left(
        source, batch, row, within // work.chunks, within % work.chunks * work.step + term
    )
    tile.bound(term, 0, work.step).bound(chunk, 0, work.gathers * tiling.threads).bound_extent(block, 1)
    tile.split(chunk, chunk, thread, tiling.threads).reorder(term, chunk, thread).gpu_threads(thread)
    tile.split(chunk, chunk, pixel, max(n for n in range(1, _MOST_GATHERS_AT_ONCE + 1) if work.gathers % n == 0))
    _in_lanes(tile.unroll(pixel).never_partition_all(), term, work.step)
    return tile


def _sums(work: Division, sources: Sequence[Source], tile: hl.Func | None) -> hl.Func:
    matrices, tiling = work.matrices, work.tiling
    batch, first_row, first_column = work.origin(block)
    part = thread // (tiling.across * tiling.down)
    row = pixel * tiling.down + thread // tiling.across % tiling.down
    column = first_column + (vector * tiling.across + thread % tiling.across) * tiling.lanes
    if not matrices.is_packed:
        column = hl.min(column // tiling.lanes, matrices.columns // tiling.lanes - 1) * tiling.lanes

    def own_tap(turn: hl.Expr) -> hl.Expr:
        return turn + part // work.chunk_slices % work.tap_slices * work.tap_turns

    def own_chunk(turn: hl.Expr) -> hl.Expr:
        return turn * work.chunk_slices + part % work.chunk_slices

    left = hl.Func("left")
    if tile is None:
        row, i = hl.min(first_row + row, matrices.rows - 1), own_chunk(chunk) * work.step + term
        left[term, pixel, chunk, tap, thread, block] = matrices.left(sources[0], batch, row, own_tap(tap), i)
    else:
        left[term, pixel, chunk, tap, thread, block] = tile[
            term, row * work.pitch + own_tap(tap) * work.chunks + own_chunk(chunk), block
        ]
    terms = hl.RDom([(0, work.step), (0, work.chunk_turns), (0, work.tap_turns)])
    right = matrices.right(sources[1], batch, column + lane, own_tap(terms.z), own_chunk(terms.y) * work.step + terms.x)
    sums, at = hl.Func("sums"), (lane, vector, pixel, thread, block)
    sums[at] = hl.cast(wide := arithmetic_type(matrices.spec.nodes[0].type.dtype), 0)
    sums[at] += hl.cast(wide, left[terms.x, pixel, terms.y, terms.z, thread, block]) * hl.cast(wide, right)

    _unroll_tile(sums, tiling).store_in(hl.MemoryType.Register).bound_extent(thread, 1).bound_extent(block, 1)
    update = sums.update().reorder(lane, vector, pixel, terms.x, terms.y, terms.z).never_partition_all()
    _in_lanes(update.unroll(vector).unroll(pixel).unroll(terms.x), lane, tiling.lanes)
    inner = hl.RVar("inner")
    update.split(terms.y, terms.y, inner, math.gcd(tiling.unroll, work.chunk_turns)).unroll(inner)
    if (taps_at_once := math.gcd(tiling.unroll // work.chunk_turns or 1, work.tap_turns)) > 1:
        update.split(terms.z, terms.z, inner_tap := hl.RVar("inner_tap"), taps_at_once).unroll(inner_tap)
    left.compute_at(sums, inner).store_in(hl.MemoryType.Register).unroll(pixel)
    _in_lanes(left, term, work.step)
    return sums


def _result(
    work: Division, sources: Sequence[Source], sums: hl.Func
) -> tuple[hl.Func, hl.RVar, hl.RVar, hl.Func | None]:
    """The result, its loops over threads and blocks, and the slices' sums if they must meet in shared memory."""
    matrices, tiling, spec = work.matrices, work.tiling, work.matrices.spec
    owners, tile_vectors = tiling.across * tiling.down, tiling.vectors * tiling.pixels
    domain = hl.RDom(
        [(0, n) for n in (tiling.lanes, ceil_div(tile_vectors, tiling.slices), tiling.threads, work.blocks)]
    )
    own_lane, turn, own_thread, own_block = (domain[axis] for axis in range(4))
    # The threads of all slices share out the vectors of each tile.
    owner, item = (
        (own_thread % owners, turn * tiling.slices + own_thread // owners) if tiling.slices > 1 else (own_thread, turn)
    )
    own_vector, own_pixel = item % tiling.vectors, item // tiling.vectors % tiling.pixels
    batch, first_row, first_column = work.origin(own_block)
    row = first_row + own_pixel * tiling.down + owner // tiling.across
    column = first_column + (own_vector * tiling.across + owner % tiling.across) * tiling.lanes
    sides = [spec.output, *spec.operands[2:], *(spec.operands[i] for n in spec.nodes[1:] for i in n.inputs if i < 2)]
    is_whole = matrices.columns % tiling.lanes == 0 and aligned_lanes(sides) >= tiling.lanes
    in_vectors = is_whole and is_dense(spec, matrices.column_axis)
    if tile_vectors % tiling.slices:
        domain.where(item < tile_vectors)
    if matrices.rows % tiling.height:
        domain.where(row < matrices.rows)
    if matrices.columns % tiling.width:
        domain.where(column + (0 if in_vectors else own_lane) < matrices.columns)

    totals = None
    if tiling.slices > 1:
        totals = hl.Func("totals")
        totals[lane, vector, pixel, thread, block] = sums[lane, vector, pixel, thread, block]
    parts = [
        (totals or sums)[own_lane, own_vector, own_pixel, owner + part * owners, own_block]
        for part in range(tiling.slices)
    ]
    at = matrices.place(batch, row, column + own_lane)
    value = _balanced_sum([hl.Expr(part) for part in parts])
    if len(spec.anchor_inputs) > 2:
        value += sources[2][batch * matrices.columns + column + own_lane]
    value = finished(spec, sources, at, value)

    result = hl.Func(spec.anchor.kind)
    result[term] = hl.undef(value.type())
    result[spec.output.layout.offset(at)] = value
    result.output_buffer().set_host_alignment(spec.output.layout.alignment).dim(0).set_bounds(
        0, spec.output.layout.span
    )
    update = result.update().allow_race_conditions().never_partition_all()
    update.gpu_blocks(own_block).gpu_threads(own_thread).unroll(turn)
    _in_lanes(update, own_lane, tiling.lanes if in_vectors else 1)
    return result, own_thread, own_block, totals


def _balanced_sum(values: list[hl.Expr]) -> hl.Expr:
    half = len(values) // 2
    return _balanced_sum(values[:half]) + _balanced_sum(values[half:]) if half else values[0]


def _unroll_tile(func: hl.Func, tiling: GpuTiling) -> hl.Func:
    func.bound(lane, 0, tiling.lanes).bound(vector, 0, tiling.vectors).bound(pixel, 0, tiling.pixels)
    _in_lanes(func.unroll(vector).unroll(pixel), lane, tiling.lanes)
    return func


def _in_lanes(stage: hl.Func | hl.Stage, variable: hl.Var | hl.RVar, lanes: int) -> None:
    stage.vectorize(variable) if lanes > 1 else stage.unroll(variable)
