"""The tilings worth considering for a group, the most promising first."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.schedules.gpu.cost import product_cycles
from netkiln.schedules.gpu.folds import fold_axes, folds_innermost, is_fold
from netkiln.schedules.gpu.generic import thread_axes
from netkiln.schedules.gpu.legality import MOST_SLICES, faults, widest_lanes
from netkiln.schedules.gpu.product import Division, divide
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.gpu.winograd import tile_sizes
from netkiln.schedules.layout import vector_width
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

_POWERS = (1, 2, 4, 8, 16, 32)


@lru_cache(4096)
def ranked_tilings(specs: tuple[StageSpec, ...], gpu: Gpu) -> list[GpuTiling]:
    """It is empty only for two stages that cannot share a kernel on this device."""
    spec = specs[-1]
    if plain := divide(specs, GpuTiling(), gpu):
        algorithms = [plain, *(divide(specs, GpuTiling(winograd=size), gpu) for size in tile_sizes(spec))]
        divisions = [
            Division(work.matrices, tiling, work.step)
            for work in filter(None, algorithms)
            for tiling in _for_product(work, len(specs) > 1, gpu)
        ]
        fitting = [work for work in divisions if work.shared_bytes <= gpu.shared_bytes]
        return [work.tiling for work in sorted(fitting, key=lambda work: product_cycles(work, gpu, specs[:-1]))]
    tilings = _for_fold(spec, gpu) if is_fold(spec) else _for_threads(spec, gpu)
    return [tiling for tiling in dict.fromkeys(tilings) if not any(faults(specs, tiling, gpu))]


def _for_product(work: Division, is_fused: bool, gpu: Gpu) -> Iterator[GpuTiling]:
    matrices, step, winograd = work.matrices, work.step, work.tiling.winograd
    lanes = vector_width(matrices.columns, widest_lanes(matrices.spec, gpu))
    if gpu.is_cpu:
        for vectors, pixels in product(range(1, 5), range(1, min(matrices.rows, 14) + 1)):
            if (vectors * (pixels + 1) + 1) * gpu.lanes <= gpu.registers:
                yield GpuTiling(lanes, vectors, pixels, staged=is_fused, winograd=winograd)
        return
    terms = matrices.taps * matrices.depth // step
    splits = [slices for slices in range(1, min(MOST_SLICES, 64) + 1) if terms % slices == 0]
    for vectors, pixels, across, down in product((1, 2), (1, 2, 4, 7, 8), _POWERS[:-1], _POWERS):
        is_wasteful = lanes * vectors * across >= 2 * matrices.columns or pixels * down >= 2 * matrices.rows
        is_narrow = lanes * vectors * across < min(8, matrices.columns)
        if is_wasteful or is_narrow or lanes * vectors * pixels > gpu.registers // 2:
            continue
        fitting = [slices for slices in splits if across * down * slices <= gpu.threads]
        least = min(2 * gpu.warp, across * down * max(fitting, default=1))
        for slices, staged in product(fitting, (True,) if is_fused else (False, True)):
            if across * down * slices >= least:
                unroll = _unroll(Division(matrices, GpuTiling(slices=slices), step), vectors, pixels)
                yield GpuTiling(lanes, vectors, pixels, across, down, slices, unroll, staged, winograd)


def _unroll(work: Division, vectors: int, pixels: int) -> int:
    """The most turns, dividing the loops evenly, whose loads a thread has the registers for."""
    most = min(max(96 // (4 * work.step * vectors + work.step * pixels), 2), 16)
    counts = [n for n in range(1, most + 1) if work.chunk_turns % n == 0]
    counts += [n * work.chunk_turns for n in range(1, most // work.chunk_turns + 1) if work.tap_turns % n == 0]
    return max(counts)


def _for_fold(spec: StageSpec, gpu: Gpu) -> Iterator[GpuTiling]:
    assert isinstance(spec.anchor, AlongAxes)
    image = spec.operands[0].type
    length = spec.anchor.count(image)
    neighbours = next((image.shape[axis] for axis in fold_axes(spec)[0]), 1)
    # Threads share a row until the device is full, or until adding up their shares would be most of the work.
    wanted = gpu.busy_threads * length // image.size
    if folds_innermost(spec):
        wanted = max(wanted, gpu.warp)
    best = 1 if gpu.is_cpu else vector_width(max(min(wanted, 2 * math.isqrt(length) - 1), 1), gpu.threads)
    for slices, threads in product((best, best * 2, best // 2, best // 4), (128, 64, 256)):
        if slices:
            yield GpuTiling(across=max(min(min(threads, gpu.threads) // slices, neighbours), 1), slices=slices)


def _for_threads(spec: StageSpec, gpu: Gpu) -> Iterator[GpuTiling]:
    widest, size = widest_lanes(spec, gpu), spec.output.type.size
    columns = [*(spec.shape[axis] for axis in thread_axes(spec)), 1, 1][1] if spec.is_channelwise else 1
    tiles: Sequence[tuple[int, int]] = [(widest, 4), (widest, 2), (widest, 1), (1, 1)]
    # The largest tile that leaves enough threads to fill the device goes first.
    tiles = sorted(tiles, key=lambda tile: max(math.prod(tile) * gpu.busy_threads, size))
    for (lanes, pixels), threads in product(tiles, (1, 64) if gpu.is_cpu and spec.is_channelwise else (128, 64)):
        yield GpuTiling(lanes, pixels=min(pixels, columns), across=min(threads, gpu.threads))
