"""Vectorisable float32 functions that are accurate for any argument. Other types use the C library."""

import math

import halide as hl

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
    # This is far quicker than Halide's `round`.
    bits = hl.reinterpret(hl.Int(32), x * hl.f32(LOG2_E) + hl.f32(ROUNDER + 127))
    r = x - hl.f32(bits - (_ROUNDER_BITS + 127)) * hl.f32(math.log(2))
    return polynomial(r, (*EXP_SERIES, 1.0, 1.0)) * hl.reinterpret(hl.Float(32), hl.u32(bits) << 23)


def exp(x: hl.Expr) -> hl.Expr:
    """exp(x) over the whole range: it overflows to infinity, and is zero where it would be subnormal."""
    if x.type() != hl.Float(32):
        return hl.exp(x)
    x = hl.clamp(x, hl.f32(-88), hl.f32(89))
    exponent = hl.min(hl.round(x * hl.f32(LOG2_E)), 127)
    r = x - exponent * hl.f32(LN2_HIGH) - exponent * hl.f32(LN2_LOW)
    return polynomial(r, tuple(1 / math.factorial(n) for n in range(7, -1, -1))) * _power_of_two(exponent)


def _power_of_two(exponent: hl.Expr) -> hl.Expr:
    return hl.reinterpret(hl.Float(32), (hl.i32(exponent) + 127) << 23)


def gelu(x: hl.Expr) -> hl.Expr:
    """max(x, 0) - |x| * tail(|x|), which needs one short polynomial, four squarings and a division."""
    magnitude = hl.min(hl.abs(x), TAIL_END)
    inverse_tail = polynomial(magnitude, TAIL_SERIES)
    for _ in range(4):
        inverse_tail *= inverse_tail
    return hl.max(x, 0) - magnitude / inverse_tail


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
