"""Mathematical functions of one tensor."""

import math

import halide as hl

from netkiln.dsl import transcendental
from netkiln.dsl.layers.elementwise import ElementwiseFunction, elementwise, real_elementwise
from netkiln.dsl.types import dtype_of, literal


@elementwise
def abs(x: hl.Expr) -> hl.Expr:
    """The magnitude of x."""
    return x if x.type().is_uint() else hl.cast(x.type(), hl.abs(x))


@elementwise
def sign(x: hl.Expr) -> hl.Expr:
    """-1, 0 or 1."""
    return hl.cast(x.type(), x > 0) - hl.cast(x.type(), x < 0)


@elementwise
def square(x: hl.Expr) -> hl.Expr:
    """x * x."""
    return x * x


@elementwise
def sqrt(x: hl.Expr) -> hl.Expr:
    """The square root."""
    return hl.sqrt(x)


@elementwise
def rsqrt(x: hl.Expr) -> hl.Expr:
    """1 / sqrt(x)."""
    return 1 / hl.sqrt(x)


@elementwise
def reciprocal(x: hl.Expr) -> hl.Expr:
    """1 / x."""
    return 1.0 / x


@elementwise
def exp(x: hl.Expr) -> hl.Expr:
    """e ** x."""
    return transcendental.exp(x)


@elementwise
def log(x: hl.Expr) -> hl.Expr:
    """The natural logarithm."""
    return hl.log(x)


@elementwise
def erf(x: hl.Expr) -> hl.Expr:
    """The error function."""
    return hl.cast(x.type(), hl.erf(hl.f32(hl.clamp(x, -5, 5))))


@elementwise
def floor(x: hl.Expr) -> hl.Expr:
    """x rounded down."""
    return hl.floor(x) if x.type().is_float() else x


@elementwise
def ceil(x: hl.Expr) -> hl.Expr:
    """x rounded up."""
    return hl.ceil(x) if x.type().is_float() else x


@elementwise
def round(x: hl.Expr) -> hl.Expr:
    """x rounded to the nearest whole number, and halves to the even one."""
    return hl.round(x) if x.type().is_float() else x


@elementwise
def sin(x: hl.Expr) -> hl.Expr:
    """The sine."""
    return transcendental.sin(x)


@elementwise
def cos(x: hl.Expr) -> hl.Expr:
    """The cosine."""
    return transcendental.sin(x, quarters=1)


@real_elementwise
def asin(x: hl.Expr) -> hl.Expr:
    """The inverse sine."""
    return transcendental.atan(x, hl.sqrt((1 - x) * (1 + x)))


@real_elementwise
def acos(x: hl.Expr) -> hl.Expr:
    """The inverse cosine."""
    return literal(math.pi / 2, dtype_of(x)) - asin.formula(x)


@real_elementwise
def atan(x: hl.Expr) -> hl.Expr:
    """The inverse tangent."""
    return transcendental.atan(x)


def _from_c_library(name: str, meaning: str) -> ElementwiseFunction:
    def formula(x: hl.Expr) -> hl.Expr:
        return getattr(hl, name)(x)

    formula.__name__, formula.__doc__ = name, meaning
    return elementwise(formula)


tan = _from_c_library("tan", "The tangent.")
sinh = _from_c_library("sinh", "The hyperbolic sine.")
cosh = _from_c_library("cosh", "The hyperbolic cosine.")
asinh = _from_c_library("asinh", "The inverse hyperbolic sine.")
acosh = _from_c_library("acosh", "The inverse hyperbolic cosine.")
atanh = _from_c_library("atanh", "The inverse hyperbolic tangent.")
