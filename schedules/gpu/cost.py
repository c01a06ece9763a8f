"""Estimates, in cycles, of how long a product takes under a tiling."""

from collections.abc import Sequence
from typing import NamedTuple

from netkiln.schedules.cpu.loops import ceil_div
from netkiln.schedules.gpu.product import Division
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

_FLOAT, _CACHE_LINE = 4, 128


class _Prices(NamedTuple):
    #: Instructions: for a load, to find a tap's pixel, for each vector of results, to stage a chunk, and to start.
    load: float = 1.5
    tap: float = 10
    result: float = 25
    gather: float = 25
    start: float = 50
    #: Cycles of the nearest cache: for any load by a warp, for each line that it touches, and for shared memory.
    access: float = 2
    line: float = 1
    shared: float = 2.5
    #: Cycles to add one more slice's sums, to pass a barrier, and to start a block.
    merge: float = 8
    barrier: float = 100
    block: float = 30
    #: The bottlenecks combine as a norm with this exponent: 1 if they never overlapped, large if they always did.
    overlap: float = 1.7


_PRICES = _Prices()


def product_cycles(work: Division, gpu: Gpu, producers: Sequence[StageSpec] = ()) -> float:
    """With Winograd's algorithm, this includes the transforms."""
    fused_taps = sum(spec.operands[1].type.size // spec.shape[1] for spec in producers)
    cycles = _on_cpu(work, gpu) if gpu.is_cpu else _on_gpu(work, gpu, fused_taps)
    if work.tiling.winograd == 1:
        return cycles
    matrices = work.matrices
    transformed = matrices.batches * matrices.rows * (matrices.depth + matrices.columns) * _FLOAT
    return cycles + 2 * (gpu.launch + 2 * gpu.latency) + 2 * transformed / (gpu.units * gpu.l2_bytes_per_cycle)


def _on_gpu(work: Division, gpu: Gpu, fused_taps: int, prices: _Prices = _PRICES) -> float:
    """The busiest unit is bound by its instructions, its nearest cache, the L2 cache, or by waiting for loads."""
    tiling, matrices = work.tiling, work.matrices
    blocks, warps = ceil_div(work.blocks, gpu.units), ceil_div(tiling.threads, gpu.warp)
    turns, sums = work.chunk_turns * work.tap_turns, tiling.vectors * tiling.pixels
    weight_loads, results = work.step * tiling.vectors, ceil_div(sums, tiling.slices)
    gathers, is_split = work.gathers * tiling.staged, tiling.slices > 1

    instructions = (
        turns * (work.step * tiling.lanes * sums + prices.load * (weight_loads + tiling.pixels))
        + work.tap_turns * tiling.pixels * prices.tap * (matrices.taps > 1 and not tiling.staged)
        + results * (prices.result + tiling.slices * tiling.lanes)
        + gathers * (prices.gather + fused_taps * prices.tap)
        + prices.start
    )
    issuing = ceil_div(blocks * warps * gpu.warp, gpu.multiply_adds) * instructions + blocks * prices.block

    slices = min(ceil_div(gpu.warp, tiling.across * tiling.down), tiling.slices)  # those of one warp
    weight_lines = slices * ceil_div(tiling.across * tiling.lanes * _FLOAT, _CACHE_LINE)
    rows = min(ceil_div(gpu.warp, tiling.across), tiling.down)
    input_lines = rows * ceil_div(slices * work.step * _FLOAT, _CACHE_LINE) if work.step > 1 else slices
    input_access = prices.shared if tiling.staged else prices.access + input_lines * prices.line
    accesses = (
        turns * (weight_loads * (prices.access + weight_lines * prices.line) + tiling.pixels * input_access)
        + gathers * (2 * fused_taps or 2) * (prices.access + work.step * prices.line)
        + sums * (2 * prices.shared * is_split + (prices.access + rows * prices.line) / tiling.slices)
    )

    # Neighbouring taps of a window mostly find their pixels in the nearest cache.
    fetched = tiling.width * matrices.taps + tiling.height * max(matrices.taps, fused_taps) ** 0.5
    fetching = blocks * (fetched * matrices.depth + tiling.width * tiling.height) * _FLOAT / gpu.l2_bytes_per_cycle

    in_flight = min(tiling.unroll, turns)
    registers = tiling.lanes * sums + min(in_flight * work.step * (tiling.lanes * tiling.vectors + tiling.pixels), 64)
    resident = max(gpu.unit_registers // ((registers + 24) * warps * gpu.warp), 1)
    rounds = turns / in_flight + gathers / (1 if fused_taps else 4) + 1
    waiting = (
        rounds * gpu.latency + results * tiling.slices * prices.merge + (is_split + tiling.staged) * prices.barrier
    )

    bounds = (issuing, blocks * warps * accesses, fetching, waiting * ceil_div(blocks, resident))
    return float(gpu.launch + sum(bound**prices.overlap for bound in bounds) ** (1 / prices.overlap))


def _on_cpu(work: Division, gpu: Gpu) -> float:
    """A block is one call of the kernel, and its one thread is bound by multiply-adds, loads or their latency."""
    tiling, matrices = work.tiling, work.matrices
    sums = tiling.vectors * tiling.pixels
    turn = max(sums / 2, (tiling.vectors + tiling.pixels) / 1.5, 4) + tiling.vectors / 4 + tiling.pixels / 16
    computing = work.blocks * (matrices.taps * (matrices.depth * turn + 4 * tiling.pixels) + 2 * sums + 50)
    weights = matrices.batches * matrices.taps * matrices.depth * matrices.columns * _FLOAT
    return (computing + weights / gpu.l2_bytes_per_cycle) / gpu.units
