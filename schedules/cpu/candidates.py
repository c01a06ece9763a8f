"""The tilings worth considering for a stage, best first by the cost model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.dsl.layers.views import Reshape, View, matching_runs
from netkiln.rounding import ceil_div
from netkiln.schedules.cpu.cost import FLOAT, Machine, Product, product_of, stage_cycles, winograd_product
from netkiln.schedules.cpu.folds import SHORT_FOLD
from netkiln.schedules.families import WEIGHTS, is_pointwise
from netkiln.schedules.flattening import as_tiled
from netkiln.schedules.integers import pads_integers
from netkiln.schedules.layout import vector_width
from netkiln.schedules.legality import (
    allows_prefetch,
    allows_transposing,
    allows_winograd,
    depth_lane_counts,
    winograd_sizes,
)
from netkiln.schedules.padding import Branchless
from netkiln.schedules.records import Tiling, Winograd
from netkiln.schedules.spec import StageSpec
from netkiln.targets.description import Cpu

_MOST_VECTORS = 8
_MOST_ROWS = 4
_MOST_STRIDED_LOADS, _FOLD_VECTORS = 24, 4
#: LLVM turns larger squares with several times the shuffles that they need.
_TURNED_LANES = 4
#: Below this many multiply-adds for each output, transforms cost more than they save.
_LEAST_WINOGRAD_DEPTH = 48


@lru_cache(maxsize=1024)
def ranked_tilings(spec: StageSpec, machine: Machine) -> list[tuple[float, Tiling]]:
    """Tilings with their cycles, for a stage that is a kernel by itself."""
    (spec,) = as_tiled([spec])
    if spec.channel_axis is None:
        tilings = [_transposing_tiling(spec, machine.cpu) or generic_tiling(spec, machine.cpu)]
    else:
        tilings = [*direct_tilings(spec, machine.cpu), *_winograd_tilings(spec, machine)]
        if (
            machine.cpu.prefetches
            and allows_prefetch(spec)
            and spec.operands[WEIGHTS].type.nbytes > machine.cpu.l1_bytes
        ):
            tilings += [replace(tiling, prefetch=True) for tiling in tilings if tiling.depth_lanes == 1]
    return sorted(((stage_cycles(spec, tiling, machine), tiling) for tiling in tilings), key=lambda pair: pair[0])


def tilings_for(spec: StageSpec, machine: Machine) -> list[Tiling]:
    return [tiling for _, tiling in ranked_tilings(spec, machine)]


def _sizes(extent: int, most: int) -> list[int]:
    """For each number of tiles that covers `extent`, the smallest tile that does."""
    return sorted({ceil_div(extent, ceil_div(extent, size)) for size in range(1, min(extent, most) + 1)})


def _register_tiles(block: Product, axis: int, lanes: int, cpu: Cpu, spare: int = 1) -> Iterator[Tiling]:
    """Tiles whose sums fit the registers, beside a row of weights and `spare` more."""
    for vectors in _sizes(ceil_div(block.channels, lanes), _MOST_VECTORS):
        temporary = block.terms == 2 and vectors > 1  # pmaddwd does not accumulate
        pixels = (cpu.registers - spare - temporary) // vectors - 1
        for rows in _sizes(block.rows, min(pixels, _MOST_ROWS)):
            widest = (_sizes(block.columns, min(pixels // rows, most)) for most in (pixels, block.cached_columns(cpu)))
            for columns in sorted({size for sizes in widest for size in sizes[-4:]}):
                yield Tiling(axis, lanes, vectors, columns, rows)


def direct_tilings(spec: StageSpec, cpu: Cpu) -> Iterator[Tiling]:
    axis, block = spec.channel_axis, product_of(spec)
    assert axis is not None
    lanes = vector_width(block.channels, cpu.lanes(max(spec.output.type.dtype.itemsize, FLOAT)))
    if isinstance(spec.anchor, Conv) and spec.anchor.groups > 1 and not spec.is_channelwise:
        lanes = math.gcd(lanes, block.channels // spec.anchor.groups)  # a vector stays within one group
    if isinstance(spec.anchor, Matmul):  # only the rows of one matrix share a row of the other
        block = replace(block, columns=spec.shape[-2], rows=1)
    # A depthwise tile holds a row of inputs too, since each serves several sums.
    spare = cpu.registers // 2 if spec.is_channelwise else 1
    if spec.window and not spec.is_channelwise and spec.terms == 1 and block.run < cpu.registers // 8:
        spare = cpu.registers // 3  # so does one with too few input channels for LLVM to keep a loop over them
    for tiling in _register_tiles(block, axis, lanes, cpu, spare):
        if tiling.rows == 1 or not any(span.before or span.after for span in spec.window[:-1]):
            yield tiling
            yield replace(tiling, outer="channels")
    if block.channels <= cpu.lanes() // 2 and (counts := depth_lane_counts(spec, cpu.lanes())):
        for tiling in _register_tiles(replace(block, rows=1), axis, 1, cpu, cpu.registers // 3):
            yield replace(tiling, depth_lanes=counts[-1])


def _winograd_tilings(spec: StageSpec, machine: Machine) -> Iterator[Tiling]:
    if not machine.may_enlarge_weights or not allows_winograd(spec) or product_of(spec).depth < _LEAST_WINOGRAD_DEPTH:
        return
    _, channels, rows, columns = spec.shape
    lanes = vector_width(channels, machine.cpu.lanes())
    for height, width in winograd_sizes(spec):
        if height not in _sizes(rows, height) or width not in _sizes(columns, width):
            continue
        grid_rows, grid_columns = ceil_div(rows, height), ceil_div(columns, width)
        acrosses = {ceil_div(grid_columns, ceil_div(grid_columns, size)) for size in (7, 14, 28, 56)}
        downs = {ceil_div(grid_rows, 2)} | {ceil_div(grid_rows, ceil_div(grid_rows, size)) for size in (1, 2, 4, 8, 16)}
        for down, across in product(sorted(downs), sorted(acrosses)):
            block = winograd_product(spec, height, width, down, across)
            for tiling in _best_register_tiles(block, lanes, machine):
                yield replace(tiling, winograd=Winograd(height, width, down, across))


@lru_cache(maxsize=4096)
def _best_register_tiles(block: Product, lanes: int, machine: Machine) -> list[Tiling]:
    """The best tile of each of the three best widths."""
    tiles = sorted(_register_tiles(block, 1, lanes, machine.cpu), key=lambda tiling: block.cycles(tiling, machine, 0))
    by_width = {tiling.vectors: tiling for tiling in reversed(tiles)}
    return [tiling for tiling in tiles if by_width[tiling.vectors] is tiling][:3]


def generic_tiling(spec: StageSpec, cpu: Cpu) -> Tiling:
    """For a stage with no channel axis: vectors along the innermost axis that is long enough to fill them."""
    walked = spec.operands[0] if isinstance(spec.anchor, AlongAxes) else spec.output
    shape, order, native = walked.type.shape, walked.layout.order, cpu.lanes()
    if not order:
        return Tiling()
    axis = order[0]
    filled = cpu.lanes(walked.type.dtype.itemsize) if pads_integers(spec) else native
    # Each of a short row's elements is then a strided load of each operand, and Halide is slow to compile many.
    is_short = shape[axis] < min(filled // 2, SHORT_FOLD) and shape[axis] * len(spec.operands) <= _MOST_STRIDED_LOADS
    if len(order) > 1 and is_short and shape[axis] < shape[order[1]]:
        axis = order[1]
    phases = _interleaved_sources(spec, axis)
    lanes = min(native, 1 << ((shape[axis] // phases).bit_length() - 1))
    if isinstance(spec.anchor, Branchless) and not spec.anchor.keeps_channels and axis != 1:
        outputs = _sizes(shape[1], 6)[-1]
        vectors = min(
            (cpu.registers - 2) // (outputs + 1), 4 if is_pointwise(spec.anchor.layer) else 2, shape[axis] // lanes
        )
        return Tiling(axis, lanes, vectors, outputs)
    if isinstance(spec.anchor, Pad) and spec.anchor.mode != "constant" and any(spec.anchor.widths[axis]):
        lanes = min(lanes, max(vector_width(shape[axis], 256) // 16, 4))  # the vectors at a row's ends are gathered
    if not isinstance(spec.anchor, AlongAxes):
        return Tiling(axis, lanes, columns=1 if axis == order[0] else shape[order[0]], phases=phases)
    # A long fold needs several vectors in flight to hide its latency.
    if axis in spec.anchor.axes:
        return Tiling(axis, lanes, _FOLD_VECTORS if shape[axis] > SHORT_FOLD * lanes else 1)
    counts = [count for count in (2, _FOLD_VECTORS) if axis == order[0] and shape[axis] % (count * lanes) == 0]
    return Tiling(axis, lanes, max(counts, default=1))


def _transposing_tiling(spec: StageSpec, cpu: Cpu) -> Tiling | None:
    """For a stage whose input is contiguous along another axis than its output is."""
    source = next((operand for operand in spec.operands if not operand.is_constant), None)
    order = spec.output.layout.order
    if source is None or source.type.rank != len(spec.shape) or len(source.layout.order) < 2 or not order:
        return None
    if isinstance(spec.anchor, Pad) and spec.shape[order[0]] < SHORT_FOLD:  # along rows, only their ends are gathered
        return None
    if isinstance(spec.anchor, View) or spec.output.type.dtype.itemsize > FLOAT:  # ARMv7 cannot interleave those
        return None
    axis = source.layout.order[0]
    if axis not in order[1:] or min(spec.shape[axis], spec.shape[order[0]]) < _TURNED_LANES:
        return None
    columns = min(cpu.lanes(), 1 << (spec.shape[order[0]].bit_length() - 1))
    return Tiling(axis, _TURNED_LANES, columns=columns, transposed=True) if allows_transposing(spec) else None


def _interleaved_sources(spec: StageSpec, axis: int) -> int:
    """How many contiguous runs of its input a reshape interleaves along `axis`, as a channel shuffle does."""
    if not isinstance(spec.anchor, Reshape):
        return 1
    source = spec.operands[0]
    old = next(old for old, new in matching_runs(source.type.shape, spec.shape) if new.start <= axis < new.stop)
    *_, outer, inner = [None, None, *(other for other in range(old.start, old.stop) if source.type.shape[other] > 1)]
    if outer is None or inner is None or source.layout.strides[outer] != 1:
        return 1
    count = source.type.shape[inner]
    return count if count <= SHORT_FOLD and spec.shape[axis] % count == 0 else 1
