"""Operators on images: convolution, pooling and resizing."""

import struct
from collections.abc import Callable

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Translation
from netkiln.dsl.importers.positions import output_positions, picked
from netkiln.dsl.importers.tflite.table import OPERATORS, activated, on_image, operator
from netkiln.dsl.layers.window import window
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array


def _padding(code: int) -> str:
    return choose("padding", code, {0: "same", 1: "valid"})


def _convolved(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    stride: list[int],
    dilation: list[int],
    padding: int,
    activation: int,
) -> Tensor:
    """`weights` are in the DSL's order, and their depth gives the number of groups."""
    groups = max(x.shape[-1] // weights.shape[1], 1)

    def convolve(image: Tensor) -> Tensor:
        y = nk.conv(image, weights, bias, stride=stride, dilation=dilation, padding=_padding(padding), groups=groups)
        return activated(y, activation)

    return on_image(convolve, x)


def _conv_2d(order: tuple[int, ...]) -> Translation:
    def translation(
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None = None,
        *,
        padding: int = 0,
        stride_h: int = 0,
        stride_w: int = 0,
        dilation_h_factor: int = 1,
        dilation_w_factor: int = 1,
        fused_activation_function: int = 0,
    ) -> Tensor:
        stride, dilation = [stride_h, stride_w], [dilation_h_factor, dilation_w_factor]
        return _convolved(x, nk.transpose(weights, order), bias, stride, dilation, padding, fused_activation_function)

    return translation


OPERATORS["CONV_2D"] = _conv_2d((0, 3, 1, 2))
OPERATORS["DEPTHWISE_CONV_2D"] = _conv_2d((3, 0, 1, 2))


@operator("CONV_3D")
def conv_3d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int = 0,
    stride_d: int = 0,
    stride_h: int = 0,
    stride_w: int = 0,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
    fused_activation_function: int = 0,
) -> Tensor:
    stride, dilation = [stride_d, stride_h, stride_w], [dilation_d_factor, dilation_h_factor, dilation_w_factor]
    return _convolved(
        x, nk.transpose(weights, (4, 3, 0, 1, 2)), bias, stride, dilation, padding, fused_activation_function
    )


def _spread(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    size: list[int],
    stride: list[int],
    dilation: list[int],
    padding: int,
    activation: int,
) -> Tensor:
    """The transpose of the convolution that would take an image of `size` to `x`."""
    spans = window((1, 1, *size), weights.shape[2:], stride, dilation, _padding(padding))
    fits = [span.outputs(extent) for span, extent in zip(spans, size, strict=True)] == list(x.shape[1:-1])
    require(fits, f"the file fixes its output at {size}, which does not fit input {x.shape}")

    def spread(image: Tensor) -> Tensor:
        pads = [(span.before, span.after) for span in spans]
        y = nk.conv_transpose(image, weights, bias, stride=stride, dilation=dilation, padding=pads, output_size=size)
        return activated(y, activation)

    return on_image(spread, x)


@operator("TRANSPOSE_CONV")
def transpose_conv(
    shape: Array,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int = 0,
    stride_h: int = 0,
    stride_w: int = 0,
    fused_activation_function: int = 0,
) -> Tensor:
    filters, stride = nk.transpose(weights, (3, 0, 1, 2)), [stride_h, stride_w]
    return _spread(x, filters, bias, shape[1:3].tolist(), stride, [1, 1], padding, fused_activation_function)


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Array,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int = 0,
    stride_d: int = 0,
    stride_h: int = 0,
    stride_w: int = 0,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
    fused_activation_function: int = 0,
) -> Tensor:
    stride, dilation = [stride_d, stride_h, stride_w], [dilation_d_factor, dilation_h_factor, dilation_w_factor]
    filters = nk.transpose(weights, (4, 3, 0, 1, 2))
    return _spread(x, filters, bias, shape[1:4].tolist(), stride, dilation, padding, fused_activation_function)


@operator("Convolution2DTransposeBias")
def convolution_2d_transpose_bias(x: Tensor, weights: Tensor, bias: Tensor, *, options: bytes) -> Tensor:
    """MediaPipe's custom operator."""
    require(len(options) >= 12 and not any(options[12:]), "its options are not a padding and two strides")
    code, stride_w, stride_h = struct.unpack_from("<3i", options)
    is_same = choose("padding", code, {1: True, 2: False})
    pads = []
    for extent, taps, stride in zip(x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), strict=True):
        total = max(taps - (extent - 1) % stride - 1, 0) if is_same else 0
        pads.append((total // 2, total - total // 2))
    filters = nk.transpose(weights, (3, 0, 1, 2))
    return on_image(lambda x: nk.conv_transpose(x, filters, bias, stride=(stride_h, stride_w), padding=pads), x)


def _pool(function: Callable[..., Tensor]) -> Translation:
    def translation(
        x: Tensor,
        *,
        padding: int = 0,
        stride_h: int = 0,
        stride_w: int = 0,
        filter_height: int = 0,
        filter_width: int = 0,
        fused_activation_function: int = 0,
    ) -> Tensor:
        def pool(image: Tensor) -> Tensor:
            y = function(image, (filter_height, filter_width), stride=(stride_h, stride_w), padding=_padding(padding))
            return activated(y, fused_activation_function)

        return on_image(pool, x)

    return translation


OPERATORS["MAX_POOL_2D"] = _pool(nk.max_pool)
OPERATORS["AVERAGE_POOL_2D"] = _pool(nk.average_pool)
OPERATORS["L2_POOL_2D"] = _pool(lambda x, kernel, **options: nk.sqrt(nk.average_pool(nk.square(x), kernel, **options)))


@operator("RESIZE_BILINEAR")
def resize_bilinear(x: Tensor, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    require(not (align_corners and half_pixel_centers), "it has both align_corners and half_pixel_centers")
    coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    return on_image(lambda x: nk.resize(x, size.tolist(), mode="linear", coordinates=coordinates), x)


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Tensor, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    def resize(image: Tensor) -> Tensor:
        ends = int(align_corners)
        picks = []
        for extent, at in zip(image.shape[2:], output_positions(image, size.tolist()), strict=True):
            step = np.float32(extent - ends) / np.float32(at.size - ends) if at.size > 1 else np.float32(extent)
            centres = (at + 0.5 * half_pixel_centers) * step
            picks.append(centres.astype(np.float64) + 0.5 * ends)
        return picked(image, picks)

    return on_image(resize, x)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Tensor, *, radius: int = 0, bias: float = 0.0, alpha: float = 0.0, beta: float = 0.0
) -> Tensor:
    size = 2 * radius + 1
    return on_image(lambda x: nk.lrn(x, size, alpha=alpha * size, beta=beta, bias=bias), x)


@operator("DEPTH_TO_SPACE")
def depth_to_space(x: Tensor, *, block_size: int = 0) -> Tensor:
    return on_image(lambda x: nk.depth_to_space(x, block_size), x)


@operator("SPACE_TO_DEPTH")
def space_to_depth(x: Tensor, *, block_size: int = 0) -> Tensor:
    return on_image(lambda x: nk.space_to_depth(x, block_size), x)
