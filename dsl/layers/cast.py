"""Conversion between element types."""

import halide as hl
from numpy.typing import DTypeLike

from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.logic import not_equal
from netkiln.dsl.network import explained, named
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import HALIDE_TYPES, TensorType, supported_dtype


class Cast(Elementwise):
    def result_type(self, *inputs: TensorType) -> DTypeLike:
        return str(dict(self.attributes)["dtype"])


def _converted(x: hl.Expr, dtype: str) -> hl.Expr:
    wanted = HALIDE_TYPES[supported_dtype(dtype)]
    if wanted.is_bool():
        return x if x.type().is_bool() else not_equal.formula(x, 0)
    if x.type().is_float() and not wanted.is_float() and wanted.bits() < 32:
        x = hl.i32(x)  # so that what does not fit wraps round, where a direct conversion is undefined
    return hl.cast(wanted, x)


def cast(x: Tensor, dtype: DTypeLike, *, name: str | None = None) -> Tensor:
    """`x` in another element type. Floats become integers by rounding towards zero; all but zero is true."""
    with explained("cast", name):
        wanted = supported_dtype(dtype)
    if wanted == x.dtype:
        return named(x, name)
    return Cast("cast", (("dtype", wanted.name),), _converted, strict_float=wanted.kind == "b")(x, name=name)
