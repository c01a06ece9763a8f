"""Which schedules give a right kernel. Kernels run without checks, so all that could go wrong is refused here."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from netkiln.dsl.cook_toom import INTEGER_FILTERS, fast_filter, is_available
from netkiln.dsl.layer import sketch
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.dsl.layers.views import View
from netkiln.dsl.types import FLOAT32
from netkiln.rounding import ceil_div, round_up
from netkiln.schedules.cpu.chain import overlaps
from netkiln.schedules.cpu.tiled import pixel_axes
from netkiln.schedules.flattening import as_tiled
from netkiln.schedules.records import METHODS, GroupSchedule, Tiling
from netkiln.schedules.spec import StageSpec

#: Larger tiles would only spill, and take Halide minutes.
MOST_WIDTH, MOST_SUMS, _MOST_TERMS = 256, 64, 81

#: A field of a schedule, and what it must be.
Fault = tuple[str, str]


def allows_winograd(spec: StageSpec) -> bool:
    is_plain = isinstance(spec.anchor, Conv) and spec.anchor.groups == 1 and len(spec.window) == 2
    if (
        not is_plain
        or not spec.packs_weights
        or not (spec.nodes[0].type.dtype == FLOAT32 or _is_exact_in_integers(spec))
    ):
        return False
    # A tile is unrolled, so gathering or scattering its every value would take Halide minutes to compile.
    sides = [operand for operand in spec.operands[3:] if not operand.is_constant]
    whole = [spec.output, *sides, *spec.operands[: any(0 in node.inputs for node in spec.nodes[1:])]]
    is_tidy = all(operand.type.rank == 4 and operand.layout.is_contiguous(1) for operand in whole)
    return is_tidy and all(span.dilation == 1 for span in spec.window)


def _is_exact_in_integers(spec: StageSpec) -> bool:
    is_narrow = isinstance(spec.anchor, Conv) and spec.anchor.has_small_sums and spec.nodes[0].type.dtype == "int32"
    is_3x3 = all((span.taps, span.stride) == (3, 1) for span in spec.window)
    return is_narrow and is_3x3 and spec.operands[0].layout.is_contiguous(1)


def allows_prefetch(spec: StageSpec) -> bool:
    if not spec.packs_weights:
        return False
    image, weights, _ = spec.anchor_inputs
    return (weights.shape[1] if spec.window else image.shape[-1]) > spec.terms


def allows_transposing(spec: StageSpec) -> bool:
    if spec.channel_axis is not None or not spec.anchor.is_builtin:
        return False
    return not sketch(spec.anchor, spec.nodes[0].type, spec.anchor_inputs).steps


def depth_lane_counts(spec: StageSpec, most: int) -> list[int]:
    """The vector widths that can run along the stage's input channels."""
    if not allows_prefetch(spec) or getattr(spec.anchor, "groups", 1) > 1 or spec.nodes[0].type.dtype != FLOAT32:
        return []
    image, axis = spec.operands[0], 1 if spec.window else -1
    return [n for n in (4, 8, 16) if n <= most and image.type.shape[axis] % n == 0 and image.layout.is_contiguous(axis)]


def winograd_sizes(spec: StageSpec) -> list[tuple[int, int]]:
    """The (height, width) of each tile that the stage can use."""
    if _is_exact_in_integers(spec):
        return list(product(INTEGER_FILTERS, INTEGER_FILTERS))
    down, across = ([m for m in range(1, 8) if is_available(m, span.taps, span.stride)] for span in spec.window)
    widths = across if spec.operands[0].layout.is_contiguous(1) else [1]
    return [
        (height, width)
        for height, width in product(down[1:], widths)
        if width == 1
        or math.prod(
            len(fast_filter(m, span.taps, span.stride).inputs)
            for m, span in zip((height, width), spec.window, strict=True)
        )
        <= _MOST_TERMS
    ]


def faults(specs: Sequence[StageSpec], schedule: GroupSchedule) -> Iterator[Fault]:
    """Each field that is wrong, and what it must be."""
    if isinstance(schedule.method, str) and schedule.method not in METHODS:
        yield "method", f"one of {', '.join(METHODS)}"
    if schedule.method == "own" and not specs[0].anchor.has_schedule:
        yield "method", "another, since the layer has no schedule of its own"
    if schedule.method == "tiled" and specs[0].anchor.has_schedule:
        yield "method", "another, since the layer has a schedule of its own"
    if schedule.method != "tiled":
        if len(specs) > 1:
            yield "method", "'tiled' in a group of several stages"
        return
    for spec, tiling in zip(as_tiled(specs), schedule.stages, strict=True):
        yield from _tiling_faults(spec, tiling)
    if len(specs) > 1:
        yield from _chain_faults(specs, schedule)
    else:
        yield from ((field, "0 in a group of one stage") for field in ("band", "channels") if getattr(schedule, field))


def _tiling_faults(spec: StageSpec, tiling: Tiling) -> Iterator[Fault]:
    axes = range(max(len(spec.shape), 1)) if spec.channel_axis is None else [spec.channel_axis]
    if tiling.axis not in axes:
        yield "axis", f"one of {list(axes)}"
        return
    if tiling.lanes not in (1, 2, 4, 8, 16, 32, 64):
        yield "lanes", "a power of two, up to 64"
    if not 1 <= tiling.width <= MOST_WIDTH:
        yield "vectors", f"at least 1, and no more than {MOST_WIDTH} lanes in all"
    if tiling.outer not in ("pixels", "channels"):
        yield "outer", "'pixels' or 'channels'"
    if tiling.prefetch and not allows_prefetch(spec):
        yield "prefetch", "false, except for constant weights with several input channels"
    if tiling.panel and (tiling.prefetch or tiling.panel not in range(0, MOST_WIDTH + 1, max(tiling.lanes, 1))):
        yield "panel", f"0, or with no prefetch a multiple of the lanes up to {MOST_WIDTH}"
    is_fold = isinstance(spec.anchor, AlongAxes)
    extent = (*(spec.anchor_inputs[0].shape if is_fold else spec.shape), 1)[tiling.axis]
    if spec.channel_axis is None and tiling.width > extent:
        yield "lanes", f"no more, times vectors, than the {extent} elements along the axis"
    if tiling.phases != 1 and not (
        isinstance(spec.anchor, View) and 1 < tiling.phases <= 8 and extent % tiling.phases == 0
    ):
        yield "phases", "1, or for a reshape a divisor of the axis up to 8"
    block = [1, 1] if is_fold else [*(spec.shape[axis] for axis in pixel_axes(spec, tiling.axis)), 1, 1]
    if tiling.transposed:
        if (
            not allows_transposing(spec)
            or tiling.axis not in spec.output.layout.order[1:]
            or tiling.width > tiling.lanes
        ):
            yield "transposed", "false, except for one vector along an outer axis of a layer that has no steps"
        block[1] = 1
    if tiling.depth_lanes != 1 and (
        tiling.depth_lanes not in depth_lane_counts(spec, 64) or tiling.lanes > 1 or tiling.winograd or tiling.prefetch
    ):
        yield (
            "depth_lanes",
            f"1, or with one lane and neither Winograd nor prefetch one of {depth_lane_counts(spec, 64)}",
        )
    if tiling.winograd:
        yield from _winograd_faults(spec, tiling)
        block = [tiling.winograd.across, tiling.winograd.down]
    for field, most in zip(("columns", "rows"), block, strict=False):
        if not 1 <= getattr(tiling, field) <= most:
            yield field, f"from 1 to {most}"
    if tiling.vectors * tiling.columns * tiling.rows > MOST_SUMS:
        yield "columns", f"no more than {MOST_SUMS}, times rows and vectors"


def _winograd_faults(spec: StageSpec, tiling: Tiling) -> Iterator[Fault]:
    tiles = tiling.winograd
    assert tiles
    if not allows_winograd(spec):
        yield (
            "winograd",
            "null, except for a plain 2-D convolution, float32 or 3x3 int8, with constant weights and channels last",
        )
    elif (tiles.height, tiles.width) not in (sizes := winograd_sizes(spec)):
        yield "winograd", f"of a height and width among {sizes}"
    else:
        for field, size, extent in zip(("down", "across"), (tiles.height, tiles.width), spec.shape[2:], strict=True):
            if not 1 <= getattr(tiles, field) <= ceil_div(extent, size):
                yield f"winograd.{field}", f"from 1 to {ceil_div(extent, size)}"


def _chain_faults(specs: Sequence[StageSpec], schedule: GroupSchedule) -> Iterator[Fault]:
    if not 0 <= schedule.band < specs[-1].shape[2]:
        yield "band", f"from 0 to {specs[-1].shape[2] - 1}"
    if schedule.band and sum(map(overlaps, specs[1:])) > 1:  # Halide would slide one, and recompute the other
        yield "band", "0 where more than one stage after the first has overlapping windows"
    for spec, tiling in zip(specs, schedule.stages, strict=True):
        if tiling.winograd:
            yield "winograd", "null in a group of several stages"
        if tiling.prefetch:
            yield "prefetch", "false in a group of several stages"
        if tiling.transposed:
            yield "transposed", "false in a group of several stages"
        # An image's few channels fill no vector, so its pixels are converted along the rows, all channels at once.
        if tiling.axis != 1 and (spec.window or (tiling.axis, *pixel_axes(spec, 3)[:1]) != (3, 1)):
            yield "axis", "1 in a group of several stages, or 3 for an elementwise stage with its channels innermost"
        if schedule.band and tiling.rows > 1:
            yield "rows", "1 in a group that slides by bands"
    for (producer, made), (consumer, read) in pairwise(zip(specs, schedule.stages, strict=True)):
        channels = producer.shape[1]
        written = round_up(channels, made.width) if made.axis == 1 else channels
        if consumer.is_channelwise and round_up(channels, read.width) > written:
            yield "vectors", "such that no stage reads further past the last channel than the one before it writes"
    if schedule.channels:
        whole = round_up(specs[-1].shape[1], schedule.stages[-1].lanes)
        if not all(spec.is_channelwise for spec in specs[1:]):
            yield "channels", "0, unless every stage after the first is depthwise or a pool"
        elif (
            schedule.channels < 0
            or whole % schedule.channels
            or any(schedule.channels % t.width for t in schedule.stages)
        ):
            yield "channels", f"a divisor of {whole} and a multiple of each stage's lanes times vectors"
