"""Arithmetic between tensors, with NumPy's broadcasting."""

import halide as hl

from netkiln.dsl.layers.elementwise import elementwise


@elementwise
def identity(x: hl.Expr) -> hl.Expr:
    """x itself."""
    return x


@elementwise
def negative(x: hl.Expr) -> hl.Expr:
    """-x."""
    return -x


@elementwise
def add(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a + b."""
    return a + b


@elementwise
def subtract(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a - b."""
    return a - b


@elementwise
def multiply(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a * b."""
    return a * b


@elementwise
def multiply_add(x: hl.Expr, scale: hl.Expr, shift: hl.Expr) -> hl.Expr:
    """x * scale + shift."""
    return x * scale + shift


@elementwise
def divide(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a / b. Integers round towards zero, and give 0 when b is 0."""
    if a.type().is_float():
        return a / b
    magnitude = hl.cast(a.type(), hl.abs(a) // hl.abs(b))
    return hl.select((a < 0) == (b < 0), magnitude, -magnitude)


@elementwise
def power(base: hl.Expr, exponent: hl.Expr) -> hl.Expr:
    """base ** exponent."""
    return hl.pow(base, exponent)


@elementwise
def maximum(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """The larger of a and b."""
    return hl.max(a, b)


@elementwise
def minimum(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """The smaller of a and b."""
    return hl.min(a, b)
