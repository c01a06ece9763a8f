"""Arithmetic between tensors, with NumPy's broadcasting."""

import halide as hl

from netkiln.dsl import transcendental
from netkiln.dsl.layers.elementwise import elementwise, strict_elementwise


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
    if a.type().is_uint():
        return a // b
    magnitude = hl.cast(a.type(), hl.abs(a) // hl.abs(b))
    return hl.select((a < 0) == (b < 0), magnitude, -magnitude)


@strict_elementwise
def fmod(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """What is left of a / b rounded towards zero, which has the sign of a."""
    if not a.type().is_float():
        return a - divide.formula(a, b) * b
    # Double precision holds the product exactly, for float32 quotients of up to 2 ** 29.
    rest = hl.f64(a) - hl.trunc(hl.f64(a) / hl.f64(b)) * hl.f64(b)
    return hl.select(hl.abs(a) < hl.abs(b), a, hl.cast(a.type(), rest))


@strict_elementwise
def remainder(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """What is left of a / b rounded down, which has the sign of b, as in Python."""
    rest = fmod.formula(a, b)
    return hl.select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@elementwise
def power(base: hl.Expr, exponent: hl.Expr) -> hl.Expr:
    """base ** exponent. Integers round towards zero."""
    if base.type().is_float():
        return hl.pow(base, exponent)
    # By squaring, in unsigned arithmetic so that overflow wraps. Only 0, 1 and -1 survive a larger exponent.
    result, factor = hl.u64(1), hl.u64(base)
    for bit in range(6):
        result, factor = hl.select((exponent >> bit) % 2 == 1, result * factor, result), factor * factor
    extreme = hl.select((base > 1) | (base + 1 < 0), 0, exponent % 2 == 1, base, base * base)
    return hl.select((exponent < 0) | (exponent > 63), extreme, hl.cast(base.type(), result))


@elementwise
def atan2(y: hl.Expr, x: hl.Expr) -> hl.Expr:
    """The angle of the point (x, y)."""
    return transcendental.atan2(y, x)


@elementwise
def maximum(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """The larger of a and b."""
    return hl.max(a, b)


@elementwise
def minimum(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """The smaller of a and b."""
    return hl.min(a, b)
