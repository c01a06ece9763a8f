"""Estimates, in cycles, of how long a product takes under a tiling."""

from collections.abc import Sequence

from netkiln.rounding import ceil_div
from netkiln.schedules.gpu.product import Division
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

_FLOAT, _CACHE_LINE = 4, 128

#: Cycles, fitted to the times of about 3,500 kernels on an NVIDIA H200: for a warp's multiply-add and its load, for
#: each cache line that a load touches, for each instruction of one thread, and for each term of a final sum.
_MULTIPLY_ADD, _LOAD, _LINE, _INSTRUCTION, _MERGE = 0.6, 6.6, 0.95, 1.5, 9


def product_cycles(work: Division, gpu: Gpu, producers: Sequence[StageSpec] = ()) -> float:
    """With Winograd's algorithm, this includes the transforms."""
    fused_taps = sum(spec.operands[1].type.size // spec.shape[1] for spec in producers)
    cycles = _on_cpu(work, gpu) if gpu.is_cpu else _on_gpu(work, gpu, fused_taps)
    if work.tiling.winograd == 1:
        return cycles
    matrices = work.matrices
    transformed = matrices.batches * matrices.rows * (matrices.depth + matrices.columns) * _FLOAT
    return cycles + 2 * (gpu.launch + 2 * gpu.latency) + 2 * transformed / (gpu.units * gpu.l2_bytes_per_cycle)


def _on_gpu(work: Division, gpu: Gpu, fused_taps: int) -> float:
    """The work of the busiest unit, plus the time that one thread takes however idle the unit is."""
    tiling = work.tiling
    blocks, warps = ceil_div(work.blocks, gpu.units), ceil_div(tiling.threads, gpu.warp)
    turns, sums = work.chunk_turns * work.tap_turns, tiling.vectors * tiling.pixels
    weight_loads, gathers = work.step * tiling.vectors, work.gathers * tiling.staged
    multiply_adds, loads = turns * work.step * tiling.lanes * sums, turns * (weight_loads + tiling.pixels)
    issuing = ceil_div(blocks * warps * gpu.warp, gpu.multiply_adds) * (multiply_adds * _MULTIPLY_ADD + loads * _LOAD)

    # What the threads of one warp span decides how many cache lines each of its loads touches.
    slices = min(ceil_div(gpu.warp, tiling.across * tiling.down), tiling.slices)
    rows = min(ceil_div(gpu.warp, tiling.across), tiling.down)
    weight_lines = slices * ceil_div(tiling.across * tiling.lanes * _FLOAT, _CACHE_LINE)
    input_lines = rows * ceil_div(slices * work.step * _FLOAT, _CACHE_LINE) if work.step > 1 else slices
    lines = turns * (weight_loads * weight_lines + tiling.pixels * input_lines * (not tiling.staged))
    lines += gathers * (2 * fused_taps or 2) * work.step + ceil_div(sums * rows, tiling.slices)

    in_flight = min(tiling.unroll, turns)
    registers = tiling.lanes * sums + min(in_flight * work.step * (tiling.lanes * tiling.vectors + tiling.pixels), 64)
    waves = ceil_div(blocks, max(gpu.unit_registers // ((registers + 24) * warps * gpu.warp), 1))
    waiting = (turns / in_flight + gathers / (1 if fused_taps else 4) + 1) * gpu.latency
    merging = ceil_div(sums, tiling.slices) * (4 + tiling.slices) * _MERGE
    alone = (multiply_adds + loads + 10 * gathers * fused_taps) * _INSTRUCTION
    return gpu.launch + issuing + blocks * warps * lines * _LINE + waves * (waiting + merging) + alone


def _on_cpu(work: Division, gpu: Gpu) -> float:
    """A block is one call of the kernel, and its one thread is bound by multiply-adds, loads or their latency."""
    tiling, matrices = work.tiling, work.matrices
    sums = tiling.vectors * tiling.pixels
    turn = max(sums / 2, (tiling.vectors + tiling.pixels) / 1.5, 4) + tiling.vectors / 4 + tiling.pixels / 16
    computing = work.blocks * (matrices.taps * (matrices.depth * turn + 4 * tiling.pixels) + 2 * sums + 50)
    weights = matrices.batches * matrices.taps * matrices.depth * matrices.columns * _FLOAT
    return (computing + weights / gpu.l2_bytes_per_cycle) / gpu.units
