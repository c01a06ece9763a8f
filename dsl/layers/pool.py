"""Max and average pooling in any number of dimensions."""

import math
from dataclasses import dataclass, replace

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Index, Layer, Source
from netkiln.dsl.layers.reduce import reduce_max, reduce_mean
from netkiln.dsl.layers.window import Padding, PerAxis, Span, Window, output_extents, tap_domain, taps_inside, window
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Shape, TensorType, lowest
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class Pool(Layer):
    window: Window

    def infer(self, image: TensorType) -> TensorType:
        return TensorType((*image.shape[:2], *output_extents(self.window, image.shape)), image.dtype)

    def operations(self, output: TensorType, image: TensorType) -> int:
        return output.size * math.prod(span.taps for span in self.window)

    def gather(self, at: Coordinates, image: Source) -> hl.Expr:
        """The input under each tap of the window, as a reduction."""
        domain, taps = tap_domain(self.window)
        return image[*at[:2], *taps_inside(self.window, image.shape, at[2:], taps, domain)]


@dataclass(frozen=True)
class MaxPool(Pool):
    def define(self, at: Coordinates, image: Source) -> Definition:
        peaks = hl.Func("peaks")
        peaks[at] = lowest(image.dtype)
        peaks[at] = hl.max(peaks[at], self.gather(at, image))
        return Definition(peaks[at], (peaks,))


@dataclass(frozen=True)
class AveragePool(Pool):
    #: For each axis, the input positions that the divisor counts.
    counted: tuple[range, ...]
    #: For an input of quantised integers, the one that stands for 0. The mean is then in float32 steps from it.
    zero: int | None = None

    def infer(self, image: TensorType) -> TensorType:
        if self.zero is not None:
            return TensorType(super().infer(image).shape)
        if image.dtype.kind != "f":
            raise ShapeError(f"the input must hold floats, not {image}")
        return super().infer(image)

    def define(self, at: Coordinates, image: Source) -> Definition:
        sums = hl.Func("sums")
        term = self.gather(at, image) if self.zero is None else hl.i32(self.gather(at, image)) - self.zero
        sums[at] = hl.cast(term.type(), 0)
        sums[at] += term
        count = self.divisor(at[2:])
        if self.zero is not None:
            return Definition(hl.strict_float(hl.f32(sums[at]) / hl.f32(count)), (sums,))
        return Definition(sums[at] * (1 / hl.cast(sums.type(), count)), (sums,))

    def divisor(self, pixel: Index) -> hl.Expr:
        return hl.max(math.prod(map(_taps_within, self.window, pixel, self.counted)), 1)


def _taps_within(span: Span, output: hl.Expr, counted: range) -> hl.Expr:
    def taps_before(position: int) -> hl.Expr:
        return hl.clamp((position - span.position(output, 0) + span.dilation - 1) // span.dilation, 0, span.taps)

    return taps_before(counted.stop) - taps_before(counted.start)


def _rounded_up(spans: Window, shape: Shape) -> Window:
    """Pads the ends for one more window where input is left over, unless it would start past the input."""

    def extended(span: Span, extent: int) -> Span:
        last_start = -((span.reach - extent - span.before - span.after) // span.stride) * span.stride
        if last_start >= extent + span.before:
            last_start -= span.stride
        return replace(span, after=max(last_start + span.reach - extent - span.before, 0))

    return tuple(map(extended, spans, shape[2:]))


def max_pool(
    x: Tensor,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The largest value in each window; padding never wins. `stride` defaults to `kernel`."""
    with explained("max_pool", name):
        spans = window(x.shape, kernel, kernel if stride is None else stride, dilation, padding)
        return MaxPool(_rounded_up(spans, x.shape) if ceil_mode else spans)(x, name=name)


def average_pool(
    x: Tensor,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window. `count_padding` counts padding as zeros; what `ceil_mode` adds never counts."""
    with explained("average_pool", name):
        spans = window(x.shape, kernel, kernel if stride is None else stride, dilation, padding)
        counted = tuple(
            range(-span.before, extent + span.after) if count_padding else range(extent)
            for span, extent in zip(spans, x.shape[2:], strict=True)
        )
        return AveragePool(_rounded_up(spans, x.shape) if ceil_mode else spans, counted)(x, name=name)


def global_average_pool(x: Tensor, *, name: str | None = None) -> Tensor:
    """The mean of each channel. The spatial axes remain, with extent 1."""
    return reduce_mean(x, range(2, x.rank), keepdims=True, name=name)


def global_max_pool(x: Tensor, *, name: str | None = None) -> Tensor:
    """The largest value of each channel. The spatial axes remain, with extent 1."""
    return reduce_max(x, range(2, x.rank), keepdims=True, name=name)
