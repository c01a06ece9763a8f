"""Estimates, in cycles, of how long a product takes under a tiling."""

import math
from collections.abc import Sequence

from netkiln.schedules.cpu.loops import ceil_div
from netkiln.schedules.gpu.product import Division
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu


def product_cycles(work: Division, gpu: Gpu, producers: Sequence[StageSpec] = ()) -> float:
    return (_on_cpu if gpu.is_cpu else _on_gpu)(work, gpu, producers)


def _on_gpu(work: Division, gpu: Gpu, producers: Sequence[StageSpec]) -> float:
    tiling, matrices = work.tiling, work.matrices
    turns, warps = work.chunk_turns * work.tap_turns, ceil_div(tiling.threads, gpu.warp)
    blocks = ceil_div(work.blocks, gpu.units)
    loads = work.step * tiling.vectors + tiling.pixels
    products = work.step * tiling.lanes * tiling.vectors * tiling.pixels
    issue = blocks * warps * (turns * (products + 2 * loads) + work.tap_turns * tiling.pixels * 10 + 100) / 4
    cache = blocks * warps * turns * loads * 4
    terms = matrices.taps * matrices.depth
    memory = blocks * (tiling.width * terms + tiling.height * matrices.depth * 2) * 4 / gpu.l2_bytes_per_cycle
    waiting = turns / min(tiling.unroll, turns) * gpu.latency * ceil_div(blocks * warps, 24)
    return gpu.launch + math.hypot(issue, cache, memory, waiting) + tiling.slices * 10 + tiling.staged * 1000


def _on_cpu(work: Division, gpu: Gpu, producers: Sequence[StageSpec]) -> float:
    """A block is one call of the kernel, and its one thread is bound by multiply-adds, loads or their latency."""
    tiling, matrices = work.tiling, work.matrices
    sums = tiling.vectors * tiling.pixels
    turn = max(sums / 2, (tiling.vectors + tiling.pixels) / 1.5, 4) + tiling.vectors / 2 + tiling.pixels / 8
    return work.blocks * (matrices.taps * (matrices.depth * turn + 4 * tiling.pixels) + 2 * sums + 50)
