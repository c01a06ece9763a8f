"""Convolution, matrix products, pooling and normalisation."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Node, Value
from netkiln.dsl.importers.onnx.table import operator
from netkiln.dsl.importers.onnx.tensors import element_type
from netkiln.dsl.layers.normalization import per_channel
from netkiln.dsl.layers.window import Padding, PerAxis
from netkiln.dsl.tensor import Tensor


def _padding(auto_pad: str, pads: Sequence[int], x: Tensor) -> Padding:
    require(len(pads) in (0, 2 * (x.rank - 2)), f"pads {pads} do not fit the input {x.shape}")
    explicit = pads or 0
    choices: dict[str, Padding] = {"NOTSET": explicit, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
    require(auto_pad in ("NOTSET", "") or not any(pads), "it has both pads and auto_pad")
    return choose("auto_pad", auto_pad or "NOTSET", choices)


def _check_kernel(kernel_shape: Sequence[int], weights: Tensor) -> None:
    fits = tuple(kernel_shape) in ((), weights.shape[2:])
    require(fits, f"kernel_shape {kernel_shape} does not fit the weights {weights.shape}")


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: PerAxis = 1,
) -> Tensor:
    _check_kernel(kernel_shape, weights)
    padding = _padding(auto_pad, pads, x)
    return nk.conv(x, weights, bias, stride=strides, padding=padding, dilation=dilations, groups=group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: PerAxis = 0,
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: PerAxis = 1,
) -> Tensor:
    _check_kernel(kernel_shape, weights)
    padding = _padding(auto_pad, pads, x)
    if output_shape and padding != "same":  # the size decides the padding, and the start takes the odd cell
        padding = "same_lower"
    return nk.conv_transpose(
        x,
        weights,
        bias,
        stride=strides,
        padding=padding,
        output_padding=output_padding,
        output_size=output_shape[2 - x.rank :] or None,
        dilation=dilations,
        groups=group,
    )


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    require(a.rank == b.rank == 2, f"it needs two matrices, not {a.shape} and {b.shape}")
    require(a.dtype.kind == "f" or alpha == beta == 1, "alpha and beta must be 1 for integers")
    a = nk.transpose(a) if transA else a
    if transB and b.is_constant and alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return nk.dense(a, b, c)
    product = a @ (nk.transpose(b) if transB else b)
    product = product if alpha == 1 else product * alpha
    return product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return nk.matmul(a, b)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Without diagonals."""
    return nk.einsum(equation, *operands)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = 1,
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: PerAxis = 1,
) -> Tensor:
    """Without the output of indices."""
    padding = _padding(auto_pad, pads, x)
    return nk.max_pool(x, kernel_shape, stride=strides, padding=padding, dilation=dilations, ceil_mode=bool(ceil_mode))


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: PerAxis = 1,
    pads: Sequence[int] = (),
    strides: PerAxis = 1,
) -> Tensor:
    return nk.average_pool(
        x,
        kernel_shape,
        stride=strides,
        padding=_padding(auto_pad, pads, x),
        dilation=dilations,
        ceil_mode=bool(ceil_mode),
        count_padding=bool(count_include_pad),
    )


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return nk.global_average_pool(x)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return nk.global_max_pool(x)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return nk.reduce_sum(nk.abs(x) ** p, range(2, x.rank), keepdims=True) ** (1 / p)


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
    node: Node,
) -> list[Value]:
    """One set of statistics per channel. Training mode, which standardises weights in some networks, from opset 14."""
    require(is_test or node.version >= 7, "training mode is not supported before opset 14")
    if not training_mode:
        return [nk.batch_norm(x, scale, bias, mean, variance, epsilon=epsilon, axis=min(x.rank - 1, 1))]
    axes = [0, *range(2, x.rank)]
    normalized = nk.layer_norm(x, per_channel(scale, x), per_channel(bias, x), axes=axes, epsilon=epsilon)
    running = zip((mean, variance), _moments(x, axes), strict=True)
    return [normalized, *(old * momentum + nk.reshape(new, (-1,)) * (1 - momentum) for old, new in running)]


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = nk.reduce_mean(x, axes, keepdims=True)
    return mean, nk.reduce_mean(nk.square(x - mean), axes, keepdims=True)


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return nk.instance_norm(x, scale, bias, epsilon=epsilon)


def _check_stash_type(stash_type: int, x: Tensor) -> None:
    """Statistics are gathered in float32, or in float64 for a float64 input."""
    is_enough = stash_type == TensorProto.FLOAT or (stash_type == TensorProto.DOUBLE and x.dtype == np.float64)
    require(is_enough, f"stash_type {stash_type} is not supported for {x.dtype}")


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, node: Node
) -> Tensor:
    _check_stash_type(stash_type, x)
    if node.version < 21 and scale.shape == (num_groups,):  # one scale and bias per group
        groups = np.arange(x.shape[1]) * num_groups // x.shape[1]
        scale, bias = nk.gather(scale, groups), nk.gather(bias, groups)
    return nk.group_norm(x, num_groups, scale, bias, epsilon=epsilon)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> list[Tensor]:
    _check_stash_type(stash_type, x)
    axes = range(x.type.axis(axis), x.rank)
    normalized = nk.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon)
    if not any(node.outputs[1:]):
        return [normalized]
    mean, variance = _moments(nk.cast(x, element_type(stash_type)), axes)
    return [normalized, mean, nk.rsqrt(variance + epsilon)]


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    _check_stash_type(stash_type, x)
    return nk.rms_norm(x, scale, axes=range(x.type.axis(axis), x.rank), epsilon=epsilon)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3)) -> Tensor:
    return nk.layer_norm(x, axes=axes, epsilon=1e-18)  # the square of what the standard adds to the deviation


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return nk.lp_normalize(x, axis, p=p)


@operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    return nk.lrn(x, size, alpha=alpha, beta=beta, bias=bias)
