"""Gradients of convolutions and matrix products. They are products themselves, and so get the same schedules."""

import math
from dataclasses import dataclass, replace

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Index, Layer, Source
from netkiln.dsl.layers.conv import Conv, conv
from netkiln.dsl.layers.conv_transpose import conv_transpose
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.reduce import reduce_sum
from netkiln.dsl.layers.views import reshape, transpose, transpose_matrices, unravel
from netkiln.dsl.layers.window import Span, Window, taps_inside
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.rules import gradient_of, summed_to
from netkiln.dsl.training.structure import Spread
from netkiln.dsl.types import Shape, TensorType

#: Every tap reads all the pixels that one sum runs over, so those are kept to about this many bytes. A depthwise
#: filter does so little with each that they must come from the nearest cache.
_BLOCK_BYTES, _DEPTHWISE_BLOCK_BYTES = 256 * 1024, 32 * 1024
#: So few input channels, as a first layer has, would leave most of a register tile empty.
_FEW_CHANNELS = 7


@dataclass(frozen=True)
class _SumOverPixels(Layer):
    """The gradient of a convolution's weights, as one partial sum for each block of its output."""

    spans: Window
    #: The images and pixels of the output, and of one block.
    whole: Shape
    block: Shape

    @property
    def blocks(self) -> Shape:
        return tuple(extent // size for extent, size in zip(self.whole, self.block, strict=True))

    def terms(self, block: hl.Expr, taps: Index, image: Source) -> tuple[hl.Expr, Index, Index]:
        """A reduction over a block: the image, the output's pixel, and the input's pixel under `taps`."""
        domain, corner = hl.RDom([(0, size) for size in self.block]), unravel(block, self.blocks)
        n, *pixel = (corner[axis] * size + domain[axis] for axis, size in enumerate(self.block))
        return n, pixel, taps_inside(self.spans, image.shape, pixel, taps, domain)

    def operations(self, output: TensorType, image: TensorType, dy: TensorType) -> int:
        return 2 * output.size * math.prod(self.block)


@dataclass(frozen=True)
class FilterGradient(_SumOverPixels, Matmul):
    """The image's patches, transposed, times `dy` (batch, *pixels, groups, outputs of a group).

    The result is (blocks, groups, *taps, inputs, outputs). `joins_taps` makes the last taps and inputs one axis.
    """

    joins_taps: bool

    def infer(self, image: TensorType, dy: TensorType) -> TensorType:
        groups, outputs = dy.shape[-2:]
        rows = [*(span.taps for span in self.spans), image.shape[1] // groups]
        if self.joins_taps:
            rows[-2:] = [rows[-2] * rows[-1]]
        return TensorType((math.prod(self.blocks), groups, *rows, outputs), dy.dtype)

    def define(self, at: Coordinates, image: Source, dy: Source) -> Definition:
        block, group, *taps, i, o = at
        depth = image.shape[1] // dy.shape[-2]
        if self.joins_taps:
            taps, i = [*taps, i // depth], i % depth
        n, pixel, under = self.terms(block, taps, image)
        sums = hl.Func("sums")
        sums[at] = hl.f32(0)
        sums[at] += image[n, group * depth + i, *under] * dy[n, *pixel, group, o]
        return Definition(sums[at], (sums,))


@dataclass(frozen=True)
class DepthwiseGradient(_SumOverPixels):
    """For one filter per channel. The result is (blocks, channels, *taps)."""

    def infer(self, image: TensorType, dy: TensorType) -> TensorType:
        return TensorType((math.prod(self.blocks), dy.shape[1], *(span.taps for span in self.spans)), dy.dtype)

    def define(self, at: Coordinates, image: Source, dy: Source) -> Definition:
        block, channel, *taps = at
        n, pixel, under = self.terms(block, taps, image)
        sums = hl.Func("sums")
        sums[at] = hl.f32(0)
        sums[at] += image[n, channel, *under] * dy[n, channel, *pixel]
        return Definition(sums[at], (sums,))


@gradient_of(Conv)
def _conv(y: Tensor, dy: Tensor, position: int) -> Tensor:
    layer, (x, weights, _) = y.layer, y.inputs
    assert isinstance(layer, Conv)
    if position == 2:
        return reduce_sum(dy, [0, *range(2, dy.rank)])
    return (_filter_gradient if position else _image_gradient)(layer, x, weights, dy)


def _filter_gradient(layer: Conv, x: Tensor, weights: Tensor, dy: Tensor) -> Tensor:
    (batch, channels, *pixels), (_, depth, *taps), spans = dy.shape, weights.shape, layer.window
    whole, is_depthwise = (batch, *pixels), layer.groups == channels and depth == 1
    room = max(_DEPTHWISE_BLOCK_BYTES if is_depthwise else _BLOCK_BYTES, 4 * weights.nbytes)
    block = _block_of(whole, (x.nbytes + dy.nbytes) / room)
    if is_depthwise:
        return reshape(summed_to(DepthwiseGradient(spans, whole, block)(x, dy), (channels, *taps)), weights.shape)
    joins_taps = depth <= _FEW_CHANNELS
    if joins_taps and (spans[-1].before or spans[-1].after):  # the taps of one tile cannot each skip the padding
        x, spans = pad(x, [(spans[-1].before, spans[-1].after)]), (*spans[:-1], replace(spans[-1], before=0, after=0))
    by_pixel = reshape(transpose(dy, (0, *range(2, dy.rank), 1)), (batch, *pixels, layer.groups, -1))
    parts = FilterGradient(spans, whole, block, joins_taps)(x, by_pixel)
    total = reshape(summed_to(parts, parts.shape[1:]), (layer.groups, *taps, depth, -1))
    return reshape(transpose(total, (0, -1, -2, *range(1, total.rank - 2))), weights.shape)


def _block_of(whole: Shape, parts: float) -> Shape:
    """Cuts the batch, and then each image's rows, into at least so many equal parts, as far as they go."""
    block = list(whole)
    for axis, extent in enumerate(whole[:2]):
        cuts = next((count for count in range(math.ceil(parts), extent) if extent % count == 0), extent)
        block[axis], parts = extent // cuts, parts / cuts
    return tuple(block)


def _image_gradient(layer: Conv, x: Tensor, weights: Tensor, dy: Tensor) -> Tensor:
    spans, groups = layer.window, layer.groups
    if all(span.stride == 1 for span in spans):
        return _correlate_backwards(spans, groups, weights, dy)
    if all(span == Span(1, span.stride) for span in spans):
        narrow = _correlate_backwards((Span(1),) * len(spans), groups, weights, dy)
        return _between_zeros(narrow, spans, x.shape[2:])
    if weights.shape[1] == 1 and groups > 1:  # as phases of the stride, its groups would be too narrow for vectors
        unit = tuple(replace(span, stride=1) for span in spans)
        extents = tuple(map(Span.outputs, unit, x.shape[2:]))
        return _correlate_backwards(unit, groups, weights, _between_zeros(dy, spans, extents))
    return conv_transpose(
        dy,
        weights,
        stride=[span.stride for span in spans],
        padding=[(span.before, span.after) for span in spans],
        dilation=[span.dilation for span in spans],
        output_size=x.shape[2:],
        groups=groups,
    )


def _between_zeros(x: Tensor, spans: Window, extents: Shape) -> Tensor:
    steps = (1, 1, *(span.stride for span in spans))
    ranges = tuple(range(0, extent * step, step) for extent, step in zip(x.shape, steps, strict=True))
    return Spread(ranges, (*x.shape[:2], *extents))(x)


def _correlate_backwards(spans: Window, groups: int, weights: Tensor, dy: Tensor) -> Tensor:
    """For a stride of 1: the kernel is turned round, and its inputs and outputs change places."""
    outputs, depth, *taps = weights.shape
    turned = weights[:, :, *[slice(None, None, -1 if count > 1 else 1) for count in taps]]
    by_group = reshape(turned, (groups, outputs // groups, depth, *taps))
    swapped = reshape(transpose(by_group, (0, 2, 1, *range(3, by_group.rank))), (-1, outputs // groups, *taps))
    pads = [(span.reach - 1 - span.before, span.reach - 1 - span.after) for span in spans]
    # Outputs that saw only padding have no say.
    seen = dy[..., *(slice(max(-before, 0), min(after, 0) or None) for before, after in pads)]
    padding = [(max(before, 0), max(after, 0)) for before, after in pads]
    return conv(seen, swapped, padding=padding, dilation=[span.dilation for span in spans], groups=groups)


@gradient_of(Dense)
def _dense(y: Tensor, dy: Tensor, position: int) -> Tensor:
    layer, (x, weights, _) = y.layer, y.inputs
    assert isinstance(layer, Dense)
    if position == 2:
        return dy
    # An image's features are taken with the channels last, as they lie in memory.
    features, rows = x.shape[layer.axis :], reshape(dy, (-1, dy.shape[-1]))
    moved = range(2, 1 + len(features))
    if position == 1:
        product = transpose(reshape(x, (-1, *features)), (*moved, 1, 0)) @ rows
        return reshape(transpose(product, (-1, -2, *range(len(moved)))), weights.shape)
    by_pixel = transpose(reshape(weights, (-1, *features)), (0, *moved, 1))
    product = reshape(rows @ reshape(by_pixel, weights.shape), (-1, *by_pixel.shape[1:]))
    return reshape(transpose(product, (0, -1, *range(1, len(features)))), x.shape)


@gradient_of(Matmul)
def _matmul(y: Tensor, dy: Tensor, position: int) -> Tensor:
    a, b = y.inputs
    if position and b.rank == 2:  # one long sum, rather than a matrix for each item of the batch
        a, dy = reshape(a, (-1, a.shape[-1])), reshape(dy, (-1, dy.shape[-1]))
    return transpose_matrices(a) @ dy if position else dy @ transpose_matrices(b)
