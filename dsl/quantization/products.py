"""Convolutions and matrix products of dequantised tensors, as the same layers on integers with exact sums."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netkiln.dsl.layers.conv import SMALL_SUM, Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.quantize import Levels, add_bias
from netkiln.dsl.layers.views import Reshape, Transpose, reshape
from netkiln.dsl.layers.window import Span, unpadded
from netkiln.dsl.quantization.scaled import Scaled, as_scaled, constant_integers, dequantized, exact_type
from netkiln.dsl.rewrites.matching import along_axis
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array, DType

INT8, INT16 = np.dtype("int8"), np.dtype("int16")


@dataclass(frozen=True)
class Arithmetic:
    """A target's instruction for products: it adds `terms` of them, of int8 weights and activations of `operand`."""

    operand: DType = INT16
    terms: int = 1


class Parameters(NamedTuple):
    """A layer's integer weights and bias, and for each output what its sum is multiplied by and then has added."""

    weights: Array
    bias: Array
    scale: Array
    shift: Array

    def largest_sum(self, largest_input: int) -> int:
        return int((abs(self.weights).reshape(len(self.bias), -1).sum(axis=1) * largest_input + abs(self.bias)).max())

    def finished(self, sums: Tensor, axis: int) -> Tensor:
        per_output = (-1, *[1] * (sums.rank - 1 - axis))
        real = dequantized(sums, self.scale.reshape(per_output))
        return add_bias(real, self.shift.reshape(per_output)) if self.shift.any() else real


def in_integers(tensor: Tensor, arithmetic: Arithmetic) -> Tensor | None:
    layer = tensor.layer
    if not isinstance(layer, Conv | Dense | Matmul) or not (x := as_scaled(tensor.inputs[0])):
        return None
    if isinstance(layer, Conv):
        steps = along_axis(x.scale, 1, x.integers)
        if steps is None or np.ptp(steps := steps.reshape(layer.groups, -1), axis=1).any():
            return None
        found = _parameters(np.repeat(steps[:, 0], tensor.shape[1] // layer.groups), *tensor.inputs[1:])
        return found and found.finished(convolved(layer, x, found, arithmetic), 1)
    if x.scale.size > 1:
        return None
    other = tensor.inputs[1]
    if isinstance(layer, Matmul) and not (other.is_constant and other.rank == 2):
        return _product(x, other)
    axis, operands = (layer.axis, tensor.inputs[1:]) if isinstance(layer, Dense) else (tensor.rank - 1, [other])
    found = _parameters(x.scale, *operands, is_transposed=isinstance(layer, Matmul))
    return found and _connected(x, axis, found, arithmetic)


def _parameters(
    step: Array, weights: Tensor, bias: Tensor | None = None, *, is_transposed: bool = False
) -> Parameters | None:
    """`step` is the scale of the input. None if the weights have no single scale for each output."""
    if not (found := constant_integers(weights)) or (bias and not bias.is_constant):
        return None
    integers, scales = (part.T if is_transposed else part for part in found)
    scales = scales.reshape(len(integers), -1)
    if np.ptp(scales, axis=1).any() or abs(integers).max() >= 2**15:
        return None
    scale, zeros = scales[:, 0] * step, np.zeros(len(integers), np.int64)
    if bias and (offsets := constant_integers(bias)) and np.allclose(offsets[1], scale, rtol=1e-5, atol=0):
        # A channel of tiny weights has a huge bias, which would widen all the sums. It is added after them instead.
        is_huge = abs(offsets[0]) > (2**23 if integers.shape[1] == 1 else 2**30)
        return Parameters(integers, offsets[0] * ~is_huge, scale, offsets[0] * is_huge * scale)
    return Parameters(integers, zeros, scale, bias.value if bias else zeros)


def convolved(layer: Conv, x: Scaled, found: Parameters, arithmetic: Arithmetic) -> Tensor:
    net = x.integers.network
    dtype = exact_type(found.largest_sum(x.levels.reach), _suits_floats(x.levels.reach, abs(found.weights).max()))
    if found.weights.shape[1] == 1 < layer.groups and dtype == FLOAT32:
        # No dot product helps across channels that stay apart, and a float multiply-add is one instruction everywhere.
        return layer(x.centred(FLOAT32), *(net.constant(part, FLOAT32) for part in found[:2]))
    x = _as_operand(x, found, arithmetic)
    missing = -found.weights.shape[1] % arithmetic.terms if layer.groups == 1 else 0
    widths = [(0, missing), *[(0, 0)] * len(layer.window)]
    if x.levels.zero or missing:  # taps on the padding can be skipped only where it is stored as 0
        widths[1:] = [(span.before, span.after) for span in layer.window]
        layer = replace(layer, window=unpadded(layer.window))
    return _summed(replace(layer, has_small_sums=_has_small_sums(x.levels, found.weights)), x, widths, found)


def _has_small_sums(levels: Levels, weights: Array) -> bool:
    rows, below, above = weights.reshape(len(weights), -1), max(-levels.low, 0), max(levels.high, 0)
    positive, negative = rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1)
    largest = np.maximum(positive * above + negative * below, positive * below + negative * above).max()
    return max(below, above) <= 255 and _fits_int8(weights) and bool(largest < SMALL_SUM)


def _connected(x: Scaled, axis: int, found: Parameters, arithmetic: Arithmetic) -> Tensor:
    shape, outputs = x.integers.shape, len(found.weights)
    if axis == 1 and (image := _image_behind(x.integers, found.weights)):
        # As a convolution it reads a map with the channels innermost, as they are stored.
        layer, found = Conv(tuple(map(Span, image[0].shape[2:]))), found._replace(weights=image[1])
        sums = convolved(layer, x._replace(integers=image[0]), found, arithmetic)
        return reshape(found.finished(sums, 1), (shape[0], outputs))
    features = math.prod(shape[axis:])
    rows = x.integers if axis == len(shape) - 1 else reshape(x.integers, (*shape[:axis], features))
    return found.finished(multiplied(x._replace(integers=rows), found, arithmetic), axis)


def multiplied(rows: Scaled, found: Parameters, arithmetic: Arithmetic) -> Tensor:
    *leading, features = rows.integers.shape
    return _summed(
        Dense(len(leading)), _as_operand(rows, found, arithmetic), [(0, -features % arithmetic.terms)], found
    )


def _image_behind(x: Tensor, weights: Array) -> tuple[Tensor, Array] | None:
    """The map that `x` flattens, with the weights as a kernel that covers it."""
    source = x.inputs[0] if isinstance(x.layer, Reshape) and x.inputs[0].shape[0] == x.shape[0] else x
    if source.rank != 4:
        return None
    kernel = weights.reshape(-1, *source.shape[1:])
    if source.layer == Transpose((0, 2, 3, 1)):
        return source.inputs[0], kernel.transpose(0, 3, 1, 2)
    return source, kernel


def _suits_floats(*reaches: int) -> bool:
    """Whether factors this large stay exact as floats, even where those are stored in half precision."""
    return max(reaches) <= 2**11


def _fits_int8(weights: Array) -> bool:
    return bool((weights == weights.astype(INT8)).all())


def _as_operand(x: Scaled, found: Parameters, arithmetic: Arithmetic) -> Scaled:
    if x.levels.dtype.itemsize == arithmetic.operand.itemsize == 1 and _fits_int8(found.weights):
        return x.recoded(arithmetic.operand, Levels.of(arithmetic.operand).low - Levels.of(x.levels.dtype).low)
    return x.recoded(INT16 if x.levels.reach < 2**15 else np.int32, -x.levels.zero)


def _summed(layer: Conv | Dense, x: Scaled, widths: list[tuple[int, int]], found: Parameters) -> Tensor:
    """The layer over `x` padded by `widths`, the first of which adds channels whose weights are zero."""
    levels, net = x.levels, x.integers.network
    image = pad(x.integers, widths, value=levels.zero) if np.any(widths) else x.integers
    weights = np.pad(found.weights, [(0, 0), widths[0], *[(0, 0)] * (len(widths) - 1)])
    bias = found.bias - levels.zero * weights.reshape(len(weights), -1).sum(axis=1)
    largest = found._replace(bias=bias).largest_sum(max(-levels.low, levels.high, abs(levels.zero)))
    stored = net.constant(weights.astype(INT8 if _fits_int8(weights) else INT16))
    return layer(image, stored, net.constant(bias.astype(exact_type(largest, False))))


def _product(a: Scaled, other: Tensor) -> Tensor | None:
    if not (b := as_scaled(other)) or b.scale.size > 1:
        return None
    dtype = exact_type(a.levels.reach * b.levels.reach * other.shape[-2], _suits_floats(a.levels.reach, b.levels.reach))
    return dequantized(Matmul()(a.centred(dtype), b.centred(dtype)), a.scale * b.scale)
