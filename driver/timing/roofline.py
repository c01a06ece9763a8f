"""This machine's limits, measured with two small Halide kernels."""

import platform
import time
from pathlib import Path

import halide as hl
import numpy as np

from netkiln.rounding import ceil_div
from netkiln.targets.catalog import host
from netkiln.timing.results import Roofline

#: Enough independent sums to hide a multiply-add's latency, and few enough to stay in 16 registers.
_CHAINS = 12
_MULTIPLY_ADDS = 1 << 18
#: Each timed call reads about this much, so that its overhead is lost in it.
_READ_BYTES = 64 << 20
_TRIES = 7


def cpu_name() -> str:
    """Tells one kind of CPU from another."""
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    numbers = ", ".join(f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts)
    return f"{facts.get('model name', platform.machine())} ({numbers})"


def measure_roofline(threads: int, footprint_bytes: int) -> Roofline:
    """The peak rate of arithmetic, and the rate of reading `footprint_bytes` from wherever so much data lives."""
    width = host().cpu.lanes() * _CHAINS
    return Roofline(_operation_rate(width, threads), _read_rate(width, threads, footprint_bytes), footprint_bytes)


def _operation_rate(width: int, threads: int) -> float:
    x, thread, steps = hl.Var("x"), hl.Var("thread"), hl.RDom([(0, _MULTIPLY_ADDS)])
    sums = hl.Func("sums")
    sums[x, thread] = hl.f32(x)
    sums[x, thread] = sums[x, thread] * 0.5 + hl.reinterpret(hl.Float(32), steps.x | 0x3F800000)
    return 2 * width * threads * _MULTIPLY_ADDS / _best_time(sums, [steps.x], width, threads)


def _read_rate(width: int, threads: int, footprint_bytes: int) -> float:
    rows = ceil_div(footprint_bytes, 4 * width * threads)
    size = threads * rows * width
    padded = np.ones(size + width, np.float32)
    values = padded[-padded.ctypes.data // 4 % width :][:size]  # aligned, as tensors are
    passes = ceil_div(_READ_BYTES, values.nbytes)
    x, thread, steps = hl.Var("x"), hl.Var("thread"), hl.RDom([(0, rows), (0, passes)])
    sums = hl.Func("sums")
    sums[x, thread] = hl.f32(0)
    sums[x, thread] += hl.Buffer(values)[(thread * rows + steps.x) * width + x]
    return passes * values.nbytes / _best_time(sums, [steps.x, steps.y], width, threads)


def _best_time(sums: hl.Func, steps: list[hl.RVar], width: int, threads: int) -> float:
    """Keeps each thread's `width` sums in registers while the steps run."""
    (x, thread), lanes, result = sums.args(), width // _CHAINS, hl.Func("result")
    result[x, thread] = sums[x, thread]
    result.bound(x, 0, width).vectorize(x, lanes).unroll(x).parallel(thread)
    sums.compute_at(result, thread).store_in(hl.MemoryType.Register).vectorize(x, lanes).unroll(x)
    sums.update().reorder(x, *steps).vectorize(x, lanes).unroll(x)
    run, output = result.compile_to_callable([], hl.Target(host().halide)), np.empty((threads, width), np.float32)
    times = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        run(output)
        times.append(time.perf_counter() - start)
    return min(times)
