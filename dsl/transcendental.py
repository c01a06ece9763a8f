"""Vectorisable float32 functions that are accurate for any argument. Other types use the C library."""

import math

import halide as hl
import numpy as np

from netkiln.dsl.types import literal

LOG2_E = 1.4426950408889634
# ln 2 in two parts, the first short enough for its product with any exponent to be exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, highest power first; a least-squares fit at Chebyshev nodes.
EXP_SERIES = (0.00836915169, 0.0419007846, 0.16666516, 0.499991205)
#: Adding this to a small float32 rounds it to even, and leaves the integer in the low bits.
ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
# The normal distribution's upper tail to the power -1/16, from 0 to TAIL_END; a weighted minimax fit.
TAIL_END = 6
TAIL_SERIES = (6.23223024e-06, 4.70340001e-05, 4.92272435e-05, 0.00341269464, 0.022081641, 0.052074371, 1.04427381)
# 1 / (2 pi), 32 bits at a time, after a word of zeros.
TURNS_PER_RADIAN = (0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410)
# sin(r) / r in powers of r^2, highest first: Taylor's series, which is enough up to pi / 2.
SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5, -1, -1))
# atan(r) / r in powers of r^2 up to 1, highest first; a least-squares fit at Chebyshev nodes.
ARCTANGENT_SERIES = (
    0.0028338408,
    -0.016004128,
    0.04258611,
    -0.07495314,
    0.10636689,
    -0.14202552,
    0.19992481,
    -0.33333067,
    0.99999998,
)


def polynomial(x: hl.Expr, coefficients: tuple[float, ...]) -> hl.Expr:
    """Horner's rule, highest power first."""
    result = hl.f32(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + hl.f32(coefficient)
    return result


def bounded_exp(x: hl.Expr) -> hl.Expr:
    """exp(x) with x held within +-87, so that the result is neither zero nor infinite."""
    if x.type() != hl.Float(32):
        return hl.exp(hl.clamp(x, -700, 700))
    x = hl.clamp(x, hl.f32(-87), hl.f32(87))
    exponent, power = _nearest_power(x * hl.f32(LOG2_E))
    return polynomial(x - exponent * hl.f32(math.log(2)), (*EXP_SERIES, 1.0, 1.0)) * power


def exp(x: hl.Expr) -> hl.Expr:
    """exp(x) over the whole range: it overflows to infinity, and is zero where it would be subnormal."""
    if x.type() != hl.Float(32):
        return hl.exp(x)
    x = hl.clamp(x, hl.f32(-88), hl.f32(89))
    exponent, power = _nearest_power(hl.min(x, 88) * hl.f32(LOG2_E))
    r = x - exponent * hl.f32(LN2_HIGH) - exponent * hl.f32(LN2_LOW)
    return polynomial(r, tuple(1 / math.factorial(n) for n in range(7, -1, -1))) * power


def _nearest_power(x: hl.Expr) -> tuple[hl.Expr, hl.Expr]:
    """The whole number nearest to `x`, which is from -127 to 127, and 2 to that. Halide's `round` is far slower."""
    bits = hl.reinterpret(hl.Int(32), x + hl.f32(ROUNDER + 127))
    return hl.f32(bits - (_ROUNDER_BITS + 127)), hl.reinterpret(hl.Float(32), hl.u32(bits) << 23)


def gelu(x: hl.Expr) -> hl.Expr:
    """max(x, 0) - |x| * tail(|x|), which needs one short polynomial, four squarings and a division."""
    magnitude = hl.min(hl.abs(x), TAIL_END)
    inverse_tail = polynomial(magnitude, TAIL_SERIES)
    for _ in range(4):
        inverse_tail *= inverse_tail
    return hl.max(x, 0) - magnitude / inverse_tail


def sin(x: hl.Expr, quarters: int = 0) -> hl.Expr:
    """The sine of x plus that many quarter turns."""
    if x.type() != hl.Float(32):
        return hl.cos(x) if quarters else hl.sin(x)
    phase = _phase(x) + (hl.u32(quarters) << 30)
    is_falling = hl.reinterpret(hl.Int(32), phase ^ (phase << 1)) < 0
    angle = hl.f32(hl.reinterpret(hl.Int(32), hl.select(is_falling, (hl.u32(1) << 31) - phase, phase)))
    angle *= hl.f32(math.tau / 2**32)
    is_small = hl.abs(x) < 1  # where a fixed point would lose digits
    angle = hl.select(is_small, hl.f32(math.pi / 2) - hl.abs(x) if quarters else x, angle)
    return angle * polynomial(angle * angle, SINE_SERIES)


def _phase(x: hl.Expr) -> hl.Expr:
    """x in 2^-32 turns, less the whole turns: its digits times the 64 bits of 1 / (2 pi) that count at its size."""
    bits = hl.reinterpret(hl.UInt(32), x)
    digits, start = (bits & 0x7FFFFF) | 0x800000, hl.max((bits >> 23) & 0xFF, 118) - 118
    words = [literal(word, np.dtype("uint32")) for word in TURNS_PER_RADIAN]
    a, b, c = (hl.mux(hl.i32(start >> 5), words[first : first + 5]) for first in range(3))
    high, low = ((upper << (start & 31)) | (lower >> 1 >> (31 - (start & 31))) for upper, lower in ((a, b), (b, c)))
    phase = digits * high + hl.u32(hl.i32(hl.f32(hl.i32(digits)) * hl.f32(hl.i32(low >> 8)) * 2**-24))
    return hl.select(_has_sign(x), 0 - phase, phase)


def atan2(y: hl.Expr, x: hl.Expr) -> hl.Expr:
    if y.type() != hl.Float(32):
        return hl.atan2(y, x)
    is_behind = _has_sign(hl.f32(x))
    return _angle(y, hl.select(is_behind, -x, x), is_behind)


def atan(y: hl.Expr, run: hl.Expr | int = 1) -> hl.Expr:
    """The angle of a slope of `y` over `run`, which is not negative."""
    run = hl.cast(y.type(), run)
    return _angle(y, run, hl.cast(hl.Bool(), 0)) if y.type() == hl.Float(32) else hl.atan2(y, run)


def _has_sign(x: hl.Expr) -> hl.Expr:
    return hl.reinterpret(hl.Int(32), x) < 0


def _angle(y: hl.Expr, run: hl.Expr, is_behind: hl.Expr) -> hl.Expr:
    rise = hl.select(_has_sign(y), -y, y)
    is_steep = rise > run
    ratio = hl.select(is_steep, run, rise) / hl.select(is_steep, rise, run == 0, 1, run)
    angle = ratio * polynomial(ratio * ratio, ARCTANGENT_SERIES)
    angle = hl.select(is_steep, hl.f32(math.pi / 2) - angle, angle)
    angle = hl.select(is_behind, hl.f32(math.pi) - angle, angle)
    return hl.select(_has_sign(y), -angle, angle)


def sigmoid(x: hl.Expr) -> hl.Expr:
    return 1 / (1 + bounded_exp(-x))


def tanh(x: hl.Expr) -> hl.Expr:
    if x.type() != hl.Float(32):
        return hl.tanh(x)
    # The closed form cancels near zero, where Taylor's series takes over.
    series = x * polynomial(x * x, (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0))
    return hl.select(hl.abs(x) < 0.25, series, 1 - 2 / (1 + bounded_exp(x * 2)))


def expm1(x: hl.Expr) -> hl.Expr:
    """exp(x) - 1, without its cancellation near zero."""
    return hl.select(hl.abs(x) < 2**-5, x * (1 + x * (0.5 + x / 6)), bounded_exp(x) - 1)


def softplus(x: hl.Expr) -> hl.Expr:
    small = bounded_exp(-hl.abs(x))
    return hl.max(x, 0) + hl.select(small < 2**-7, small * (1 - small * (0.5 - small / 3)), hl.log(1 + small))
