"""Layers with weights, and pooling, which shares convolution's window."""

import math
from collections.abc import Callable

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.caffe.table import Repeated, layer, listed, named, optional_bias, shaped
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Node, Value
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Array, Shape


def _per_axis(x: Tensor, every: Repeated[int], height: int | None, width: int | None, default: int) -> list[int]:
    """Caffe gives a window's measure once, once per axis, or as a height and a width."""
    if height is not None or width is not None:
        return [height or 0, width or 0]
    values = listed(every) or [default]
    return values * (x.rank - 2) if len(values) == 1 else values


@layer("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")
def convolution(
    x: Tensor,
    weights: Array,
    bias: Array | None = None,
    *,
    node: Node,
    num_output: int = 0,
    bias_term: bool = True,
    kernel_size: Repeated[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride: Repeated[int] = (),
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad: Repeated[int] = (),
    pad_h: int | None = None,
    pad_w: int | None = None,
    dilation: Repeated[int] = (),
    group: int = 0,
    axis: int = 1,
) -> Tensor:
    """Any number of spatial axes; `axis` must be 1."""
    require(x.type.axis(axis) == 1, f"axis {axis} is not supported, only 1")
    groups = group or (x.shape[1] if "Depthwise" in node.operator else 1)
    is_transposed = node.operator == "Deconvolution"
    channels = (x.shape[1], num_output // groups) if is_transposed else (num_output, x.shape[1] // groups)
    function: Callable[..., Tensor] = nk.conv_transpose if is_transposed else nk.conv
    return function(
        x,
        shaped(weights, *channels, *_per_axis(x, kernel_size, kernel_h, kernel_w, 0)),
        optional_bias(bias, bias_term, num_output),
        stride=_per_axis(x, stride, stride_h, stride_w, 1),
        padding=_per_axis(x, pad, pad_h, pad_w, 0),
        dilation=_per_axis(x, dilation, None, None, 1),
        groups=groups,
    )


@layer("Pooling")
def pooling(
    x: Tensor,
    *,
    pool: str = "MAX",
    kernel_size: Repeated[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride: Repeated[int] = (),
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad: Repeated[int] = (),
    pad_h: int | None = None,
    pad_w: int | None = None,
    global_pooling: bool = False,
    round_mode: str = "CEIL",
    ceil_mode: bool = True,
) -> Tensor:
    """MAX and AVE, with no mask output."""
    is_max = named("pool", pool, "MAX", "AVE") == "MAX"
    if global_pooling:
        return nk.global_max_pool(x) if is_max else nk.global_average_pool(x)
    kernel, steps = _per_axis(x, kernel_size, kernel_h, kernel_w, 0), _per_axis(x, stride, stride_h, stride_w, 1)
    pads, is_ceil = _per_axis(x, pad, pad_h, pad_w, 0), named("round_mode", round_mode, "CEIL", "FLOOR") == "CEIL"
    if is_max:
        return nk.max_pool(x, kernel, stride=steps, padding=pads, ceil_mode=is_ceil and ceil_mode)
    return nk.average_pool(x, kernel, stride=steps, padding=pads, ceil_mode=is_ceil and ceil_mode, count_padding=True)


@layer("InnerProduct")
def inner_product(
    x: Tensor,
    weights: Array,
    bias: Array | None = None,
    *,
    num_output: int = 0,
    bias_term: bool = True,
    axis: int = 1,
    transpose: bool = False,
) -> Tensor:
    features = math.prod(x.shape[axis:])
    matrix = shaped(weights, features, num_output).T if transpose else shaped(weights, num_output, features)
    return nk.dense(x, matrix, optional_bias(bias, bias_term, num_output), axis=axis)


@layer("BatchNorm")
def batch_norm(
    x: Tensor, mean: Array, variance: Array, count: Array, *, eps: float = 1e-5, use_global_stats: bool = True
) -> Tensor:
    if not use_global_stats:
        return nk.layer_norm(x, axes=[0, *range(2, x.rank)], epsilon=eps)
    channels, share = x.shape[1], 1 / count.item() if count.item() else 0
    mean, variance = (shaped(sums, channels).astype(np.float64) * share for sums in (mean, variance))
    return nk.batch_norm(x, np.ones(channels), np.zeros(channels), mean, variance, epsilon=eps)


def _spanned(x: Tensor, values: Value, axis: int, num_axes: int) -> Shape:
    """The extents of `x` that a scale or a bias covers. A second input's own rank decides how many."""
    count = values.rank if isinstance(values, Tensor) else num_axes
    return x.shape[axis:] if count == -1 else x.shape[axis:][:count]


def _from_axis(x: Tensor, values: Value, axis: int, extents: Shape) -> Operand:
    shape = (*extents, *[1] * (len(x.shape[axis:]) - len(extents)))
    if not isinstance(values, Tensor):
        return shaped(values, *shape)
    require(values.shape == extents, f"an input of shape {values.shape} does not fit {x.shape} from axis {axis}")
    return nk.reshape(values, shape)


@layer("Scale")
def scale(
    x: Tensor, factors: Value, bias: Array | None = None, *, axis: int = 1, num_axes: int = 1, bias_term: bool = False
) -> Tensor:
    extents = _spanned(x, factors, axis, num_axes)
    factor, shift = _from_axis(x, factors, axis, extents), optional_bias(bias, bias_term, *extents)
    return x * factor if shift is None else nk.multiply_add(x, factor, _from_axis(x, shift, axis, extents))


@layer("Bias")
def bias(x: Tensor, offsets: Value, *, axis: int = 1, num_axes: int = 1) -> Tensor:
    return x + _from_axis(x, offsets, axis, _spanned(x, offsets, axis, num_axes))


@layer("PReLU")
def prelu(x: Tensor, slopes: Array, *, channel_shared: bool = False) -> Tensor:
    return nk.prelu(x, classic.shared_or_per_channel(shaped(slopes, 1 if channel_shared else x.shape[1]), x))


@layer("Normalize")
def normalize(
    x: Tensor, scales: Array, *, across_spatial: bool = True, channel_shared: bool = True, eps: float = 1e-10
) -> Tensor:
    unit = nk.lp_normalize(x, range(1, x.rank if across_spatial else 2), epsilon=eps)
    return unit * classic.shared_or_per_channel(shaped(scales, 1 if channel_shared else x.shape[1]), x)
