"""Gradients of pooling. Each input position gathers from the windows that cover it."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.pool import AveragePool, MaxPool, Pool
from netkiln.dsl.layers.views import ravel
from netkiln.dsl.layers.window import tap_domain, taps_inside
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.rules import gradient_of
from netkiln.dsl.types import Shape, TensorType
from netkiln.rounding import ceil_div


@dataclass(frozen=True)
class Winners(Pool):
    """The row-major position in the map of each window's maximum: of equals the first, as in PyTorch."""

    def infer(self, image: TensorType, peaks: TensorType) -> TensorType:  # type: ignore[override]
        return TensorType(peaks.shape, np.dtype("int32"))

    def operations(self, output: TensorType, image: TensorType, peaks: TensorType) -> int:  # type: ignore[override]
        return super().operations(output, image)

    def define(self, at: Coordinates, image: Source, peaks: Source) -> Definition:
        domain, taps = tap_domain(self.window)
        pixel = taps_inside(self.window, image.shape, at[2:], taps, domain)
        nowhere, first = image.type.size, hl.Func("first")
        first[at] = nowhere
        place = hl.select(image[*at[:2], *pixel] == peaks[at], ravel(pixel, image.shape[2:]), nowhere)
        first[at] = hl.min(first[at], place)
        return Definition(first[at], (first,))


@dataclass(frozen=True)
class Unpool(Layer):
    """Takes the gradient of the output of `pool`, and for max pooling its Winners too."""

    pool: Pool
    shape: Shape

    def infer(self, dy: TensorType, *winners: TensorType) -> TensorType:
        return TensorType(self.shape, dy.dtype)

    def define(self, at: Coordinates, dy: Source, *winners: Source) -> Definition:
        covers = [ceil_div(span.reach, span.stride) for span in self.pool.window]
        domain = hl.RDom([(0, count) for count in covers])
        pixel, is_covered = [], hl.cast(hl.Bool(), 1)
        for axis, (span, extent) in enumerate(zip(self.pool.window, dy.shape[2:], strict=True)):
            position = at[2 + axis]
            window = (position + span.before) // span.stride - (domain[axis] if covers[axis] > 1 else 0)
            offset = position - span.position(window, 0)
            is_covered &= (window >= 0) & (window < extent) & (offset < span.reach) & (offset % span.dilation == 0)
            pixel.append(hl.clamp(window, 0, extent - 1))
        share = dy[*at[:2], *pixel]
        if isinstance(self.pool, AveragePool):
            share *= 1 / hl.f32(self.pool.divisor(pixel))
        else:
            share = hl.select(winners[0][*at[:2], *pixel] == ravel(at[2:], self.shape[2:]), share, 0)
        share = hl.select(is_covered, share, 0)
        if max(covers) == 1:
            return Definition(share)
        sums = hl.Func("sums")
        sums[at] = hl.f32(0)
        sums[at] += share
        return Definition(sums[at], (sums,))


@gradient_of(MaxPool, AveragePool)
def _pool(y: Tensor, dy: Tensor, position: int) -> Tensor:
    layer, (x,) = y.layer, y.inputs
    assert isinstance(layer, Pool)
    winners = [Winners(layer.window)(x, y)] if isinstance(layer, MaxPool) else []
    return Unpool(layer, x.shape)(dy, *winners)
