"""Conversion between real numbers and scaled integers: real = (integer - zero) * scale.

A quantised network is written as float layers between these conversions. `dsl/quantization` then turns the layers
into integer ones. All arithmetic here is strict, so no target can fuse or reorder it into another result.
"""

from dataclasses import dataclass, replace
from typing import Literal

import halide as hl
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netkiln.dsl.layers.activations import clip
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.elementwise import Elementwise, elementwise
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.transcendental import ROUNDER
from netkiln.dsl.types import FLOAT32, HALIDE_TYPES, Array, DType, TensorType, supported_dtype
from netkiln.errors import ShapeError
from netkiln.rounding import ceil_div

Ties = Literal["even", "away"]


@dataclass(frozen=True)
class Levels:
    """The integers from `low` to `high`, of which `zero` stands for 0. `dtype` may be any type that holds them."""

    dtype: DType
    zero: int
    low: int
    high: int

    @staticmethod
    def of(dtype: DTypeLike, zero: int = 0) -> "Levels":
        """All that an integer type holds."""
        limits = np.iinfo(np.dtype(dtype).name)
        return Levels(np.dtype(dtype), zero, int(limits.min), int(limits.max))

    @property
    def reach(self) -> int:
        """The furthest that a level lies from `zero`."""
        return max(self.high - self.zero, self.zero - self.low)

    def moved(self, dtype: DTypeLike, offset: int) -> "Levels":
        return Levels(np.dtype(dtype), self.zero + offset, self.low + offset, self.high + offset)


class _Conversion(Elementwise):
    """An elementwise layer whose inputs differ in type."""

    def result_type(self, *inputs: TensorType) -> DTypeLike:
        return self.dtype

    @property
    def dtype(self) -> DType:
        return FLOAT32


class Quantize(_Conversion):
    """Rounds x / scale to `levels`; x * scale if `is_inverse`; x itself if it is given no scale."""

    @staticmethod
    def to(levels: Levels, ties: Ties = "even", is_inverse: bool = False) -> "Quantize":
        return Quantize("quantize", (("levels", levels), ("ties", ties), ("is_inverse", is_inverse)), _quantized)

    @property
    def levels(self) -> Levels:
        levels: Levels = dict(self.attributes)["levels"]
        return levels

    @property
    def is_inverse(self) -> bool:
        return bool(dict(self.attributes)["is_inverse"])

    @property
    def dtype(self) -> DType:
        return self.levels.dtype

    def with_levels(self, levels: Levels) -> "Quantize":
        return replace(self, attributes=(("levels", levels), *self.attributes[1:]))


class Dequantize(_Conversion):
    """(x - zero) * scale, in float32."""

    @staticmethod
    def around(zero: int) -> "Dequantize":
        return Dequantize("dequantize", (("zero", zero),), _dequantized)

    @property
    def zero(self) -> int:
        return int(dict(self.attributes)["zero"])


class Recode(_Conversion):
    """The same integers plus `offset`, in another type that holds them all."""

    @staticmethod
    def to(dtype: DTypeLike, offset: int) -> "Recode":
        return Recode("recode", (("dtype", np.dtype(dtype)), ("offset", offset)), _recoded)

    @property
    def dtype(self) -> DType:
        dtype: DType = dict(self.attributes)["dtype"]
        return dtype

    @property
    def offset(self) -> int:
        return int(dict(self.attributes)["offset"])


def _quantized(x: hl.Expr, *scale: hl.Expr, levels: Levels, ties: Ties, is_inverse: bool) -> hl.Expr:
    steps = hl.f32(x) if not scale else hl.f32(x) * scale[0] if is_inverse else hl.f32(x) / scale[0]
    steps = hl.min(hl.max(steps, hl.f32(levels.low - levels.zero)), hl.f32(levels.high - levels.zero))
    if ties == "away":
        steps += 0.5 if levels.low >= levels.zero else hl.select(steps < 0, -0.5, 0.5)
    if levels.dtype.kind == "f":
        whole = hl.f32(hl.i32(steps)) if ties == "away" else steps + ROUNDER - ROUNDER
        return hl.strict_float(whole + levels.zero if levels.zero else whole)
    if ties == "even" and levels.dtype.itemsize < 4:
        whole = hl.reinterpret(hl.Int(32), hl.strict_float(steps + ROUNDER))
    else:
        whole = hl.i32(hl.strict_float(steps if ties == "away" else hl.round(steps)))
    return hl.cast(HALIDE_TYPES[levels.dtype], whole + levels.zero)


def _dequantized(x: hl.Expr, scale: hl.Expr, *, zero: int) -> hl.Expr:
    return hl.strict_float(hl.f32(hl.i32(x) - zero if zero else x) * scale)


def _recoded(x: hl.Expr, *, dtype: DType, offset: int) -> hl.Expr:
    if dtype.itemsize == x.type().bytes() == 1:
        return hl.cast(HALIDE_TYPES[dtype], hl.u8(x) + offset % 256)
    return hl.cast(HALIDE_TYPES[dtype], hl.i32(x) + offset)


@elementwise
def add_bias(x: hl.Expr, bias: hl.Expr) -> hl.Expr:
    """x + bias, never fused with the multiply before it."""
    return hl.strict_float(x + bias)


def quantize_linear(
    x: Tensor,
    scale: ArrayLike,
    zero: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int = 1,
    group: int = 1,
    ties: Ties = "even",
    name: str | None = None,
) -> Tensor:
    """round(x / scale) + zero, held within what the 8-bit or 16-bit integer type `dtype` holds.

    `scale` and `zero` are one number, one for each `group` of positions along `axis`, or arrays that broadcast.
    Halves round to "even", or "away" from zero.
    """
    with explained("quantize_linear", name):
        stored = supported_dtype(dtype)
        if x.dtype.kind != "f" or stored.kind not in "iu" or stored.itemsize > 2 or ties not in ("even", "away"):
            raise ShapeError(f"it takes floats to 8 or 16 bits, with ties 'even' or 'away': not {x.dtype} to {stored}")
        scales, zeros = _parameters(x, scale, zero, stored, axis, group)
        levels = Levels.of(stored, int(zeros.flat[0]))
        if zeros.size == 1:
            return Quantize.to(levels, ties)(x, x.network.constant(scales), name=name)
        steps = Quantize.to(Levels(np.dtype("int32"), 0, -(2**16), 2**16), ties)(x, x.network.constant(scales))
        return cast(clip(steps + zeros, levels.low, levels.high), stored, name=name)


def dequantize_linear(
    x: Tensor, scale: ArrayLike, zero: ArrayLike = 0, *, axis: int = 1, group: int = 1, name: str | None = None
) -> Tensor:
    """(x - zero) * scale in float32, with arguments as for `quantize_linear`. Layers that read it run in integers.

    >>> weights = nk.dequantize_linear(net.constant(int8_weights), scales, axis=0)
    >>> y = nk.conv(nk.dequantize_linear(x, 0.02, -128), weights, bias, activation="relu")
    >>> y = nk.quantize_linear(y, 0.05, -128)
    """
    with explained("dequantize_linear", name):
        if x.dtype.kind not in "iu" or x.dtype.itemsize > (4 if x.dtype.kind == "i" else 2):
            raise ShapeError(f"the input must hold 8-bit or 16-bit integers or int32, not {x}")
        scales, zeros = _parameters(x, scale, zero, x.dtype, axis, group)
        if zeros.size > 1:
            x, zeros = cast(x, "int32") - zeros, np.zeros(1)
        return Dequantize.around(int(zeros.flat[0]))(x, x.network.constant(scales), name=name)


def _parameters(x: Tensor, scale: ArrayLike, zero: ArrayLike, dtype: DType, axis: int, group: int) -> tuple[Array, ...]:
    with np.errstate(over="ignore"):
        scales, zeros, limits = np.asarray(scale, FLOAT32), np.asarray(zero), np.iinfo(dtype)
    # Tools give a channel of zero weights a scale of 0, which is harmless as nothing is divided by it.
    least = 0 if x.is_constant and x.dtype == dtype else np.finfo(FLOAT32).tiny
    if (bad := scales[~np.isfinite(scales) | (scales < least)]).size:
        raise ShapeError(f"a scale must be positive and finite, not {bad[0]}")
    if (bad := zeros[(zeros < limits.min) | (zeros > limits.max) | (zeros % 1 != 0)]).size:
        raise ShapeError(f"a zero point must be an integer that {dtype} holds, not {bad[0]}")
    return _spread("scale", scales, x, axis, group), _spread("zero", zeros.astype(np.int32), x, axis, group)


def _spread(what: str, given: Array, x: Tensor, axis: int, group: int) -> Array:
    """`given` in a shape that broadcasts against `x`, or as one number if it is the same everywhere."""
    if given.size == 1:
        return given.reshape(())
    axis = x.type.axis(axis)
    values = given.reshape([-1 if other == axis else 1 for other in range(x.rank)]) if given.ndim == 1 else given
    fits = values.ndim == x.rank and group >= 1
    if fits and values.shape[axis] == ceil_div(x.shape[axis], group):
        values = np.take(values, np.arange(x.shape[axis]) // group, axis)
    elif group > 1:
        fits = False
    if not fits or any(extent not in (1, whole) for extent, whole in zip(values.shape, x.shape, strict=True)):
        raise ShapeError(f"a {what} of shape {given.shape} does not fit axis {axis} of {x.shape} in groups of {group}")
    return np.asarray(values.flat[0]) if np.ptp(values) == 0 else values
