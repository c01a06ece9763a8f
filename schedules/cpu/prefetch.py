"""Fetches the next panel of weights from memory while this one is in use.

A panel is read once for each pass over the pixels. Left to the hardware, all of it would be fetched during the first
pass, which would wait, while memory would idle during the others. So each pass prefetches its own share.
"""

import math
from collections.abc import Sequence

import halide as hl

from netkiln.dsl.layers.winograd import WinogradConv
from netkiln.rounding import ceil_div
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.loops import ROUND_UP, Loop, lane
from netkiln.schedules.pipeline import StageFuncs

#: The least distance, in bytes, that covers the latency of memory.
_LEAST_DISTANCE = 8192
_LINE_BYTES = 64


def prefetch_weights(sums: hl.Func, stage: StageFuncs, width: int, consumer: hl.Func, passes: Sequence[Loop]) -> None:
    """`sums` reads one panel of the stage's weights, `width` wide, in each turn of `consumer`'s loops `passes`."""
    weights, anchor = stage.weights, stage.spec.anchor
    assert weights is not None
    _, run, *taps = stage.spec.operands[WEIGHTS].type.shape
    terms, itemsize = stage.spec.terms, stage.spec.operands[WEIGHTS].type.dtype.itemsize
    width *= terms  # a row is what one turn of the innermost loop reads
    depth = run // terms * (anchor.terms if isinstance(anchor, WinogradConv) else math.prod(taps))
    term, image = sums.rvars(0)[-1], stage.spec.operands[0].type
    run = (run if stage.spec.window else image.shape[-1]) // terms
    step = _loop_variable(sums, sums.update(), 1, term)
    number = hl.i32(0)
    for variable, trips in reversed(passes):
        if trips > 1:
            number = number * trips + _loop_variable(consumer, hl.Stage(consumer), 0, variable) % trips
    count = math.prod(loop.trips for loop in passes)
    ahead = max(depth if count > 1 else 0, _LEAST_DISTANCE // (itemsize * width))
    # The prefetches go with a copy of the row into registers, a line at a time: Halide 21 skips parts of longer ones.
    row, size, line = weights.in_(sums), math.gcd(width, _LINE_BYTES // itemsize), hl.Var("line")
    row.compute_at(sums, term).split(row.args()[0], line, lane, size, ROUND_UP).vectorize(lane)
    if width > size:
        row.unroll(line)
    # Asking for a line twice would hold up others, so the prefetches not needed name the row that is being read.
    lines = width // size
    target = ahead * lines + hl.i32(hl.u32((number * run + step) * lines) // count)
    is_needed = _loop_variable(row, hl.Stage(row), 0, line) < ceil_div(lines, count)
    where = {"at": line, "from": line, "offset": hl.select(is_needed, target - step * lines, 0)}
    row.prefetch(image=weights, strategy=hl.PrefetchBoundStrategy.NonFaulting, **where)


def _loop_variable(func: hl.Func, stage: hl.Stage, number: int, variable: hl.Var | hl.RVar) -> hl.Var:
    """A loop's counter under the name that Halide lowers it to, which is how a prefetch's offset must spell it."""
    name = next(name for name in stage.dump_argument_list().split() if name.split(".")[-1] == variable.name())
    return hl.Var(f"{func.name()}.s{number}.{name}")


def into_l2_cache(assembly: str) -> str:
    """Halide marks prefetches as for a single use, and such lines are dropped long before a panel's turn comes."""
    return assembly.replace("prefetchnta", "prefetcht1").replace("pldl1strm", "pldl2keep")
