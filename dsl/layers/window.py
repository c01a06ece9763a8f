"""The sliding window that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import halide as hl
import numpy as np

from netkiln.dsl.layer import Index
from netkiln.dsl.types import MAX_ELEMENTS, Shape
from netkiln.errors import ShapeError

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Span:
    """A window along one axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, extent: int) -> int:
        return (extent + self.before + self.after - self.reach) // self.stride + 1

    def position(self, output: hl.Expr, tap: hl.Expr) -> hl.Expr:
        """Where a tap falls in the input; outside it means on the padding."""
        return output * self.stride + tap * self.dilation - self.before


Window = tuple[Span, ...]


def unpadded(spans: Window) -> Window:
    """The same window, for an input that holds its padding already."""
    return tuple(replace(span, before=0, after=0) for span in spans)


def window(shape: Shape, kernel: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding) -> Window:
    """Reads the user's arguments for an input of `shape`: batch, channels, then the axes that the window slides on."""
    extents = shape[2:]
    if not extents:
        raise ShapeError(f"the input needs batch, channel and spatial axes, but its shape is {shape}")
    fields = [
        per_axis(*given, len(extents)) for given in (("kernel", kernel), ("stride", stride), ("dilation", dilation))
    ]
    spans = [Span(*values) for values in zip(*fields, strict=True)]
    pads = _pads(padding, spans, extents)
    return tuple(Span(span.taps, span.stride, span.dilation, *pad) for span, pad in zip(spans, pads, strict=True))


def per_axis(what: str, given: PerAxis, rank: int) -> tuple[int, ...]:
    values = np.asarray(given)
    if values.dtype.kind not in "iu" or values.shape not in ((), (rank,)) or (values < 1).any():
        raise ShapeError(f"{what} must be a positive integer, or {rank} of them, not {given}")
    return tuple(np.broadcast_to(values, rank).tolist())


def _pads(padding: Padding, spans: Sequence[Span], extents: Shape) -> list[Sequence[int]]:
    rank = len(spans)
    if isinstance(padding, str):
        if padding not in ("same", "same_lower", "valid"):
            raise ShapeError(f"padding {padding!r} is not 'same', 'same_lower', 'valid' or numbers")
        needed = [(n - 1) // span.stride * span.stride + span.reach - n for span, n in zip(spans, extents, strict=True)]
        totals = [0 if padding == "valid" else max(total, 0) for total in needed]
        return [(total // 2, total - total // 2)[:: 1 if padding == "same" else -1] for total in totals]
    pads = np.asarray(padding)
    if pads.dtype.kind not in "iu" or pads.shape not in ((), (rank,), (2 * rank,), (rank, 2)) or (pads < 0).any():
        raise ShapeError(f"padding must be 1, {rank} or {2 * rank} integers, none negative, not {padding}")
    if pads.shape == (2 * rank,):
        pads = pads.reshape(2, rank).T
    return list(np.broadcast_to(pads[:, None] if pads.ndim == 1 else pads, (rank, 2)).tolist())


def output_extents(spans: Window, shape: Shape) -> Shape:
    if not spans or any(min(s.taps, s.stride, s.dilation) < 1 or min(s.before, s.after) < 0 for s in spans):
        raise ShapeError(f"{spans} is not a window")
    for span, extent in zip(spans, shape[2:], strict=True):
        if max(span.before + extent + span.after, span.stride, span.dilation) > MAX_ELEMENTS:
            raise ShapeError(f"a padded extent, a stride or a dilation is over the limit of 2^30, on input {shape}")
    extents = tuple(span.outputs(extent) for span, extent in zip(spans, shape[2:], strict=True))
    if min(extents) < 1:
        raise ShapeError(f"a window of {tuple(span.reach for span in spans)} does not fit the padded input {shape}")
    return extents


def taps_inside(spans: Window, shape: Shape, output: Index, taps: Index, domain: hl.RDom) -> list[hl.Expr]:
    """The input position of each tap. Takes the taps that fall on the padding out of `domain`."""
    positions = []
    for span, extent, at, tap in zip(spans, shape[2:], output, taps, strict=True):
        position = span.position(at, tap)
        if span.before or span.after:
            if 1 in (span.taps, span.outputs(extent)):
                # From signed tests of a lone variable Halide would drop the promise, and then misjudge the bounds.
                domain.where(hl.u32(position) < extent)
            else:
                domain.where((position >= 0) & (position < extent))
            position = hl.unsafe_promise_clamped(position, 0, extent - 1)
        positions.append(position)
    return positions


def tap_domain(spans: Window, *more: int) -> tuple[hl.RDom, list[hl.RVar]]:
    """A reduction domain over the window's taps and then the extents in `more`, with its variables in that order."""
    extents = [*(span.taps for span in spans), *more]
    domain = hl.RDom([(0, extent) for extent in extents])
    return domain, [domain[axis] for axis in range(len(extents))]
