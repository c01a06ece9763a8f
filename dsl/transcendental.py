"""Vectorisable float32 functions that stay finite and accurate for any argument. Other types use the C library."""

import halide as hl

LOG2_E = 1.4426950408889634
# ln 2 in two parts, the first short enough for its product with any exponent to be exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, highest power first; a least-squares fit at Chebyshev nodes.
EXP_SERIES = (0.00836915169, 0.0419007846, 0.16666516, 0.499991205)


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
    exponent = hl.round(x * hl.f32(LOG2_E))
    r = x - exponent * hl.f32(LN2_HIGH) - exponent * hl.f32(LN2_LOW)
    return polynomial(r, (*EXP_SERIES, 1.0, 1.0)) * hl.reinterpret(hl.Float(32), (hl.i32(exponent) + 127) << 23)


def sigmoid(x: hl.Expr) -> hl.Expr:
    return 1 / (1 + bounded_exp(-x))


def tanh(x: hl.Expr) -> hl.Expr:
    if x.type() != hl.Float(32):
        return hl.tanh(x)
    # The closed form cancels near zero, where Taylor's series takes over.
    series = x * polynomial(x * x, (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0))
    return hl.select(hl.abs(x) < 0.25, series, 1 - 2 / (1 + bounded_exp(x * 2)))


def softplus(x: hl.Expr) -> hl.Expr:
    small = bounded_exp(-hl.abs(x))
    return hl.max(x, 0) + hl.select(small < 2**-7, small * (1 - small * (0.5 - small / 3)), hl.log(1 + small))
