"""Shapes and element types, and their Halide counterparts."""

import math
from dataclasses import dataclass
from typing import Any

import halide as hl
import numpy as np
from numpy.typing import DTypeLike, NDArray

from netkiln.errors import ShapeError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

MAX_RANK = 8
# Kernels index with 32 bits, and padding a tensor's rows to whole vectors can almost double it.
MAX_ELEMENTS, MAX_BYTES = 2**30, 2**31 - 1

FLOAT32 = np.dtype("float32")
HALIDE_TYPES = {
    np.dtype("bool"): hl.Bool(),
    **{np.dtype(f"float{bits}"): hl.Float(bits) for bits in (16, 32, 64)},
    **{np.dtype(f"int{bits}"): hl.Int(bits) for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): hl.UInt(bits) for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class TensorType:
    """All that is known of a tensor at compile time."""

    shape: Shape
    dtype: DType = FLOAT32

    def __post_init__(self) -> None:
        if not all(isinstance(extent, int | np.integer) and extent > 0 for extent in self.shape):
            raise ShapeError(f"every extent must be a positive integer, but the shape is {self.shape}")
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "dtype", supported_dtype(self.dtype))
        if self.rank > MAX_RANK:
            raise ShapeError(f"shape {self.shape} has more than the limit of {MAX_RANK} axes")
        if self.nbytes > MAX_BYTES or self.size > MAX_ELEMENTS:
            raise ShapeError(f"a {self} tensor is over the limit of 2 GiB and 2^30 elements")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"axis {axis} is outside shape {self.shape}")
        return int(axis) % self.rank

    def check_axes(self, *axes: int) -> None:
        """A layer holds its axes counted from the front, and in order."""
        if list(axes) != sorted(set(map(self.axis, axes))):
            raise ShapeError(f"{axes} are not axes of shape {self.shape}, counted from the front and in order")

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


def supported_dtype(dtype: DTypeLike) -> DType:
    if dtype not in list(HALIDE_TYPES):
        raise ShapeError(f"element type {dtype} is not one of {', '.join(map(str, HALIDE_TYPES))}")
    return np.dtype(dtype)


def arithmetic_type(dtype: DType) -> hl.Type:
    """The type that layers compute in: float16 is only a storage format."""
    return HALIDE_TYPES[FLOAT32 if dtype == np.float16 else dtype]


def dtype_of(expression: hl.Expr) -> DType:
    return next(dtype for dtype, halide_type in HALIDE_TYPES.items() if halide_type == expression.type())


def literal(value: float, dtype: DType) -> hl.Expr:
    """`value` in the arithmetic type of `dtype`, exact even for 64-bit integers."""
    if dtype.kind == "f":
        return hl.cast(arithmetic_type(dtype), hl.f64(float(value)))
    if abs(int(value)) < 2**31:  # Metal has no wider integers
        return hl.cast(HALIDE_TYPES[dtype], hl.Expr(int(value)))
    high, low = divmod(int(value), 2**32)
    halves = [hl.u64(hl.u32(hl.Expr((half + 2**31) % 2**32 - 2**31))) for half in (high, low)]
    return hl.cast(HALIDE_TYPES[dtype], (halves[0] << 32) | halves[1])


def lowest(dtype: DType) -> hl.Expr:
    """The identity of `max`. For floats it is finite, since generated code assumes no literal is infinite."""
    if dtype.kind == "f":
        return literal(float(np.finfo(np.promote_types(dtype, FLOAT32)).min), dtype)
    return literal(0 if dtype.kind == "b" else np.iinfo(dtype).min, dtype)
