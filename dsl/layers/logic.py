"""Comparisons, logic on booleans and bits, and selection."""

import halide as hl

from netkiln.dsl.layers.elementwise import elementwise, strict_elementwise
from netkiln.errors import ShapeError


@strict_elementwise
def equal(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a == b."""
    return a == b


@strict_elementwise
def not_equal(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a != b."""
    return logical_not.formula(a == b)


@strict_elementwise
def less(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a < b."""
    return a < b


@strict_elementwise
def less_equal(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a <= b."""
    return (a < b) | (a == b)  # Halide's own <= holds for NaN


@strict_elementwise
def greater(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a > b."""
    return a > b


@strict_elementwise
def greater_equal(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a >= b."""
    return less_equal.formula(b, a)


@strict_elementwise
def is_nan(x: hl.Expr) -> hl.Expr:
    """Whether x is not a number."""
    return hl.is_nan(x)


@strict_elementwise
def is_inf(x: hl.Expr) -> hl.Expr:
    """Whether x is infinite, of either sign."""
    return hl.is_inf(x)


@elementwise
def logical_not(x: hl.Expr) -> hl.Expr:
    """Not x; for integers, of each bit."""
    return x == hl.cast(hl.Bool(), 0) if x.type().is_bool() else ~x


@elementwise
def logical_and(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a and b; for integers, bit by bit."""
    return a & b


@elementwise
def logical_or(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a or b; for integers, bit by bit."""
    return a | b


@elementwise
def logical_xor(a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a or b but not both; for integers, bit by bit."""
    return a != b if a.type().is_bool() else a ^ b


def _last_bit(x: hl.Expr) -> int:
    if x.type().is_float():
        raise ShapeError("only integers can be shifted")
    return int(x.type().bits()) - 1


@elementwise
def shift_left(x: hl.Expr, bits: hl.Expr) -> hl.Expr:
    """x << bits, which is 0 once every bit is shifted out."""
    last = _last_bit(x)
    return hl.select(bits > last, 0, x << hl.clamp(bits, 0, last))


@elementwise
def shift_right(x: hl.Expr, bits: hl.Expr) -> hl.Expr:
    """x >> bits, keeping the sign."""
    last = _last_bit(x)
    shifted = x >> hl.clamp(bits, 0, last)
    return hl.select(bits > last, shifted >> 1, shifted)


@elementwise
def where(condition: hl.Expr, a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """a where the boolean `condition` holds, and b elsewhere."""
    return hl.select(condition, a, b)
