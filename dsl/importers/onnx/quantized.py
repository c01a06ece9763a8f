"""Quantisation. Each QLinear operator is its float operator between a dequantise and a quantise, as ONNX defines it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Node, Translation
from netkiln.dsl.importers.onnx.neural import conv, gemm
from netkiln.dsl.importers.onnx.table import OPERATORS, operator
from netkiln.dsl.importers.onnx.tensors import element_type
from netkiln.dsl.layers.window import PerAxis
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    """To 8 or 16 bits. The scale and zero point must be constants."""
    dtype = element_type(output_dtype or TensorProto.UINT8) if zero is None else zero.dtype
    return nk.quantize_linear(x, scale, 0 if zero is None else zero, dtype, axis=axis, group=block_size or 1)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    """The scale and zero point must be constants."""
    real = nk.dequantize_linear(x, scale, 0 if zero is None else zero, axis=axis, group=block_size or 1)
    return nk.cast(real, scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = nk.minimum(nk.reduce_min(x), 0.0), nk.maximum(nk.reduce_max(x), 0.0)
    scale = nk.where(nk.equal(low, high), 1.0, (high - low) / 255.0)
    zero = nk.round(nk.clip(-low / scale, 0, 255))
    return [nk.cast(nk.clip(nk.round(x / scale) + zero, 0, 255), "uint8"), scale, nk.cast(zero, "uint8")]


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    if zero is None:
        return nk.cast(x, "int32")
    along = nk.reshape(zero, (-1, *[1] * (x.rank - 1 - x.type.axis(axis)))) if zero.rank == 1 else zero
    return nk.cast(x, "int32") - nk.cast(along, "int32")


@operator("ConvInteger")
def conv_integer(
    x: Tensor, weights: Tensor, x_zero: Tensor | None = None, weights_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    """With the attributes of Conv."""
    return conv(_centred(x, x_zero, 0), _centred(weights, weights_zero, 0), **attributes)


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _centred(a, a_zero, -min(a.rank, 2)) @ _centred(b, b_zero, -1)


def _bias(bias: Tensor | None, x_scale: Array, weights_scale: Array) -> Tensor | None:
    return bias and dequantize_linear(bias, x_scale * weights_scale, axis=-1)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Array,
    x_zero: Array,
    weights: Tensor,
    weights_scale: Array,
    weights_zero: Array,
    scale: Array,
    zero: Array,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """With the attributes of Conv."""
    real = dequantize_linear(x, x_scale, x_zero), dequantize_linear(weights, weights_scale, weights_zero, axis=0)
    return quantize_linear(conv(*real, _bias(bias, x_scale, weights_scale), **attributes), scale, zero)


@operator("com.microsoft.QGemm")
def qgemm(
    a: Tensor,
    a_scale: Array,
    a_zero: Array,
    b: Tensor,
    b_scale: Array,
    b_zero: Array,
    c: Tensor | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    real = dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero, axis=1 - transB)
    y = gemm(*real, _bias(c, a_scale, b_scale), alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return y if scale is None else quantize_linear(y, scale, np.zeros((), a.dtype) if zero is None else zero)


def _quantized_like(x: Tensor, y: Tensor, scale: Array, zero: Array | None) -> Tensor:
    return quantize_linear(y, scale, np.zeros((), x.dtype) if zero is None else zero)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Translation:
    def translation(
        a: Tensor,
        a_scale: Array,
        a_zero: Array | None = None,
        b: Tensor | None = None,
        b_scale: Array | None = None,
        b_zero: Array | None = None,
        scale: Array | None = None,
        zero: Array | None = None,
    ) -> Tensor:
        if b is None or b_scale is None or scale is None:
            raise TypeError("it needs two inputs with their scales, and the output's scale")
        real = dequantize_linear(a, a_scale, a_zero, axis=-2), dequantize_linear(b, b_scale, b_zero, axis=-1)
        return _quantized_like(a, function(*real), scale, zero)

    return translation


OPERATORS["QLinearMatMul"] = _binary(nk.matmul)
OPERATORS["com.microsoft.QLinearAdd"] = _binary(nk.add)
OPERATORS["com.microsoft.QLinearMul"] = _binary(nk.multiply)


def _unary(name: str) -> Translation:
    def translation(
        x: Tensor,
        x_scale: Array,
        x_zero: Array | None = None,
        scale: Array | None = None,
        zero: Array | None = None,
        *,
        channels_last: int = 0,
        **attributes: PerAxis,
    ) -> Tensor:
        require(not channels_last, "channels_last is not supported")
        if scale is None:
            raise TypeError("it needs the output's scale")
        if name == "Softmax":
            attributes["node"] = Node(name, name, (), (), version=attributes.pop("opset"))  # type: ignore[assignment, arg-type]
        return _quantized_like(x, OPERATORS[name](dequantize_linear(x, x_scale, x_zero), **attributes), scale, zero)

    translation.__doc__ = f"With the attributes of {name}."
    return translation


for _name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    OPERATORS[f"com.microsoft.QLinear{_name}"] = _unary(_name)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Array, zero: Array, *inputs: Tensor, axis: int) -> Tensor:
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    parts = [dequantize_linear(x, x_scale.value, x_zero.value) for x, x_scale, x_zero in triples]
    return quantize_linear(nk.concat(parts, axis), scale, zero)
