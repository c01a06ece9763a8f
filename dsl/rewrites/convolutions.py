"""Restates awkward convolutions as ones that vectorise well, or that Winograd's algorithm can take."""

import math
from dataclasses import replace

from netkiln.dsl.layers.concat import concat
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.views import broadcast_to, reshape, transpose
from netkiln.dsl.layers.window import Span
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, MAX_RANK
from netkiln.rounding import ceil_div

#: A group with a multiple of this many outputs fills vectors well enough as it is.
_HALF_VECTOR = 8
_MOST_SEPARATE_GROUPS = 8
#: The least side of a phase's map, and the fewest channels, that repay two copies.
_LEAST_SIDE, _LEAST_CHANNELS = 12, 32


def _float_conv(tensor: Tensor) -> Conv | None:
    is_float = all(source.dtype == FLOAT32 for source in tensor.inputs)
    return tensor.layer if isinstance(tensor.layer, Conv) and is_float and tensor.rank < MAX_RANK else None


def repeat_channels(tensor: Tensor) -> Tensor | None:
    """A depthwise convolution with a channel multiplier is a plain depthwise one, over repeated channels."""
    if not (layer := _float_conv(tensor)):
        return None
    x, weights, bias = tensor.inputs
    (batch, channels, *extents), outputs = x.shape, tensor.shape[1]
    if not 1 < layer.groups == channels < outputs or outputs // channels % _HALF_VECTOR == 0:
        return None
    repeated = broadcast_to(x[:, :, None], (batch, channels, outputs // channels, *extents))
    return replace(layer, groups=outputs)(reshape(repeated, (batch, outputs, *extents)), weights, bias)


def separate_groups(tensor: Tensor) -> Tensor | None:
    """A few groups of an odd size become convolutions of their own, so that no vector straddles two."""
    if not (layer := _float_conv(tensor)) or not 1 < layer.groups <= _MOST_SEPARATE_GROUPS:
        return None
    x, weights, bias = tensor.inputs
    outputs, depth = tensor.shape[1] // layer.groups, weights.shape[1]
    if outputs < _HALF_VECTOR or outputs % _HALF_VECTOR == 0 or not weights.is_constant or len(weights.readers) > 1:
        return None
    ranges = [(slice(g * depth, (g + 1) * depth), slice(g * outputs, (g + 1) * outputs)) for g in range(layer.groups)]
    return concat([replace(layer, groups=1)(x[:, read], weights[made], bias[made]) for read, made in ranges])


def undilate(tensor: Tensor) -> Tensor | None:
    """Under a dilation the map falls into interleaved phases, each an image for a convolution without one."""
    if not (layer := _float_conv(tensor)) or layer.groups > 1 or tensor.rank != 4:
        return None
    x, weights, bias = tensor.inputs
    steps = [span.dilation for span in layer.window]
    keeps_phases = all(
        s.stride == 1 and s.before == s.after == s.taps // 2 * s.dilation and s.taps % 2 for s in layer.window
    )
    rows, columns = map(ceil_div, x.shape[2:], steps)
    if not keeps_phases or math.prod(steps) == 1 or layer.window[0].taps == 1 or not weights.is_constant:
        return None
    if min(rows, columns) < _LEAST_SIDE or min(weights.shape[:2]) < _LEAST_CHANNELS:
        return None
    (batch, depth, height, width), (down, across), outputs = x.shape, steps, tensor.shape[1]
    ends = [0, 0, rows * down - height, columns * across - width]
    whole = pad(x, [(0, end) for end in ends]) if any(ends) else x
    phases = transpose(reshape(whole, (batch, depth, rows, down, columns, across)), (0, 3, 5, 1, 2, 4))
    dense = Conv(tuple(Span(span.taps, before=span.taps // 2, after=span.taps // 2) for span in layer.window))
    results = dense(reshape(phases, (-1, depth, rows, columns)), weights, bias)
    woven = transpose(reshape(results, (batch, down, across, outputs, rows, columns)), (0, 3, 4, 1, 5, 2))
    return reshape(woven, (batch, outputs, rows * down, columns * across))[:, :, :height, :width]


def signal_as_image(tensor: Tensor) -> Tensor | None:
    """Laid out in rows as long as its dilation, a signal is an image for a window of one undilated column."""
    if not (layer := _float_conv(tensor)) or layer.groups > 1 or tensor.rank != 3:
        return None
    (x, weights, bias), (span,) = tensor.inputs, layer.window
    (batch, depth, length), width = x.shape, span.dilation
    if span.taps <= span.stride or span.before % width or span.after % width or min(span.stride, width) > 1:
        return None
    rows = ceil_div(length, width)
    if rows < _LEAST_SIDE or min(weights.shape[:2]) < _LEAST_CHANNELS or not weights.is_constant:
        return None
    whole = pad(x, [(0, rows * width - length)]) if length % width else x
    column = Conv((Span(span.taps, span.stride, 1, span.before // width, span.after // width), Span(1)))
    image = column(reshape(whole, (batch, depth, rows, width)), reshape(weights, (*weights.shape, 1)), bias)
    return reshape(image, (*image.shape[:2], -1))[..., : tensor.shape[2]]


RULES = (repeat_channels, separate_groups, undilate, signal_as_image)
